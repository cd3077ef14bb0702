//! The checks that need only the head: doors, identity, limits.

use std::borrow::Cow;

use http::{HeaderMap, Method, Version};
use jiff::Timestamp;

use super::Allowance;
use crate::a2a::Operation;
use crate::a2a::route::{self, Route};
use crate::check::credential::Credential;
use crate::check::media_type::MediaType;
use crate::check::{Caller, Findings, Policy, Remote, Throttle, address, browser, framing, group, host};
use crate::config::Settings;
use crate::refusal::{Reason, Refusal};

pub struct Head<'h> {
    pub method: &'h Method,
    pub version: Version,
    pub headers: &'h HeaderMap,
    /// As it was sent.
    pub raw: &'h [u8],
    pub remote: &'h Remote,
    /// This guard's entry in `Via`.
    pub own_via: &'h str,
}

/// A request that has passed the doors.
pub struct Visitor<'h> {
    head: &'h Head<'h>,
    target: Cow<'h, str>,
    route: Route,
    media_type: MediaType,
    credential: Credential,
}

/// `None` for a preflight from an allowed origin, which the guard answers.
pub fn enter<'h>(
    head: &'h Head<'h>,
    policy: &Policy,
    now: Timestamp,
    findings: &mut Findings,
) -> Result<Option<Visitor<'h>>, Refusal> {
    let (config, headers) = (&policy.config, head.headers);
    findings.address = address::client(headers, head.remote, &config.settings);
    let target = agent_target(framing::check(head)?, &config.settings);
    let route = read_route(head.method, path_of(&target), &config.settings)?;
    (findings.envelope.dialect, findings.envelope.operation) = (route.dialect(), route.operation());
    if policy.tls.is_some() && !head.remote.is_tls {
        return Err(Refusal::malformed("This port speaks TLS. Use https://.").fixed_by("the caller must use https://"));
    }
    framing::check_loop(headers, head.own_via)?;

    if config.doors_apply() {
        findings.judge(host::check(headers, &config.settings), policy)?;
    } else {
        framing::check_host_syntax(head)?;
    }
    findings.origin = browser::allowed_origin(headers, &config.settings);
    if findings.origin.is_some() && browser::is_preflight(head.method, headers) {
        return Ok(None);
    }
    let media_type = MediaType::of(headers);
    if config.doors_apply() {
        pass_browser_door(head, &route, &media_type, policy, findings)?;
    }

    let credential = match route.operation() {
        // Everyone gets the same card, so a token is neither judged nor counted.
        Some(Operation::Card) if config.credentials.token_mode => Credential::Missing,
        _ => Credential::read(head, findings.address, policy, now),
    };
    Ok(Some(Visitor { head, target, route, media_type, credential }))
}

pub(super) fn path_of(target: &str) -> &str {
    target.split_once('?').map_or(target, |(path, _)| path)
}

/// The card puts the public URL's path before the agent's own. A proxy in front may have taken it off.
fn agent_target<'t>(target: &'t str, settings: &Settings) -> Cow<'t, str> {
    let prefix = settings.public_url.as_ref().filter(|_| settings.strip_public_path).map_or("", |url| url.path());
    match target.strip_prefix(prefix) {
        Some(rest) if rest.starts_with('/') => Cow::Borrowed(rest),
        Some(rest) if rest.is_empty() || rest.starts_with('?') => Cow::Owned(format!("/{rest}")),
        _ => Cow::Borrowed(target),
    }
}

/// Listing a route never takes an A2A operation out of its checks.
fn read_route(method: &Method, path: &str, settings: &Settings) -> Result<Route, Refusal> {
    let is_listed = || settings.routes.extra.iter().any(|extra| extra.matches(method, path));
    Ok(match route::classify(method, path)? {
        Route::JsonRpc | Route::Unknown if is_listed() => Route::plain(Operation::Extra),
        route => route,
    })
}

fn check_media_type(head: &Head<'_>, route: &Route, media_type: &MediaType) -> Result<(), Refusal> {
    let is_empty = framing::declared_length(head.headers) == Some(0);
    if is_empty && head.method != Method::POST {
        return Ok(());
    }
    let needs_no_body = matches!(route.operation(), Some(Operation::CancelTask | Operation::Subscribe));
    media_type.check(is_empty && needs_no_body, head.headers)
}

