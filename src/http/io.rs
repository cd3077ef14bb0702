//! The connection under a pingora session. Unlike pingora's own it holds no buffer while idle, and
//! it bounds a head's size and a reader's stall.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use pingora_core::protocols::raw_connect::ProxyDigest;
use pingora_core::protocols::{
    GetProxyDigest, GetSocketDigest, GetTimingDigest, Peek, Shutdown, SocketDigest, Ssl, Stream, TimingDigest, UniqueID,
};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::time::{Sleep, sleep};

use crate::capacity::{Charge, Part};
use crate::refusal::Refusal;

/// Writes up to this size are gathered, so that a head and a small body leave in one packet.
const GATHERED_BYTES: usize = 16 << 10;
/// Behind more pipelined bytes than this, a hang-up shows only at the next write.
const READ_AHEAD_BYTES: usize = 16 << 10;

pub trait Transport: AsyncRead + AsyncWrite + Unpin + Send + Sync + 'static {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + Sync + 'static> Transport for T {}

/// pingora would read a head of 1 MiB.
pub struct HeadLimit {
    pub read: usize,
    pub max: usize,
    pub charge: Arc<Charge>,
    pub refusal: Option<Refusal>,
}

impl HeadLimit {
    /// A parsed head keeps its bytes, a copy of its names, and several tables.
    pub fn cost(bytes: usize, headers: usize) -> usize {
        2 * bytes + 256 * headers
    }

    pub fn too_large() -> Refusal {
        Refusal::malformed("The request's head is too large. Send fewer or shorter headers.")
            .fixed_by("raise limits.head_bytes")
    }

    fn allow_more(&mut self) -> io::Result<()> {
        let charged = self.charge.try_set(Part::Head, Self::cost(self.read, 0));
        self.refusal = if self.read < self.max { charged.err() } else { Some(Self::too_large()) };
        self.refusal.as_ref().map_or(Ok(()), |_| Err(io::ErrorKind::OutOfMemory.into()))
    }
}

/// A session shares its stream only by reference, hence the lock.
#[derive(Default)]
pub struct Controls {
    pub head_limit: Option<HeadLimit>,
    /// pingora flushes a request's head before its body.
    pub skip_next_flush: bool,
    /// A read keeps what comes for later, and gives only the end. pingora stops watching at the first pipelined byte.
    pub awaits_end: bool,
}

pub struct Io {
    transport: Box<dyn Transport>,
    gathered: Vec<u8>,
    has_let_others_run: bool,
    read_ahead: VecDeque<u8>,
    send_time: Duration,
    stall: Option<Pin<Box<Sleep>>>,
    controls: Mutex<Controls>,
}

impl Io {
    /// A write fails once the other side has taken nothing for `send_time`.
    pub fn stream(transport: impl Transport, send_time: Duration) -> Stream {
        Box::new(Self {
            transport: Box::new(transport),
            gathered: Vec::new(),
            has_let_others_run: false,
            read_ahead: VecDeque::new(),
            send_time,
            stall: None,
            controls: Mutex::default(),
        })
    }

    pub fn controls(stream: &Stream) -> parking_lot::MutexGuard<'_, Controls> {
        stream.as_any().downcast_ref::<Self>().expect("every stream is made by Io::stream").controls.lock()
    }

    fn poll_end(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.read_ahead.len() < READ_AHEAD_BYTES {
            let mut room = [0; 256];
            let mut piece = ReadBuf::new(&mut room);
            ready!(Pin::new(&mut self.transport).poll_read(context, &mut piece))?;
            if piece.filled().is_empty() {
                return Poll::Ready(Ok(()));
            }
            self.read_ahead.extend(piece.filled());
        }
        Poll::Pending
    }

    fn poll_progress<T>(&mut self, context: &mut Context<'_>, poll: Poll<io::Result<T>>) -> Poll<io::Result<T>> {
        if poll.is_ready() {
            self.stall = None;
            return poll;
        }
        ready!(self.stall.get_or_insert_with(|| Box::pin(sleep(self.send_time))).as_mut().poll(context));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }

    fn poll_send_gathered(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.gathered.is_empty() {
            let poll = Pin::new(&mut self.transport).poll_write(context, &self.gathered);
            match ready!(self.poll_progress(context, poll))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                sent if sent == self.gathered.len() => self.gathered = Vec::new(),
                sent => drop(self.gathered.drain(..sent)),
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for Io {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let io = self.get_mut();
        let controls = io.controls.get_mut();
        if controls.awaits_end {
            return io.poll_end(context);
        }
        controls.head_limit.as_mut().map_or(Ok(()), HeadLimit::allow_more)?;
        let before = buffer.filled().len();
        if io.read_ahead.is_empty() {
            ready!(Pin::new(&mut io.transport).poll_read(context, buffer))?;
        } else {
            let count = io.read_ahead.read(buffer.initialize_unfilled())?;
            buffer.advance(count);
        }
        if let Some(limit) = &mut controls.head_limit {
            limit.read += buffer.filled().len() - before;
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Io {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        if self.gathered.len() + bytes.len() > GATHERED_BYTES {
            ready!(self.poll_send_gathered(context))?;
        }
        if bytes.len() > GATHERED_BYTES {
            let poll = Pin::new(&mut self.transport).poll_write(context, bytes);
            return self.poll_progress(context, poll);
        }
        if self.gathered.is_empty() {
            self.gathered.reserve(1024);
        }
        self.gathered.extend_from_slice(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if std::mem::take(&mut self.controls.get_mut().skip_next_flush) {
            return Poll::Ready(Ok(()));
        }
        // The other ready connections go first. Their sends then leave in a row, and wake the other side once.
        if !self.gathered.is_empty() && !std::mem::replace(&mut self.has_let_others_run, true) {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        ready!(self.poll_send_gathered(context))?;
        self.has_let_others_run = false;
        let poll = Pin::new(&mut self.transport).poll_flush(context);
        self.poll_progress(context, poll)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_send_gathered(context))?;
        let poll = Pin::new(&mut self.transport).poll_shutdown(context);
        self.poll_progress(context, poll)
    }
}

impl std::fmt::Debug for Io {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("Io")
    }
}

#[async_trait]
impl Shutdown for Io {
    async fn shutdown(&mut self) {
        let _ = AsyncWriteExt::shutdown(self).await;
    }
}

// The rest serves pingora's own pools and logs, which the guard does not use.

impl UniqueID for Io {
    fn id(&self) -> i32 {
        0
    }
}

impl Ssl for Io {}

impl Peek for Io {}

impl GetTimingDigest for Io {
    fn get_timing_digest(&self) -> Vec<Option<TimingDigest>> {
        Vec::new()
    }
}

impl GetProxyDigest for Io {
    fn get_proxy_digest(&self) -> Option<Arc<ProxyDigest>> {
        None
    }
}

impl GetSocketDigest for Io {
    fn get_socket_digest(&self) -> Option<Arc<SocketDigest>> {
        None
    }
}
