//! The stages that judge what a call says.

use std::sync::Arc;

use bytes::Bytes;

use super::admitted::{Admitted, Call};
use super::head::Request;
use super::route::Routed;
use crate::a2a::Operation;
use crate::a2a::request::{Body, Parsed as ParsedBody};
use crate::a2a::route::Route;
use crate::capacity::Part;
use crate::check::classifier::Texts;
use crate::check::{address, framing, webhook};
use crate::observe::Stop;
use crate::observe::audit::clipped;
use crate::pipeline::allowance::{self, SMALL_BODY};
use crate::pipeline::exchange::Exchange;
use crate::pipeline::grpc;
use crate::pipeline::ownership::{self, Reach};
use crate::pipeline::relay::configs::{self, Change};
use crate::pipeline::rights::Rights;
use crate::pipeline::screening;
use crate::refusal::{Reason, Refusal};
use crate::rewrite::listing::Listing;

/// One unambiguous call.
pub struct Parsed {
    call: Call,
    body: Body,
    /// Set for a task list that must be filtered.
    listing: Option<Box<Listing>>,
}

pub struct Authorized {
    parsed: Parsed,
    reach: Reach,
}

pub struct Screened {
    authorized: Authorized,
    /// What the classifier has yet to pass.
    unclassified: Option<Box<Texts>>,
}

/// Its webhook, if the relay takes that, leads to the guard.
pub struct Diverted(Screened, Option<Change>);

/// The body, as JSON.
pub async fn read_body(Routed(request): &Routed, exchange: &mut Exchange<'_>) -> Result<Bytes, Stop> {
    let body = read_within_allowance(request, exchange).await?;
    match request.route {
        Route::Grpc(Some(method)) => Ok(Box::pin(grpc::read_request(body, method, exchange)).await?),
        _ => Ok(body),
    }
}

async fn read_within_allowance(request: &Request, exchange: &mut Exchange<'_>) -> Result<Bytes, Stop> {
    let max_bytes = exchange.policy.limits().body_bytes.get() as usize;
    // `limit` has judged a body whose length is given.
    let may_be_unpaid = matches!(request.route.operation(), None | Some(Operation::CancelTask));
    let spent = match request.paying_caller() {
        Some(caller) if may_be_unpaid && framing::declared_length(&request.head.headers).is_none() => {
            allowance::check_any_left(caller, exchange).await.err()
        }
        _ => None,
    };
    let Some(spent) = spent else { return exchange.read_body(max_bytes, request.paying_caller().is_some()).await };
    exchange.read_body(max_bytes.min(SMALL_BODY), true).await.map_err(|stop| match stop {
        Stop::Refused(refusal) if refusal.reason == Reason::BodyTooLarge => spent.into(),
        stop => stop,
    })
}

pub async fn parse(Routed(request): Routed, body: Bytes, exchange: &mut Exchange<'_>) -> Result<Parsed, Refusal> {
    let is_large = body.len() > SMALL_BODY;
    // Counted only now, so that bodies that trickle in cannot take all of an identity's open calls.
    if let Some(caller) = request.paying_caller() {
        exchange.open_call(caller.account())?;
    }
    let config = &exchange.policy.config;
    let Request { head, route, media_type, caller, .. } = *request;
    let (depth, methods) = (config.settings.limits.json_depth.get() as usize, &config.settings.routes.methods);
    let envelope = &mut exchange.outcome.findings.envelope;
    let ParsedBody { operation, references, body } =
        ParsedBody::read(&route, &head.target, body, depth, methods, envelope)?;
    let dialect = envelope.dialect;
    exchange.outcome.note_references(&references);
    if let Some(unpaid_caller) = exchange.unpaid_caller.take()
        && let Err(refusal) = allowance::pay(operation, &unpaid_caller, exchange).await
    {
        // A large body that was read for nothing still counts as a read.
        exchange.unpaid_caller = is_large.then_some(unpaid_caller);
        return Err(refusal);
    }

    // These two are how a peer ends the sends that it has hung up on.
    if !matches!(operation, Operation::ListTasks | Operation::CancelTask) {
        exchange.count_abandoned_calls()?;
    }

    let is_filtered = operation == Operation::ListTasks
        && config.checks_ownership()
        && caller.as_ref().is_some_and(|caller| !caller.permissions.sees_all_tasks);
    let listing = is_filtered.then(|| Listing::of(&head.target, &body, dialect).map(Box::new)).transpose()?;
    let base_url = address::base_url(&head.headers, exchange.remote, &config.settings);
    let call = Call { operation, dialect, references, caller, head, route, media_type, base_url };
    Ok(Parsed { call, body, listing })
}

