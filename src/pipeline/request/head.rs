//! The stages that need only the head: doors, identity and limits.

use std::net::IpAddr;

use http::{HeaderMap, Method};
use jiff::Timestamp;

use crate::a2a::Operation;
use crate::a2a::route::{Route, path_of};
use crate::check::{
    self, Allowance, Caller, Credential, Head, MediaType, Policy, Throttle, address, browser, client, endpoint,
    framing, host,
};
use crate::observe::audit::clipped;
use crate::pipeline::allowance::{self, SMALL_BODY};
use crate::pipeline::exchange::Exchange;
use crate::pipeline::grpc;
use crate::pipeline::reply::Inspected;
use crate::refusal::{Reason, Refusal};
use crate::store::Meter;

pub enum Entry {
    Request(Entered),
    /// A preflight from an allowed origin, which the guard answers.
    Preflight(HeaderMap),
}

pub(super) struct Request {
    /// Its target is as the agent will get it.
    pub head: Head,
    pub route: Route,
    pub media_type: MediaType,
    /// The route needs no credential.
    pub is_public: bool,
    /// Only a public route can do without one.
    pub caller: Option<Caller>,
}

pub struct Entered(Box<Request>);
pub struct Identified(Box<Request>);
pub struct Limited(pub(super) Box<Request>);

impl Limited {
    /// The answer, if this asks for the keys that sign the card.
    pub fn key_set(&self, policy: &Policy) -> Option<Inspected> {
        let (Request { head, route, .. }, signer) = (&*self.0, policy.card_signer.as_ref()?);
        let asks = route.operation() == Some(Operation::Card)
            && endpoint::is_key_set(path_of(&head.target), &policy.config.settings);
        asks.then(|| Inspected::key_set(signer, &head.method))
    }
}

/// Judges the framing, the Host and the marks of a browser. It reads the route first, so that a refusal fits its binding.
pub fn doors(mut head: Head, exchange: &mut Exchange<'_>) -> Result<Entry, Refusal> {
    let (policy, remote, via) = (exchange.policy, exchange.remote, exchange.guard.agent.via());
    let settings = &policy.config.settings;
    let address = client_address(&head.headers, exchange);
    exchange.outcome.note_request(&head, path_of(&head.target));
    let grpc_type = MediaType::of_grpc(&head);
    let grpc_route = grpc_type.is_some().then(|| grpc::begin(&head.target, exchange));
    let findings = &mut exchange.outcome.findings;
    findings.address = address;
    findings.envelope.reads_only_events = client::reads_only_events(&head.headers);
    framing::check(&head)?;
    if let Some(target) = settings.without_public_path(&head.target).filter(|_| grpc_route.is_none()) {
        head.target = target;
    }
    let route = grpc_route.map_or_else(|| endpoint::read_route(&head.method, path_of(&head.target), settings), Ok)?;
    findings.envelope.dialect = route.dialect();
    findings.envelope.operation = route.operation();
    exchange.outcome.details.task = route.task().map(clipped);
    if settings.speaks_tls(remote.listener) && !remote.is_tls {
        return Err(Refusal::malformed("This port speaks TLS. Use https://.").fixed_by("the caller must use https://"));
    }
    framing::check_loop(&head.headers, via)?;

    let doors_apply = policy.config.doors_apply(remote.listener);
    if doors_apply {
        findings.judge(host::check(&head.headers, settings), policy)?;
    } else {
        framing::check_host_syntax(&head)?;
    }
    findings.origin = browser::allowed_origin(&head.headers, settings);
    if findings.origin.is_some() && browser::is_preflight(&head.method, &head.headers) {
        return Ok(Entry::Preflight(head.headers));
    }
    let media_type = grpc_type.unwrap_or_else(|| MediaType::of(&head.headers));
    if doors_apply {
        for verdict in browser::verdicts(&head, route.operation(), &media_type, findings.origin.is_some()) {
            findings.judge(verdict, policy)?;
        }
    }
    let is_public = match route.operation() {
        Some(Operation::Card) => settings.auth.public_card || endpoint::is_key_set(path_of(&head.target), settings),
        operation => operation == Some(Operation::Health),
    };
    Ok(Entry::Request(Entered(Box::new(Request { head, route, media_type, is_public, caller: None }))))
}

fn client_address(headers: &HeaderMap, exchange: &Exchange<'_>) -> IpAddr {
    address::client(headers, exchange.remote, &exchange.policy.config.settings).unwrap_or_else(|| {
        exchange.guard.observer.log.say("forwarded", |skipped| {
            let fix = "set forwarded_header to the one that your proxy writes";
            tracing::warn!(fix, skipped, "Forwarded and X-Forwarded-For disagree, so the caller's address is unknown");
        });
        address::UNKNOWN
    })
}

