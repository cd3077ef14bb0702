//! What all requests share.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::agent::Agent;
use super::jwks::JwksFetchers;
use crate::capacity::{Budget, OpenCalls};
use crate::check::Policy;
use crate::observe::Observer;
use crate::store::Store;

pub struct Guard {
    /// A new value applies to the next request, and ends the calls of peers that it revokes.
    pub policy: watch::Sender<Arc<Policy>>,
    pub store: Box<dyn Store>,
    pub observer: Observer,
    pub agent: Agent,
    pub jwks: JwksFetchers,
    pub budget: Budget,
    /// Cancelled once no more requests are taken.
    pub draining: CancellationToken,
    /// Cancelled once the grace period is over.
    pub stopped: CancellationToken,
    pub(super) open_calls: OpenCalls,
    pub(super) warned_of_signatures: AtomicBool,
}

impl Guard {
    pub fn new(policy: Policy, store: Box<dyn Store>, observer: Observer) -> Result<Self, String> {
        Ok(Self {
            agent: Agent::new(&policy.config)?,
            jwks: JwksFetchers::new(&policy),
            budget: Budget::new(observer.metrics.buffered_bytes.clone()),
            policy: watch::Sender::new(Arc::new(policy)),
            store,
            observer,
            draining: CancellationToken::new(),
            stopped: CancellationToken::new(),
            open_calls: OpenCalls::default(),
            warned_of_signatures: AtomicBool::new(false),
        })
    }

    pub fn current_policy(&self) -> Arc<Policy> {
        self.policy.borrow().clone()
    }
}
