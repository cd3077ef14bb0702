//! Connections to the agent. A request is sent once, whatever becomes of it.

use std::pin::Pin;
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use parking_lot::Mutex;
use pingora_core::ErrorType;
use pingora_core::protocols::Stream;
use pingora_core::protocols::http::v1::client::HttpSession;
use pingora_http::{RequestHeader, ResponseHeader};
use tokio::io::{AsyncRead, ReadBuf};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::timeout;

use super::wire::Wire;
use crate::config::Upstream;
use crate::observe::AgentFault;

const CONNECT_TIME: Duration = Duration::from_secs(5);
/// The caller's own deadline bounds a write to the agent.
const SEND_TIME: Duration = Duration::from_secs(24 * 3600);
/// Shorter than any common server keeps a connection (gunicorn: 2 s), since a call that meets a
/// closing connection cannot be sent again.
const IDLE_TIME: Duration = Duration::from_millis(1500);
const MOST_IDLE: usize = 512;
const LARGEST_FETCH: usize = 4 << 20;

pub struct Agent {
    upstream: Upstream,
    /// Newest last.
    idle: Mutex<Vec<(Instant, Stream)>>,
}

/// An idle connection has nothing to read, not even its end.
fn is_quiet(stream: &mut Stream) -> bool {
    Pin::new(stream).poll_read(&mut Context::from_waker(Waker::noop()), &mut ReadBuf::new(&mut [0])).is_pending()
}

impl Agent {
    pub fn new(upstream: Upstream) -> Self {
        Self { upstream, idle: Mutex::default() }
    }

    pub async fn is_reachable(&self) -> bool {
        self.connect().await.is_ok()
    }

    async fn connect(&self) -> Result<Stream, AgentFault> {
        let connecting = async {
            Ok::<_, std::io::Error>(match &self.upstream {
                Upstream::Unix(path) => Wire::stream(UnixStream::connect(path).await?, SEND_TIME),
                Upstream::Tcp(url) => {
                    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
                    let socket = TcpStream::connect((host, url.port_or_known_default().unwrap_or_default())).await?;
                    socket.set_nodelay(true)?;
                    Wire::stream(socket, SEND_TIME)
                }
            })
        };
        timeout(CONNECT_TIME, connecting).await.ok().and_then(Result::ok).ok_or(AgentFault::Connect)
    }

    fn take_idle(&self) -> Option<Stream> {
        let mut idle = self.idle.lock();
        let fresh = std::iter::from_fn(|| idle.pop()).filter(|(since, _)| since.elapsed() < IDLE_TIME);
        fresh.map(|(_, stream)| stream).find_map(|mut stream| is_quiet(&mut stream).then_some(stream))
    }

    pub fn close_idle(&self) {
        self.idle.lock().retain(|(since, _)| since.elapsed() < IDLE_TIME);
    }

    pub(super) async fn send(&self, request: Request<Bytes>) -> Result<AgentReply, AgentFault> {
        let stream = match self.take_idle() {
            Some(stream) => stream,
            None => Box::pin(self.connect()).await?,
        };
        let (head, body) = request.into_parts();
        Wire::controls(&stream).skip_next_flush = true;
        let mut session = Box::new(HttpSession::new(stream));
        // An agent may answer and close before it has read everything, so its reply is read in any case.
        if session.write_request_header(Box::new(RequestHeader::from(head))).await.is_ok()
            && session.write_body(&body).await.is_ok()
        {
            let _ = session.finish_body().await;
        }
        drop(body);
        loop {
            session.read_response().await.map_err(|error| match error.etype() {
                ErrorType::ConnectionClosed | ErrorType::ReadError => AgentFault::Broken,
                _ => AgentFault::Unreadable,
            })?;
            match session.get_status() {
                None | Some(StatusCode::SWITCHING_PROTOCOLS) => return Err(AgentFault::Unreadable),
                Some(status) if status.is_informational() => {}
                Some(_) => return Ok(AgentReply(session)),
            }
        }
    }

    /// Keeps the connection of a reply that was read to its end.
    pub(super) async fn recycle(&self, AgentReply(mut session): AgentReply) {
        session.respect_keepalive();
        if let Some(stream) = session.reuse().await {
            let mut idle = self.idle.lock();
            if idle.len() < MOST_IDLE {
                idle.push((Instant::now(), stream));
            }
        }
    }

    /// For the guard's own small requests. The request needs its Host, and the caller sets the deadline.
    pub async fn fetch(&self, mut request: Request<Bytes>) -> Result<Response<Vec<u8>>, AgentFault> {
        if !request.body().is_empty() {
            let length = request.body().len().into();
            request.headers_mut().insert(http::header::CONTENT_LENGTH, length);
        }
        let mut reply = self.send(request).await?;
        let mut body = Vec::new();
        while let Some(chunk) = reply.next_chunk().await? {
            body.extend_from_slice(chunk);
            if body.len() > LARGEST_FETCH {
                return Err(AgentFault::TooLarge);
            }
        }
        Ok(Response::from_parts(reply.head().as_owned_parts(), body))
    }
}

/// Dropping it closes the connection.
pub(super) struct AgentReply(Box<HttpSession>);

impl AgentReply {
    pub fn head(&self) -> &ResponseHeader {
        self.0.resp_header().expect("a reply is made only after its head is read")
    }

    pub fn is_done(&mut self) -> bool {
        self.0.is_body_done()
    }

    pub async fn next_chunk(&mut self) -> Result<Option<&[u8]>, AgentFault> {
        self.0.read_body_ref().await.map_err(|_| AgentFault::Broken)
    }
}
