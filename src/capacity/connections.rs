//! The limit on connections. A newcomer takes the slot of one that only waits, so holding
//! connections open locks nobody out.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::refusal::{Reason, Refusal};

/// Time for a new connection to send its first request.
const HEAD_START: Duration = Duration::from_millis(100);
/// Time for an evicted connection to be told why.
const NOTICE: Duration = Duration::from_millis(250);

const UNSERVED: usize = 0;
const SERVED: usize = 1;
/// Peers whose bodies are on their way.
const UPLOADING: usize = 2;

#[derive(Default)]
struct Table {
    taken: usize,
    /// Evicted connections included.
    open: usize,
    tickets: u64,
    /// The connections with no call at the agent, oldest first.
    waiting: [BTreeMap<u64, (Instant, CancellationToken)>; 3],
}

impl Table {
    fn enqueue(&mut self, queue: usize, evicted: &CancellationToken) -> (usize, u64) {
        self.tickets += 1;
        self.waiting[queue].insert(self.tickets, (Instant::now(), evicted.clone()));
        (queue, self.tickets)
    }

    fn evict(&mut self) -> bool {
        let [unserved, served, uploading] = &mut self.waiting;
        let peers = if uploading.len() > served.len() { uploading } else { served };
        let has_had_its_chance = unserved.first_key_value().is_some_and(|(_, (since, _))| since.elapsed() > HEAD_START);
        let queue = if has_had_its_chance || unserved.len() >= peers.len() { unserved } else { peers };
        let Some((_, (_, evicted))) = queue.pop_first() else { return false };
        evicted.cancel();
        self.taken -= 1;
        true
    }
}

#[derive(Clone, Default)]
pub struct ConnectionLimit(Arc<Mutex<Table>>);

impl ConnectionLimit {
    /// If all slots are in use, the new one is evicted from the start.
    pub fn take(&self, limit: usize) -> Slot {
        let evicted = CancellationToken::new();
        let mut slot = Slot { slots: self.clone(), limit, ticket: None, ended: evicted.child_token(), evicted };
        let mut table = self.0.lock();
        table.open += 1;
        if table.taken < limit || table.evict() {
            table.taken += 1;
            slot.ticket = Some(table.enqueue(UNSERVED, &slot.evicted));
        } else {
            slot.evicted.cancel();
        }
        slot
    }

    pub fn open_connections(&self) -> usize {
        self.0.lock().open
    }

    /// For when descriptors run out before slots do.
    pub fn evict_one(&self) {
        self.0.lock().evict();
    }
}

pub struct Slot {
    slots: ConnectionLimit,
    limit: usize,
    ticket: Option<(usize, u64)>,
    evicted: CancellationToken,
    /// By an eviction, or for want of memory.
    ended: CancellationToken,
}

impl Slot {
    pub async fn evicted(&self) -> Refusal {
        self.ended.cancelled().await;
        self.refusal()
    }

    fn refusal(&self) -> Refusal {
        let refusal = Refusal::from(Reason::Overloaded);
        if self.evicted.is_cancelled() { refusal } else { refusal.fixed_by("raise limits.buffered_bytes") }
    }

    /// For a stream on this slot's connection, which needs a connection to the agent as any request does.
    pub fn another(&self) -> Self {
        self.slots.take(self.limit)
    }

    /// Cancelling this ends the connection as an eviction does.
    pub fn ender(&self) -> CancellationToken {
        self.ended.clone()
    }

    /// When the connection must be dropped, whatever it is doing.
    pub fn gone(&self) -> impl Future<Output = ()> + use<> {
        let ended = self.ender();
        async move {
            ended.cancelled().await;
            tokio::time::sleep(NOTICE).await;
        }
    }

    /// Keeps the slot until `release`.
    pub fn hold(&mut self) -> Result<(), Refusal> {
        if self.requeue(None) && !self.ended.is_cancelled() { Ok(()) } else { Err(self.refusal()) }
    }

    /// Strangers' connections then go before this one, until `hold` or `release`.
    pub fn await_upload(&mut self) {
        self.requeue(Some(UPLOADING));
    }

    /// The connection has been served, and waits again.
    pub fn release(&mut self) {
        self.requeue(Some(SERVED));
    }

    fn requeue(&mut self, queue: Option<usize>) -> bool {
        let mut table = self.slots.0.lock();
        if self.evicted.is_cancelled() {
            return false;
        }
        if let Some((queue, ticket)) = self.ticket {
            table.waiting[queue].remove(&ticket);
        }
        self.ticket = queue.map(|queue| table.enqueue(queue, &self.evicted));
        true
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let was_taken = self.requeue(None);
        let mut table = self.slots.0.lock();
        table.taken -= usize::from(was_taken);
        table.open -= 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_unfinished_connection_goes_first_and_a_call_never() {
        let slots = ConnectionLimit::default();
        let [mut calling, mut idle, silent] = [(); 3].map(|()| slots.take(3));
        calling.hold().unwrap();
        idle.release();
        let mut fourth = slots.take(3);
        assert!(silent.evicted.is_cancelled() && !idle.evicted.is_cancelled());
        fourth.hold().unwrap();
        let mut fifth = slots.take(3);
        assert!(idle.hold().is_err());
        fifth.hold().unwrap();
        assert!(slots.take(3).hold().is_err());
        drop((calling, idle, silent, fourth, fifth));
        assert_eq!(slots.0.lock().taken, 0);
    }
}
