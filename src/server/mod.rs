//! The running guard: its sockets, its signals and its end.

mod accept;
mod admin;
pub mod bypass;
mod connection;
mod exporter;
mod file_watch;
mod handshake;
mod inheritance;
mod listener;
pub mod pages;
pub mod platform;
mod reload;
mod signals;
mod state_dir;
mod store_watch;
mod streams;
mod systemd;
mod upgrade;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use accept::Acceptor;
use exporter::Exporter;
pub use file_watch::Stamps;
pub use inheritance::Inheritance;
pub use listener::Listener;
use sd_notify::NotifyState;
use signals::Signals;
use tokio::runtime::Runtime;
use tokio::select;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use upgrade::{Bequest, Hint, Successor};

use crate::check::Policy;
use crate::config::{Config, Sources, Tracing};
use crate::observe::Observer;
use crate::pipeline::{Guard, Relay, liveness};
use crate::store::{self, Unavailable};

/// Time for the calls that the grace period cut off to be told so.
const LAST_WORDS: Duration = Duration::from_millis(500);
/// What a stop can take beyond its grace period, when the disk and the collector do not answer.
const CLOSING_TIME: Duration = Duration::from_secs(15);

pub fn runtime(config: &Config) -> Result<Runtime, String> {
    let workers = config.settings.workers.get().min(256) as usize;
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(workers).thread_name("proxy").enable_all().build();
    runtime.map_err(|error| format!("cannot start the worker threads: {error}"))
}

pub struct Server {
    pub addresses: Vec<SocketAddr>,
    pub metrics_address: SocketAddr,
    /// Its command line starts a guard like it.
    pub can_hand_over: bool,
    guard: Arc<Guard>,
    sources: Sources,
    acceptor: Acceptor,
    signals: Signals,
    bequest: Bequest,
    /// What only the newest process does.
    duties: JoinSet<()>,
    exporter: Option<Exporter>,
}

impl Server {
    /// Once this returns, the guard is serving. `stamps` are those of the files that `policy` was read from.
    pub async fn start(
        policy: Policy,
        sources: Sources,
        stamps: Stamps,
        mut inherited: Inheritance,
    ) -> Result<Self, String> {
        let (config, settings) = (&policy.config, &policy.config.settings);
        let (signals, hangups) = Signals::new().map_err(|error| format!("cannot listen for signals: {error}"))?;
        let take = |address| Listener::reuse_or_bind(&mut inherited.listeners, address, "--listen");
        let mut listeners: Vec<Listener> = settings.listen.iter().map(take).collect::<Result<_, _>>()?;
        let metrics = Listener::reuse_or_bind(&mut inherited.metrics, settings.metrics.listen.0, "--metrics-listen")?;
        let accepting = listeners.iter().map(Listener::for_accepting).collect::<Result<Vec<_>, _>>()?;
        let (metrics_accepting, metrics_address) = (metrics.for_accepting()?, metrics.bound);
        let state_lock = state_dir::claim(&config.state_dir, inherited.state_lock.take())?;
        let tracing = tracing_of(&sources);
        let store = store::open(config)?;
        let observer =
            Observer::start(&policy, tracing.as_ref().map(|(tracing, _)| tracing), platform::process_metrics())?;
        let guard = Arc::new(Guard::new(policy, store, observer)?);
        let addresses: Vec<SocketAddr> = listeners.iter().map(|listener| listener.bound).collect();
        Relay::start(&guard, &[&addresses[..], &[metrics_address]].concat());

        let is_successor = inherited.predecessor.is_some();
        let predecessors = match inherited.predecessor.take() {
            Some(old) => old.relieve(&guard).await.map_err(|_| "the old process has called the hand-over off")?.into(),
            None => Arc::default(),
        };
        announce(&guard.current_policy(), &addresses, metrics_address);
        let acceptor = Acceptor::new(guard.current_policy().limits());
        for (listener, socket) in listeners.iter().zip(accepting) {
            tokio::spawn(acceptor.clone().accept(socket, listener.configured, guard.clone()));
        }
        tokio::spawn(release_idle_resources(guard.clone()));
        tokio::spawn(keep_keys_fresh(guard.clone()));
        let (mut duties, files_changed) = (JoinSet::new(), Arc::new(Notify::new()));
        duties.spawn(pages::serve(metrics_accepting, admin::AdminPages(guard.clone())));
        duties.spawn(bypass::watch(guard.clone()));
        duties.spawn(liveness::watch(guard.clone()));
        duties.spawn(store_watch::outages(guard.clone()));
        duties.spawn(store_watch::eviction(guard.clone()));
        // The old process may have reloaded since this one read its files.
        if is_successor && Stamps::of(&sources) != stamps {
            files_changed.notify_one();
        }
        duties.spawn(file_watch::watch(stamps, files_changed.clone(), sources.clone(), guard.clone()));
        duties.spawn(reload::on_request(hangups, files_changed, sources.clone(), guard.clone()));
        duties.spawn(Arc::clone(&predecessors).pass_reloads_on(guard.clone()));
        duties.spawn(systemd::feed_watchdog());
        systemd::notify(NotifyState::Ready);

        let exporter = tracing.map(|(tracing, client)| Exporter::start(tracing, client, guard.clone()));
        listeners.push(metrics);
        let bequest = Bequest { state_lock, listeners, is_activated: inherited.is_activated, predecessors };
        Ok(Self {
            addresses,
            metrics_address,
            can_hand_over: true,
            guard,
            sources,
            acceptor,
            signals,
            bequest,
            duties,
            exporter,
        })
    }

