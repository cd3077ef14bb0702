//! Reads the agent's gRPC reply, and gives it on as JSON or as events.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use http::{HeaderMap, HeaderValue, StatusCode, header, response};
use parking_lot::Mutex;

use super::permit_for;
use crate::a2a::grpc::{self, ListTrimmer, Method, frame, status};
use crate::a2a::sse::ERROR_EVENT;
use crate::capacity::{Charge, Part, Pool};
use crate::check::GRPC;
use crate::http::{Pace, h2};
use crate::observe::{AgentFault, Interruption};
use crate::pipeline::exchange::Exchange;
use crate::rewrite::headers;

/// A large message is given on in pieces, so that others are served between them.
const PIECE_BYTES: usize = 64 << 10;
/// For a list's trimmed tasks, and what stands beside its tasks.
const SPARE_LIST_BYTES: usize = 1 << 20;

/// What reading a reply needs of its exchange.
pub struct Reader {
    method: &'static Method,
    pool: Arc<Pool>,
    memory: Arc<Charge>,
    patience: Duration,
    max_bytes: usize,
    trimmer: Option<ListTrimmer>,
    trailers: Arc<Mutex<HeaderMap>>,
}

impl Reader {
    /// With `page_bytes`, the reply is a task list that is trimmed to about that size.
    pub fn new(method: &'static Method, page_bytes: Option<usize>, exchange: &Exchange<'_>) -> Self {
        let reply_bytes = exchange.policy.limits().reply_bytes.get() as usize;
        Self {
            method,
            pool: exchange.guard.pool.clone(),
            memory: exchange.memory.clone(),
            patience: exchange.policy.config.settings.agent.memory_wait(),
            max_bytes: page_bytes.map_or(reply_bytes, |bytes| bytes + SPARE_LIST_BYTES),
            trimmer: page_bytes.map(ListTrimmer::new),
            trailers: exchange.grpc.as_ref().map(|writer| writer.trailers.clone()).unwrap_or_default(),
        }
    }

    /// A unary call's status comes last, so all of such a reply is read here.
    pub async fn begin(self, (head, body): (response::Parts, h2::AgentResponse)) -> Result<Response, Interruption> {
        let (is_streamed, is_over) = (self.method.operation.is_streamed(), status::code_in(&head.headers).is_some());
        let is_grpc =
            head.headers.get(header::CONTENT_TYPE).is_some_and(|name| name.as_bytes().starts_with(GRPC.as_bytes()));
        if !is_over && (head.status != StatusCode::OK || !is_grpc) {
            return Err(AgentFault::Unreadable.into());
        }
        let (input, frame_head, message, output) = Default::default();
        let mut response = Response {
            head,
            reader: self,
            body,
            input,
            frame_head,
            missing: None,
            message,
            output,
            taken: 0,
            has_ended: is_over,
        };
        let error = if is_over {
            end_of(&mut response.head.headers)
        } else if is_streamed {
            None
        } else {
            response.read_unary().await?
        };
        if let Some((status, json)) = error {
            response.head.status = status;
            response.output = json;
        } else if response.output.is_empty() && !is_streamed {
            return Err(AgentFault::Broken.into());
        }
        let is_events = is_streamed && response.head.status.is_success();
        let headers = &mut response.head.headers;
        for name in ["content-length", "grpc-encoding", "grpc-accept-encoding"] {
            headers.remove(name);
        }
        let media_type = if is_events { "text/event-stream" } else { "application/json" };
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(media_type));
        Ok(response)
    }
}

/// Takes the status out of `trailers`. `None` if the call went well.
fn end_of(trailers: &mut HeaderMap) -> Option<(StatusCode, Vec<u8>)> {
    let code = status::code_in(trailers).unwrap_or(status::UNKNOWN);
    let error = status::take_error(trailers);
    (code != status::OK).then(|| (status::http_status(code), error))
}

/// All of its state is kept here, so that a read can be dropped at any point.
pub struct Response {
    pub head: response::Parts,
    reader: Reader,
    body: h2::AgentResponse,
    input: Bytes,
    frame_head: Vec<u8>,
    /// What is still to come of the message, once its length is known.
    missing: Option<usize>,
    message: Vec<u8>,
    output: Vec<u8>,
    taken: usize,
    has_ended: bool,
}

