//! A request's whole way through the guard.
//!
//! Each stage takes what only the stage before it can make. The agent is sent nothing but an
//! `Admitted`, and the caller nothing but an `Inspected`.

mod agent;
mod allowance;
mod cards;
mod classifier;
mod exchange;
mod grpc;
mod guard;
mod jwks;
pub mod liveness;
mod ownership;
mod relay;
mod reply;
mod request;
mod rights;
mod screening;
mod task_list;

use std::pin::pin;

pub use cards::paths_in;
pub use exchange::Exchange;
pub use guard::Guard;
pub use ownership::standard_id;
pub use relay::Relay;
use reply::{Inspected, Inspector, Reply};
use request::{Entry, admit, authorize, divert, doors, identify, limit, parse, read_body, route, screen};

use crate::check::Head;
use crate::observe::{Served, Stop};

/// Answers one request, and records what became of it.
pub async fn serve(head: Result<Head, Stop>, mut exchange: Exchange<'_>) {
    let result = match head {
        Ok(head) if relay::receive::is_for_the_relay(&head) => {
            Box::pin(relay::receive::notification(head, &mut exchange)).await
        }
        Ok(head) => pass(head, &mut exchange).await,
        Err(stop) => Err(stop),
    };
    let result = allowance::settle(result, &mut exchange).await;
    exchange.finish(result).await;
}

async fn pass(head: Head, exchange: &mut Exchange<'_>) -> Result<Served, Stop> {
    let request = match doors(head, exchange)? {
        Entry::Request(request) => request,
        Entry::Preflight(headers) => {
            exchange.write(Inspected::preflight(&headers)).await?;
            return Ok(Served::Preflight);
        }
    };
    let request = identify(request, exchange).await?;
    let request = limit(request, exchange).await?;
    if let Some(keys) = request.key_set(exchange.policy) {
        exchange.write(keys).await?;
        return Ok(Served::Answered);
    }
    let request = route(request, exchange).await?;
    let body = read_body(&request, exchange).await?;
    // A large body waits for its caller's turn, and is read off the serving threads.
    let permit = exchange.permit(&body).await?;
    let checks = async {
        let call = parse(request, body, exchange).await?;
        let call = authorize(call, exchange).await?;
        let call = screen(call, exchange).await?;
        divert(call, exchange)
    };
    let call = permit.run(pin!(checks)).await?;
    let call = admit(call, exchange).await?;

    let mut inspector = Inspector::new(&call, exchange);
    let mut reply = Reply::to(call, exchange).await?;
    while let Some(piece) = inspector.next(&mut reply, exchange).await? {
        exchange.write(piece).await?;
    }
    Ok(Served::Forwarded)
}
