//! The agent's side of one request.

use std::pin::Pin;
use std::task::{Context, Waker};

use bytes::Bytes;
use http::{Request, StatusCode, response};
use pingora_core::ErrorType;
use pingora_core::protocols::Stream;
use pingora_core::protocols::http::v1::client::HttpSession;
use pingora_http::RequestHeader;
use tokio::io::{AsyncRead, ReadBuf};

use crate::http::io::Io;
use crate::observe::AgentFault;

pub struct AgentConnection(Stream);

impl AgentConnection {
    pub(in crate::http) fn new(stream: Stream) -> Self {
        Self(stream)
    }

    /// An idle connection has nothing to read, not even its end.
    pub(in crate::http) fn is_idle(&mut self) -> bool {
        let mut context = Context::from_waker(Waker::noop());
        Pin::new(&mut self.0).poll_read(&mut context, &mut ReadBuf::new(&mut [0])).is_pending()
    }

    /// Sends the request once, whatever becomes of it, and reads the reply's head.
    pub async fn send(self, request: Request<Bytes>) -> Result<AgentResponse, AgentFault> {
        let (head, body) = request.into_parts();
        Io::controls(&self.0).skip_next_flush = true;
        let mut session = Box::new(HttpSession::new(self.0));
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
                Some(_) => return Ok(AgentResponse(session)),
            }
        }
    }
}

/// Dropping it closes the connection.
pub struct AgentResponse(Box<HttpSession>);

impl AgentResponse {
    pub fn head(&self) -> &response::Parts {
        self.0.resp_header().expect("a response is made only after its head is read")
    }

    pub fn is_done(&mut self) -> bool {
        self.0.is_body_done()
    }

    pub async fn next_chunk(&mut self) -> Result<Option<&[u8]>, AgentFault> {
        self.0.read_body_ref().await.map_err(|_| AgentFault::Broken)
    }

    /// The connection of a response that was read to its end, if it can carry another request.
    pub(in crate::http) async fn into_connection(mut self) -> Option<AgentConnection> {
        self.0.respect_keepalive();
        self.0.reuse().await.map(AgentConnection)
    }
}
