//! The caller's side of one request.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::{HeaderMap, HeaderValue, StatusCode, Version, header};
use pingora_core::ErrorType;
use pingora_core::protocols::Stream;
use pingora_core::protocols::http::v1::server::HttpSession;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::select;
use tokio::time::timeout;

use crate::capacity::{Charge, Part};
use crate::check::Head;
use crate::config::Limits;
use crate::http::Pace;
use crate::http::h2::{self, PREFACE};
use crate::http::io::{HeadLimit, Io, Transport};
use crate::observe::Stop;
use crate::refusal::{Reason, Refusal};

const FIRST_READ_BYTES: usize = 2048;
/// A refused body up to this size is read and dropped, to keep the connection.
const DRAINED_BYTES: usize = 64 << 10;
const LINGER_TIME: Duration = Duration::from_secs(2);
const LINGER_BYTES: u64 = 64 << 20;

/// A caller's connection between two requests.
pub struct CallerConnection {
    stream: Stream,
    /// What has been read of the next request.
    start: BytesMut,
}

impl CallerConnection {
    /// A write fails once the caller has taken nothing for `send_time`.
    pub fn new(transport: impl Transport, send_time: Duration) -> Self {
        Self { stream: Io::stream(transport, send_time), start: BytesMut::new() }
    }

    /// Waits for a request's first bytes. False if the caller hangs up instead.
    pub async fn has_request(&mut self) -> bool {
        if self.start.is_empty() {
            self.start.reserve(FIRST_READ_BYTES);
            let _ = self.stream.read_buf(&mut self.start).await;
        }
        !self.start.is_empty()
    }

    /// Reads on while the first bytes could be HTTP/2's preface. No HTTP/1 request begins like it for long.
    pub async fn is_http2(&mut self) -> bool {
        while self.start.len() < PREFACE.len() && PREFACE.starts_with(&self.start) {
            if !self.stream.read_buf(&mut self.start).await.is_ok_and(|count| count > 0) {
                return false;
            }
        }
        self.start.starts_with(PREFACE)
    }

    pub async fn into_http2(self, charge: Arc<Charge>, limits: &Limits) -> Option<h2::CallerConnection> {
        h2::CallerConnection::new(self.stream, self.start.freeze(), charge, limits).await
    }

    pub fn into_request(self, max_head_bytes: usize, charge: Arc<Charge>) -> Inbound {
        Io::controls(&self.stream).head_limit =
            Some(HeadLimit { read: self.start.len(), max: max_head_bytes, charge: charge.clone(), refusal: None });
        let mut session = HttpSession::new(self.stream);
        // The deadlines here are for a whole head or body. pingora's are for each read.
        session.set_read_timeout(None);
        session.set_pipelining_enabled(true);
        session.set_pipelined_prefix(self.start);
        session.set_close_on_response_before_downstream_finish(false);
        Inbound { session, charge, has_unread_input: true }
    }
}

pub struct Inbound {
    session: HttpSession,
    charge: Arc<Charge>,
    /// The caller may still be sending what will never be read.
    has_unread_input: bool,
}

fn left<E>(_: E) -> Stop {
    Stop::CallerLeft
}

impl Inbound {
    /// pingora's errors can quote the request, so only their kind is used.
    pub async fn read_head(&mut self) -> Result<Head, Stop> {
        let result = self.session.read_request().await;
        let limit = Io::controls(self.session.stream()).head_limit.take();
        let (max, refusal) = limit.map_or((0, None), |limit| (limit.max, limit.refusal));
        match (result, refusal) {
            (_, Some(refusal)) => Err(refusal.into()),
            (Ok(Some(size)), _) if size > max => Err(HeadLimit::too_large().into()),
            (Ok(Some(size)), _) => {
                self.charge.try_set(Part::Head, HeadLimit::cost(size, self.session.req_header().headers.len()))?;
                self.has_unread_input = !self.session.is_body_done();
                Ok(self.head())
            }
            (Err(error), _) if !matches!(error.etype(), ErrorType::ConnectionClosed | ErrorType::ReadError) => {
                Err(Reason::MalformedRequest.into())
            }
            _ => Err(Stop::CallerLeft),
        }
    }

    fn head(&self) -> Head {
        let (parsed, raw) = (self.session.req_header(), self.session.get_headers_raw_bytes());
        // pingora gives the path of an absolute target, and escapes one that is not valid.
        let target = raw.trim_ascii_start().split(|&byte| byte == b' ').nth(1).unwrap_or_default();
        // pingora drops a Content-Length beside Transfer-Encoding, so only the raw head shows it.
        let names_a_length =
            |line: &[u8]| line.get(..15).is_some_and(|name| name.eq_ignore_ascii_case(b"content-length:"));
        Head {
            method: parsed.method.clone(),
            version: parsed.version,
            target: String::from_utf8_lossy(target).into_owned(),
            headers: parsed.headers.clone(),
            has_two_lengths: parsed.headers.contains_key(header::TRANSFER_ENCODING)
                && raw.split(|&byte| byte == b'\n').any(names_a_length),
        }
    }