pub async fn authorize(parsed: Parsed, exchange: &mut Exchange<'_>) -> Result<Authorized, Refusal> {
    let (call, config) = (&parsed.call, &exchange.policy.config);
    if call.caller.as_ref().is_some_and(|caller| !caller.permissions.allows(call.operation)) {
        return Err(Reason::OperationNotAllowed.into());
    }
    let note_foreign = |task: &str| exchange.outcome.details.task = Some(clipped(task));
    let reach = ownership::check(&*exchange.guard.store, call, config, note_foreign).await?;
    let needs_no_token = call.caller.as_ref().is_some_and(|caller| caller.needs_no_token(config));
    call.references.webhooks.iter().try_for_each(|url| webhook::check(url, needs_no_token, config))?;
    Ok(Authorized { parsed, reach })
}

pub async fn screen(mut call: Authorized, exchange: &mut Exchange<'_>) -> Result<Screened, Refusal> {
    let unclassified = screening::apply_rules(&call.parsed.call, &mut call.parsed.body, exchange)?;
    // The parse tree is paid for only during this turn.
    call.parsed.body.forget_structure();
    Ok(Screened { authorized: call, unclassified })
}

pub fn divert(mut screened: Screened, exchange: &Exchange<'_>) -> Result<Diverted, Refusal> {
    let Parsed { call, body, .. } = &mut screened.authorized.parsed;
    let change = configs::divert(call, body, exchange)?;
    Ok(Diverted(screened, change))
}

/// The last stage, since it leaves marks: it claims a new context, counts a turn, asks the classifier and stores
/// what the relay needs.
pub async fn admit(Diverted(screened, change): Diverted, exchange: &mut Exchange<'_>) -> Result<Admitted, Refusal> {
    let Screened { authorized, unclassified } = screened;
    let (store, config) = (&*exchange.guard.store, &exchange.policy.config);
    let Parsed { mut call, body, listing } = authorized.parsed;
    // They can be as long as the body, and the call is kept for as long as its stream.
    call.references.webhooks = Vec::new();
    if authorized.reach.opens_context || (call.operation.sends_message() && call.references.task.is_none()) {
        ownership::check_room(store, &call, config).await?;
    }
    if authorized.reach.opens_context {
        ownership::claim_context(store, &call).await?;
    }
    if call.operation.sends_message() {
        let turn = ownership::take_turn(store, &call.references, config).await?;
        exchange.judge(turn)?;
    }
    exchange.hold_connection()?;
    let (call, body) = (Arc::new(call), body.into_bytes());
    // Only a call that has passed every other check costs a request.
    if let Some(texts) = unclassified {
        Box::pin(screening::classify(&texts, body.len(), &call, exchange)).await?;
    }
    if let Some(change) = change {
        Box::pin(change.apply(&call, store)).await?;
    }
    // A list keeps its filters, and sends a copy of them for each page.
    let bytes = listing.as_ref().map_or(body.len(), |listing| 2 * listing.bytes());
    exchange.memory.keep(Part::Body, bytes)?;
    exchange.rights = Rights::of(&call, authorized.reach.reaches_others, config);
    Ok(Admitted::new(call, if listing.is_some() { Bytes::new() } else { body }, listing))
}
