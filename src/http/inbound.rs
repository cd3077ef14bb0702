//! The caller's side of one request, whichever version of HTTP brought it.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, StatusCode, header};

use super::{h1, h2};
use crate::capacity::Charge;
use crate::observe::Stop;

pub enum Inbound<'i> {
    Http1(&'i mut h1::Inbound),
    Http2(&'i mut h2::Inbound),
}

/// A reply with such a status ends with its head, whatever its headers say.
pub fn has_no_body(status: StatusCode) -> bool {
    matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED)
}

impl Inbound<'_> {
    /// `patience` is how long the body may wait for memory that others hold.
    pub async fn read_body(&mut self, max_bytes: usize, charge: &Charge, patience: Duration) -> Result<Bytes, Stop> {
        match self {
            Self::Http1(inbound) => inbound.read_body(max_bytes, patience).await,
            Self::Http2(inbound) => Box::pin(inbound.read_body(max_bytes, charge, patience)).await,
        }
    }

    /// Only after `read_body`.
    pub async fn hung_up(&mut self) {
        match self {
            Self::Http1(inbound) => inbound.hung_up().await,
            Self::Http2(inbound) => inbound.hung_up().await,
        }
    }

    /// An HTTP/2 stream ends with its reply anyway, and its connection goes on.
    pub fn close_after_reply(&mut self) {
        if let Self::Http1(inbound) = self {
            inbound.close_after_reply();
        }
    }

    /// For a connection whose next request cannot be told from the rest of this one.
    pub fn abandon_input(&mut self) {
        if let Self::Http1(inbound) = self {
            inbound.abandon_input();
        }
    }

    pub fn has_replied(&self) -> bool {
        match self {
            Self::Http1(inbound) => inbound.has_replied(),
            Self::Http2(inbound) => inbound.has_replied(),
        }
    }

    /// With no `body`, the headers' own length stands, as in the answer to a HEAD.
    pub async fn reply(
        &mut self,
        status: StatusCode,
        mut headers: HeaderMap,
        mut body: Option<&[u8]>,
    ) -> Result<(), Stop> {
        if has_no_body(status) {
            headers.remove(header::CONTENT_LENGTH);
            body = None;
        } else if let Some(body) = body {
            headers.insert(header::CONTENT_LENGTH, body.len().into());
        }
        let body = body.unwrap_or_default();
        match self {
            Self::Http1(inbound) => inbound.write_head(status, headers)?,
            Self::Http2(inbound) => inbound.write_head(status, headers, body.is_empty())?,
        }
        self.finish(body).await
    }

    pub async fn start_stream(&mut self, status: StatusCode, mut headers: HeaderMap) -> Result<(), Stop> {
        headers.remove(header::CONTENT_LENGTH);
        match self {
            Self::Http1(inbound) => inbound.start_stream(status, headers).await,
            Self::Http2(inbound) => inbound.write_head(status, headers, false),
        }
    }

    pub async fn write(&mut self, bytes: &[u8]) -> Result<(), Stop> {
        match self {
            Self::Http1(inbound) => inbound.write(bytes, false).await,
            Self::Http2(inbound) => inbound.write(bytes, false).await,
        }
    }

    pub async fn finish(&mut self, last: &[u8]) -> Result<(), Stop> {
        match self {
            Self::Http1(inbound) => inbound.write(last, true).await,
            Self::Http2(inbound) => inbound.write(last, true).await,
        }
    }

    /// Ends a stream that `start_stream` began. Only HTTP/2 carries the calls that need this.
    pub fn finish_with(&mut self, trailers: HeaderMap) -> Result<(), Stop> {
        match self {
            Self::Http1(_) => Err(Stop::CallerLeft),
            Self::Http2(inbound) => inbound.write_trailers(trailers),
        }
    }
}