    fn expects_continue(&self) -> bool {
        self.session
            .get_header(header::EXPECT)
            .is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"100-continue"))
    }

    fn declared_length(&self) -> Option<usize> {
        self.session.get_header(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok())
    }

    /// `patience` is how long the body may wait for memory that others hold.
    pub async fn read_body(&mut self, max_bytes: usize, patience: Duration) -> Result<Bytes, Stop> {
        // With all its room taken at once, no body holds a part and waits for the rest.
        let expected = self.declared_length().unwrap_or(0).min(max_bytes);
        self.charge.set(Part::Body, expected, patience).await?;
        if self.has_unread_input && self.expects_continue() && self.session.req_header().version == Version::HTTP_11 {
            self.session.write_continue_response().await.map_err(left)?;
        }
        let (mut body, mut pace) = (Vec::new(), Pace::default());
        while self.has_unread_input {
            let chunk = self.session.read_body_bytes().await.map_err(|error| match error.etype() {
                ErrorType::ConnectionClosed | ErrorType::ReadError => Stop::CallerLeft,
                _ => Refusal::malformed("The body's chunks are not well-formed.").into(),
            })?;
            let chunk = chunk.unwrap_or_default();
            if body.len() + chunk.len() > max_bytes {
                return Err(Refusal::body_too_large(max_bytes).into());
            }
            self.charge.set(Part::Body, expected.max(body.len() + chunk.len()), patience).await?;
            self.has_unread_input = !self.session.is_body_done();
            if body.is_empty() && !self.has_unread_input {
                return Ok(chunk);
            }
            body.reserve_exact(expected.saturating_sub(body.len()));
            body.extend_from_slice(&chunk);
            pace.after(chunk.len()).await;
        }
        Ok(body.into())
    }

    /// Only after `read_body`.
    pub async fn hung_up(&mut self) {
        Io::controls(self.session.stream()).awaits_end = true;
        let _ = self.session.read_body_or_idle(true).await;
    }

    pub fn close_after_reply(&mut self) {
        self.session.set_server_keepalive(None);
    }

    /// For a connection whose next request cannot be told from the rest of this one.
    pub fn abandon_input(&mut self) {
        self.has_unread_input = true;
        self.close_after_reply();
    }

    pub fn has_replied(&self) -> bool {
        self.session.response_written().is_some_and(|head| !head.status.is_informational())
    }

    pub(in crate::http) async fn write_head(&mut self, status: StatusCode, headers: HeaderMap) -> Result<(), Stop> {
        let can_drain = |length| length <= DRAINED_BYTES && self.charge.try_set(Part::Body, length).is_ok();
        if self.has_unread_input && (self.expects_continue() || !self.declared_length().is_some_and(can_drain)) {
            self.close_after_reply();
        }
        let (mut head, ()) = http::Response::new(()).into_parts();
        (head.status, head.headers) = (status, headers);
        self.session.write_response_header(Box::new(head.into())).await.map_err(left)
    }

    pub async fn start_stream(&mut self, status: StatusCode, mut headers: HeaderMap) -> Result<(), Stop> {
        if self.session.req_header().version == Version::HTTP_11 {
            headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
        self.write_head(status, headers).await
    }

    pub async fn write(&mut self, bytes: &[u8]) -> Result<(), Stop> {
        // An empty chunk would end the body.
        if !bytes.is_empty() {
            self.session.write_body(bytes).await.map_err(left)?;
        }
        Ok(())
    }

    pub async fn finish(&mut self, last: &[u8]) -> Result<(), Stop> {
        self.write(last).await?;
        self.session.finish_body().await.map(drop).map_err(left)
    }

    /// Gives the connection back, if it can carry another request. `evicted` cuts a drain short.
    pub async fn into_connection(self, drain_time: Duration, evicted: impl Future) -> Option<CallerConnection> {
        Io::controls(self.session.stream()).awaits_end = false;
        if self.session.will_keepalive() {
            let (stream, start) = select! {
                biased;
                reused = timeout(drain_time, self.session.reuse()) => reused.ok()?.ok()??.into_parts(),
                _ = evicted => return None,
            };
            self.charge.release_all();
            // Even an empty rest would keep the last request's buffer.
            return Some(CallerConnection { stream, start: start.filter(|rest| !rest.is_empty()).unwrap_or_default() });
        }
        let mut stream = self.session.into_inner();
        Io::controls(&stream).head_limit = None;
        self.charge.release_all();
        AsyncWriteExt::shutdown(&mut stream).await.ok()?;
        if self.has_unread_input {
            // Closing with unread input sends a reset, which can overtake the reply.
            let _ = timeout(LINGER_TIME, tokio::io::copy(&mut stream.take(LINGER_BYTES), &mut tokio::io::sink())).await;
        }
        None
    }
}
