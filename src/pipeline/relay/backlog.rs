//! What one peer's notifications may take: a part of the memory budget, and a few connections.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::capacity::{Budget, Charge, Part};
use crate::refusal::{Reason, Refusal};

/// A webhook that is down must leave most of its peer's half of the budget to that peer's calls.
const SHARES: usize = 8;
const DELIVERIES_AT_ONCE: usize = 16;

#[derive(Default)]
pub struct Backlogs(Mutex<HashMap<Arc<str>, Weak<Backlog>>>);

pub struct Backlog {
    charge: Charge,
    bytes: Mutex<usize>,
    max_bytes: usize,
    pub deliveries: Semaphore,
}

pub fn charge_to(account: Arc<str>, budget: &Budget, budget_bytes: usize) -> Charge {
    let charge = budget.charge(CancellationToken::new());
    charge.begin(budget_bytes);
    charge.assign(account);
    charge
}

impl Backlogs {
    pub fn of(&self, account: Arc<str>, budget: &Budget, budget_bytes: usize) -> Arc<Backlog> {
        let mut all = self.0.lock();
        if let Some(own) = all.get(&account).and_then(Weak::upgrade) {
            return own;
        }
        if all.len() == all.capacity() {
            all.retain(|_, theirs| theirs.strong_count() > 0);
        }
        let own = Arc::new(Backlog {
            charge: charge_to(account.clone(), budget, budget_bytes),
            bytes: Mutex::new(0),
            max_bytes: budget_bytes / SHARES,
            deliveries: Semaphore::new(DELIVERIES_AT_ONCE),
        });
        all.insert(account, Arc::downgrade(&own));
        own
    }
}

/// A part of a backlog. It is given back when dropped.
pub struct Room {
    pub backlog: Arc<Backlog>,
    bytes: usize,
}

impl Room {
    pub fn take(backlog: Arc<Backlog>, bytes: usize) -> Result<Self, Refusal> {
        let mut room = Self { backlog, bytes: 0 };
        room.resize(bytes).map(|()| room)
    }

    /// Only growth can be refused.
    pub fn resize(&mut self, bytes: usize) -> Result<(), Refusal> {
        let mut held = self.backlog.bytes.lock();
        let total = *held - self.bytes + bytes;
        if total > self.backlog.max_bytes || self.backlog.charge.try_set(Part::Reply, total).is_err() {
            return Err(Refusal::from(Reason::Overloaded)
                .about("the peer's queue of notifications is full")
                .fixed_by("the peer must mend its webhook, or raise limits.buffered_bytes"));
        }
        (*held, self.bytes) = (total, bytes);
        Ok(())
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        let _ = self.resize(0);
    }
}
