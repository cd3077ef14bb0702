//! Whether a call gets through at each endpoint that the card names.

use http::Method;

use super::front::Front;
use super::report::Check;
use crate::a2a::grpc::status;
use crate::a2a::{Binding, card, reply};
use crate::check::endpoint;
use crate::cli::ask::{Answer, ask_agent, quoted};
use crate::config::{Config, Settings};
use crate::http::Connector;
use crate::server::bypass::{Bypass, ask_grpc, calls_in, listeners_on, local_port};

const MAX_ENDPOINTS: usize = 64;

pub async fn check(front: &Front<'_>, config: &Config) -> Check {
    let mut calls = calls_in(front.card.body());
    for path in config.settings.routes.cards.iter().map(|card| &card.0).filter(|path| **path != front.card_path) {
        let card = front.ask(Method::GET, path).await;
        if card.status() != Some(200) {
            return Check::fail(format!("a request for {path} gets {card}"), "correct routes.cards");
        }
        calls.extend(calls_in(card.body()));
    }
    if calls.is_empty() {
        return Check::skip("the card names none");
    }
    let mut is_tried = true;
    for (method, public_path) in calls.into_iter().take(MAX_ENDPOINTS) {
        let path = config.settings.without_public_path(&public_path).unwrap_or_else(|| public_path.clone());
        let request = quoted(&format!("{method} {path}"));
        if is_left_out(&method, &path, &config.settings) {
            return Check::fail(format!("the guard refuses {request}"), "add the card's endpoint to routes.endpoints");
        }
        // Without a caller's token, the agent can only be asked directly.
        let answer = match config.credentials.token_mode {
            true => ask_agent(method, &path, config).await,
            false => Some(front.ask(method, &public_path).await),
        };
        is_tried &= answer.is_some();
        if let Some(answer) = answer.filter(|answer| !is_from_an_endpoint(answer)) {
            return Check::fail(
                format!("{request} gets {answer}"),
                "have the agent's card name the path that it serves",
            );
        }
    }
    if is_tried { Check::ok("each answers a call") } else { Check::ok("are allowed; only the guard can reach them") }
}

fn is_left_out(method: &Method, path: &str, settings: &Settings) -> bool {
    let mount = endpoint::read_route(method, path, settings).ok().and_then(|route| route.mount(path));
    mount.is_some_and(|mount| endpoint::is_known(mount, settings.routes.endpoints.as_deref()) == Some(false))
}

/// A2A's own error, for the task that was asked for, is told from a web framework's by its body.
fn is_from_an_endpoint(answer: &Answer) -> bool {
    let document = reply::parse(answer.body()).ok().flatten();
    let body = document.as_ref().map(|document| document.root());
    let is_a2a_error = body.is_some_and(|body| match body.field("error") {
        Some(error) => error.is_object(),
        None => body.field("message").is_some(),
    });
    match answer.status() {
        _ if answer.refusal().is_some() => false,
        None | Some(405 | 502..=504) => false,
        Some(404 | 500..) => is_a2a_error,
        Some(_) => true,
    }
}

/// The guard drops gRPC from the card, so only the agent's own shows it.
async fn offers_grpc(card_path: &str, config: &Config) -> bool {
    let Some(answer) = ask_agent(Method::GET, card_path, config).await else { return false };
    let Ok(Some(document)) = reply::parse(answer.body()) else { return false };
    card::interfaces(document.root()).any(|interface| interface.binding == Some(Binding::Grpc))
}

/// Whether the gRPC port serves A2A.
pub async fn grpc(card_path: Option<&str>, config: &Config) -> Check {
    let Some(upstream) = &config.settings.agent.grpc_upstream else {
        return match card_path {
            Some(path) if offers_grpc(path, config).await => Check::warn(
                "the agent's card names a gRPC port, which is neither guarded nor checked. Set agent.grpc_upstream",
            ),
            _ => Check::skip("agent.grpc_upstream is not set"),
        };
    };
    let (fix, token) =
        ("start the agent's gRPC server, or correct agent.grpc_upstream", config.credentials.agent_token.as_ref());
    let answer = match Connector::to_agent(upstream, config) {
        Ok(agent) => ask_grpc(agent, &upstream.origin(), token, config).await,
        Err(error) => return Check::fail(error, fix),
    };
    // Under the seal this call goes to the guard, which cannot answer it if it speaks TLS.
    let listeners = local_port(upstream).and_then(|port| listeners_on(port, &config.settings).ok());
    let is_there = listeners.map(|found| !found.is_empty());
    let is_sealed =
        async || is_there == Some(true) && !matches!(Bypass::judge(config, false).await, Bypass::Open { .. });
    match answer {
        Some((_, true)) if is_there == Some(false) => Check::fail(format!("nothing listens at {upstream}"), fix),
        Some((_, true)) => Check::ok("only the guard can reach it"),
        Some((status::UNIMPLEMENTED, _)) => Check::fail(format!("{upstream} has no A2A service"), fix),
        Some((status::UNAVAILABLE, _)) => Check::fail(format!("{upstream} is not available"), fix),
        Some(_) => Check::ok("answers a call"),
        None if config.settings.tls.is_some() && is_sealed().await => Check::ok("only the guard can reach it"),
        None => Check::fail(format!("a call to {upstream} gets no gRPC answer"), fix),
    }
}
