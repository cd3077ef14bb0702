//! The ways to the agent that do not pass the guard.

use super::report::Check;
use crate::cli::seal;
use crate::config::{Config, Settings, Upstream};
use crate::http::Connector;
use crate::server::bypass::{Bypass, listeners_on, local_port, outside_listeners};

pub async fn check(config: &Config, agent_answers: bool) -> Check {
    if let Some(port) = seal::stray_port(&config.settings) {
        let cause = format!("the seal sends the agent's clients to port {port}, which is not the guard's");
        return Check::fail(cause, format!("run {}", config.command("seal --apply")));
    }
    let reason = match Bypass::judge(config, false).await {
        Bypass::Open { cause, cures } => return Check::fail(cause, cures),
        Bypass::Closed(reason) => reason,
        Bypass::NeedsToken => "the agent demands a token that only the guard knows".into(),
        Bypass::Unreachable => "a connection that is not the guard's is rejected".into(),
    };
    // An address where nothing listens looks closed too.
    match (is_there(config).await, agent_answers) {
        (true, _) => Check::ok(reason),
        (false, false) => Check::skip("the agent is not there"),
        (false, true) => Check::fail(
            format!("nothing listens at {}, so the guard has another upstream", config.settings.upstream),
            "give doctor the guard's --upstream",
        ),
    }
}

async fn is_there(config: &Config) -> bool {
    let settings = &config.settings;
    match (&settings.upstream, local_port(&settings.upstream)) {
        (Upstream::Unix(path), _) => path.try_exists().unwrap_or(true),
        (_, Some(port)) if listeners_on(port, settings).is_ok_and(|found| !found.is_empty()) => true,
        _ => match Connector::to_upstream(config) {
            Ok(agent) => agent.is_reachable().await,
            Err(_) => false,
        },
    }
}

/// A sealed agent fails this too: one `nft flush ruleset` would open it to the network.
pub fn agent_address(config: &Config) -> Check {
    let settings = &config.settings;
    let grpc = settings.agent.grpc_upstream.as_ref().map(|grpc| address_of(grpc, settings));
    grpc.filter(Check::failed).unwrap_or_else(|| address_of(&settings.upstream, settings))
}

fn address_of(upstream: &Upstream, settings: &Settings) -> Check {
    let port = match (upstream, local_port(upstream)) {
        (_, Some(port)) => port,
        (Upstream::Unix(_), _) => return Check::ok("the upstream is a Unix socket"),
        (Upstream::Tcp(_), _) => return Check::skip("the upstream is not on loopback"),
    };
    match outside_listeners(port, settings).as_deref() {
        Ok([]) => Check::ok(format!("nothing else listens on port {port} beyond loopback")),
        Ok([address, ..]) => Check::fail(format!("the agent listens on {address}"), "have it listen on 127.0.0.1 only"),
        Err(error) => Check::fail(format!("the listeners cannot be read: {error}"), "let doctor read /proc"),
    }
}
