//! The bound on all bytes that are held in memory for requests and replies, and each caller's share of it.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus::IntGauge;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use super::ledger::{Account, Entry, Growth, Ledger, Shortage};
use crate::refusal::{Reason, Refusal};

/// How long an identity waits for its own other calls to give memory back.
const OVER_SHARE_WAIT: Duration = Duration::from_secs(1);

/// What one request holds memory for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Head,
    Body,
    Reply,
    /// A gRPC message from the agent, and then its JSON.
    Frame,
    /// The tasks that a list has gathered.
    List,
    /// Parse trees and copies, while a large text is read.
    Work,
}

impl Part {
    const ALL: [Self; 6] = [Self::Head, Self::Body, Self::Reply, Self::Frame, Self::List, Self::Work];

    /// This much always fits, so that large calls cannot crowd out ordinary ones. The limit on connections
    /// bounds the sum. A head is charged for its copies too, and one of 16 KiB must fit.
    fn free_bytes(self) -> usize {
        if self == Self::Head { 40 << 10 } else { 16 << 10 }
    }
}

struct Shared {
    gauge: IntGauge,
    ledger: Mutex<Ledger>,
    freed: Notify,
}

pub struct Budget(Arc<Shared>);

impl Budget {
    pub fn new(gauge: IntGauge) -> Self {
        Self(Arc::new(Shared { gauge, ledger: Mutex::default(), freed: Notify::new() }))
    }

    /// `crowded_out` is cancelled if a stranger must give way to newer ones.
    pub fn charge(&self, crowded_out: CancellationToken) -> Charge {
        Charge {
            budget: self.0.clone(),
            state: Mutex::new(State { parts: [0; Part::ALL.len()], entry: Entry::new(crowded_out) }),
        }
    }
}

struct State {
    parts: [usize; Part::ALL.len()],
    entry: Entry,
}

impl State {
    /// What counts against a share, with `changed` at `bytes`.
    fn counted_with(&self, changed: Part, bytes: usize) -> usize {
        let size = |part| if part == changed { bytes } else { self.parts[part as usize] };
        Part::ALL.into_iter().filter(|&part| size(part) > part.free_bytes()).map(size).sum()
    }
}

/// What one connection's request holds. It is given back when dropped.
pub struct Charge {
    budget: Arc<Shared>,
    state: Mutex<State>,
}

fn overloaded() -> Refusal {
    Refusal::from(Reason::Overloaded).fixed_by("raise limits.buffered_bytes").retry_after(1)
}

impl Charge {
    /// For the guard's own pages, which must answer when the budget is full. Their few connections bound them.
    pub fn unlimited() -> Self {
        let gauge = IntGauge::new("unreported", "unreported").expect("this is a valid name");
        let charge = Budget::new(gauge).charge(CancellationToken::new());
        charge.begin(usize::MAX);
        charge
    }

    /// Begins a new request, which is a stranger's until `assign`.
    pub fn begin(&self, limit: usize) {
        self.release_all();
        let entry = &mut self.state.lock().entry;
        entry.account = Account::Strangers;
        entry.limit = limit;
    }

    pub fn assign(&self, identity: Arc<str>) {
        let entry = &mut self.state.lock().entry;
        if entry.bytes == 0 {
            entry.account = Account::Peer(identity);
            return;
        }
        let (mut ledger, bytes) = (self.budget.ledger.lock(), entry.bytes);
        ledger.book(entry, 0);
        entry.account = Account::Peer(identity);
        ledger.book(entry, bytes);
    }

    pub(super) fn account(&self) -> Account {
        self.state.lock().entry.account.clone()
    }

    fn change(&self, part: Part, bytes: usize, is_held_already: bool) -> Result<(), Shortage> {
        let mut state = self.state.lock();
        let before = state.parts[part as usize];
        if bytes == before {
            return Ok(());
        }
        // Ordinary calls never take the ledger's lock.
        let counted = state.counted_with(part, bytes);
        if counted != state.entry.bytes {
            let mut ledger = self.budget.ledger.lock();
            if counted < state.entry.bytes {
                self.budget.freed.notify_waiters();
            } else {
                let growth = match part {
                    Part::Work => Growth::Work(bytes),
                    Part::Body if before <= part.free_bytes() => Growth::NewCall,
                    _ if before <= part.free_bytes() => Growth::NewReply,
                    _ => Growth::Rest,
                };
                match ledger.admit(&mut state.entry, counted, growth) {
                    Err(Shortage::Crowded) if is_held_already => {}
                    verdict => verdict?,
                }
            }
            ledger.book(&mut state.entry, counted);
        }
        state.parts[part as usize] = bytes;
        self.budget.gauge.add(bytes as i64 - before as i64);
        Ok(())
    }

