//! A connection, which a pingora session can borrow. Unlike pingora's own it holds no buffer while idle, and
//! it bounds a head's size and a reader's stall.

use std::future::poll_fn;
use std::io;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use async_trait::async_trait;
use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use pingora_core::protocols::raw_connect::ProxyDigest;
use pingora_core::protocols::{
    GetProxyDigest, GetSocketDigest, GetTimingDigest, Peek, Shutdown, SocketDigest, Ssl, Stream, TimingDigest, UniqueID,
};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::time::{Sleep, sleep};

use crate::capacity::{Charge, Part};
use crate::refusal::Refusal;

/// Writes up to this size are gathered, so that a head and a small body leave in one packet.
const GATHERED_BYTES: usize = 16 << 10;
/// Behind more pipelined bytes than this, a hang-up shows only at the next write.
const READ_AHEAD_BYTES: usize = 16 << 10;
/// Enough for most heads, with a small body.
const FIRST_READ_BYTES: usize = 4 << 10;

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

pub struct Io {
    transport: Box<dyn Transport>,
    gathered: Vec<u8>,
    has_let_others_run: bool,
    read_ahead: Bytes,
    send_time: Duration,
    stall: Option<Pin<Box<Sleep>>>,
    /// A session shares its stream only by reference, hence the lock.
    pub head_limit: Mutex<Option<HeadLimit>>,
}

impl Io {
    /// A write fails once the other side has taken nothing for `send_time`.
    pub fn new(transport: impl Transport, send_time: Duration) -> Box<Self> {
        Box::new(Self {
            transport: Box::new(transport),
            gathered: Vec::new(),
            has_let_others_run: false,
            read_ahead: Bytes::new(),
            send_time,
            stall: None,
            head_limit: Mutex::default(),
        })
    }

    pub fn within(stream: &Stream) -> &Self {
        stream.as_any().downcast_ref().expect("a session is given no other stream")
    }

    pub fn out_of(stream: Stream) -> Box<Self> {
        stream.into_any().downcast().expect("a session is given no other stream")
    }

    /// Adds what comes next to `bytes`. False at the end. It holds no memory while it waits.
    pub async fn read_more(&mut self, bytes: &mut Bytes) -> bool {
        poll_fn(|context| poll_append(self, context, bytes)).await
    }

    /// Adds at most `max_bytes` to `body`, and says how many. `None` at the end.
    pub async fn read_into(&mut self, body: &mut Vec<u8>, max_bytes: usize) -> Option<usize> {
        self.take(max_bytes as u64).read_buf(body).await.ok().filter(|&count| count > 0)
    }

    /// The next read gives these bytes again.
    pub fn put_back(&mut self, bytes: Bytes) {
        self.read_ahead = [bytes, std::mem::take(&mut self.read_ahead)].concat().into();
    }

    /// Waits for the other side to hang up. What it sends until then is kept for later reads.
    pub async fn ended(&mut self) {
        poll_fn(|context| {
            while self.read_ahead.len() < READ_AHEAD_BYTES {
                if !ready!(poll_append(&mut self.transport, context, &mut self.read_ahead)) {
                    return Poll::Ready(());
                }
            }
            Poll::Pending
        })
        .await
    }

    /// What is added to this leaves with the next flush.
    pub fn gather(&mut self) -> &mut Vec<u8> {
        if self.gathered.is_empty() {
            self.gathered.reserve(1024);
        }
        &mut self.gathered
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

/// False at the end.
fn poll_append(input: &mut (impl AsyncRead + Unpin), context: &mut Context<'_>, bytes: &mut Bytes) -> Poll<bool> {
    let mut room = [MaybeUninit::uninit(); FIRST_READ_BYTES];
    let mut piece = ReadBuf::uninit(&mut room);
    let is_read = ready!(Pin::new(input).poll_read(context, &mut piece)).is_ok();
    *bytes = [bytes, piece.filled()].concat().into();
    Poll::Ready(is_read && !piece.filled().is_empty())
}

impl AsyncRead for Io {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let io = self.get_mut();
        io.head_limit.get_mut().as_mut().map_or(Ok(()), HeadLimit::allow_more)?;
        let before = buffer.filled().len();
        if io.read_ahead.is_empty() {
            ready!(Pin::new(&mut io.transport).poll_read(context, buffer))?;
        } else {
            let count = io.read_ahead.len().min(buffer.remaining());
            buffer.put_slice(&io.read_ahead[..count]);
            io.read_ahead.advance(count);
            if io.read_ahead.is_empty() {
                io.read_ahead = Bytes::new();
            }
        }
        if let Some(limit) = io.head_limit.get_mut() {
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
        self.gather().extend_from_slice(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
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
