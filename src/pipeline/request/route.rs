//! The stage that lets a request go only to where the agent serves A2A.

use super::head::{Limited, Request};
use crate::a2a::route::{Mount, Route, path_of};
use crate::check::{Caller, endpoint};
use crate::observe::Stop;
use crate::pipeline::allowance;
use crate::pipeline::cards::Search;
use crate::pipeline::exchange::Exchange;
use crate::refusal::{Reason, Refusal};
use crate::rewrite::headers;

/// A request whose body may be read.
pub struct Routed(pub(super) Box<Request>);

pub async fn route(Limited(request): Limited, exchange: &mut Exchange<'_>) -> Result<Routed, Stop> {
    let path = path_of(&request.head.target);
    let refusal = match (&request.route, request.paying_caller()) {
        (Route::Unknown, _) => Refusal::from(Reason::RouteUnknown),
        (Route::Grpc(None), _) => Refusal::from(Reason::RouteUnknown)
            .fixed_by("to carry gRPC, set agent.grpc_upstream; only A2A's own methods pass"),
        (Route::Ambiguous, _) => {
            Refusal::invalid_params("Servers read this path in different ways. Spell it as the A2A specification does.")
        }
        (_, None) => return Ok(Routed(request)),
        (route, Some(caller)) => {
            endpoint::check_peer(route, path, &caller.permissions)?;
            match route.mount(path) {
                Some(mount) if !is_endpoint(mount, &request, caller, exchange).await? => endpoint::unknown(),
                _ => return Ok(Routed(request)),
            }
        }
    };
    // The query may hold a secret.
    Err(refusal.about(format!("{} {path}", request.head.method)).into())
}

async fn is_endpoint(
    mount: Mount<'_>,
    request: &Request,
    caller: &Caller,
    exchange: &mut Exchange<'_>,
) -> Result<bool, Stop> {
    let (guard, config) = (exchange.guard, &exchange.policy.config);
    if matches!(mount, Mount::Index(path) if endpoint::is_extra(&request.head.method, path, &config.settings)) {
        return Ok(true);
    }
    if let Some(is_known) = endpoint::is_known(mount, config.settings.routes.endpoints.as_deref()) {
        return Ok(is_known);
    }
    if guard.cards.has_named_lately(mount) {
        return Ok(true);
    }
    if exchange.unpaid_caller.is_some()
        && let Err(refusal) = allowance::check_any_left(caller, exchange).await
    {
        // This caller may still cancel, at an endpoint that is known.
        return if guard.cards.has_named(mount) { Ok(true) } else { Err(refusal.into()) };
    }
    // The search counts as open, so that calls that have not paid yet cannot start any number of them.
    let (_searching, room) = guard.open_calls.open(caller.account(), config.settings.limits.open_calls.get());
    exchange.judge(room)?;
    let names_version = request.head.headers.contains_key(headers::A2A_VERSION);
    let search = Search { guard, config, permissions: &caller.permissions, names_version };
    Box::pin(search.finds(mount)).await.map_err(Stop::AgentFailed)
}
