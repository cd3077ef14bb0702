//! Serves a card that leads to the guard, and nothing else from a card's path.

use http::{HeaderMap, HeaderValue, Method, StatusCode, header};

use super::receive::BufferedReply;
use crate::a2a::route::Route;
use crate::a2a::{self, Binding, Operation, Version};
use crate::check::address;
use crate::check::endpoint;
use crate::config::Settings;
use crate::observe::{AgentFault, Interruption};
use crate::pipeline::cards::Source;
use crate::pipeline::exchange::Exchange;
use crate::pipeline::request::Call;
use crate::refusal::{Reason, Refusal};
use crate::rewrite::card::{self, CardOptions, ScopeShape};
use crate::rewrite::headers;
use crate::rewrite::links::Links;

/// Says whether the reply is a card, and learns its endpoints. Any route can end like a card's path, and
/// that path is public, so other content is kept back.
pub fn recognise(reply: &mut BufferedReply, call: &Call, exchange: &Exchange<'_>) -> Result<bool, Interruption> {
    if !call.operation.returns_card() && call.operation != Operation::Index {
        return Ok(false);
    }
    if !reply.status.is_success() {
        if call.caller.is_none() {
            keep_only_the_status(reply);
        }
        return Ok(false);
    }
    let document = a2a::reply::parse(&reply.body).ok().flatten();
    let content = document.as_ref().map(|document| a2a::reply::result(document.root()));
    let card = match (call.operation, content) {
        (Operation::Index, Some(page)) if a2a::card::describes_an_agent(page) => page,
        (Operation::Index, _) => return Ok(false),
        (_, None) => return Err(AgentFault::Unreadable.into()),
        (Operation::Card, Some(other)) if !a2a::card::is_card(other) => {
            let refusal = Refusal::from(Reason::RouteUnknown).about(a2a::route::path_of(&call.head.target));
            return Err(refusal.fixed_by("the agent answers there with something that is no agent card").into());
        }
        (_, Some(card)) => card,
    };
    let source = match (call.operation, &call.caller) {
        (Operation::ExtendedCard, Some(caller)) => Some(Source::Extended(caller.identity.clone())),
        _ => Source::get(&call.head.target, call.head.headers.contains_key(headers::A2A_VERSION)),
    };
    if let Some(source) = source.filter(|_| a2a::card::is_card(card)) {
        exchange.guard.cards.learn(&source, Some(card), &exchange.policy.config.settings);
    }
    Ok(true)
}

fn keep_only_the_status(reply: &mut BufferedReply) {
    let all = std::mem::replace(&mut reply.headers, HeaderMap::new());
    for name in [header::LOCATION, header::RETRY_AFTER, headers::REFUSAL] {
        reply.headers.extend(all.get(&name).map(|value| (name, value.clone())));
    }
    reply.body = Vec::new();
}

pub fn rewrite(reply: &mut BufferedReply, was_redacted: bool, call: &Call, exchange: &Exchange<'_>) {
    let (guard, config) = (exchange.guard, &exchange.policy.config);
    let is_old_rest = call.operation == Operation::ExtendedCard
        && call.dialect.binding != Binding::JsonRpc
        && call.dialect.version == Version::V03;
    let signer = exchange.policy.card_signer.as_ref().filter(|signer| signer.signs() && call.operation.returns_card());
    let scopes = ScopeShape::for_request(&call.head.headers);
    reply.headers.append(header::VARY, HeaderValue::from_static("User-Agent"));
    let is_for_local_caller = address::is_local(&call.head.headers, exchange.remote, &config.settings);
    // A local caller's card names an address of that caller's choosing.
    let signer = signer.filter(|_| !is_for_local_caller);
    let options = CardOptions { was_redacted, is_old_rest, is_for_local_caller, scopes };
    if let Some(card) = card::rewrite(&reply.body, options, call.links(config), config) {
        replace_card(reply, card.text);
        if card.lost_signatures && signer.is_none() {
            let fix = "set card.signing_key, or have the agent sign a card that needs no change";
            guard.warn_of_card("the card had to be changed, so its signatures are removed", fix.into());
        }
        for path in card.moved_links.iter().filter_map(|link| unserved_path(link, &config.settings)) {
            let fix = format!("add \"GET {path}\" to routes.extra");
            guard.warn_of_card("a link in the card leads to a route that the guard refuses", fix);
        }
    }
    if let Some(signed) = signer.and_then(|signer| signer.sign(&reply.body, call.operation == Operation::ExtendedCard))
    {
        replace_card(reply, signed);
    }
    // An agent that takes its card for public may let a shared cache give it to strangers.
    if !config.settings.auth.public_card {
        reply.headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("private"));
    }
    if call.head.method != Method::POST && headers::is_cached(&call.head.headers, &reply.headers) {
        reply.status = StatusCode::NOT_MODIFIED;
    }
}

fn replace_card(reply: &mut BufferedReply, card: String) {
    reply.replace_body(card);
    reply.headers.extend(headers::etag_of(&reply.body).map(|etag| (header::ETAG, etag)));
}

fn unserved_path(link: &str, settings: &Settings) -> Option<String> {
    let path = Links::path(link)?;
    let path = settings.without_public_path(&path).unwrap_or(path);
    let is_served = match endpoint::read_route(&Method::GET, &path, settings).ok()? {
        Route::Rest { operation: Operation::Index, .. } => {
            path == "/" || endpoint::is_extra(&Method::GET, &path, settings)
        }
        route => route.operation().is_some(),
    };
    (!is_served).then_some(path)
}
