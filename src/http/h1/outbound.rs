//! The agent's side of one request.

use std::pin::Pin;
use std::task::{Context, Waker};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, StatusCode, request, response};
use pingora_core::protocols::http::v1::client::HttpSession;
use pingora_http::RequestHeader;
use tokio::io::{AsyncRead, AsyncWriteExt, ReadBuf};

use super::body::Body;
use super::plain::{self, Plain};
use super::session::is_hang_up;
use crate::http::io::{Io, Transport};
use crate::observe::AgentFault;

pub struct AgentConnection(Box<Io>);

impl AgentConnection {
    pub(in crate::http) fn new(io: Box<Io>) -> Self {
        Self(io)
    }

    /// Over a connection that is not the guard's own making, as in a fuzz target.
    pub fn over(transport: impl Transport) -> Self {
        Self(Io::new(transport, Duration::MAX))
    }

    /// An idle connection has nothing to read, not even its end.
    pub(in crate::http) fn is_idle(&mut self) -> bool {
        let mut context = Context::from_waker(Waker::noop());
        Pin::new(&mut self.0).poll_read(&mut context, &mut ReadBuf::new(&mut [0])).is_pending()
    }

    /// Sends the request once, whatever becomes of it, and reads the reply's head.
    pub fn send(mut self, request: Request<Bytes>) -> impl Future<Output = Result<AgentResponse, AgentFault>> {
        let (head, body) = request.into_parts();
        write_head(head, self.0.gather());
        async move {
            let Self(mut io) = self;
            // An agent may answer and close before it has read everything, so its reply is read in any case.
            if io.write_all(&body).await.is_ok() {
                let _ = io.flush().await;
            }
            drop(body);
            let mut start = Bytes::new();
            io.read_more(&mut start).await.then_some(()).ok_or(AgentFault::Broken)?;
            if let Some(Plain { head, head_bytes, body }) = plain::response(&start) {
                let body = Body::new(io, start.slice(head_bytes..), body);
                return Ok(AgentResponse(Source::Plain(Box::new(PlainResponse { head, body }))));
            }
            io.put_back(start);
            Box::pin(read_in_session(io)).await
        }
    }
}

fn write_head(head: request::Parts, wire: &mut Vec<u8>) {
    let target = head.uri.path_and_query().map_or("/", |target| target.as_str());
    for piece in [head.method.as_str(), " ", target, " HTTP/1.1\r\n"] {
        wire.extend_from_slice(piece.as_bytes());
    }
    RequestHeader::from(head).header_to_h1_wire(wire);
    wire.extend_from_slice(b"\r\n");
}

async fn read_in_session(io: Box<Io>) -> Result<AgentResponse, AgentFault> {
    let mut session = Box::new(HttpSession::new(io));
    loop {
        let read = session.read_response().await;
        read.map_err(|error| if is_hang_up(&error) { AgentFault::Broken } else { AgentFault::Unreadable })?;
        match session.get_status() {
            None | Some(StatusCode::SWITCHING_PROTOCOLS) => return Err(AgentFault::Unreadable),
            Some(status) if status.is_informational() => {}
            Some(_) => return Ok(AgentResponse(Source::Session(session))),
        }
    }
}

/// Dropping it closes the connection. The answer to a HEAD must be dropped unread, since no body follows its length.
pub struct AgentResponse(Source);

enum Source {
    Plain(Box<PlainResponse>),
    Session(Box<HttpSession>),
}

struct PlainResponse {
    head: response::Parts,
    body: Body,
}

impl AgentResponse {
    pub fn head(&self) -> &response::Parts {
        match &self.0 {
            Source::Plain(response) => &response.head,
            Source::Session(session) => session.resp_header().expect("a response is made only after its head is read"),
        }
    }

    pub fn is_done(&mut self) -> bool {
        match &mut self.0 {
            Source::Plain(response) => response.body.is_done(),
            Source::Session(session) => session.is_body_done(),
        }
    }

    pub async fn next_chunk(&mut self) -> Result<Option<&[u8]>, AgentFault> {
        match &mut self.0 {
            Source::Plain(response) => response.body.next_piece().await,
            Source::Session(session) => Box::pin(session.read_body_ref()).await.map_err(|_| AgentFault::Broken),
        }
    }

    /// The connection of a response that was read to its end, if it can carry another request.
    pub(in crate::http) async fn into_connection(self) -> Option<AgentConnection> {
        match self.0 {
            Source::Plain(response) => response.body.into_io().map(AgentConnection),
            Source::Session(mut session) => {
                session.respect_keepalive();
                Box::pin(session.reuse()).await.map(Io::out_of).map(AgentConnection)
            }
        }
    }
}
