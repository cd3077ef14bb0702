//! What all requests share.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::agent::Agent;
use super::cards::Cards;
use super::classifier::Classifier;
use super::jwks::JwksFetchers;
use super::relay::Relay;
use crate::a2a::json;
use crate::capacity::{Budget, Charge, INLINE_BYTES, OpenCalls, Pool, WorkPermit};
use crate::check::Policy;
use crate::check::refused_parts::RefusedParts;
use crate::observe::Observer;
use crate::refusal::Refusal;
use crate::store::Store;

const MAX_CARD_WARNINGS: usize = 64;

pub struct Guard {
    /// A new value applies to the next request, and ends the calls of peers that it revokes.
    pub policy: watch::Sender<Arc<Policy>>,
    pub store: Box<dyn Store>,
    pub observer: Observer,
    pub agent: Agent,
    pub jwks: JwksFetchers,
    pub relay: Relay,
    pub budget: Budget,
    /// Cancelled once no more requests are taken.
    pub draining: CancellationToken,
    /// Another process takes the new requests.
    pub has_successor: AtomicBool,
    /// Cancelled once the grace period is over.
    pub stopped: CancellationToken,
    pub(super) open_calls: OpenCalls,
    pub(super) pool: Arc<Pool>,
    pub(super) cards: Cards,
    pub(super) classifier: Classifier,
    pub(super) refused_parts: RefusedParts,
    /// What the log has said of the card already.
    card_warnings: Mutex<HashSet<String>>,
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
            has_successor: false.into(),
            stopped: CancellationToken::new(),
            open_calls: OpenCalls::default(),
            pool: Arc::default(),
            cards: Cards::default(),
            classifier: Classifier::default(),
            refused_parts: RefusedParts::default(),
            relay: Relay::default(),
            card_warnings: Mutex::default(),
        })
    }

    /// A card is fetched often, and its faults are worth one line each.
    pub(super) fn warn_of_card(&self, message: &'static str, fix: String) {
        let mut said = self.card_warnings.lock();
        if said.len() < MAX_CARD_WARNINGS && said.insert(fix.clone()) {
            self.observer.log.say("card", move |_| tracing::warn!(fix, "{message}"));
        }
    }

    /// The right to read `json`: at once if the work is small, and else in the pool. `holds_much` says that much else
    /// may be released with it.
    pub(super) async fn permit<'c>(
        &self,
        json: &[u8],
        holds_much: bool,
        memory: &'c Charge,
        policy: &Policy,
    ) -> Result<WorkPermit<'c>, Refusal> {
        if json.len() <= INLINE_BYTES && !holds_much {
            return Ok(WorkPermit::INLINE);
        }
        Box::pin(self.pool.permit(memory, || json::work_bytes(json), policy.config.settings.agent.memory_wait())).await
    }

    pub fn current_policy(&self) -> Arc<Policy> {
        self.policy.borrow().clone()
    }
}
