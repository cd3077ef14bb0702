//! Reads a request that is not plain, with a pingora session. Its errors can quote the request, so only their kind is used.

use std::sync::Arc;

use bytes::Bytes;
use http::{Version, header};
use pingora_core::ErrorType;
use pingora_core::protocols::http::v1::common::is_expect_continue_req;
use pingora_core::protocols::http::v1::server::HttpSession;

use super::CallerConnection;
use crate::capacity::Charge;
use crate::check::Head;
use crate::http::io::{HeadLimit, Io};
use crate::observe::Stop;
use crate::refusal::{Reason, Refusal};

pub struct Session(HttpSession);

impl Session {
    pub fn new(CallerConnection { io, start }: CallerConnection, max_head_bytes: usize, charge: Arc<Charge>) -> Self {
        *io.head_limit.lock() = Some(HeadLimit { read: start.len(), max: max_head_bytes, charge, refusal: None });
        let mut session = HttpSession::new(io);
        // The guard's deadlines are for a whole head or body. pingora's are for each read.
        session.set_read_timeout(None);
        session.set_pipelining_enabled(true);
        session.set_pipelined_prefix(start.into());
        Self(session)
    }

    /// The head, and its size.
    pub async fn read_head(&mut self) -> Result<(Head, usize), Stop> {
        let result = self.0.read_request().await;
        let limit = Io::within(self.0.stream()).head_limit.lock().take();
        match (result, limit.and_then(|limit| limit.refusal)) {
            (_, Some(refusal)) => Err(refusal.into()),
            (Ok(Some(size)), _) => Ok((self.head(), size)),
            (Err(error), _) if !is_hang_up(&error) => Err(Reason::MalformedRequest.into()),
            _ => Err(Stop::CallerLeft),
        }
    }

    fn head(&self) -> Head {
        let (parsed, raw) = (self.0.req_header(), self.0.get_headers_raw_bytes());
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

    /// Whether the caller wants to keep the connection.
    pub fn keeps_alive(&self) -> bool {
        self.0.will_keepalive()
    }

    pub fn is_body_done(&mut self) -> bool {
        self.0.is_body_done()
    }

    /// Tells a caller that waits for it to send the body.
    pub async fn invite_body(&mut self) -> Result<(), Stop> {
        if is_expect_continue_req(self.0.req_header()) {
            self.0.write_continue_response().await.map_err(|_| Stop::CallerLeft)?;
        }
        Ok(())
    }

    pub async fn next_chunk(&mut self) -> Result<Bytes, Stop> {
        match self.0.read_body_bytes().await {
            Ok(chunk) => Ok(chunk.unwrap_or_default()),
            Err(error) if is_hang_up(&error) => Err(Stop::CallerLeft),
            Err(_) => Err(Refusal::malformed("The body's chunks are not well-formed.").into()),
        }
    }

    /// For a request that has been read to its end. It does not wait.
    pub async fn finish(mut self) -> Option<CallerConnection> {
        // Otherwise pingora would close the connection before the reply.
        self.0.req_header_mut().remove_header(&header::CONNECTION);
        self.0.req_header_mut().set_version(Version::HTTP_11);
        self.0.respect_keepalive();
        let (stream, start) = self.0.reuse().await.ok()??.into_parts();
        Some(CallerConnection { io: Io::out_of(stream), start: start.unwrap_or_default().freeze() })
    }

    /// What it has read beyond the head is lost.
    pub fn abandon(self) -> CallerConnection {
        let io = Io::out_of(self.0.into_inner());
        io.head_limit.lock().take();
        CallerConnection { io, start: Bytes::new() }
    }
}

pub(super) fn is_hang_up(error: &pingora_core::Error) -> bool {
    matches!(error.etype(), ErrorType::ConnectionClosed | ErrorType::ReadError)
}
