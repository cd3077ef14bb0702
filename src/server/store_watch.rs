//! Tells the operator about the store before a caller is refused, or an owner lost.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use crate::pipeline::Guard;
use crate::store::{Retention, Unavailable};

const PING_INTERVAL: Duration = Duration::from_secs(1);
const EVICTION_INTERVAL: Duration = Duration::from_secs(10);

/// Keeps `store_up` in step with whoever asks.
pub async fn ping(guard: &Guard) -> Result<(), Unavailable> {
    let answer = guard.store.ping().await;
    guard.observer.metrics.store_up.set(answer.is_ok().into());
    answer
}

/// Without this, an outage would show only once a call is refused, and with a local fallback never.
pub async fn outages(guard: Arc<Guard>) {
    let (log, mut was_up) = (&guard.observer.log, true);
    loop {
        let answer = ping(&guard).await;
        match (std::mem::replace(&mut was_up, answer.is_ok()), answer) {
            (true, Err(Unavailable(cause))) => {
                log.say("store", |_| tracing::error!(cause, "the store does not answer"))
            }
            (false, Ok(())) => log.say("store", |_| tracing::info!("the store answers again")),
            _ => {}
        }
        sleep(PING_INTERVAL).await;
    }
}

/// The policy can change while the guard runs, and a failover leads to another server.
pub async fn eviction(guard: Arc<Guard>) {
    let settings = guard.current_policy().config.settings.store.clone();
    let Some(url) = &settings.url else { return };
    let mut told = None;
    loop {
        if let Ok(retention) = Retention::of(url, &settings).await {
            match retention.map(|retention| retention.eviction_policy) {
                policy if told.replace(policy.clone()).as_ref() == Some(&policy) => {}
                Some(None) => {}
                Some(Some(policy)) => {
                    let fix = "give the server `maxmemory-policy noeviction`";
                    tracing::warn!(policy, fix, "the store's server may evict keys, and tasks then lose their owners");
                }
                None => {
                    let fix = "allow the guard's user the command INFO";
                    tracing::warn!(fix, "the store's server does not say whether it keeps its keys");
                }
            }
        }
        sleep(EVICTION_INTERVAL).await;
    }
}
