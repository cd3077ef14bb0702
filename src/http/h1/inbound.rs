//! The caller's side of one request.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use http::{HeaderMap, StatusCode};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::select;
use tokio::time::timeout;

use super::CallerConnection;
use super::plain::{self, Plain};
use super::reply::Writer;
use super::session::Session;
use crate::capacity::{Charge, Part};
use crate::check::Head;
use crate::check::framing::declared_length;
use crate::http::Pace;
use crate::http::io::HeadLimit;
use crate::observe::Stop;
use crate::refusal::Refusal;

/// A longer head is left to a session, which charges for it as it comes.
const LONGEST_PLAIN_HEAD: usize = 8 << 10;
/// A refused plain request's body up to this size is read and dropped, to keep the connection.
const DRAINED_BYTES: usize = 64 << 10;
const LINGER_TIME: Duration = Duration::from_secs(2);
const LINGER_BYTES: u64 = 64 << 20;

pub struct Inbound {
    /// `None` while the session has it.
    connection: Option<CallerConnection>,
    /// Only until the request has been read.
    session: Option<Box<Session>>,
    writer: Writer,
    max_head_bytes: usize,
    charge: Arc<Charge>,
    /// What is left of the body's declared length.
    body_bytes: usize,
    /// The caller may still be sending what will never be read.
    is_abandoned: bool,
}

impl Inbound {
    pub(super) fn new(connection: CallerConnection, max_head_bytes: usize, charge: Arc<Charge>) -> Self {
        let (connection, writer) = (Some(connection), Writer::default());
        Self { connection, session: None, writer, max_head_bytes, charge, body_bytes: 0, is_abandoned: true }
    }

    pub async fn read_head(&mut self) -> Result<Head, Stop> {
        let (head, size) = match self.read_plain_head().await? {
            Some(plain) => plain,
            None => Box::pin(self.read_head_in_session()).await?,
        };
        if size > self.max_head_bytes {
            return Err(HeadLimit::too_large().into());
        }
        self.charge.try_set(Part::Head, HeadLimit::cost(size, head.headers.len()))?;
        self.is_abandoned = false;
        Ok(head)
    }

    async fn read_plain_head(&mut self) -> Result<Option<(Head, usize)>, Stop> {
        let CallerConnection { io, start } = self.connection.as_mut().ok_or(Stop::CallerLeft)?;
        loop {
            if let Some(Plain { head, head_bytes, body: body_bytes }) = plain::request(start) {
                start.advance(head_bytes);
                (self.writer, self.body_bytes) = (Writer::to(&head, true), body_bytes);
                return Ok(Some((head, head_bytes)));
            }
            if start.len() >= LONGEST_PLAIN_HEAD.min(self.max_head_bytes) || !plain::is_partial(start) {
                return Ok(None);
            }
            io.read_more(start).await.then_some(()).ok_or(Stop::CallerLeft)?;
        }
    }

    async fn read_head_in_session(&mut self) -> Result<(Head, usize), Stop> {
        let connection = self.connection.take().ok_or(Stop::CallerLeft)?;
        let session = Session::new(connection, self.max_head_bytes, self.charge.clone());
        let session = self.session.insert(Box::new(session));
        let (head, size) = session.read_head().await?;
        self.writer = Writer::to(&head, session.keeps_alive());
        self.body_bytes = declared_length(&head.headers).unwrap_or(0) as usize;
        self.end_session_if_done().await;
        Ok((head, size))
    }

    async fn end_session_if_done(&mut self) {
        if let Some(session) = self.session.take_if(|session| session.is_body_done()) {
            self.connection = session.finish().await;
            self.body_bytes = 0;
        }
    }

    /// `patience` is how long the body may wait for memory that others hold.
    pub async fn read_body(&mut self, max_bytes: usize, patience: Duration) -> Result<Bytes, Stop> {
        if self.body_bytes > max_bytes {
            return Err(Refusal::body_too_large(max_bytes).into());
        }
        // With all its room taken at once, no body holds a part and waits for the rest.
        self.charge.set(Part::Body, self.body_bytes, patience).await?;
        match &mut self.connection {
            Some(connection) if connection.start.len() >= self.body_bytes => {
                Ok(connection.start.split_to(std::mem::take(&mut self.body_bytes)))
            }
            Some(_) => Box::pin(self.read_rest_of_body()).await,
            None => Box::pin(self.read_body_in_session(max_bytes, patience)).await,
        }
    }

