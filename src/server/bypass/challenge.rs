//! Whether the agent itself turns away a call that has no token.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode, header};
use tokio::time::timeout;
use url::Url;

use crate::a2a::json::Value;
use crate::a2a::{card, reply};
use crate::config::{Config, Secret, TokenDigest, TokenHeader};
use crate::http::Connector;

pub const CARD_PATHS: [&str; 2] = ["/.well-known/agent-card.json", "/.well-known/agent.json"];
/// It asks for a task that does not exist, so it is harmless wherever it arrives.
pub const HARMLESS_CALL: &str = r#"{"jsonrpc":"2.0","id":1,"method":"GetTask","params":{"id":"a2a-guard-probe"}}"#;
const HARMLESS_ROUTE: &str = "/tasks/a2a-guard-probe";
const ANSWER_TIME: Duration = Duration::from_secs(10);
const MAX_INTERFACES: usize = 4;

/// A token that the guard sends to the agent, unless a caller holds one of them too.
pub fn token_only_the_guard_knows(config: &Config) -> Option<&Secret> {
    let credentials = &config.credentials;
    let of_peers = credentials.peers.values().flat_map(|peer| &peer.permissions.agent_token);
    let mut tokens = credentials.agent_token.iter().chain(of_peers);
    let is_a_callers = |token: &Secret| credentials.grants.contains_key(&TokenDigest::of(token.expose().as_bytes()));
    if tokens.clone().any(is_a_callers) { None } else { tokens.next() }
}

/// Tries each interface in the card, since an agent may protect one and forget another.
pub async fn demands_a_token(config: &Config, token: &Secret) -> bool {
    let Ok(agent) = Connector::to_upstream(config) else { return false };
    let ask = async |method: Method, path: &str, token: Option<&Secret>| -> Option<Response<Vec<u8>>> {
        let body = if method == Method::POST { HARMLESS_CALL } else { "" };
        let mut request = Request::builder().method(method).uri(path);
        request = request.header(header::HOST, config.settings.upstream.authority());
        request = request.header(header::CONTENT_TYPE, "application/json");
        if let Some(token) = token {
            let (name, value) =
                TokenHeader::carrying(config.settings.agent.token_header.as_ref(), token.expose().as_bytes())?;
            request = request.header(name, value);
        }
        timeout(ANSWER_TIME, agent.fetch(request.body(Bytes::from(body)).ok()?)).await.ok()?.ok()
    };
    let mut calls = BTreeSet::new();
    for path in CARD_PATHS {
        if calls.is_empty() {
            calls.extend(ask(Method::GET, path, Some(token)).await.into_iter().flat_map(|card| calls_in(card.body())));
        }
    }
    if calls.is_empty() {
        calls.insert((Method::POST, "/".to_owned()));
    }
    for (method, path) in calls.into_iter().take(MAX_INTERFACES) {
        let status = ask(method, &path, None).await.map(|reply| reply.status());
        if !matches!(status, Some(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)) {
            return false;
        }
    }
    true
}

/// Only the paths are taken from the card. The address is always the upstream's.
fn calls_in(body: &[u8]) -> Vec<(Method, String)> {
    let Ok(Some(document)) = reply::parse(body) else { return Vec::new() };
    let card = document.root();
    let listed = card::INTERFACE_LISTS.into_iter().flat_map(|(list, field)| {
        card.field(list).into_iter().flat_map(Value::items).map(move |interface| (interface, field))
    });
    let interfaces =
        listed.chain([(card, "preferredTransport")]).filter(|&(entry, field)| card::is_carried(entry, field));
    let call = |(interface, field): (Value<'_>, &str)| {
        let url = Url::parse("http://agent").ok()?.join(&interface.text_field("url")?).ok()?;
        if interface.text_field(field).is_none_or(|binding| !binding.eq_ignore_ascii_case("HTTP+JSON")) {
            return Some((Method::POST, url.path().to_owned()));
        }
        let is_v03 = interface.text_field("protocolVersion").is_none_or(|version| version.starts_with("0."));
        let prefix = if is_v03 { "/v1" } else { "" };
        Some((Method::GET, format!("{}{prefix}{HARMLESS_ROUTE}", url.path().trim_end_matches('/'))))
    };
    interfaces.filter_map(call).collect()
}
