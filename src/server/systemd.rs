//! What systemd hands the guard, and what it is told. Without systemd, none of this does anything.

use std::io;
use std::net::{SocketAddr, TcpListener};

use listenfd::ListenFd;
use sd_notify::NotifyState;

/// The listeners of a socket unit, with their addresses. Call this before any thread starts: it changes variables.
pub fn inherited_listeners() -> Result<Vec<(TcpListener, SocketAddr)>, String> {
    let mut descriptors = ListenFd::from_env();
    let count = descriptors.len();
    let take = |index| {
        let listener = descriptors.take_tcp_listener(index)?.ok_or(io::ErrorKind::NotFound)?;
        listener.set_nonblocking(true)?;
        listener.local_addr().map(|address| (listener, address))
    };
    (0..count).map(take).collect::<io::Result<_>>().map_err(|error| {
        format!("cannot use an inherited socket: {error}. Give the socket unit only ListenStream=ADDRESS:PORT")
    })
}

pub fn notify(state: NotifyState<'_>) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!(%error, "cannot notify systemd");
    }
}

/// It runs on the proxy's own threads, so it stops when they hang.
pub async fn feed_watchdog() {
    let Some(limit) = sd_notify::watchdog_enabled() else { return };
    loop {
        notify(NotifyState::Watchdog);
        tokio::time::sleep(limit / 4).await;
    }
}