impl Response {
    pub async fn next_chunk(&mut self) -> Result<Option<&[u8]>, Interruption> {
        if self.taken == self.output.len() {
            self.output = Vec::new();
            self.taken = 0;
            if self.missing.is_none() {
                self.reader.memory.release(Part::Frame);
            }
            if !self.has_ended {
                self.read_event().await?;
            }
        }
        let start = self.taken;
        self.taken = self.output.len().min(start + PIECE_BYTES);
        Ok(Some(&self.output[start..self.taken]).filter(|piece| !piece.is_empty()))
    }

    async fn read_unary(&mut self) -> Result<Option<(StatusCode, Vec<u8>)>, Interruption> {
        if self.read_message().await? {
            self.transcode(b"", b"").await?;
            if self.read_message().await? {
                return Err(AgentFault::Unreadable.into());
            }
        }
        self.read_end().await
    }

    async fn read_event(&mut self) -> Result<(), Interruption> {
        if self.read_message().await? {
            return self.transcode(b"data: ", b"\n\n").await;
        }
        if let Some((_, error)) = self.read_end().await? {
            self.output = [ERROR_EVENT.as_bytes(), b"\ndata: ", &error[..], b"\n\n"].concat();
        }
        Ok(())
    }

    async fn read_end(&mut self) -> Result<Option<(StatusCode, Vec<u8>)>, Interruption> {
        let mut trailers = headers::from_agent(&self.body.trailers().await?);
        status::code_in(&trailers).ok_or(AgentFault::Broken)?;
        self.has_ended = true;
        let error = end_of(&mut trailers);
        *self.reader.trailers.lock() = trailers;
        Ok(error)
    }

    /// False at the reply's end.
    async fn read_message(&mut self) -> Result<bool, Interruption> {
        let mut pace = Pace::default();
        while self.missing != Some(0) {
            if self.input.is_empty() {
                let Some(chunk) = self.body.next_chunk().await? else {
                    let is_between_messages = self.missing.is_none() && self.frame_head.is_empty();
                    return if is_between_messages { Ok(false) } else { Err(AgentFault::Broken.into()) };
                };
                self.input = chunk;
                pace.after(self.input.len()).await;
            }
            match self.missing {
                None => self.take_frame_head()?,
                Some(missing) => self.take_content(missing).await?,
            }
        }
        Ok(true)
    }

    fn take_frame_head(&mut self) -> Result<(), AgentFault> {
        let count = self.input.len().min(frame::HEAD_BYTES - self.frame_head.len());
        self.frame_head.extend_from_slice(&self.input[..count]);
        self.input.advance(count);
        if let Ok(head) = self.frame_head[..].try_into() {
            self.frame_head.clear();
            self.missing = Some(frame::length_in(head).ok_or(AgentFault::Unreadable)?);
        }
        Ok(())
    }

    async fn take_content(&mut self, missing: usize) -> Result<(), Interruption> {
        let (reader, count) = (&mut self.reader, self.input.len().min(missing));
        let more = if reader.trimmer.is_some() { count } else { missing };
        if self.message.len() + more > reader.max_bytes {
            return Err(AgentFault::TooLarge.into());
        }
        reader.memory.set(Part::Frame, self.message.len() + more, reader.patience).await?;
        self.message.reserve(more);
        match &mut reader.trimmer {
            Some(trimmer) => trimmer.push(&self.input[..count], &mut self.message),
            None => self.message.extend_from_slice(&self.input[..count]),
        }
        self.input.advance(count);
        self.missing = Some(missing - count);
        Ok(())
    }

    async fn transcode(&mut self, before: &[u8], after: &[u8]) -> Result<(), Interruption> {
        let Reader { method, pool, memory, patience, .. } = &self.reader;
        let permit = permit_for(self.message.len(), pool, memory, *patience).await?;
        let (message, mut json) = (std::mem::take(&mut self.message), before.to_vec());
        let decoded = permit.run(pin!(async { grpc::to_json(&message, method.response, &mut json) })).await;
        decoded.map_err(|_| AgentFault::Unreadable)?;
        json.extend_from_slice(after);
        self.missing = None;
        self.output = json;
        Ok(memory.keep(Part::Frame, self.output.len())?)
    }
}
