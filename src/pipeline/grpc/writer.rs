//! Writes an inspected reply to a gRPC caller.

use std::pin::pin;
use std::sync::Arc;

use http::{HeaderMap, HeaderValue, StatusCode, header};
use parking_lot::Mutex;

use crate::a2a::grpc::{Method, frame, status};
use crate::a2a::reply;
use crate::a2a::sse::{ERROR_EVENT, Event};
use crate::check::GRPC;
use crate::observe::{AgentFault, Stop};
use crate::pipeline::exchange::Exchange;
use crate::pipeline::reply::Piece;

pub struct Writer {
    /// `None` for a call that can only be refused.
    method: Option<&'static Method>,
    /// The agent's own, without its status.
    pub(super) trailers: Arc<Mutex<HeaderMap>>,
    has_ended: bool,
}

impl Writer {
    pub(super) fn new(method: Option<&'static Method>) -> Self {
        Self { method, trailers: Arc::default(), has_ended: false }
    }

    /// `error` is its JSON, and `None` for a call that went well.
    fn end(&mut self, error: Option<&[u8]>) -> HeaderMap {
        self.has_ended = true;
        let mut trailers = std::mem::take(&mut *self.trailers.lock());
        // Anything else in an error's place still ends the call with an error.
        let error = error.map(|json| reply::parse(json).ok().flatten().or_else(|| reply::parse(b"{}").ok()?));
        let root = error.as_ref().and_then(Option::as_ref).map(|document| document.root());
        status::put(root.map(|root| root.get("error").unwrap_or(root)), &mut trailers);
        trailers
    }
}

fn end(error: Option<&[u8]>, exchange: &mut Exchange<'_>) -> HeaderMap {
    exchange.grpc.as_mut().map(|writer| writer.end(error)).unwrap_or_default()
}

fn as_grpc(mut headers: HeaderMap) -> HeaderMap {
    headers.remove(header::CONTENT_LENGTH);
    headers.insert(header::CONTENT_TYPE, GRPC);
    headers.insert("grpc-accept-encoding", HeaderValue::from_static("identity"));
    headers
}

/// The writer stays in the exchange, since this can be dropped at any wait.
pub async fn write(piece: Piece, exchange: &mut Exchange<'_>) -> Result<(), Stop> {
    let Some(method) = exchange.grpc.as_ref().filter(|writer| !writer.has_ended).map(|writer| writer.method) else {
        return Ok(());
    };
    let is_last = matches!(piece, Piece::Whole { .. } | Piece::LastEvents(_));
    let mut error = None;
    let frames = match piece {
        Piece::StreamHead { headers, .. } => {
            return exchange.inbound.start_stream(StatusCode::OK, as_grpc(headers)).await;
        }
        Piece::Whole { status, mut headers, body } if !status.is_success() => {
            headers.extend(end(Some(&body.unwrap_or_default()), exchange));
            return exchange.inbound.reply(StatusCode::OK, as_grpc(headers), None).await;
        }
        Piece::Whole { headers, body, .. } => {
            let body = body.unwrap_or_default();
            let frames = encode(&body, method, exchange, |write| write(&body)).await?;
            exchange.inbound.start_stream(StatusCode::OK, as_grpc(headers)).await?;
            frames
        }
        Piece::Events(events) | Piece::LastEvents(events) => {
            let each = |write: &mut dyn FnMut(&[u8]) -> bool| {
                String::from_utf8_lossy(&events).split_inclusive("\n\n").map(Event::read).all(|event| {
                    if event.other_lines.contains(&ERROR_EVENT) {
                        error.get_or_insert_with(|| event.data.to_string());
                    }
                    error.is_some() || event.data.is_empty() || write(event.data.as_bytes())
                })
            };
            encode(&events, method, exchange, each).await?
        }
    };
    exchange.inbound.write(&frames).await?;
    if is_last || error.is_some() {
        let trailers = end(error.as_ref().map(String::as_bytes), exchange);
        exchange.inbound.finish_with(trailers)?;
    }
    Ok(())
}

/// `each` hands the JSON of every message in `text` to the function that it is given.
async fn encode(
    text: &[u8],
    method: Option<&Method>,
    exchange: &mut Exchange<'_>,
    each: impl FnOnce(&mut dyn FnMut(&[u8]) -> bool) -> bool,
) -> Result<Vec<u8>, Stop> {
    let message = method.ok_or(Stop::AgentFailed(AgentFault::Unreadable))?.response;
    let mut frames = Vec::new();
    let work = async { each(&mut |json| frame::write(json, message, &mut frames).is_ok()) };
    let is_encoded = exchange.permit(text).await.map_err(Stop::Withheld)?.run(pin!(work)).await;
    if is_encoded { Ok(frames) } else { Err(Stop::AgentFailed(AgentFault::Unreadable)) }
}
