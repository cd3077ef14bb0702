//! The client for the guard's own requests to other servers. It is never used toward the agent.
//!
//! It goes only where it is sent: it follows no redirect, and takes no proxy from the environment.

use std::error::Error;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use reqwest::dns::{Addrs, Name, Resolve, Resolving};

use super::connector::IDLE_TIME;
use crate::config::KeyFile;
use crate::tls;

/// It holds nothing of the request or the reply: a URL, a header or a body may be a secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ClientError {
    #[error("the URL is not an absolute http:// or https:// URL")]
    Url,
    #[error("the server is not reachable")]
    Connect,
    #[error("{0}")]
    Tls(&'static str),
    #[error("the server did not answer in time")]
    Timeout,
    #[error("the server's answer is too large")]
    TooLarge,
    #[error("the server gave a broken answer")]
    Broken,
}

impl From<reqwest::Error> for ClientError {
    fn from(error: reqwest::Error) -> Self {
        if error.is_builder() {
            Self::Url
        } else if error.is_timeout() {
            Self::Timeout
        } else if error.is_connect() {
            failed_handshake(&error).map_or(Self::Connect, |cause| Self::Tls(tls::advice(cause)))
        } else {
            Self::Broken
        }
    }
}

fn failed_handshake<'e>(error: &'e (dyn Error + 'static)) -> Option<&'e io::Error> {
    // An I/O error's `source` skips the error that it wraps.
    let Some(error) = error.downcast_ref::<io::Error>() else { return failed_handshake(error.source()?) };
    let cause = error.get_ref()?;
    if cause.is::<tokio_rustls::rustls::Error>() { Some(error) } else { failed_handshake(cause) }
}

type Lookup = Pin<Box<dyn Future<Output = Result<Vec<IpAddr>, ClientError>> + Send>>;
/// Gives the addresses that a name may lead to.
pub type Resolver = Arc<dyn Fn(String) -> Lookup + Send + Sync>;

struct OwnLookup(Resolver);

impl Resolve for OwnLookup {
    fn resolve(&self, name: Name) -> Resolving {
        let lookup = self.0(name.as_str().to_owned());
        Box::pin(async { Ok(Box::new(lookup.await?.into_iter().map(|address| SocketAddr::new(address, 0))) as Addrs) })
    }
}

/// Clones share their connections.
#[derive(Clone)]
pub struct Client {
    inner: reqwest::Client,
    max_reply_bytes: usize,
}

impl Client {
    /// Trusts the CAs in `ca`, or else the system's, which it reads from the disk.
    /// `timeout` covers a whole request, from the name lookup to the reply's last byte.
    pub fn new(ca: Option<&KeyFile>, timeout: Duration, max_reply_bytes: usize) -> Result<Self, String> {
        Self::resolving(None, ca, timeout, max_reply_bytes)
    }

    /// As `new`, with `resolver` in the place of the system's.
    pub fn resolving(
        resolver: Option<Resolver>,
        ca: Option<&KeyFile>,
        timeout: Duration,
        max_reply_bytes: usize,
    ) -> Result<Self, String> {
        let mut builder = reqwest::Client::builder()
            .tls_backend_preconfigured(tls::client_config(ca)?)
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .timeout(timeout)
            .pool_idle_timeout(IDLE_TIME)
            .user_agent(concat!("a2a-guard/", env!("CARGO_PKG_VERSION")));
        if let Some(resolver) = resolver {
            builder = builder.dns_resolver(Arc::new(OwnLookup(resolver)));
        }
        let inner = builder.build().map_err(|error| format!("cannot set up the HTTP client: {error}"))?;
        Ok(Self { inner, max_reply_bytes })
    }

    /// For a request whose reply matters only by its status. The reply's body is not read.
    pub async fn status_of(&self, request: Request<Bytes>) -> Result<StatusCode, ClientError> {
        Ok(self.inner.execute(request.try_into()?).await?.status())
    }

    /// The request needs an absolute URL. A reply of any status is `Ok`, a redirect too.
    pub async fn send(&self, request: Request<Bytes>) -> Result<Response<Bytes>, ClientError> {
        let mut reply = self.inner.execute(request.try_into()?).await?;
        let mut body = Vec::new();
        while let Some(chunk) = reply.chunk().await? {
            if body.len() + chunk.len() > self.max_reply_bytes {
                return Err(ClientError::TooLarge);
            }
            body.extend_from_slice(&chunk);
        }
        Ok(Response::from(reply).map(|_| body.into()))
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;

    /// Sends `reply` to one caller, and keeps the connection open.
    async fn ask(scheme: &str, reply: &'static str, timeout: Duration) -> Result<(u16, Bytes), ClientError> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("{scheme}://{}/", listener.local_addr().unwrap());
        tokio::spawn(async move {
            let (mut socket, _) = listener.accept().await.unwrap();
            socket.read_u8().await.unwrap();
            socket.write_all(reply.as_bytes()).await.unwrap();
            let _ = socket.read_to_end(&mut Vec::new()).await;
        });
        let request = Request::get(url).body(Bytes::new()).unwrap();
        let reply = Client::new(None, timeout, 4).unwrap().send(request).await?;
        Ok((reply.status().as_u16(), reply.into_body()))
    }

    #[tokio::test]
    async fn a_reply_is_bounded_and_never_followed() {
        let no_tls = ClientError::Tls(tls::advice(&io::ErrorKind::Other.into()));
        for (name, scheme, reply, want) in [
            ("at the bound", "http", "HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nfour", Ok((200, "four"))),
            ("a redirect", "http", "HTTP/1.1 302 Found\r\nLocation: /b\r\nContent-Length: 0\r\n\r\n", Ok((302, ""))),
            ("over the bound, with no end", "http", "HTTP/1.1 200 OK\r\n\r\nfive!", Err(ClientError::TooLarge)),
            ("not HTTP", "http", "hello\r\n\r\n", Err(ClientError::Broken)),
            ("not TLS", "https", "HTTP/1.1 400 Bad Request\r\n\r\n", Err(no_tls)),
            ("another scheme", "ftp", "", Err(ClientError::Url)),
        ] {
            let want = want.map(|(status, body)| (status, Bytes::from(body)));
            assert_eq!(ask(scheme, reply, Duration::from_secs(60)).await, want, "{name}");
        }
    }

    #[tokio::test]
    async fn the_timeout_covers_the_body() {
        let reply = "HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nfo";
        assert_eq!(ask("http", reply, Duration::from_millis(200)).await, Err(ClientError::Timeout));
    }
}
