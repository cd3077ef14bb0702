//! Connections to the agent. A request is sent once, whatever becomes of it.

use std::net::SocketAddr;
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
use tokio_rustls::TlsConnector;
use url::Url;

use super::wire::Wire;
use crate::config::{Config, KeyFile, Upstream};
use crate::observe::AgentFault;
use crate::tls;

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
    tls: Option<TlsConnector>,
    /// Newest last.
    idle: Mutex<Vec<(Instant, Stream)>>,
}

/// An idle connection has nothing to read, not even its end.
fn is_quiet(stream: &mut Stream) -> bool {
    Pin::new(stream).poll_read(&mut Context::from_waker(Waker::noop()), &mut ReadBuf::new(&mut [0])).is_pending()
}

impl Agent {
    pub fn to_upstream(config: &Config) -> Result<Self, String> {
        match &config.settings.upstream {
            Upstream::Tcp(url) => Self::to_url(url, config.key_files.agent_ca.as_ref()),
            upstream => Ok(Self::new(upstream.clone())),
        }
    }

    /// If the guard serves TLS, it is known by its certificate, since that need not name this address.
    pub fn to_own_listener(address: SocketAddr, config: &Config) -> Result<Self, String> {
        let tls = config.key_files.certificate.as_ref().map(tls::pinning).transpose()?;
        Ok(Self { tls, ..Self::new(format!("http://{address}").parse()?) })
    }

    /// An https server's CA must be in `ca`, or else among the system's.
    pub fn to_url(url: &Url, ca: Option<&KeyFile>) -> Result<Self, String> {
        let upstream = Upstream::Tcp(url.clone());
        Ok(Self { tls: upstream.is_tls().then(|| tls::trusting(ca)).transpose()?, ..Self::new(upstream) })
    }

    /// For a server without TLS.
    pub fn new(upstream: Upstream) -> Self {
        Self { upstream, tls: None, idle: Mutex::default() }
    }

    pub async fn is_reachable(&self) -> bool {
        self.connect().await.is_ok()
    }

    async fn connect(&self) -> Result<Stream, AgentFault> {
        let unreachable = |_| AgentFault::Connect;
        let connecting = async {
            let url = match &self.upstream {
                Upstream::Unix(path) => {
                    return Ok(Wire::stream(UnixStream::connect(path).await.map_err(unreachable)?, SEND_TIME));
                }
                Upstream::Tcp(url) => url,
            };
            let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
            let socket = TcpStream::connect((host, url.port_or_known_default().unwrap_or_default())).await;
            let socket = socket.and_then(|socket| socket.set_nodelay(true).map(|()| socket)).map_err(unreachable)?;
            let Some(connector) = &self.tls else { return Ok(Wire::stream(socket, SEND_TIME)) };
            let name = host.to_owned().try_into().map_err(|_| AgentFault::Tls("use a DNS name or an IP address"))?;
            let stream = Box::pin(connector.connect(name, socket)).await;
            Ok(Wire::stream(stream.map_err(|error| AgentFault::Tls(tls::advice(&error)))?, SEND_TIME))
        };
        timeout(CONNECT_TIME, connecting).await.unwrap_or(Err(AgentFault::Connect))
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
