//! The stages that need only the head: doors, identity, limits and the route.

use http::{HeaderMap, Method};
use jiff::Timestamp;

use crate::a2a::Operation;
use crate::a2a::route::{self, Route, path_of};
use crate::check::{
    self, Allowance, Caller, Credential, Head, MediaType, Policy, Throttle, address, browser, framing, host,
};
use crate::config::Settings;
use crate::observe::Stop;
use crate::pipeline::exchange::Exchange;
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
    /// Only a public route can do without one.
    pub caller: Option<Caller>,
}

pub struct Entered(Box<Request>);
pub struct Identified(Box<Request>);
pub struct Limited(Box<Request>);
/// A request whose body may be read.
pub struct Routed(pub(super) Box<Request>);

pub fn doors(mut head: Head, exchange: &mut Exchange<'_>) -> Result<Entry, Refusal> {
    let (policy, remote, via) = (exchange.policy, exchange.remote, exchange.guard.agent.via());
    let settings = &policy.config.settings;
    let findings = exchange.findings();
    findings.address = address::client(&head.headers, remote, settings);
    framing::check(&head)?;
    if let Some(target) = settings.without_public_path(&head.target) {
        head.target = target;
    }
    let route = read_route(&head.method, path_of(&head.target), settings)?;
    findings.envelope.dialect = route.dialect();
    findings.envelope.operation = route.operation();
    if policy.tls.is_some() && !remote.is_tls {
        return Err(Refusal::malformed("This port speaks TLS. Use https://.").fixed_by("the caller must use https://"));
    }
    framing::check_loop(&head.headers, via)?;

    if policy.config.doors_apply() {
        findings.judge(host::check(&head.headers, settings), policy)?;
    } else {
        framing::check_host_syntax(&head)?;
    }
    findings.origin = browser::allowed_origin(&head.headers, settings);
    if findings.origin.is_some() && browser::is_preflight(&head.method, &head.headers) {
        return Ok(Entry::Preflight(head.headers));
    }
    let media_type = MediaType::of(&head.headers);
    if policy.config.doors_apply() {
        for verdict in browser::verdicts(&head, route.operation(), &media_type, findings.origin.is_some()) {
            findings.judge(verdict, policy)?;
        }
    }
    Ok(Entry::Request(Entered(Box::new(Request { head, route, media_type, caller: None }))))
}

/// Listing a route never takes an A2A operation out of its checks.
fn read_route(method: &Method, path: &str, settings: &Settings) -> Result<Route, Refusal> {
    let is_listed = || settings.routes.extra.iter().any(|extra| extra.matches(method, path));
    Ok(match route::classify(method, path)? {
        Route::JsonRpc | Route::Unknown if is_listed() => Route::plain(Operation::Extra),
        route => route,
    })
}

pub async fn identify(Entered(mut request): Entered, exchange: &mut Exchange<'_>) -> Result<Identified, Refusal> {
    let (guard, policy) = (exchange.guard, exchange.policy);
    let credential = read_credential(&request, exchange).await;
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
        Err(_) if request.route.is_public() => findings.caller = None,
        Err(refusal) => return Err(refusal),
    }
    check_body_headers(&request, policy)?;
    Ok(Identified(request))
}

async fn read_credential(request: &Request, exchange: &Exchange<'_>) -> Credential {
    let policy = exchange.policy;
    // Everyone gets the same card, so a token is neither judged nor counted.
    if request.route.operation() == Some(Operation::Card) && policy.config.credentials.token_mode {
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

fn check_body_headers(Request { head, route, media_type, .. }: &Request, policy: &Policy) -> Result<(), Refusal> {
    if framing::declared_length(&head.headers) != Some(0) && matches!(head.method, Method::GET | Method::HEAD) {
        return Err(Refusal::malformed("A GET or HEAD request takes no body."));
    }
    let door_has_judged = policy.config.doors_apply() && head.method == Method::POST;
    if !door_has_judged {
        media_type.check_for(head, route.operation())?;
    }
    media_type.check_encoding(&head.headers)
}

impl Request {
    /// The caller whose allowance and open calls this request uses. A public route uses its address's.
    pub fn paying_caller(&self) -> Option<&Caller> {
        self.caller.as_ref().filter(|_| !self.route.is_public())
    }
}

pub async fn limit(Identified(request): Identified, exchange: &mut Exchange<'_>) -> Result<Limited, Refusal> {
    let (guard, limits) = (exchange.guard, exchange.policy.limits());
    let verdict = match request.paying_caller() {
        Some(caller) => {
            let account = caller.account();
            exchange.judge(guard.open_calls.check_room(&account, limits.open_calls.get()))?;
            let allowance = guard.store.take(Meter::Calls, &account, caller.permissions.calls_per_minute).await?;
            allowance.or_refuse(Reason::RateLimited)
        }
        None => {
            let account = public_account(&request.head.headers, exchange);
            let limit = limits.public_calls_per_minute.get();
            let verdict = guard.store.take(Meter::PublicCalls, &account, limit).await?.or_refuse(Reason::RateLimited);
            verdict.map_err(|refusal| refusal.fixed_by("raise limits.public_calls_per_minute"))
        }
    };
    exchange.judge(verdict)?;
    if framing::declared_length(&request.head.headers).is_some_and(|length| length > limits.body_bytes.get().into()) {
        return Err(Reason::BodyTooLarge.into());
    }
    Ok(Limited(request))
}

/// A page can only ever use up the allowance of other pages.
fn public_account(headers: &HeaderMap, exchange: &Exchange<'_>) -> String {
    let is_page = browser::is_marked(headers);
    let is_rebound = host::check(headers, &exchange.policy.config.settings).is_err();
    format!("{} {is_page} {is_rebound}", check::group(exchange.outcome.findings.address))
}

pub async fn route(Limited(request): Limited, _: &mut Exchange<'_>) -> Result<Routed, Stop> {
    let refusal = match request.route {
        Route::Unknown => Refusal::from(Reason::RouteUnknown),
        Route::Ambiguous => {
            Refusal::invalid_params("Servers read this path in different ways. Spell it as the A2A specification does.")
        }
        Route::JsonRpc | Route::Rest { .. } => return Ok(Routed(request)),
    };
    // The query may hold a secret.
    Err(refusal.about(format!("{} {}", request.head.method, path_of(&request.head.target))).into())
}
