//! What a caller meets at the guard's own address.

use std::net::SocketAddr;

use http::{Method, header, request};

use super::card::{card_paths, find_card};
use super::report::Check;
use crate::cli::ask::{Answer, ask, call, get, post, reachable};
use crate::config::{Config, is_loopback};
use crate::http::Connector;
use crate::observe::AgentFault;
use crate::refusal::Reason;

/// No resolver knows this name, and it is only ever sent in a header.
const FOREIGN_HOST: &str = "a2a-guard-doctor.invalid";

pub struct Front<'c> {
    config: &'c Config,
    pub listener: SocketAddr,
    guard: Connector,
    host: String,
    /// Where the card was found, or else the first place tried.
    pub card_path: String,
    /// The answer to a request for the card, or for `/health` where the card needs a credential.
    pub card: Answer,
}

impl<'c> Front<'c> {
    /// Tries every listener, and gives those that answer. The ones for local callers come last.
    pub async fn find(config: &'c Config) -> (Check, Vec<Self>) {
        let (mut fronts, mut failure) = (Vec::new(), None);
        for address in config.settings.listen.iter() {
            match Self::at(address, config).await {
                Ok(front) => fronts.push(front),
                Err(check) => failure = failure.or(Some(check)),
            }
        }
        let addresses: Vec<String> = config.settings.listen.iter().map(|address| address.to_string()).collect();
        fronts.sort_by_key(|front| config.settings.takes_local_callers(front.listener));
        (failure.unwrap_or_else(|| Check::ok(format!("answers on {}", addresses.join(", ")))), fronts)
    }

    async fn at(listener: SocketAddr, config: &'c Config) -> Result<Self, Check> {
        let address = reachable(listener);
        let guard = Connector::to_own_listener(address, config.settings.speaks_tls(listener), config);
        let guard = guard.map_err(|error| Check::fail(error, "correct [tls]"))?;
        // The Host door knows a listener's own address only if that is loopback.
        let host =
            if is_loopback(address.ip()) { address.to_string() } else { format!("localhost:{}", address.port()) };
        let paths = if config.settings.auth.public_card || !config.credentials.token_mode {
            card_paths(config)
        } else {
            vec!["/health".into()]
        };
        let (card_path, card) = find_card(paths, async |path| ask(&guard, get(&host, path)).await).await;
        // A request that the guard refuses by itself tells a silent agent from a silent guard.
        let is_silent = card.fault() == Some(AgentFault::Timeout);
        if card.is_from_a_guard() || (is_silent && ask(&guard, post(FOREIGN_HOST)).await.is_from_a_guard()) {
            return Ok(Self { config, listener, guard, host, card_path, card });
        }
        Err(match card.status() {
            Some(_) => Check::fail(
                format!("what answers at {address} is not a guard"),
                "move that program to another port, and start the guard",
            ),
            None if matches!(card.fault(), Some(AgentFault::Tls(_))) => Check::fail(
                format!("{address} does not serve TLS with the certificate in tls.certificate"),
                "reload the guard if the certificate has changed, and restart it if [tls] is new",
            ),
            None => Check::fail(
                format!("a request to {address} gets {card}"),
                "start the guard, or give doctor the same --config, flags and variables as the guard has",
            ),
        })
    }

    pub async fn ask(&self, method: Method, path: &str) -> Answer {
        ask(&self.guard, call(&self.host, method, path)).await
    }

    pub fn url(&self) -> String {
        format!("{}://{}", if self.config.settings.speaks_tls(self.listener) { "https" } else { "http" }, self.host)
    }

    pub fn agent(&self) -> Check {
        let (card, upstream) = (&self.card, &self.config.settings.upstream);
        match (card.status(), card.refusal()) {
            (_, Some(reason)) if reason == Reason::ProxyLoop.label() => Check::fail(
                format!("the guard's calls to {upstream} come back to the guard"),
                format!("run {}, or correct the upstream", self.config.command("seal --apply --user THE_GUARDS_USER")),
            ),
            _ if card.is_withheld() => Check::ok("answers through the guard"),
            (_, Some(_)) => Check::fail(
                format!("the guard does not pass a request for the card on: it gets {card}"),
                "follow the fix that the guard's log gives for this reason",
            ),
            (None | Some(502..=504), None) => Check::fail(
                format!("a request through the guard to {upstream} gets {card}"),
                "start the agent, or correct the upstream. The guard's log has the cause",
            ),
            (Some(_), None) => Check::ok("answers through the guard"),
        }
    }

    pub async fn host_door(&self) -> Check {
        if !self.config.doors_apply(self.listener) {
            return Check::skip("the doors are off in token mode");
        }
        self.refuses("a foreign Host", post(FOREIGN_HOST), Reason::HostNotAllowed).await
    }

    pub async fn browser_door(&self) -> Check {
        if !self.config.doors_apply(self.listener) {
            return Check::skip("the doors are off in token mode");
        }
        let request = post(&self.host).header(header::ORIGIN, format!("https://{FOREIGN_HOST}"));
        self.refuses("a web page's POST", request, Reason::BrowserOrigin).await
    }

    pub async fn token(&self) -> Check {
        if !self.config.credentials.token_mode {
            return Check::skip("no tokens are configured");
        }
        if !self.config.needs_credentials(self.listener) {
            return Check::skip("every listener is in auth.local_callers");
        }
        self.refuses("a call without a token", post(&self.host), Reason::TokenMissing).await
    }

    async fn refuses(&self, what: &str, request: request::Builder, reason: Reason) -> Check {
        let (answer, label) = (ask(&self.guard, request).await, reason.label());
        if answer.refusal() == Some(label) {
            return Check::ok(format!("{what} is refused"));
        }
        let reload = "restart the guard with these settings";
        let fix = if reason.is_door() { format!("take {label} out of observe, and {reload}") } else { reload.into() };
        Check::fail(format!("{what} is not refused as {label}: it gets {answer}"), fix)
    }
}
