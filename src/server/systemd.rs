//! What systemd hands the guard, and what it is told. Without systemd, none of this does anything.

use std::io;

use listenfd::ListenFd;
use sd_notify::NotifyState;

use super::Listener;

/// The listeners of a socket unit. Call this before any thread starts: it changes variables.
pub fn inherited_listeners() -> Result<Vec<Listener>, String> {
    let mut descriptors = ListenFd::from_env();
    let count = descriptors.len();
    let take = |index| Listener::adopt(descriptors.take_tcp_listener(index)?.ok_or(io::ErrorKind::NotFound)?, None);
    (0..count).map(take).collect::<io::Result<_>>().map_err(|error| {
        format!("cannot use an inherited socket: {error}. Give the socket unit only ListenStream=ADDRESS:PORT")
    })
}

pub fn notify(state: NotifyState<'_>) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!(%error, "cannot notify systemd");
    }
}

pub fn is_supervising() -> bool {
    std::env::var_os("NOTIFY_SOCKET").is_some()
}

/// The unit's own stop timeout knows nothing of `limits.shutdown_seconds`.
pub fn notify_stopping(within: std::time::Duration) {
    notify(NotifyState::Stopping);
    notify(NotifyState::Custom(&format!("EXTEND_TIMEOUT_USEC={}", within.as_micros())));
}

/// It runs on the proxy's own threads, so it stops when they hang.
pub async fn feed_watchdog() {
    let Some(limit) = sd_notify::watchdog_enabled() else { return };
    loop {
        notify(NotifyState::Watchdog);
        tokio::time::sleep(limit / 4).await;
    }
}
