//! Accepting connections within the limits.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio::time::{Instant, sleep};

use super::{connection, platform};
use crate::capacity::ConnectionLimit;
use crate::check::Remote;
use crate::config::Limits;
use crate::pipeline::Guard;

/// For the files, the listeners and the metrics' connections.
const RESERVED_DESCRIPTORS: u64 = 64;

/// What all listeners share.
#[derive(Clone)]
pub struct Acceptor {
    slots: ConnectionLimit,
    /// Each call takes two descriptors, so the process's limit bounds the connections too.
    max_connections: usize,
}

impl Acceptor {
    pub fn new(limits: &Limits) -> Self {
        let maximum = getrlimit(Resource::Nofile).maximum;
        let wanted = maximum.into_iter().chain(platform::MAX_OPEN_FILES).min();
        // If this is denied, the limit as it stands is used.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: wanted, maximum });
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let max_connections = (descriptors.saturating_sub(RESERVED_DESCRIPTORS) / 2).max(1) as usize;
        if max_connections < limits.connections.get() as usize {
            let fix = "raise the limit on open files (LimitNOFILE= or ulimit -n)";
            tracing::warn!(connections = max_connections, fix, "fewer connections fit than limits.connections allows");
        }
        Self { slots: ConnectionLimit::default(), max_connections }
    }

    pub fn open_connections(&self) -> usize {
        self.slots.open_connections()
    }

    pub async fn accept(self, listener: TcpListener, configured: SocketAddr, guard: Arc<Guard>) {
        while let Some(accepted) = guard.draining.run_until_cancelled(listener.accept()).await {
            let (socket, peer) = match accepted {
                Ok(accepted) => accepted,
                Err(error) => {
                    if matches!(Errno::from_io_error(&error), Some(Errno::MFILE | Errno::NFILE)) {
                        self.slots.evict_one();
                    }
                    guard
                        .observer
                        .log
                        .say("accept", move |skipped| tracing::warn!(%error, skipped, "cannot accept a connection"));
                    sleep(Duration::from_millis(5)).await;
                    continue;
                }
            };
            let _ = socket.set_nodelay(true);
            let local = socket.local_addr().unwrap_or(configured);
            let remote = Remote::new(peer.ip(), local, configured);
            let limit = self.max_connections.min(guard.current_policy().limits().connections.get() as usize);
            tokio::spawn(connection::serve(guard.clone(), socket, remote, self.slots.take(limit), Instant::now()));
            // The new connection, and one that it evicted, get their turn before the next is accepted.
            tokio::task::yield_now().await;
        }
    }
}
