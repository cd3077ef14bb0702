//! Whether the agent can be reached around the guard.

mod challenge;
mod listeners;
mod probe;
mod socket_file;
mod verdict;

use std::sync::Arc;
use std::time::Duration;

pub use challenge::{HARMLESS_CALL, ask_grpc, calls_in};
pub use listeners::{listeners_on, outside_listeners};
pub use probe::{PROBE_HOP_LIMIT, PROBE_SOURCE};
use tokio::time::timeout;
pub use verdict::Bypass;

use crate::config::{Upstream, is_loopback_host};
use crate::pipeline::Guard;

/// An agent may log or throttle calls that have no token, so it gets one only at every so many checks.
const CHECKS_PER_CHALLENGE: u32 = 10;

/// The agent's port, if it is on loopback.
pub fn local_port(upstream: &Upstream) -> Option<u16> {
    let Upstream::Tcp(url) = upstream else { return None };
    let is_local = upstream.loopback_address().is_some() || url.host().is_some_and(|host| is_loopback_host(&host));
    url.port_or_known_default().filter(|_| is_local)
}

/// Checks at start, at intervals and after each reload. Only a change is logged.
pub async fn watch(guard: Arc<Guard>) {
    let mut policies = guard.policy.subscribe();
    let mut last = Bypass::Unreachable;
    let mut challenges_passed = 0;
    loop {
        let policy = policies.borrow_and_update().clone();
        let verdict = Bypass::judge(&policy.config, challenges_passed % CHECKS_PER_CHALLENGE != 0).await;
        guard.observer.metrics.bypass_open.set(matches!(verdict, Bypass::Open { .. }).into());
        log_change(&guard, &last, &verdict);
        let interval = Duration::from_secs(policy.config.settings.bypass.check_seconds.get().into());
        let was_reloaded = timeout(interval, policies.changed()).await.is_ok();
        challenges_passed = if verdict == Bypass::NeedsToken && !was_reloaded { challenges_passed + 1 } else { 0 };
        last = verdict;
    }
}

fn log_change(guard: &Guard, last: &Bypass, verdict: &Bypass) {
    let log = &guard.observer.log;
    match (last, verdict.clone()) {
        _ if last == verdict => {}
        (_, Bypass::Open { cause, cures }) => {
            log.say("bypass", move |_| tracing::warn!(cause, fix = cures, "the agent can be reached around the guard"));
        }
        (Bypass::Open { .. }, _) => log.say("bypass", |_| tracing::info!("the way around the guard is closed")),
        _ => {}
    }
}
