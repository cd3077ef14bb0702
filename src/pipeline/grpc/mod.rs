//! gRPC's two edges. Between them a call and its reply are JSON, and a stream is server-sent events.

mod reader;
mod writer;

use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Request, Uri, Version, header};
pub use reader::{Reader, Response};
pub use writer::{Writer, write};

use super::exchange::Exchange;
use crate::a2a::grpc::{Method, frame};
use crate::a2a::route::Route;
use crate::capacity::{Charge, INLINE_BYTES, Part, Pool, WorkPermit};
use crate::refusal::Refusal;

/// Reads the route of a gRPC call, and has the exchange answer in gRPC from here on.
pub fn begin(target: &str, exchange: &mut Exchange<'_>) -> Route {
    let is_carried = exchange.policy.config.settings.agent.grpc_upstream.is_some();
    let method = if is_carried { Method::at(target) } else { None };
    exchange.grpc = Some(Box::new(Writer::new(method)));
    let route = Route::Grpc(method);
    exchange.findings().envelope.dialect = route.dialect();
    route
}

/// The permit to turn a message of this size into JSON, which then takes room beside it.
async fn permit_for<'c>(
    size: usize,
    pool: &Pool,
    memory: &'c Charge,
    wait: Duration,
) -> Result<WorkPermit<'c>, Refusal> {
    if size <= INLINE_BYTES { Ok(WorkPermit::INLINE) } else { pool.permit(memory, || 2 * size, wait).await }
}

pub async fn read_request(body: Bytes, method: &Method, exchange: &mut Exchange<'_>) -> Result<Bytes, Refusal> {
    let wait = exchange.policy.config.settings.agent.memory_wait();
    let permit = permit_for(body.len(), &exchange.guard.pool, exchange.memory, wait).await?;
    let json = permit.run(pin!(async move { frame::read_request(&body, method.request) })).await?;
    exchange.memory.keep(Part::Body, json.len())?;
    Ok(json.into())
}

pub async fn write_request(
    request: Request<Bytes>,
    method: &Method,
    exchange: &mut Exchange<'_>,
) -> Result<Request<Bytes>, Refusal> {
    let (mut head, json) = request.into_parts();
    let mut body = Vec::new();
    let written =
        exchange.permit(&json).await?.run(pin!(async { frame::write(&json, method.request, &mut body) })).await;
    written.map_err(|_| Refusal::invalid_params("What screening masked cannot be sent in this field. Reword it."))?;

    let upstream = exchange.policy.config.settings.agent.grpc_upstream.as_ref();
    let uri = upstream.and_then(|upstream| Uri::try_from(format!("{}{}", upstream.origin(), method.path())).ok());
    head.uri = uri.expect("a method is known only with an upstream, whose address is a URL");
    head.version = Version::HTTP_2;
    // These were set for HTTP/1.
    for name in ["host", "content-length", "accept-encoding", "grpc-encoding"] {
        head.headers.remove(name);
    }
    head.headers.insert(header::TE, HeaderValue::from_static("trailers"));
    head.headers.insert("grpc-accept-encoding", HeaderValue::from_static("identity"));
    Ok(Request::from_parts(head, body.into()))
}