fn pass_browser_door(
    head: &Head<'_>,
    route: &Route,
    media_type: &MediaType,
    policy: &Policy,
    findings: &mut Findings,
) -> Result<(), Refusal> {
    let headers = head.headers;
    if findings.origin.is_none() {
        findings.judge(browser::check_preflight(head.method, headers), policy)?;
        findings.judge(browser::check_origin(headers), policy)?;
        findings.judge(browser::check_fetch_site(headers), policy)?;
    }
    findings.judge(browser::check_prefetch(headers), policy)?;
    if !route.is_public() {
        findings.judge(browser::check_navigation(headers), policy)?;
    }
    if head.method == Method::POST {
        let verdict = check_media_type(head, route, media_type).map_err(|refusal| Refusal { status: 403, ..refusal });
        findings.judge(verdict, policy)?;
    }
    Ok(())
}

impl Visitor<'_> {
    /// Whether its JWT names a key that the provider may have added.
    pub fn lacks_key(&self) -> bool {
        self.credential.lacks_key()
    }

    pub fn throttle(&self) -> Throttle {
        self.credential.throttle()
    }

    pub fn identify(
        self,
        throttle: Allowance,
        policy: &Policy,
        findings: &mut Findings,
    ) -> Result<Identified, Refusal> {
        let Self { head, target, route, media_type, credential } = self;
        let caller = match credential.verify(throttle, &policy.config, &mut findings.caller) {
            Err(_) if route.is_public() => {
                findings.caller = None;
                None
            }
            verified => Some(verified?),
        };
        let declared_length = framing::declared_length(head.headers);
        if declared_length != Some(0) && matches!(*head.method, Method::GET | Method::HEAD) {
            return Err(Refusal::malformed("A GET or HEAD request takes no body."));
        }
        let door_has_judged = policy.config.doors_apply() && head.method == Method::POST;
        if !door_has_judged {
            check_media_type(head, &route, &media_type)?;
        }
        media_type.check_encoding(head.headers)?;

        let public_account = route.is_public().then(|| {
            // A page can only ever use up the allowance of other pages.
            let is_page = browser::is_marked(head.headers);
            let is_rebound = host::check(head.headers, &policy.config.settings).is_err();
            format!("{} {is_page} {is_rebound}", group(findings.address))
        });
        Ok(Identified {
            method: head.method.clone(),
            target: target.into_owned(),
            headers: head.headers.clone(),
            remote: head.remote.clone(),
            route,
            media_type,
            declared_length,
            caller,
            public_account,
        })
    }
}

pub struct Identified {
    pub(super) method: Method,
    pub(super) target: String,
    pub(super) headers: HeaderMap,
    pub(super) remote: Remote,
    pub(super) route: Route,
    pub(super) media_type: MediaType,
    declared_length: Option<u64>,
    /// Only a public route can do without one.
    pub(super) caller: Option<Caller>,
    public_account: Option<String>,
}

impl Identified {
    pub fn is_public(&self) -> bool {
        self.public_account.is_some()
    }

    /// Whose allowance the request uses, and how many calls that holds.
    pub fn account(&self, policy: &Policy) -> (Cow<'_, str>, u32) {
        let limits = policy.limits();
        match (&self.public_account, &self.caller) {
            (None, Some(caller)) => {
                (caller.account(), caller.peer.settings.calls_per_minute.unwrap_or(limits.calls_per_minute).get())
            }
            (account, _) => (account.as_deref().unwrap_or_default().into(), limits.public_calls_per_minute.get()),
        }
    }

    pub fn limit(self, allowance: Allowance, policy: &Policy, findings: &mut Findings) -> Result<Limited, Refusal> {
        let verdict = allowance.or_refuse(Reason::RateLimited).map_err(|refusal| {
            if self.is_public() { refusal.fixed_by("raise limits.public_calls_per_minute") } else { refusal }
        });
        findings.judge(verdict, policy)?;
        if self.declared_length.is_some_and(|length| length > policy.limits().body_bytes.get().into()) {
            return Err(Reason::BodyTooLarge.into());
        }
        let refusal = match self.route {
            Route::Unknown => Refusal::from(Reason::RouteUnknown),
            Route::Ambiguous => Refusal::invalid_params(
                "Servers read this path in different ways. Spell it as the A2A specification does.",
            ),
            Route::JsonRpc | Route::Rest { .. } => return Ok(Limited(self)),
        };
        // The query may hold a secret.
        Err(refusal.about(format!("{} {}", self.method, path_of(&self.target))))
    }
}

/// A request whose body may be read.
pub struct Limited(pub(super) Identified);

impl Limited {
    pub fn request(&self) -> &Identified {
        &self.0
    }
}
