//! A caller's connection between two requests.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::Inbound;
use crate::capacity::Charge;
use crate::config::Limits;
use crate::http::h2::{self, PREFACE};
use crate::http::io::{Io, Transport};

pub struct CallerConnection {
    pub(super) io: Box<Io>,
    /// What has been read of the next request.
    pub(super) start: Bytes,
}

impl CallerConnection {
    /// A write fails once the caller has taken nothing for `send_time`.
    pub fn new(transport: impl Transport, send_time: Duration) -> Self {
        Self { io: Io::new(transport, send_time), start: Bytes::new() }
    }

    /// Waits for a request's first bytes. False if the caller hangs up instead.
    pub async fn has_request(&mut self) -> bool {
        !self.start.is_empty() || self.io.read_more(&mut self.start).await
    }

    /// Reads on while the first bytes could be HTTP/2's preface. No HTTP/1 request begins like it for long.
    pub async fn is_http2(&mut self) -> bool {
        while self.start.len() < PREFACE.len() && PREFACE.starts_with(&self.start) {
            if !self.io.read_more(&mut self.start).await {
                return false;
            }
        }
        self.start.starts_with(PREFACE)
    }

    pub async fn into_http2(self, charge: Arc<Charge>, limits: &Limits) -> Option<h2::CallerConnection> {
        h2::CallerConnection::new(self.io, self.start, charge, limits).await
    }

    pub fn into_request(self, max_head_bytes: usize, charge: Arc<Charge>) -> Inbound {
        Inbound::new(self, max_head_bytes, charge)
    }
}
