//! A reload swaps in new settings. Bad ones leave the old in place.

use std::sync::Arc;
use std::time::Duration;

use tokio::select;
use tokio::signal::unix::Signal;
use tokio::sync::Notify;
use tokio::time::sleep;

use crate::check::Policy;
use crate::config::Sources;
use crate::pipeline::Guard;

/// After this long, the next request takes the place of a reload that still waits for a file.
const PATIENCE: Duration = Duration::from_secs(5);

/// Reloads on SIGHUP, and when `files_changed` says so.
pub async fn on_request(mut hangups: Signal, files_changed: Arc<Notify>, sources: Sources, guard: Arc<Guard>) {
    let mut is_asked = false;
    loop {
        let request = async {
            if is_asked {
                sleep(PATIENCE).await;
                tracing::warn!("reading the settings takes long. The old ones still apply");
            }
            select! {
                _ = hangups.recv() => {}
                () = files_changed.notified() => {}
            }
        };
        is_asked = select! {
            _ = once(&sources, &guard), if is_asked => false,
            () = request => true,
        };
    }
}

/// Says whether the new settings apply.
pub async fn once(sources: &Sources, guard: &Arc<Guard>) -> bool {
    let (sources, running) = (sources.clone(), guard.current_policy());
    // Reading files and compiling rules would hold up requests.
    let loading = tokio::task::spawn_blocking(move || {
        running.config.reload(&sources).map_err(|error| error.to_string()).and_then(Policy::new)
    });
    let loaded = loading.await.unwrap_or_else(|error| Err(error.to_string()));
    let is_loaded = loaded.is_ok();
    apply(loaded, guard);
    is_loaded
}

fn apply(loaded: Result<Policy, String>, guard: &Arc<Guard>) {
    let (running, metrics) = (guard.current_policy(), &guard.observer.metrics);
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
    let guard = guard.clone();
    tokio::task::spawn_blocking(move || guard.observer.holders.learn(&policy.config));
}
