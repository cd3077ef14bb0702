//! Records on their way to the disk. Floods are folded into counted records.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::{Hash, Hasher};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Record;
use super::long_calls::Change;
use crate::observe::RequestId;
use crate::observe::bucket::{Bucket, Rate};
use crate::refusal::RuleId;

const MAX_QUEUED: usize = 32_768;
/// For each topic, so that a flood of one does not hide another.
const SINGLE_RECORDS: Rate = Rate { burst: 100, then_every: Duration::from_millis(100) };
/// Past this, a fold stops telling callers apart.
const MAX_DETAILED_FOLDS: usize = 32;
const FOLD_TIME: Duration = Duration::from_secs(1);
/// For strangers who have used their part of the log.
const LONG_FOLD_TIME: Duration = Duration::from_secs(3600);

/// What is never folded together. No caller can make up a new one.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Topic {
    is_strangers: bool,
    verdict: &'static str,
    /// The reason, or else the public route.
    subject: Option<&'static str>,
}

/// A flood hashes several for each request, and there are only a few dozen.
impl Hash for Topic {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_usize(self.subject.map_or(0, str::len));
    }
}

impl Topic {
    /// `None` for a peer's call that was not refused, which always has a record of its own.
    fn of(record: &Record) -> Option<Self> {
        let is_strangers = record.peer.is_none();
        let topic = Self { is_strangers, verdict: record.verdict, subject: record.reason.or(record.operation) };
        (is_strangers || record.reason.is_some()).then_some(topic)
    }
}

#[derive(Default, PartialEq, Eq, Hash)]
struct Likeness {
    status: Option<u16>,
    address: Option<IpAddr>,
    peer: Option<Arc<str>>,
    operation: Option<&'static str>,
    rule: Option<RuleId>,
}

impl Likeness {
    fn of(record: &Record) -> Self {
        let Record { status, address, operation, .. } = *record;
        Self { status, address, operation, peer: record.peer.clone(), rule: record.rule.clone() }
    }
}

pub struct Queue {
    records: Vec<Record>,
    pub changes: Vec<Change>,
    buckets: HashMap<Topic, Bucket>,
    folds: HashMap<(Topic, Likeness), Record>,
    folds_due: Instant,
    long_folds: HashMap<Topic, (Instant, Record)>,
    /// The bytes of the log that strangers may still take, and what they have queued against that.
    strangers_room: u64,
    strangers_queued: u64,
}

impl Queue {
    pub fn new(strangers_room: u64, now: Instant) -> Self {
        Self {
            records: Vec::new(),
            changes: Vec::new(),
            buckets: HashMap::new(),
            folds: HashMap::new(),
            folds_due: now + FOLD_TIME,
            long_folds: HashMap::new(),
            strangers_room,
            strangers_queued: 0,
        }
    }

    pub fn set_strangers_room(&mut self, bytes: u64) {
        self.strangers_room = bytes;
    }

    /// Gives the id of the record that stands for this one, or `None` if there is no room.
    pub fn push(&mut self, record: Record, now: Instant) -> Option<RequestId> {
        let Some(topic) = Topic::of(&record) else { return self.push_single(record) };
        if topic.is_strangers && self.strangers_queued + record.usual_bytes() > self.strangers_room {
            return Some(match self.long_folds.entry(topic) {
                Entry::Occupied(fold) => fold.into_mut().1.absorb(&record),
                Entry::Vacant(place) => place.insert((now + LONG_FOLD_TIME, record)).1.request_id,
            });
        }
        // Behind a stalled disk, these leave the queue to the peers' calls.
        if self.records.len() < MAX_QUEUED / 2 && self.buckets.entry(topic).or_default().take(SINGLE_RECORDS, now) {
            self.strangers_queued += strangers_bytes(&record);
            return self.push_single(record);
        }
        let mut key = (topic, Likeness::of(&record));
        if let Some(fold) = self.folds.get_mut(&key) {
            return Some(fold.absorb(&record));
        }
        let alike = self.folds.keys().filter(|(other, _)| other.is_strangers == topic.is_strangers);
        if alike.count() >= MAX_DETAILED_FOLDS {
            key.1 = Likeness::default();
        }
        Some(match self.folds.entry(key) {
            Entry::Occupied(fold) => fold.into_mut().absorb(&record),
            Entry::Vacant(place) => {
                self.strangers_queued += strangers_bytes(&record);
                place.insert(record).request_id
            }
        })
    }

