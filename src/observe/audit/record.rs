//! What a record says. The fields are a stored format: add to them, and change none.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Details;
use crate::observe::RequestId;
use crate::refusal::RuleId;

#[derive(Clone, Debug, Serialize)]
pub struct Record {
    pub time: Timestamp,
    pub request_id: RequestId,
    pub peer: Option<Arc<str>>,
    pub address: Option<IpAddr>,
    pub operation: Option<&'static str>,
    pub verdict: &'static str,
    pub reason: Option<&'static str>,
    pub status: Option<u16>,
    /// Unknown for lost records, and for folded ones that differ.
    pub reached_agent: Option<bool>,
    pub duration_ms: f64,
    /// How many decisions it stands for.
    pub count: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<&'static str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub observed: Vec<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<RuleId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub removed_parts: Option<usize>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub redactions: BTreeMap<RuleId, u32>,
    #[serde(flatten)]
    pub details: Details,
}

/// Of a line with no caller's text in it.
const USUAL_LINE_BYTES: u64 = 450;

pub(super) fn keep_if_same<T: PartialEq + Default>(own: &mut T, other: &T) {
    if own != other {
        *own = T::default();
    }
}

impl Record {
    /// About the length of its line.
    pub(super) fn usual_bytes(&self) -> u64 {
        USUAL_LINE_BYTES + self.details.usual_bytes() as u64
    }

    /// Makes this record stand for `other` too, and gives its id. It keeps only what holds for both.
    pub(super) fn absorb(&mut self, other: &Self) -> RequestId {
        self.count += other.count;
        keep_if_same(&mut self.peer, &other.peer);
        keep_if_same(&mut self.address, &other.address);
        keep_if_same(&mut self.operation, &other.operation);
        keep_if_same(&mut self.status, &other.status);
        keep_if_same(&mut self.reached_agent, &other.reached_agent);
        keep_if_same(&mut self.error, &other.error);
        keep_if_same(&mut self.observed, &other.observed);
        keep_if_same(&mut self.rule, &other.rule);
        self.removed_parts = self.removed_parts.into_iter().chain(other.removed_parts).reduce(usize::saturating_add);
        self.details.keep_what_holds_for(&other.details);
        for (rule, count) in &other.redactions {
            let sum = self.redactions.entry(rule.clone()).or_default();
            *sum = sum.saturating_add(*count);
        }
        self.request_id
    }

    /// Stands in for records that could not be written.
    pub fn of_loss(count: u64) -> Self {
        Self {
            time: Timestamp::now(),
            request_id: RequestId::random(),
            peer: None,
            address: None,
            operation: None,
            verdict: "lost",
            reason: None,
            status: None,
            reached_agent: None,
            duration_ms: 0.0,
            count,
            error: None,
            observed: Vec::new(),
            rule: None,
            removed_parts: None,
            redactions: BTreeMap::new(),
            details: Details::default(),
        }
    }
}

/// A record as it is read back. Its text is whatever the file holds.
#[derive(Deserialize)]
pub struct StoredRecord {
    #[serde(default)]
    pub seq: u64,
    pub time: Timestamp,
    pub request_id: String,
    pub peer: Option<String>,
    pub address: Option<String>,
    pub operation: Option<String>,
    pub verdict: String,
    pub reason: Option<String>,
    pub status: Option<u16>,
    pub duration_ms: f64,
    pub count: u64,
    pub error: Option<String>,
    #[serde(default)]
    pub observed: Vec<String>,
    pub rule: Option<String>,
    pub removed_parts: Option<u64>,
    #[serde(default)]
    pub redactions: BTreeMap<String, u32>,
    #[serde(flatten)]
    pub details: Details,
}

impl StoredRecord {
    pub fn read(line: &[u8]) -> Option<Self> {
        serde_json::from_slice(line).ok().filter(|record: &Self| record.seq > 0)
    }
}
