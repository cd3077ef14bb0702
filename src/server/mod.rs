//! The running guard: its sockets, its signals and its end.

mod accept;
pub mod bypass;
mod metrics_pages;
mod reload;
mod state_dir;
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
use crate::proxy::{Proxy, plain};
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
    proxy: Arc<Proxy>,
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
        let door = accept::Door::new(policy.limits());

        let proxy = Arc::new(Proxy::new(policy, store, observer)?);
        for (listener, address) in listeners {
            tokio::spawn(door.clone().accept(listener, address, proxy.clone()));
        }
        tokio::spawn(plain::serve(metrics_listener, metrics_pages::MetricsPages(proxy.clone())));
        tokio::spawn(bypass::watch(proxy.clone()));
        tokio::spawn(release_idle_resources(proxy.clone()));
        tokio::spawn(watch_store(proxy.clone()));
        tokio::spawn(proxy.clone().keep_keys_fresh());
        tokio::spawn(reload::on_signal(hangups, sources, proxy.clone()));
        tokio::spawn(systemd::feed_watchdog());
        systemd::notify(NotifyState::Ready);
        Ok(Self { addresses, metrics_address, proxy, stop_signals, _state_lock: state_lock })
    }

    pub fn flush_log(&self) {
        self.proxy.observer.log.flush();
    }

    pub async fn serve_until_stopped(mut self) {
        self.stop_signals.next().await;
        systemd::notify(NotifyState::Stopping);
        let proxy = &self.proxy;
        let grace_seconds = proxy.current_policy().limits().shutdown_seconds;
        proxy.observer.log.say("stopping", move |_| tracing::info!(grace_seconds, "stopping"));
        proxy.draining.cancel();
        let all_closed = || async {
            // The first pause lets connections that were just accepted be counted.
            sleep(Duration::from_millis(10)).await;
            while proxy.observer.metrics.open_connections.get() > 0 {
                sleep(Duration::from_millis(10)).await;
            }
        };
        select! {
            () = all_closed() => {}
            () = sleep(Duration::from_secs(grace_seconds.into())) => {}
            () = self.stop_signals.next() => {}
        }
        proxy.stopped.cancel();
        let _ = timeout(LAST_WORDS, all_closed()).await;
        proxy.observer.close();
    }
}

/// Without this, an outage would show only once a call is refused, and with a local fallback never.
async fn watch_store(proxy: Arc<Proxy>) {
    let (observer, mut was_up) = (&proxy.observer, true);
    loop {
        let answer = proxy.store.ping().await;
        observer.metrics.store_up.set(answer.is_ok().into());
        match (std::mem::replace(&mut was_up, answer.is_ok()), answer) {
            (true, Err(Unavailable(cause))) => {
                observer.log.say("store", move |_| tracing::error!(cause, "the store does not answer"));
            }
            (false, Ok(())) => observer.log.say("store", |_| tracing::info!("the store answers again")),
            _ => {}
        }
        sleep(Duration::from_secs(1)).await;
    }
}

async fn release_idle_resources(proxy: Arc<Proxy>) {
    loop {
        sleep(Duration::from_secs(1)).await;
        proxy.agent.close_idle();
        // The allocator gives memory back only while it is being used.
        mimalloc::collect(false);
    }
}
