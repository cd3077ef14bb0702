//! The running guard: its sockets, its signals and its end.

mod accept;
mod admin;
pub mod bypass;
mod connection;
mod handshake;
pub mod pages;
mod reload;
mod state_dir;
mod store_watch;
mod streams;
mod systemd;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

pub use accept::bind;
use sd_notify::NotifyState;
pub use systemd::inherited_listeners;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::select;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{sleep, timeout};

use crate::check::Policy;
use crate::config::{Config, Sources};
use crate::observe::Observer;
use crate::pipeline::{Guard, Relay, liveness};
use crate::store::{self, Unavailable};

/// Time for the calls that the grace period cut off to be told so.
const LAST_WORDS: Duration = Duration::from_millis(500);

pub fn runtime(config: &Config) -> Result<Runtime, String> {
    let workers = config.settings.workers.get().min(256) as usize;
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(workers).thread_name("proxy").enable_all().build();
    runtime.map_err(|error| format!("cannot start the worker threads: {error}"))
}

pub struct Server {
    pub addresses: Vec<SocketAddr>,
    pub metrics_address: SocketAddr,
    guard: Arc<Guard>,
    acceptor: accept::Acceptor,
    stop_signals: StopSignals,
    _state_lock: std::fs::File,
}

struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

impl StopSignals {
    fn new() -> std::io::Result<Self> {
        Ok(Self { terminate: signal(SignalKind::terminate())?, interrupt: signal(SignalKind::interrupt())? })
    }

    async fn next(&mut self) {
        select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}

impl Server {
    /// Once this returns, the guard is serving. `inherited` listeners take the place of those in the settings.
    pub fn start(
        policy: Policy,
        sources: Sources,
        inherited: Vec<(std::net::TcpListener, SocketAddr)>,
    ) -> Result<Self, String> {
        let (config, settings) = (&policy.config, &policy.config.settings);
        let signals = StopSignals::new().and_then(|stop| Ok((stop, signal(SignalKind::hangup())?)));
        let (stop_signals, hangups) = signals.map_err(|error| format!("cannot listen for signals: {error}"))?;
        let listeners: Vec<(TcpListener, SocketAddr)> = if inherited.is_empty() {
            settings.listen.iter().map(|address| accept::bind(address, "--listen")).collect::<Result<_, _>>()?
        } else {
            inherited.into_iter().map(accept::adopt).collect::<Result<_, _>>()?
        };
        let (metrics_listener, metrics_address) = accept::bind(settings.metrics.listen.0, "--metrics-listen")?;
        let state_lock = state_dir::claim(&config.state_dir)?;
        let (store, observer) = (store::open(config)?, Observer::start(&policy)?);

        let addresses: Vec<SocketAddr> = listeners.iter().map(|(_, address)| *address).collect();
        let listen = addresses.iter().map(SocketAddr::to_string).collect::<Vec<_>>().join(",");
        let (mode, upstream, state_dir) = (config.mode(), &settings.upstream, config.state_dir.display());
        tracing::info!(mode, %listen, %upstream, metrics = %metrics_address, %state_dir, "listening");
        policy.warnings(jiff::Timestamp::now()).iter().for_each(|warning| tracing::warn!("{warning}"));
        let acceptor = accept::Acceptor::new(policy.limits());

        let guard = Arc::new(Guard::new(policy, store, observer)?);
        Relay::start(&guard, &[&addresses[..], &[metrics_address]].concat());
        for (listener, address) in listeners {
            tokio::spawn(acceptor.clone().accept(listener, address, guard.clone()));
        }
        tokio::spawn(pages::serve(metrics_listener, admin::AdminPages(guard.clone())));
        tokio::spawn(bypass::watch(guard.clone()));
        tokio::spawn(release_idle_resources(guard.clone()));
        tokio::spawn(liveness::watch(guard.clone()));
        tokio::spawn(store_watch::outages(guard.clone()));
        tokio::spawn(store_watch::eviction(guard.clone()));
        tokio::spawn(keep_keys_fresh(guard.clone()));
        tokio::spawn(reload::on_signal(hangups, sources, guard.clone()));
        tokio::spawn(systemd::feed_watchdog());
        systemd::notify(NotifyState::Ready);
        Ok(Self { addresses, metrics_address, guard, acceptor, stop_signals, _state_lock: state_lock })
    }

    pub async fn serve_until_stopped(mut self) {
        self.stop_signals.next().await;
        systemd::notify(NotifyState::Stopping);
        let guard = &self.guard;
        let grace_seconds = guard.current_policy().limits().shutdown_seconds;
        tracing::info!(grace_seconds, "stopping");
        guard.draining.cancel();
        let all_closed = || async {
            // The first pause lets connections that were just accepted be counted.
            sleep(Duration::from_millis(10)).await;
            while self.acceptor.open_connections() > 0 || !guard.relay.is_idle() {
                sleep(Duration::from_millis(10)).await;
            }
        };
        select! {
            () = all_closed() => {}
            () = sleep(Duration::from_secs(grace_seconds.into())) => {}
            () = self.stop_signals.next() => {}
        }
        guard.stopped.cancel();
        let _ = timeout(LAST_WORDS, all_closed()).await;
        // Each of these gives up on a disk that does not answer.
        let (store, ()) = tokio::join!(guard.store.close(), guard.observer.audit.close());
        if let Err(Unavailable(cause)) = store {
            tracing::warn!(cause, "store.sqlite lacks the newest owners. Keep store.sqlite-wal with it");
        }
    }
}

async fn release_idle_resources(guard: Arc<Guard>) {
    loop {
        sleep(Duration::from_secs(1)).await;
        guard.agent.close_idle();
        // The allocator gives memory back only while it is being used.
        mimalloc::collect(false);
    }
}

async fn keep_keys_fresh(guard: Arc<Guard>) {
    guard.jwks.keep_fresh(&guard).await;
}
