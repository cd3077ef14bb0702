//! Heads that leave nothing to decide: HTTP/1.1 on a kept connection, with its body framed in one way.
//!
//! This spares them the cost of a session. It refuses nothing: what is not plain is left to pingora.

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode, Version, header, response};
use httparse::{EMPTY_HEADER, Header, Status};

use crate::check::Head;
use crate::http::has_no_body;

const MAX_HEADERS: usize = 32;

#[derive(Clone, Copy, Debug)]
pub enum Framing {
    Length(usize),
    Chunks,
}

pub struct Plain<H, B> {
    pub head: H,
    pub head_bytes: usize,
    pub body: B,
}

/// Whether `bytes` begin with a request's head that has not come whole.
pub fn is_partial(bytes: &[u8]) -> bool {
    httparse::Request::new(&mut [EMPTY_HEADER; MAX_HEADERS]).parse(bytes) == Ok(Status::Partial)
}

/// Its body is given by its length. A caller's chunks are left to pingora.
pub fn request(bytes: &Bytes) -> Option<Plain<Head, usize>> {
    let mut fields = [EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut fields);
    let Ok(Status::Complete(head_bytes)) = request.parse(bytes) else { return None };
    let method = Method::from_bytes(request.method?.as_bytes()).ok()?;
    let target = request.path.filter(|target| target.starts_with('/') && target.is_ascii())?;
    let (headers, framing) = headers(request.headers, bytes).filter(|_| request.version == Some(1))?;
    let Framing::Length(body) = framing.unwrap_or(Framing::Length(0)) else { return None };
    let mut hosts = headers.get_all(header::HOST).into_iter();
    let has_one_host = hosts.next().is_some_and(|host| !host.as_bytes().contains(&b'@')) && hosts.next().is_none();
    let head = Head { method, version: Version::HTTP_11, target: target.to_owned(), headers, has_two_lengths: false };
    has_one_host.then_some(Plain { head, head_bytes, body })
}

pub fn response(bytes: &Bytes) -> Option<Plain<response::Parts, Framing>> {
    let mut fields = [EMPTY_HEADER; MAX_HEADERS];
    let mut response = httparse::Response::new(&mut fields);
    let Ok(Status::Complete(head_bytes)) = response.parse(bytes) else { return None };
    let status = StatusCode::from_u16(response.code?).ok()?;
    if status.is_informational() || has_no_body(status) || response.version != Some(1) {
        return None;
    }
    let (mut head, ()) = Response::new(()).into_parts();
    let framing;
    (head.headers, framing) = headers(response.headers, bytes)?;
    head.status = status;
    Some(Plain { head, head_bytes, body: framing? })
}

/// The headers, which share `bytes`, and the framing that they give.
fn headers(fields: &[Header<'_>], bytes: &Bytes) -> Option<(HeaderMap, Option<Framing>)> {
    let (mut headers, mut framing) = (HeaderMap::with_capacity(fields.len()), None);
    for Header { name, value } in fields {
        let name = HeaderName::from_bytes(name.as_bytes()).ok()?;
        let is_plain = match name.as_str() {
            "expect" | "upgrade" => false,
            "connection" => value.eq_ignore_ascii_case(b"keep-alive"),
            "content-length" => framing.replace(Framing::Length(number(value)?)).is_none(),
            "transfer-encoding" => *value == b"chunked" && framing.replace(Framing::Chunks).is_none(),
            _ => true,
        };
        if !is_plain {
            return None;
        }
        headers.append(name, HeaderValue::from_maybe_shared(bytes.slice_ref(value)).ok()?);
    }
    Some((headers, framing))
}

fn number(digits: &[u8]) -> Option<usize> {
    let number: u32 = str::from_utf8(digits).ok().filter(|digits| !digits.starts_with('+'))?.parse().ok()?;
    Some(number as usize)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use pingora_core::protocols::http::v1::{client, server};
    use proptest::prelude::*;

    use super::*;
    use crate::http::io::Io;

    const LINES: [&str; 21] = [
        "Host: a\r\n",
        "host: b@c\r\n",
        "Content-Length: 3\r\n",
        "content-length:0\n",
        "Content-Length: +3\r\n",
        "Content-Length: 03 \r\n",
        "Content-Length: 3, 3\r\n",
        "Content-Length : 3\r\n",
        "Content-Length: 99999999999999999999\r\n",
        "Content-Length:\r\n",
        "Transfer-Encoding: chunked\r\n",
        "Connection: close\r\n",
        "Connection: Keep-Alive\r\n",
        "Connection: keep-alive, close\r\n",
        "Keep-Alive: timeout=5\r\n",
        "Expect: 100-continue\r\n",
        "Upgrade: h2c\r\n",
        "X: caf\u{e9}\r\n",
        "X:\r\n",
        "X: a\rContent-Length: 1\r\n",
        " folded\r\n",
    ];

    fn message(first_lines: &'static [&str]) -> impl Strategy<Value = Bytes> {
        let line = prop_oneof![Just(LINES[0]), Just(LINES[2]), prop::sample::select(&LINES[..])];
        (prop::sample::select(first_lines), prop::collection::vec(line, 0..4))
            .prop_map(|(first, lines)| format!("{first}{}\r\na\r\nbcdefghijk\r\n", lines.concat()).into())
    }

    fn stream(bytes: &Bytes) -> Box<Io> {
        Io::new(tokio::io::join(std::io::Cursor::new(bytes.clone()), tokio::io::sink()), Duration::MAX)
    }

    #[test]
    fn pingora_reads_a_plain_message_in_the_same_way() {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let requests = &["POST / HTTP/1.1\r\n", "\r\nGET /a?b HTTP/1.1\n", "GET / HTTP/1.0\r\n", "PUT a HTTP/1.1\r\n"];
        let responses = &["HTTP/1.1 200 OK\r\n", "HTTP/1.1 404\r\n", "HTTP/1.0 200 OK\r\n", "HTTP/1.1 204 No\r\n"];
        let plain_ones = std::cell::Cell::new((0, 0));
        proptest!(crate::testing::seeded(3000), |(asked in message(requests), answered in message(responses))| {
            runtime.block_on(async {
                let (requests, responses) = plain_ones.get();
                let (request, response) = (request(&asked), response(&answered));
                plain_ones.set((requests + request.iter().len(), responses + response.iter().len()));
                if let Some(Plain { head, head_bytes, body: body_bytes }) = request {
                    let mut session = server::HttpSession::new(stream(&asked));
                    assert_eq!(session.read_request().await.unwrap(), Some(head_bytes));
                    assert_eq!(session.req_header().headers, head.headers);
                    assert_eq!(session.req_header().raw_path(), head.target.as_bytes());
                    assert_eq!(session.read_body_bytes().await.unwrap().unwrap_or_default().len(), body_bytes);
                    assert!(session.will_keepalive());
                }
                if let Some(Plain { head, head_bytes, body }) = response {
                    let mut session = client::HttpSession::new(stream(&answered));
                    assert_eq!(session.read_response().await.unwrap(), head_bytes);
                    assert_eq!(session.resp_header().unwrap().headers, head.headers);
                    let body_bytes = if let Framing::Length(length) = body { length } else { "bcdefghijk".len() };
                    assert_eq!(session.read_body_ref().await.unwrap().unwrap_or_default().len(), body_bytes);
                }
            });
        });
        assert!(matches!(plain_ones.get(), (100.., 100..)), "{plain_ones:?}");
    }
}