pub async fn identify(Entered(mut request): Entered, exchange: &mut Exchange<'_>) -> Result<Identified, Refusal> {
    let (guard, policy) = (exchange.guard, exchange.policy);
    let credential = read_credential(&request, exchange).await;
    if !matches!(credential, Credential::Missing) {
        exchange.outcome.details.credential = check::short_digest(&request.head.headers, &policy.config);
    }
    let findings = exchange.findings();
    let limit = policy.limits().wrong_tokens_per_minute.get();
    let address = || check::group(findings.address).to_string();
    let throttle = match credential.throttle() {
        Throttle::Skip => Allowance::Granted,
        Throttle::Peek => guard.store.peek(Meter::WrongTokens, &address(), limit).await?,
        Throttle::Count => guard.store.take(Meter::WrongTokens, &address(), limit).await?,
    };
    match credential.verify(throttle, &policy.config, &mut findings.caller) {
        Ok(caller) => request.caller = Some(caller),
        Err(_) if request.is_public => findings.caller = None,
        Err(refusal) => return Err(refusal),
    }
    check_body_headers(&request, policy.config.doors_apply(exchange.remote.listener))?;
    if !policy.config.credentials.token_mode {
        notice_unlisted_proxy(&request.head.headers, exchange);
    }
    Ok(Identified(request))
}

fn notice_unlisted_proxy(headers: &HeaderMap, exchange: &Exchange<'_>) {
    if address::is_from_unlisted_proxy(headers, exchange.remote, &exchange.policy.config.settings) {
        let observer = &exchange.guard.observer;
        observer.metrics.unlisted_proxy_seen.set(1);
        observer.log.say("unlisted proxy", |skipped| {
            let fix = "issue tokens with `a2a-guard peer add`, and list the proxy in trusted_proxies";
            let cause =
                "it has X-Forwarded-For or Forwarded, so whoever reaches that proxy or tunnel reaches the agent";
            tracing::warn!(cause, fix, skipped, "a forwarded request is let in as local, with no token");
        });
    }
}

async fn read_credential(request: &Request, exchange: &Exchange<'_>) -> Credential {
    let policy = exchange.policy;
    // Everyone gets the same card, so a token is neither judged nor counted.
    if request.is_public && request.route.operation() == Some(Operation::Card) && policy.config.credentials.token_mode {
        return Credential::Missing;
    }
    let address = exchange.outcome.findings.address;
    let read = || Credential::read(&request.head.headers, exchange.remote, address, policy, Timestamp::now());
    let credential = read();
    let issuers = credential.lacking_keys();
    if !issuers.is_empty() && Box::pin(exchange.guard.jwks.await_newer_keys(issuers)).await {
        return read();
    }
    credential
}

fn check_body_headers(Request { head, route, media_type, .. }: &Request, doors_apply: bool) -> Result<(), Refusal> {
    if framing::declared_length(&head.headers) != Some(0) && matches!(head.method, Method::GET | Method::HEAD) {
        return Err(Refusal::malformed("A GET or HEAD request takes no body."));
    }
    let door_has_judged = doors_apply && head.method == Method::POST;
    if !door_has_judged {
        media_type.check_for(head, route.operation())?;
    }
    media_type.check_encoding(&head.headers)
}

impl Request {
    /// The caller whose allowance and open calls this request uses. A public route uses its address's.
    pub fn paying_caller(&self) -> Option<&Caller> {
        self.caller.as_ref().filter(|_| !self.is_public)
    }
}

pub async fn limit(Identified(request): Identified, exchange: &mut Exchange<'_>) -> Result<Limited, Refusal> {
    let (guard, limits) = (exchange.guard, exchange.policy.limits());
    let length = framing::declared_length(&request.head.headers);
    if let Some(caller) = request.paying_caller() {
        exchange.memory.assign(caller.account());
        exchange.judge(guard.open_calls.check_room(&caller.account(), limits.open_calls.get()))?;
        if length.is_some_and(|length| length > SMALL_BODY as u64) {
            allowance::check_any_left(caller, exchange).await?;
        }
        match request.route.operation() {
            Some(operation) => allowance::pay(operation, caller, exchange).await?,
            None => exchange.unpaid_caller = Some(caller.clone()),
        }
    } else {
        let account = public_account(&request.head.headers, exchange);
        let limit = limits.public_calls_per_minute.get();
        let verdict = guard.store.take(Meter::PublicCalls, &account, limit).await?.or_refuse(Reason::RateLimited);
        exchange.judge(verdict.map_err(|refusal| refusal.fixed_by("raise limits.public_calls_per_minute")))?;
    }
    let max_bytes = limits.body_bytes.get();
    if length.is_some_and(|length| length > max_bytes.into()) {
        return Err(Refusal::body_too_large(max_bytes as usize));
    }
    Ok(Limited(request))
}

/// A page can only ever use up the allowance of other pages.
fn public_account(headers: &HeaderMap, exchange: &Exchange<'_>) -> String {
    let is_page = browser::is_marked(headers);
    let is_rebound = host::check(headers, &exchange.policy.config.settings).is_err();
    format!("{} {is_page} {is_rebound}", check::group(exchange.outcome.findings.address))
}
