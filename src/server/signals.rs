//! The signals that the guard answers.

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