    async fn read_rest_of_body(&mut self) -> Result<Bytes, Stop> {
        let CallerConnection { io, start } = self.connection.as_mut().ok_or(Stop::CallerLeft)?;
        let (mut body, mut pace) = (Vec::with_capacity(self.body_bytes), Pace::default());
        self.body_bytes -= start.len();
        body.extend_from_slice(&std::mem::take(start));
        while self.body_bytes > 0 {
            let count = io.read_into(&mut body, self.body_bytes).await.ok_or(Stop::CallerLeft)?;
            self.body_bytes -= count;
            pace.after(count).await;
        }
        Ok(body.into())
    }

    async fn read_body_in_session(&mut self, max_bytes: usize, patience: Duration) -> Result<Bytes, Stop> {
        let session = self.session.as_mut().ok_or(Stop::CallerLeft)?;
        session.invite_body().await?;
        let (mut body, mut pace) = (Vec::with_capacity(self.body_bytes), Pace::default());
        while !session.is_body_done() {
            let chunk = session.next_chunk().await?;
            if body.len() + chunk.len() > max_bytes {
                return Err(Refusal::body_too_large(max_bytes).into());
            }
            self.charge.set(Part::Body, self.body_bytes.max(body.len() + chunk.len()), patience).await?;
            body.extend_from_slice(&chunk);
            pace.after(chunk.len()).await;
        }
        self.end_session_if_done().await;
        Ok(body.into())
    }

    /// Only after `read_body`.
    pub async fn hung_up(&mut self) {
        if let Some(connection) = &mut self.connection {
            connection.io.ended().await;
        }
    }

    pub fn close_after_reply(&mut self) {
        self.writer.keeps_alive = false;
    }

    /// For a connection whose next request cannot be told from the rest of this one.
    pub fn abandon_input(&mut self) {
        self.is_abandoned = true;
        self.close_after_reply();
    }

    pub fn has_replied(&self) -> bool {
        self.writer.has_replied
    }

    /// Gives up what is unread of the request, unless that can be drained.
    fn stop_reading(&mut self) {
        if let Some(session) = self.session.take() {
            self.connection = Some(session.abandon());
            self.is_abandoned = true;
        }
        let can_drain = |length| length <= DRAINED_BYTES && self.charge.try_set(Part::Body, length).is_ok();
        if self.is_abandoned || (self.body_bytes > 0 && !can_drain(self.body_bytes)) {
            self.abandon_input();
        }
    }

    pub(in crate::http) fn write_head(&mut self, status: StatusCode, headers: HeaderMap) -> Result<(), Stop> {
        self.stop_reading();
        self.writer.head(&mut self.connection.as_mut().ok_or(Stop::CallerLeft)?.io, status, headers);
        Ok(())
    }

    pub async fn start_stream(&mut self, status: StatusCode, mut headers: HeaderMap) -> Result<(), Stop> {
        self.writer.frame_as_stream(&mut headers);
        self.write_head(status, headers)?;
        self.write(&[], false).await
    }

    pub async fn write(&mut self, bytes: &[u8], is_last: bool) -> Result<(), Stop> {
        let io = &mut self.connection.as_mut().ok_or(Stop::CallerLeft)?.io;
        self.writer.body(io, bytes, is_last).await.map_err(|_| Stop::CallerLeft)
    }

    /// Gives the connection back, if it can carry another request. `evicted` cuts a drain short.
    pub async fn into_connection(mut self, drain_time: Duration, evicted: impl Future) -> Option<CallerConnection> {
        self.stop_reading();
        let Self { connection, writer, charge, body_bytes, is_abandoned, .. } = self;
        let CallerConnection { mut io, start } = connection?;
        if !writer.keeps_alive {
            charge.release_all();
            io.shutdown().await.ok()?;
            if is_abandoned || body_bytes > 0 {
                // Closing with unread input sends a reset, which can overtake the reply.
                let _ = timeout(LINGER_TIME, Box::pin(discard(io, LINGER_BYTES))).await;
            }
            return None;
        }
        if let missing @ 1.. = body_bytes.saturating_sub(start.len()) as u64 {
            select! {
                biased;
                count = timeout(drain_time, Box::pin(discard(&mut io, missing))) => count.ok()?.filter(|&count| count == missing)?,
                _ = evicted => return None,
            };
        }
        charge.release_all();
        // Even an empty rest would keep the last request's buffer.
        let start = if start.len() > body_bytes { start.slice(body_bytes..) } else { Bytes::new() };
        Some(CallerConnection { io, start })
    }
}

async fn discard(input: impl AsyncReadExt + Unpin, max_bytes: u64) -> Option<u64> {
    tokio::io::copy(&mut input.take(max_bytes), &mut tokio::io::sink()).await.ok()
}