    pub async fn serve_until_stopped(self) {
        let Self { guard, sources, acceptor, mut signals, mut bequest, duties, exporter, can_hand_over, .. } = self;
        let successor = select! {
            () = signals.stop.next() => None,
            successor = successor(&mut signals.upgrades, &bequest, &guard), if can_hand_over => Some(successor),
        };
        bequest.listeners.clear();
        let limits = || guard.current_policy().limits().clone();
        let all_closed = || async {
            // The first pause lets connections that were just accepted be counted.
            sleep(Duration::from_millis(10)).await;
            while acceptor.open_connections() > 0 || !guard.relay.is_idle() {
                sleep(Duration::from_millis(10)).await;
            }
        };
        let has_successor = successor.is_some();
        // A service manager signals every process, so the new one's hint may come before this one's own signal.
        let mut is_signal_due = false;
        let is_stopping = if let Some(successor) = successor {
            systemd::notify(NotifyState::MainPid(successor.pid));
            let (pid, upgrade_seconds) = (successor.pid, limits().upgrade_seconds);
            tracing::info!(pid, upgrade_seconds, "handed over to a new process, and finishing the open calls");
            let misdirected_reloads = signals::point_to(pid);
            drop((duties, bequest));
            guard.has_successor.store(true, Relaxed);
            guard.draining.cancel();
            select! {
                () = successor.accompany(&sources, &guard) => {
                    is_signal_due = true;
                    true
                }
                never = misdirected_reloads => match never {},
                () = signals.stop.next() => true,
                () = all_closed() => false,
                () = sleep(seconds(upgrade_seconds)) => false,
            }
        } else {
            systemd::notify_stopping(seconds(limits().shutdown_seconds) + CLOSING_TIME);
            bequest.predecessors.tell(Hint::Stop);
            true
        };
        if is_stopping {
            let grace_seconds = limits().shutdown_seconds;
            tracing::info!(grace_seconds, "stopping");
            guard.draining.cancel();
            let second_signal = async {
                if is_signal_due {
                    signals.stop.next().await;
                }
                signals.stop.next().await;
            };
            select! {
                () = all_closed() => {}
                () = sleep(seconds(grace_seconds)) => {}
                () = second_signal => {}
            }
        }
        guard.stopped.cancel();
        let _ = timeout(LAST_WORDS, all_closed()).await;
        close(&guard, exporter, has_successor).await;
    }
}

fn seconds(count: u32) -> Duration {
    Duration::from_secs(count.into())
}

/// The variables may be meant for another program, so a fault in them does not stop the guard.
fn tracing_of(sources: &Sources) -> Option<(Tracing, crate::http::Client)> {
    let with_client = |tracing| Exporter::client(&tracing).map(|client| (tracing, client));
    let read = Tracing::read(sources).and_then(|tracing| tracing.map(with_client).transpose());
    read.inspect_err(|error| tracing::warn!(error, "no traces are sent")).ok()?
}

fn announce(policy: &Policy, addresses: &[SocketAddr], metrics: SocketAddr) {
    let (config, pid) = (&policy.config, std::process::id());
    let listen = addresses.iter().map(SocketAddr::to_string).collect::<Vec<_>>().join(",");
    let (mode, upstream, state_dir) = (config.mode(), &config.settings.upstream, config.state_dir.display());
    tracing::info!(mode, %listen, %upstream, %metrics, %state_dir, pid, "listening");
    policy.warnings(jiff::Timestamp::now()).iter().for_each(|warning| tracing::warn!("{warning}"));
}

/// Tries at each signal, until a new process is ready.
async fn successor(upgrades: &mut tokio::signal::unix::Signal, bequest: &Bequest, guard: &Guard) -> Successor {
    loop {
        upgrades.recv().await;
        match Successor::start(bequest, guard).await {
            Ok(successor) => return successor,
            Err(error) => tracing::error!(error, effect = "the old process goes on", "upgrade failed"),
        }
    }
}

/// Each of these gives up on a disk or a collector that does not answer.
async fn close(guard: &Guard, exporter: Option<Exporter>, has_successor: bool) {
    let store = async {
        if !has_successor && let Err(Unavailable(cause)) = guard.store.close().await {
            tracing::warn!(cause, "store.sqlite lacks the newest owners. Keep store.sqlite-wal with it");
        }
    };
    let spans = async {
        if let Some(exporter) = exporter {
            exporter.flush().await;
        }
    };
    tokio::join!(store, spans, guard.observer.audit.close());
}

async fn release_idle_resources(guard: Arc<Guard>) {
    loop {
        sleep(Duration::from_secs(1)).await;
        guard.agent.close_idle();
        platform::release_free_memory();
    }
}

async fn keep_keys_fresh(guard: Arc<Guard>) {
    guard.jwks.keep_fresh(&guard).await;
}