    pub fn try_set(&self, part: Part, bytes: usize) -> Result<(), Refusal> {
        self.change(part, bytes, false).map_err(|_| overloaded())
    }

    /// For bytes that are in memory already. Only the identity's own share can refuse them.
    pub fn keep(&self, part: Part, bytes: usize) -> Result<(), Refusal> {
        self.change(part, bytes, true).map_err(|_| overloaded())
    }

    /// Waits for room: a second if the identity is over its share, and for `patience` if others hold the budget.
    pub async fn set(&self, part: Part, bytes: usize, patience: Duration) -> Result<(), Refusal> {
        match self.change(part, bytes, false) {
            Ok(()) => Ok(()),
            Err(_) => Box::pin(self.wait_for_room(part, bytes, patience)).await,
        }
    }

    async fn wait_for_room(&self, part: Part, bytes: usize, patience: Duration) -> Result<(), Refusal> {
        let since = Instant::now();
        let mut is_last_try = false;
        loop {
            let freed = pin!(self.budget.freed.notified());
            let wait = match self.change(part, bytes, false) {
                Ok(()) => return Ok(()),
                Err(_) if is_last_try => return Err(overloaded()),
                Err(Shortage::OverShare) => OVER_SHARE_WAIT,
                Err(Shortage::Crowded) => patience,
            };
            is_last_try = timeout_at(since + wait, freed).await.is_err() || since.elapsed() >= wait;
        }
    }

    pub fn release(&self, part: Part) {
        // Giving back cannot be refused.
        let _ = self.change(part, 0, true);
    }

    pub fn release_all(&self) {
        let held = self.state.lock().parts;
        Part::ALL.into_iter().filter(|&part| held[part as usize] > 0).for_each(|part| self.release(part));
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.release_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    fn budget() -> Budget {
        Budget::new(IntGauge::new("held", "held").unwrap())
    }

    fn call(budget: &Budget, peer: &str) -> Charge {
        let charge = budget.charge(CancellationToken::new());
        charge.begin(64 * MIB);
        charge.assign(peer.into());
        charge
    }

    /// As many replies of 1 MiB as `peer` is given.
    fn fill(budget: &Budget, peer: &str) -> Vec<Charge> {
        let calls = std::iter::repeat_with(|| call(budget, peer));
        calls.take_while(|charge| charge.try_set(Part::Reply, MIB).is_ok()).take(100).collect()
    }

    #[test]
    fn an_identity_gets_half_at_most_and_leaves_room_for_the_next() {
        let budget = budget();
        let held = ["a", "b", "c"].map(|peer| fill(&budget, peer));
        assert_eq!(held.each_ref().map(Vec::len), [32, 28, 3]);
        assert!(call(&budget, "a").try_set(Part::Body, 16 << 10).is_ok());
        drop(held);
        assert_eq!((budget.0.gauge.get(), fill(&budget, "c").len()), (0, 32));
    }

    #[test]
    fn one_call_at_a_time_may_need_more_and_that_costs_the_others_nothing() {
        let budget = budget();
        let huge = call(&budget, "a");
        assert!(huge.try_set(Part::Body, 50 * MIB).is_ok() && huge.try_set(Part::Work, 200 * MIB).is_ok());
        assert_eq!((fill(&budget, "a").len(), fill(&budget, "b").len()), (0, 28));
        let second = call(&budget, "b");
        assert_eq!(second.change(Part::Body, 50 * MIB, false), Err(Shortage::OverShare));
        assert_eq!(second.change(Part::Reply, 50 * MIB, false), Err(Shortage::Crowded));
        drop(huge);
        assert!(second.try_set(Part::Reply, 50 * MIB).is_ok());
    }

    #[test]
    fn strangers_share_an_eighth_and_the_oldest_gives_way() {
        let budget = budget();
        let stranger = || {
            let crowded_out = CancellationToken::new();
            let charge = budget.charge(crowded_out.clone());
            charge.begin(64 * MIB);
            charge.try_set(Part::Head, MIB).map(|()| (charge, crowded_out))
        };
        let held: Vec<_> = (0..8).map(|_| stranger().unwrap()).collect();
        let told: Vec<bool> = held.iter().map(|(_, crowded_out)| crowded_out.is_cancelled()).collect();
        assert_eq!(told, [true, true, true, true, false, false, false, false]);
        assert!(stranger().is_err());
        held[7].0.assign("a".into());
        assert!(stranger().is_ok());
    }
}
