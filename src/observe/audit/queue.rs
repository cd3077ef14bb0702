//! Records on their way to the disk. A flood of refusals is folded into counted records.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Record;
use crate::observe::RequestId;
use crate::observe::bucket::{Bucket, Rate};
use crate::refusal::RuleId;

const MAX_QUEUED: usize = 32_768;
/// For each reason, so that a flood of one does not hide another.
const SINGLE_REFUSALS: Rate = Rate { burst: 100, then_every: Duration::from_millis(100) };
/// Past this, a fold gives up the fields that a caller can vary.
const MAX_DETAILED_FOLDS: usize = 32;

#[derive(PartialEq, Eq, Hash)]
struct Likeness {
    topic: &'static str,
    status: Option<u16>,
    address: Option<IpAddr>,
    peer: Option<Arc<str>>,
    operation: Option<&'static str>,
    rule: Option<RuleId>,
}

impl Likeness {
    fn of(topic: &'static str, record: &Record) -> Self {
        let Record { status, address, operation, .. } = *record;
        Self { topic, status, address, operation, peer: record.peer.clone(), rule: record.rule.clone() }
    }
}

#[derive(Default)]
pub struct Queue {
    records: Vec<Record>,
    buckets: HashMap<&'static str, Bucket>,
    folds: HashMap<Likeness, Record>,
}

impl Queue {
    /// Gives the id of the record that stands for this one, or `None` if there is no room.
    pub fn push(&mut self, record: Record, now: Instant) -> Option<RequestId> {
        let topic = record.reason.or(Some(record.verdict).filter(|verdict| *verdict == "preflight"));
        if let Some(topic) = topic.filter(|topic| !self.buckets.entry(topic).or_default().take(SINGLE_REFUSALS, now)) {
            return Some(self.fold(topic, record));
        }
        let id = record.request_id;
        (self.records.len() < MAX_QUEUED).then(|| self.records.push(record)).map(|()| id)
    }

    fn fold(&mut self, topic: &'static str, mut record: Record) -> RequestId {
        if self.folds.len() >= MAX_DETAILED_FOLDS && !self.folds.contains_key(&Likeness::of(topic, &record)) {
            (record.address, record.peer, record.operation, record.rule) = (None, None, None, None);
        }
        self.folds.entry(Likeness::of(topic, &record)).and_modify(|fold| fold.count += 1).or_insert(record).request_id
    }

    pub fn take(&mut self, empty: Vec<Record>, with_folds: bool) -> Vec<Record> {
        let mut records = std::mem::replace(&mut self.records, empty);
        if with_folds {
            records.extend(self.folds.drain().map(|(_, fold)| fold));
        }
        records
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_from_many_addresses_makes_few_records_that_add_up() {
        let (mut queue, now) = (Queue::default(), Instant::now());
        let refusal = |n: u32| Record {
            reason: Some("token_invalid"),
            address: Some(n.to_be_bytes().into()),
            ..Record::of_loss(1)
        };
        let ids: Vec<RequestId> = (0..5000).map(|n| queue.push(refusal(n), now).unwrap()).collect();
        let records = queue.take(Vec::new(), true);
        assert_eq!(records.len(), 100 + MAX_DETAILED_FOLDS + 1);
        assert_eq!(records.iter().map(|record| record.count).sum::<u64>(), 5000);
        assert!(ids.iter().all(|id| records.iter().any(|record| record.request_id == *id)));
    }
}
