//! SIGHUP swaps in new settings. Bad ones leave the old in place.

use std::sync::Arc;
use std::time::Duration;

use tokio::select;
use tokio::signal::unix::Signal;
use tokio::time::sleep;

use crate::check::Policy;
use crate::config::Sources;
use crate::pipeline::Guard;

/// After this long, the next signal takes the place of a reload that still waits for a file.
const PATIENCE: Duration = Duration::from_secs(5);

pub async fn on_signal(mut hangups: Signal, sources: Sources, guard: Arc<Guard>) {
    let mut is_asked = false;
    while is_asked || hangups.recv().await.is_some() {
        let (sources, running) = (sources.clone(), guard.current_policy());
        // Reading files and compiling rules would hold up requests.
        let loading = tokio::task::spawn_blocking(move || {
            running.config.reload(&sources).map_err(|error| error.to_string()).and_then(Policy::new)
        });
        let is_asked_again = async {
            sleep(PATIENCE).await;
            tracing::warn!("reading the settings takes long. The old ones still apply");
            hangups.recv().await
        };
        is_asked = select! {
            loaded = loading => {
                apply(loaded.unwrap_or_else(|error| Err(error.to_string())), &guard);
                false
            }
            Some(()) = is_asked_again => true,
        };
    }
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
