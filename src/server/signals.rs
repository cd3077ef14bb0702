//! The signals that the guard answers.

use std::convert::Infallible;

use tokio::select;
use tokio::signal::unix::{Signal, SignalKind, signal};

pub struct Signals {
    pub stop: StopSignals,
    pub upgrades: Signal,
}

pub struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    /// SIGHUP comes apart, for the task that reloads.
    pub fn new() -> std::io::Result<(Self, Signal)> {
        let stop =
            StopSignals { terminate: signal(SignalKind::terminate())?, interrupt: signal(SignalKind::interrupt())? };
        Ok((Self { stop, upgrades: signal(SignalKind::user_defined2())? }, signal(SignalKind::hangup())?))
    }
}

impl StopSignals {
    pub async fn next(&mut self) {
        select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}

/// For a process that has handed over, and is still sent SIGHUP. It listens from the call on, not from the first poll.
pub fn point_to(successor: u32) -> impl Future<Output = Infallible> {
    let mut hangups = signal(SignalKind::hangup());
    async move {
        while let Ok(hangups) = &mut hangups
            && hangups.recv().await.is_some()
        {
            tracing::error!(pid = successor, "not reloaded, since this process has handed over. Signal the new one");
        }
        std::future::pending().await
    }
}
