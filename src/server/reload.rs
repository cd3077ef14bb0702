//! SIGHUP swaps in new settings. Bad ones leave the old in place.

use std::sync::Arc;

use tokio::signal::unix::Signal;

use crate::check::Policy;
use crate::config::Sources;
use crate::pipeline::Guard;

pub async fn on_signal(mut hangups: Signal, sources: Sources, guard: Arc<Guard>) {
    while hangups.recv().await.is_some() {
        let (sources, guard) = (sources.clone(), guard.clone());
        // Reading files and compiling rules would hold up requests.
        let _ = tokio::task::spawn_blocking(move || reload(&sources, &guard)).await;
    }
}

fn reload(sources: &Sources, guard: &Guard) {
    let (running, metrics) = (guard.current_policy(), &guard.observer.metrics);
    let loaded = running.config.reload(sources).map_err(|error| error.to_string()).and_then(Policy::new);
    metrics.reload_failed.set(loaded.is_err().into());
    let policy = match loaded {
        Ok(policy) => Arc::new(policy),
        Err(error) => return tracing::error!(error, effect = "the old settings stay", "reload failed"),
    };
    policy.jwt.inherit_keys(&running.jwt);
    metrics.describe(&policy);
    guard.store.configure(&policy.config);
    guard.policy.send_replace(policy.clone());
    policy.warnings(jiff::Timestamp::now()).iter().for_each(|warning| tracing::warn!("{warning}"));
    tracing::info!(mode = policy.config.mode(), "reloaded");
}
