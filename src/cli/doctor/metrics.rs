//! What the guard says of itself on its metrics listener.

use std::time::UNIX_EPOCH;

use http::header;

use super::report::Check;
use crate::cli::ask::{Answer, ask, get, quoted, reachable};
use crate::config::{Config, TokenDigest};
use crate::http::Connector;
use crate::observe::AgentFault;

const TOKEN_MODE: &str = "a2a_guard_token_mode";

async fn ask_for(path: &str, config: &Config) -> Answer {
    let (address, credentials) = (reachable(config.settings.metrics.listen.0), &config.credentials);
    let Ok(upstream) = format!("http://{address}").parse() else { return Answer(Err(AgentFault::Connect)) };
    let mut request = get(&address.to_string(), path);
    let is_its_token = |token: &&str| Some(TokenDigest::of(token.as_bytes())) == credentials.metrics_token;
    if let Some(token) = credentials.secrets.iter().map(|secret| secret.expose()).find(is_its_token) {
        request = request.header(header::AUTHORIZATION, format!("Bearer {token}"));
    }
    ask(&Connector::new(upstream), request).await
}

pub struct MetricsPage(String);

impl MetricsPage {
    pub async fn fetch(config: &Config) -> Result<Self, Answer> {
        let answer = ask_for("/metrics", config).await;
        let page = Self(String::from_utf8_lossy(answer.body()).into_owned());
        if page.sum(TOKEN_MODE).is_some() { Ok(page) } else { Err(answer) }
    }

    pub async fn check(config: &Config) -> (Check, Option<Self>) {
        let address = config.settings.metrics.listen;
        let answer = match Self::fetch(config).await {
            Ok(page) => return (Check::ok(format!("answer on {address}")), Some(page)),
            Err(answer) => answer,
        };
        let fix = match answer.status() {
            Some(401) => "give doctor the guard's metrics.token",
            _ => "start the guard, or give doctor the guard's --metrics-listen",
        };
        (Check::fail(format!("a request to {address} gets {answer} and no metrics of a guard"), fix), None)
    }

    /// Of all series with this name.
    pub fn sum(&self, name: &str) -> Option<f64> {
        let series = self.0.lines().filter(|line| line.split(['{', ' ']).next() == Some(name));
        series.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).reduce(|sum, value| sum + value)
    }

    /// The other checks mean little if the guard runs on other settings than doctor reads.
    pub fn agrees_with(&self, config: &Config) -> Check {
        let is_set = |name| self.sum(name) == Some(1.0);
        if is_set(TOKEN_MODE) != config.credentials.token_mode {
            Check::fail(
                format!("these settings mean {} mode, and the guard runs in the other", config.mode()),
                "give doctor the guard's --config and A2A_* variables, or restart the guard",
            )
        } else if is_set("a2a_guard_reload_failed") {
            Check::fail("the last reload failed, so the guard runs on older settings", "see its log, and reload again")
        } else if is_set("a2a_guard_restart_needed") {
            Check::fail("a changed setting does not apply yet", "restart the guard")
        } else if self.predates(config).unwrap_or(false) {
            Check::fail("the settings file has changed since the guard read it", "reload the guard")
        } else {
            Check::ok(format!("the guard runs in {} mode", config.mode()))
        }
    }

    pub fn unlisted_proxy(&self) -> Option<Check> {
        let warning = "a request with X-Forwarded-For or Forwarded was let in as local, so whoever reaches that proxy or \
                       tunnel reaches the agent. Issue tokens with `a2a-guard peer add`, and list it in trusted_proxies";
        let was_seen = self.sum("a2a_guard_unlisted_proxy_seen") == Some(1.0);
        (was_seen && self.sum(TOKEN_MODE) == Some(0.0)).then(|| Check::warn(warning))
    }

    fn predates(&self, config: &Config) -> Option<bool> {
        // A time in the future says nothing, and no reload would catch up with it.
        let changed = config.file.as_deref()?.metadata().ok()?.modified().ok().filter(|time| time.elapsed().is_ok())?;
        let changed = changed.duration_since(UNIX_EPOCH).ok()?;
        Some(self.sum("a2a_guard_settings_loaded_timestamp_seconds")? < changed.as_secs_f64())
    }
}

pub async fn ready(config: &Config, metrics_answer: bool) -> Check {
    if !metrics_answer {
        return Check::skip("the metrics do not answer");
    }
    let answer = ask_for("/readyz", config).await;
    if answer.status() == Some(200) {
        return Check::ok("the guard reaches its store and the agent");
    }
    let obstacle = quoted(String::from_utf8_lossy(answer.body()).trim());
    Check::fail(format!("/readyz gets {answer}: {obstacle}"), "start what it names. The guard's log has the cause")
}
