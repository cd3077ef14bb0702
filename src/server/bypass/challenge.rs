//! Whether the agent itself turns away a call that has no token.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode, header};
use tokio::time::timeout;
use url::Url;

use crate::a2a::card::{self, Interface};
use crate::a2a::grpc::{self, status};
use crate::a2a::{Binding, Operation, Version, reply};
use crate::check::GRPC;
use crate::config::{Config, Secret, TokenDigest, Upstream};
use crate::http::Connector;
use crate::http::h2::AgentConnections;
use crate::rewrite::headers::REFUSAL;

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
            let (name, value) = config.settings.agent.header_for(token)?;
            request = request.header(name, value);
        }
        timeout(ANSWER_TIME, agent.fetch(request.body(Bytes::from(body)).ok()?)).await.ok()?.ok()
    };
    let mut calls = BTreeSet::new();
    for path in card::PATHS.into_iter().chain(config.settings.routes.cards.iter().map(|card| &*card.0)) {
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

/// A harmless call for each interface. Only the paths are taken from the card. The address is always the upstream's.
pub fn calls_in(body: &[u8]) -> BTreeSet<(Method, String)> {
    let Ok(Some(document)) = reply::parse(body) else { return BTreeSet::new() };
    let call = |interface: Interface<'_>| {
        let url = Url::parse("http://agent").ok()?.join(&interface.web_url()?).ok()?;
        if interface.binding? == Binding::JsonRpc {
            return Some((Method::POST, url.path().to_owned()));
        }
        let prefix = if interface.version == Version::V03 { "/v1" } else { "" };
        Some((Method::GET, format!("{}{prefix}{HARMLESS_ROUTE}", url.path().trim_end_matches('/'))))
    };
    card::interfaces(document.root()).filter_map(call).collect()
}

/// The status of a harmless call to the agent's gRPC port, in either version, and whether that is a guard's refusal.
pub async fn ask_grpc(server: Connector, origin: &str, token: Option<&Secret>, config: &Config) -> Option<(u8, bool)> {
    let connections = AgentConnections::new(server);
    let ask = async |methods: &[grpc::Method], json: &str| {
        let method = methods.iter().find(|method| method.operation == Operation::GetTask)?;
        let mut body = Vec::new();
        grpc::frame::write(json.as_bytes(), method.request, &mut body).ok()?;
        let mut request = Request::post(format!("{origin}{}", method.path()));
        request = request.header(header::CONTENT_TYPE, GRPC).header(header::TE, "trailers");
        if let Some((name, value)) = token.and_then(|token| config.settings.agent.header_for(token)) {
            request = request.header(name, value);
        }
        let stream = connections.stream(&"probe".into()).await.ok()?;
        let (head, mut reply) = stream.send(request.body(body.into()).ok()?).await.ok()?;
        while reply.next_chunk().await.ok()?.is_some() {}
        let code = status::code_in(&head.headers).or(reply.trailers().await.ok().as_ref().and_then(status::code_in))?;
        Some((code, head.headers.contains_key(REFUSAL)))
    };
    let both = async {
        match ask(&grpc::V1_METHODS, r#"{"id":"a2a-guard-probe"}"#).await? {
            (status::UNIMPLEMENTED, _) => ask(&grpc::V03_METHODS, r#"{"name":"tasks/a2a-guard-probe"}"#).await,
            answer => Some(answer),
        }
    };
    timeout(ANSWER_TIME, both).await.ok()?
}

pub async fn grpc_demands_a_token(upstream: &Upstream, config: &Config) -> bool {
    let Ok(agent) = Connector::to_agent(upstream, config) else { return false };
    let answer = ask_grpc(agent, &upstream.origin(), None, config).await;
    matches!(answer, Some((status::UNAUTHENTICATED | status::PERMISSION_DENIED, _)))
}
