//! Watches the frames that a caller sends, for the floods and the slow heads that h2 lets go on.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use pingora_core::protocols::Stream;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Sleep, sleep};

use super::PREFACE;
use crate::capacity::{Charge, Part};
use crate::http::io::HeadLimit;
use crate::refusal::{Reason, Refusal};

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const CONTINUATION: u8 = 9;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;

/// Frames that carry no part of a request, such as pings, settings and resets, spend credit. Time and replies earn it.
const FIRST_CREDIT: usize = 400;
const MAX_CREDIT: usize = 5000;
const TIME_FOR_CREDIT: Duration = Duration::from_millis(20);

/// What the connection and its streams both see.
pub struct Shared {
    credit: usize,
    credited: Instant,
    /// Why the guard ended the connection.
    pub refusal: Option<Refusal>,
    is_stalled: bool,
    /// What finished streams hold, until their last bytes have left.
    unsent: Vec<Box<dyn Send>>,
}

impl Shared {
    pub fn new() -> Self {
        Self { credit: FIRST_CREDIT, credited: Instant::now(), refusal: None, is_stalled: false, unsent: Vec::new() }
    }

    /// A client answers what it is sent with window updates and pings, and may cancel.
    pub fn earn(&mut self, sent_bytes: usize) {
        self.credit = MAX_CREDIT.min(self.credit + 4 + sent_bytes / 256);
    }

    fn spend(&mut self) -> Result<(), Refusal> {
        if self.credit == 0 {
            let earned = self.credited.elapsed().as_millis() / TIME_FOR_CREDIT.as_millis();
            self.credit = FIRST_CREDIT.min(earned as usize);
            self.credited = Instant::now();
        }
        self.credit = self.credit.checked_sub(1).ok_or_else(|| {
            Refusal::from(Reason::MalformedRequest).about("a flood of HTTP/2 frames that carry no request")
        })?;
        Ok(())
    }

    pub fn keep_until_sent(&mut self, held: impl Send + 'static) {
        if self.is_stalled {
            self.unsent.push(Box::new(held));
        }
    }
}

/// A head that has begun and not ended.
struct OpenHead {
    bytes: usize,
    deadline: Option<Pin<Box<Sleep>>>,
}

pub struct Watched {
    stream: Stream,
    /// What was read before the connection was known to be HTTP/2.
    start: Bytes,
    shared: Arc<Mutex<Shared>>,
    charge: Arc<Charge>,
    head_time: Duration,
    max_head_bytes: usize,
    last_stream: u32,
    frame_head: Vec<u8>,
    /// What is left of the current frame.
    skip: usize,
    ends_head: bool,
    open_head: Option<OpenHead>,
}

impl Watched {
    pub fn new(
        stream: Stream,
        start: Bytes,
        shared: Arc<Mutex<Shared>>,
        charge: Arc<Charge>,
        head_time: Duration,
        max_head_bytes: usize,
    ) -> Self {
        let frame_head = Vec::with_capacity(9);
        Self {
            stream,
            start,
            shared,
            charge,
            head_time,
            max_head_bytes,
            last_stream: 0,
            frame_head,
            skip: PREFACE.len(),
            ends_head: false,
            open_head: None,
        }
    }

    fn watch(&mut self, mut bytes: &[u8]) -> Result<(), Refusal> {
        loop {
            let skipped = self.skip.min(bytes.len());
            self.skip -= skipped;
            bytes = &bytes[skipped..];
            if self.skip == 0 && std::mem::take(&mut self.ends_head) {
                self.open_head = None;
                self.charge.release(Part::Head);
            }
            let (more, rest) = bytes.split_at(bytes.len().min(9 - self.frame_head.len()));
            self.frame_head.extend_from_slice(more);
            bytes = rest;
            let [a, b, c, kind, flags, d, e, f, g] = self.frame_head[..] else { return Ok(()) };
            self.frame_head.clear();
            self.skip = u32::from_be_bytes([0, a, b, c]) as usize;
            self.begin_frame(kind, flags, u32::from_be_bytes([d & 0x7f, e, f, g]))?;
        }
    }

    fn begin_frame(&mut self, kind: u8, flags: u8, stream: u32) -> Result<(), Refusal> {
        // h2 would keep them, decoded and uncharged, for as long as their stream is open.
        if kind == HEADERS && stream <= std::mem::replace(&mut self.last_stream, stream) {
            return Err(Refusal::from(Reason::MalformedRequest).about("trailers on an HTTP/2 request"));
        }
        if matches!(kind, HEADERS | CONTINUATION) {
            let head = self.open_head.get_or_insert(OpenHead { bytes: 0, deadline: None });
            head.bytes += self.skip;
            self.ends_head = flags & END_HEADERS != 0;
            // h2 keeps the first frames decoded, and a few bytes can stand for the largest head.
            let bytes =
                if kind == HEADERS && self.ends_head { head.bytes } else { head.bytes.max(self.max_head_bytes) };
            self.charge.try_set(Part::Head, HeadLimit::cost(bytes, 0))?;
        }
        let is_useful = kind == HEADERS || (kind == DATA && (self.skip > 0 || flags & END_STREAM != 0));
        if is_useful { Ok(()) } else { self.shared.lock().spend() }
    }

    fn refuse(&self, refusal: Refusal) -> io::Error {
        self.shared.lock().refusal = Some(refusal);
        io::ErrorKind::ConnectionAborted.into()
    }

    fn poll_head_deadline(&mut self, context: &mut Context<'_>) -> Poll<io::Error> {
        let Some(head) = &mut self.open_head else { return Poll::Pending };
        ready!(head.deadline.get_or_insert_with(|| Box::pin(sleep(self.head_time))).as_mut().poll(context));
        Poll::Ready(self.refuse(Reason::RequestTimeout.into()))
    }
}

impl AsyncRead for Watched {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        if !self.start.is_empty() {
            let count = self.start.len().min(buffer.remaining());
            buffer.put_slice(&self.start[..count]);
            self.start.advance(count);
        } else if Pin::new(&mut self.stream).poll_read(context, buffer)?.is_pending() {
            return self.poll_head_deadline(context).map(Err);
        }
        Poll::Ready(self.watch(&buffer.filled()[before..]).map_err(|refusal| self.refuse(refusal)))
    }
}

impl AsyncWrite for Watched {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.shared.lock().is_stalled = true;
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.stream).poll_flush(context))?;
        let mut shared = self.shared.lock();
        shared.is_stalled = false;
        shared.unsent.clear();
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
