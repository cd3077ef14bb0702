//! A request's way through the guard. This is the only module that knows pingora's sessions.

mod admission;
mod agent;
mod budget;
mod connection;
mod downstream;
mod exchange;
mod handshake;
mod ledger;
mod open_calls;
pub mod plain;
mod provider;
mod reply;
mod seats;
mod stream;
mod task_list;
mod wire;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

pub use agent::Agent;
use budget::Budget;
use http::HeaderValue;
use open_calls::OpenCalls;
use provider::Provider;
pub use seats::{Seat, Seats};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::check::Policy;
use crate::observe::Observer;
use crate::store::Store;

pub struct Proxy {
    /// A new value applies to the next request, and ends the calls of peers that it revokes.
    pub policy: watch::Sender<Arc<Policy>>,
    pub store: Box<dyn Store>,
    pub observer: Observer,
    pub agent: Agent,
    /// No more requests are taken.
    pub draining: CancellationToken,
    /// The grace period is over.
    pub stopped: CancellationToken,
    provider: Provider,
    budget: Budget,
    open_calls: OpenCalls,
    /// Tells this guard's own requests from those of another guard in front of it.
    via: HeaderValue,
    warned_of_signatures: AtomicBool,
}

impl Proxy {
    pub fn new(policy: Policy, store: Box<dyn Store>, observer: Observer) -> Result<Self, String> {
        Ok(Self {
            agent: Agent::to_upstream(&policy.config)?,
            provider: Provider::new(),
            budget: Budget::new(observer.metrics.buffered_bytes.clone()),
            policy: watch::Sender::new(Arc::new(policy)),
            store,
            observer,
            draining: CancellationToken::new(),
            stopped: CancellationToken::new(),
            open_calls: OpenCalls::default(),
            via: format!("1.1 a2a-guard-{:016x}", fastrand::u64(..)).try_into().expect("this is plain ASCII"),
            warned_of_signatures: AtomicBool::new(false),
        })
    }

    pub fn current_policy(&self) -> Arc<Policy> {
        self.policy.borrow().clone()
    }
}
