//! Connections to one server: the agent, or the guard itself for `doctor` and the demo.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{Request, Response};
use parking_lot::Mutex;
use tokio::net::{TcpStream, UnixStream};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use url::Url;

use super::h1::{AgentConnection, AgentResponse};
use super::io::Io;
use crate::config::{Config, KeyFile, Upstream};
use crate::observe::AgentFault;
use crate::tls;

const CONNECT_TIME: Duration = Duration::from_secs(5);
/// Shorter than any common server keeps a connection (gunicorn: 2 s), since a call that meets a
/// closing connection cannot be sent again.
pub(super) const IDLE_TIME: Duration = Duration::from_millis(1500);
/// The caller's own deadline bounds a write to the agent.
const SEND_TIME: Duration = Duration::from_secs(24 * 3600);
const MAX_IDLE: usize = 512;
const MAX_FETCH_BYTES: usize = 4 << 20;

pub struct Connector {
    upstream: Upstream,
    tls: Option<TlsConnector>,
    /// Newest last.
    idle: Mutex<Vec<(Instant, AgentConnection)>>,
}

impl Connector {
    pub fn to_upstream(config: &Config) -> Result<Self, String> {
        Self::to_agent(&config.settings.upstream, config)
    }

    /// For either of the agent's ports.
    pub fn to_agent(upstream: &Upstream, config: &Config) -> Result<Self, String> {
        match upstream {
            Upstream::Tcp(url) => Self::to_url(url, config.key_files.agent_ca.as_ref()),
            upstream => Ok(Self::new(upstream.clone())),
        }
    }

    /// If the guard serves TLS, it is known by its certificate, since that need not name this address.
    pub fn to_own_listener(address: SocketAddr, speaks_tls: bool, config: &Config) -> Result<Self, String> {
        let tls = config.key_files.certificate.as_ref().filter(|_| speaks_tls).map(tls::pinning).transpose()?;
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

    async fn connect(&self) -> Result<AgentConnection, AgentFault> {
        self.dial().await.map(AgentConnection::new)
    }

    /// The same server, for HTTP/2.
    pub(super) fn for_http2(self) -> Self {
        Self { tls: self.tls.as_ref().map(tls::for_http2), ..self }
    }

    pub(super) async fn dial(&self) -> Result<Box<Io>, AgentFault> {
        let unreachable = |_| AgentFault::Connect;
        let connecting = async {
            let url = match &self.upstream {
                Upstream::Unix(path) => {
                    return Ok(Io::new(UnixStream::connect(path).await.map_err(unreachable)?, SEND_TIME));
                }
                Upstream::Tcp(url) => url,
            };
            let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
            let socket = TcpStream::connect((host, url.port_or_known_default().unwrap_or_default())).await;
            let socket = socket.and_then(|socket| socket.set_nodelay(true).map(|()| socket)).map_err(unreachable)?;
            let Some(connector) = &self.tls else { return Ok(Io::new(socket, SEND_TIME)) };
            let name = host.to_owned().try_into().map_err(|_| AgentFault::Tls("use a DNS name or an IP address"))?;
            let stream = Box::pin(connector.connect(name, socket)).await;
            Ok(Io::new(stream.map_err(|error| AgentFault::Tls(tls::advice(&error)))?, SEND_TIME))
        };
        timeout(CONNECT_TIME, connecting).await.unwrap_or(Err(AgentFault::Connect))
    }

    fn take_idle(&self) -> Option<AgentConnection> {
        let mut idle = self.idle.lock();
        let fresh = std::iter::from_fn(|| idle.pop()).filter(|(since, _)| since.elapsed() < IDLE_TIME);
        fresh.map(|(_, connection)| connection).find_map(|mut connection| connection.is_idle().then_some(connection))
    }

    pub fn close_idle(&self) {
        self.idle.lock().retain(|(since, _)| since.elapsed() < IDLE_TIME);
    }

    pub async fn connection(&self) -> Result<AgentConnection, AgentFault> {
        match self.take_idle() {
            Some(connection) => Ok(connection),
            None => Box::pin(self.connect()).await,
        }
    }

    /// Keeps the connection of a response that was read to its end.
    pub async fn recycle(&self, response: AgentResponse) {
        if let Some(connection) = response.into_connection().await {
            let mut idle = self.idle.lock();
            if idle.len() < MAX_IDLE {
                idle.push((Instant::now(), connection));
            }
        }
    }

    /// For the guard's own small requests. The request needs its Host, and the caller sets the deadline.
    pub async fn fetch(&self, mut request: Request<Bytes>) -> Result<Response<Vec<u8>>, AgentFault> {
        if !request.body().is_empty() {
            let length = request.body().len().into();
            request.headers_mut().insert(http::header::CONTENT_LENGTH, length);
        }
        let mut reply = self.connection().await?.send(request).await?;
        let mut body = Vec::new();
        while let Some(chunk) = reply.next_chunk().await? {
            body.extend_from_slice(chunk);
            if body.len() > MAX_FETCH_BYTES {
                return Err(AgentFault::TooLarge);
            }
        }
        Ok(Response::from_parts(reply.head().clone(), body))
    }
}