    /// A call that was taken can always be closed, and the limit on connections bounds those.
    pub fn push_change(&mut self, change: Change) -> bool {
        let has_room = matches!(change, Change::Closed(_)) || self.changes.len() < MAX_QUEUED;
        self.changes.extend(has_room.then_some(change));
        has_room
    }

    fn push_single(&mut self, record: Record) -> Option<RequestId> {
        let id = record.request_id;
        (self.records.len() < MAX_QUEUED).then(|| self.records.push(record)).map(|()| id)
    }

    /// The records that are due, or at a stop all.
    pub fn take(&mut self, empty: Vec<Record>, now: Instant, is_last: bool) -> Vec<Record> {
        let mut records = std::mem::replace(&mut self.records, empty);
        if is_last || now >= self.folds_due {
            self.folds_due = now + FOLD_TIME;
            records.extend(self.folds.drain().map(|(_, fold)| fold));
        }
        records.extend(self.long_folds.extract_if(|_, (due, _)| is_last || now >= *due).map(|(_, (_, fold))| fold));
        let staying = self.folds.values().map(strangers_bytes).sum::<u64>().min(self.strangers_queued);
        self.strangers_room = self.strangers_room.saturating_sub(self.strangers_queued - staying);
        self.strangers_queued = staying;
        records
    }
}

fn strangers_bytes(record: &Record) -> u64 {
    if record.peer.is_none() { record.usual_bytes() } else { 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(address: u32) -> Record {
        Record { reason: Some("token_invalid"), address: Some(address.to_be_bytes().into()), ..Record::of_loss(1) }
    }

    fn counts(records: &[Record]) -> Vec<u64> {
        let mut counts: Vec<u64> = records.iter().map(|record| record.count).collect();
        counts.sort_unstable();
        counts
    }

    #[test]
    fn a_flood_from_many_addresses_makes_few_records_that_add_up() {
        let now = Instant::now();
        let mut queue = Queue::new(u64::MAX, now);
        let ids: Vec<RequestId> = (0..5000).map(|n| queue.push(refusal(n), now).unwrap()).collect();
        let records = queue.take(Vec::new(), now + FOLD_TIME, false);
        assert_eq!(records.len(), 100 + MAX_DETAILED_FOLDS + 1);
        assert_eq!(counts(&records).iter().sum::<u64>(), 5000);
        assert!(ids.iter().all(|id| records.iter().any(|record| record.request_id == *id)));
        assert!(records.iter().all(|record| record.address.is_some() == (record.count == 1)));
    }

    #[test]
    fn strangers_without_room_get_one_record_an_hour_for_each_reason_and_route() {
        let start = Instant::now();
        let mut queue = Queue::new(2 * refusal(0).usual_bytes(), start);
        let card = Record { operation: Some("card"), ..Record::of_loss(1) };
        let peers = Record { peer: Some("alice".into()), ..refusal(0) };
        for (name, minutes, pushed, is_last, want) in [
            ("two fit", 0, vec![refusal(1); 5], false, vec![1, 1]),
            ("a peer's is not held", 30, vec![refusal(2), card.clone(), card.clone(), peers], false, vec![1]),
            ("the first hour", 60, vec![], false, vec![4]),
            ("the next has begun", 61, vec![refusal(3), card], false, vec![]),
            ("the stop", 62, vec![], true, vec![1, 3]),
        ] {
            let now = start + Duration::from_secs(60 * minutes);
            pushed.into_iter().for_each(|record| assert!(queue.push(record, now).is_some()));
            assert_eq!(counts(&queue.take(Vec::new(), now, is_last)), want, "{name}");
        }
    }
}
