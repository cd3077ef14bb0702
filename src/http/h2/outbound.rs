//! The agent's side of HTTP/2 requests.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use h2::client::{Builder, SendRequest};
use h2::{RecvStream, SendStream};
use http::{HeaderMap, Request, response};
use parking_lot::Mutex;

use super::{SEND_BUFFER_BYTES, send_some};
use crate::http::Connector;
use crate::observe::AgentFault;

const STREAMS_ON_A_CONNECTION: usize = 64;
const STREAM_WINDOW: u32 = 128 << 10;
const IDLE_TIME: Duration = Duration::from_secs(5);
const MAX_IDLE: usize = 256;

struct Connection {
    sender: SendRequest<Bytes>,
    /// Each open stream holds a clone.
    users: Arc<()>,
    last_used: Instant,
}

/// Each identity has connections of its own, since an agent answers a storm of cancels by closing the connection.
pub struct AgentConnections {
    connector: Connector,
    open: Mutex<HashMap<Arc<str>, Vec<Connection>>>,
}

impl AgentConnections {
    pub fn new(connector: Connector) -> Self {
        Self { connector: connector.for_http2(), open: Mutex::default() }
    }

    pub async fn is_reachable(&self) -> bool {
        self.connector.is_reachable().await
    }

    pub async fn stream(&self, identity: &Arc<str>) -> Result<AgentStream, AgentFault> {
        while let Some(AgentStream { sender, user }) = self.reuse(identity) {
            match sender.ready().await {
                Ok(sender) => return Ok(AgentStream { sender, user }),
                Err(_) => self.forget(identity, &user),
            }
        }
        let (sender, connection) = Builder::new()
            .enable_push(false)
            .initial_window_size(STREAM_WINDOW)
            // A stream whose caller does not read must leave room for the others.
            .initial_connection_window_size(STREAM_WINDOW * (STREAMS_ON_A_CONNECTION as u32 + 1))
            .max_send_buffer_size(SEND_BUFFER_BYTES)
            // A token stream is many small frames, and the window bounds them.
            .data_frame_budget(u32::MAX as usize)
            .handshake(self.connector.dial().await?)
            .await
            .map_err(|_| AgentFault::Connect)?;
        tokio::spawn(connection);
        let sender = sender.ready().await.map_err(|_| AgentFault::Connect)?;
        let user = Arc::new(());
        let connection = Connection { sender: sender.clone(), users: user.clone(), last_used: Instant::now() };
        self.open.lock().entry(identity.clone()).or_default().push(connection);
        Ok(AgentStream { sender, user })
    }

    fn reuse(&self, identity: &str) -> Option<AgentStream> {
        let mut open = self.open.lock();
        let has_room = |connection: &&mut Connection| {
            Arc::strong_count(&connection.users)
                <= STREAMS_ON_A_CONNECTION.min(connection.sender.current_max_send_streams())
        };
        let connection = open.get_mut(identity)?.iter_mut().find(has_room)?;
        connection.last_used = Instant::now();
        Some(AgentStream { sender: connection.sender.clone(), user: connection.users.clone() })
    }

    fn forget(&self, identity: &str, user: &Arc<()>) {
        if let Some(connections) = self.open.lock().get_mut(identity) {
            connections.retain(|connection| !Arc::ptr_eq(&connection.users, user));
        }
    }

    pub fn close_idle(&self) {
        let mut idle = 0;
        self.open.lock().retain(|_, connections| {
            connections.retain(|connection| {
                let is_used = Arc::strong_count(&connection.users) > 1;
                idle += usize::from(!is_used);
                is_used || (idle <= MAX_IDLE && connection.last_used.elapsed() < IDLE_TIME)
            });
            !connections.is_empty()
        });
    }
}

/// Room for one request.
pub struct AgentStream {
    sender: SendRequest<Bytes>,
    user: Arc<()>,
}

impl AgentStream {
    /// Sends the request once, whatever becomes of it, and reads the reply's head. The URI must be absolute.
    pub async fn send(mut self, request: Request<Bytes>) -> Result<(response::Parts, AgentResponse), AgentFault> {
        let (head, body) = request.into_parts();
        let (response, mut stream) =
            self.sender.send_request(Request::from_parts(head, ()), false).map_err(|_| AgentFault::Broken)?;
        // An agent may answer before it has read everything, so its reply is read in any case.
        let mut rest = &body[..];
        while let Some(sent) = send_some(&mut stream, rest, true).await.filter(|&sent| sent < rest.len()) {
            rest = &rest[sent..];
        }
        drop(body);
        let (head, body) = response.await.map_err(|_| AgentFault::Broken)?.into_parts();
        Ok((head, AgentResponse { body, _request: stream, _user: self.user }))
    }
}

/// Dropping it cancels the call.
pub struct AgentResponse {
    body: RecvStream,
    _request: SendStream<Bytes>,
    _user: Arc<()>,
}

impl AgentResponse {
    pub async fn next_chunk(&mut self) -> Result<Option<Bytes>, AgentFault> {
        let chunk = self.body.data().await.transpose().map_err(|_| AgentFault::Broken)?;
        let _ = self.body.flow_control().release_capacity(chunk.as_ref().map_or(0, Bytes::len));
        Ok(chunk)
    }

    /// After the last chunk.
    pub async fn trailers(&mut self) -> Result<HeaderMap, AgentFault> {
        self.body.trailers().await.ok().flatten().ok_or(AgentFault::Broken)
    }
}
