//! The caller's side of one request.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::{HeaderMap, HeaderValue, StatusCode, Version, header};
use pingora_core::ErrorType;
use pingora_core::protocols::Stream;
use pingora_core::protocols::http::v1::server::HttpSession;
use pingora_http::RequestHeader;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::budget::Charge;
use super::wire::{HeadLimit, Wire};
use crate::observe::Verdict;
use crate::refusal::{Reason, Refusal};

/// A refused body up to this size is read and dropped, to keep the connection.
const DRAINED_BYTES: u64 = 64 << 10;
const LINGER_TIME: Duration = Duration::from_secs(2);
const LINGER_BYTES: u64 = 64 << 20;

pub struct Downstream {
    session: HttpSession,
    /// The caller may still be sending what will never be read.
    has_unread_input: bool,
}

fn left<E>(_: E) -> Verdict {
    Verdict::CallerLeft
}

impl Downstream {
    /// `start` is what has been read of the request so far.
    pub fn new(stream: Stream, start: BytesMut, most_head_bytes: usize, charge: Option<Charge>) -> Self {
        Wire::controls(&stream).head_limit =
            Some(HeadLimit { read: start.len(), most: most_head_bytes, charge, refusal: None });
        let mut session = HttpSession::new(stream);
        // The deadlines here are for a whole head or body. pingora's are for each read.
        session.set_read_timeout(None);
        session.set_pipelining_enabled(true);
        session.set_pipelined_prefix(start);
        session.set_close_on_response_before_downstream_finish(false);
        Self { session, has_unread_input: true }
    }

    /// pingora's errors can quote the request, so only their kind is used.
    pub async fn read_head(&mut self) -> Result<(), Verdict> {
        let result = self.session.read_request().await;
        let limit = Wire::controls(self.session.stream()).head_limit.take();
        let (most, refusal) = limit.map_or((0, None), |limit| (limit.most, limit.refusal));
        match (result, refusal) {
            (_, Some(refusal)) => Err(refusal.into()),
            (Ok(Some(size)), _) if size > most => Err(HeadLimit::too_large().into()),
            (Ok(Some(_)), _) => {
                self.has_unread_input = !self.session.is_body_done();
                Ok(())
            }
            (Err(error), _) if !matches!(error.etype(), ErrorType::ConnectionClosed | ErrorType::ReadError) => {
                Err(Reason::MalformedRequest.into())
            }
            _ => Err(Verdict::CallerLeft),
        }
    }

    /// Only after `read_head`.
    pub fn head(&self) -> &RequestHeader {
        self.session.req_header()
    }

    pub fn raw_head(&self) -> Bytes {
        self.session.get_headers_raw_bytes()
    }

    fn expects_continue(&self) -> bool {
        self.session
            .get_header(header::EXPECT)
            .is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"100-continue"))
    }

    pub async fn read_body(
        &mut self,
        most_bytes: usize,
        mut charge: impl FnMut(usize) -> Result<(), Refusal>,
    ) -> Result<Bytes, Verdict> {
        if self.has_unread_input && self.expects_continue() && self.head().version == Version::HTTP_11 {
            self.session.write_continue_response().await.map_err(left)?;
        }
        let mut body = Vec::new();
        while self.has_unread_input {
            let chunk = self.session.read_body_bytes().await.map_err(|error| match error.etype() {
                ErrorType::ConnectionClosed | ErrorType::ReadError => Verdict::CallerLeft,
                _ => Refusal::malformed("The body's chunks are not well-formed.").into(),
            })?;
            let chunk = chunk.unwrap_or_default();
            if body.len() + chunk.len() > most_bytes {
                return Err(Reason::BodyTooLarge.into());
            }
            charge(body.len() + chunk.len())?;
            self.has_unread_input = !self.session.is_body_done();
            if body.is_empty() && !self.has_unread_input {
                return Ok(chunk);
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body.into())
    }

    /// Only after `read_body`.
    pub async fn hung_up(&mut self) {
        Wire::controls(self.session.stream()).awaits_end = true;
        let _ = self.session.read_body_or_idle(true).await;
    }

    pub fn close_after_reply(&mut self) {
        self.session.set_server_keepalive(None);
    }

    /// For a connection whose next request cannot be told from the rest of this one.
    pub fn distrust(&mut self) {
        self.has_unread_input = true;
        self.close_after_reply();
    }

    pub fn has_replied(&self) -> bool {
        self.session.response_written().is_some_and(|head| !head.status.is_informational())
    }

    async fn write_head(&mut self, status: StatusCode, headers: HeaderMap) -> Result<(), Verdict> {
        let length = self
            .session
            .get_header(header::CONTENT_LENGTH)
            .and_then(|length| length.to_str().ok()?.parse::<u64>().ok());
        if self.has_unread_input && (self.expects_continue() || length.is_none_or(|length| length > DRAINED_BYTES)) {
            self.close_after_reply();
        }
        let (mut head, ()) = http::Response::new(()).into_parts();
        (head.status, head.headers) = (status, headers);
        self.session.write_response_header(Box::new(head.into())).await.map_err(left)
    }

    /// With no `body`, the headers' own length stands, as in the answer to a HEAD.
    pub async fn reply(
        &mut self,
        status: StatusCode,
        mut headers: HeaderMap,
        body: Option<&[u8]>,
    ) -> Result<(), Verdict> {
        if matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED) {
            headers.remove(header::CONTENT_LENGTH);
        } else if let Some(body) = body {
            headers.insert(header::CONTENT_LENGTH, body.len().into());
        }
        self.write_head(status, headers).await?;
        self.write(body.unwrap_or_default()).await?;
        self.finish().await
    }

    pub async fn start_stream(&mut self, status: StatusCode, mut headers: HeaderMap) -> Result<(), Verdict> {
        headers.remove(header::CONTENT_LENGTH);
        if self.head().version == Version::HTTP_11 {
            headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
        self.write_head(status, headers).await
    }

    pub async fn write(&mut self, bytes: &[u8]) -> Result<(), Verdict> {
        // An empty chunk would end the body.
        if !bytes.is_empty() {
            self.session.write_body(bytes).await.map_err(left)?;
        }
        Ok(())
    }

    pub async fn finish(&mut self) -> Result<(), Verdict> {
        self.session.finish_body().await.map(drop).map_err(left)
    }

    /// Gives the connection, with what has been read of its next request, if it can carry one.
    pub async fn into_next(self, drain_time: Duration) -> Option<(Stream, Option<BytesMut>)> {
        Wire::controls(self.session.stream()).awaits_end = false;
        if self.session.will_keepalive() {
            return Some(timeout(drain_time, self.session.reuse()).await.ok()?.ok()??.into_parts());
        }
        let mut stream = self.session.into_inner();
        Wire::controls(&stream).head_limit = None;
        AsyncWriteExt::shutdown(&mut stream).await.ok()?;
        if self.has_unread_input {
            // Closing with unread input sends a reset, which can overtake the reply.
            let _ = timeout(LINGER_TIME, tokio::io::copy(&mut stream.take(LINGER_BYTES), &mut tokio::io::sink())).await;
        }
        None
    }
}
