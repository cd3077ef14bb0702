//! One span for each call, in its caller's trace: https://www.w3.org/TR/trace-context/

mod otlp;

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus::IntCounter;
use tokio::sync::Notify;

use super::RequestId;
use super::audit::Record;
use crate::config::Tracing;

const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
const TRACESTATE: HeaderName = HeaderName::from_static("tracestate");
const SAMPLED: u8 = 1;
const MAX_WAITING: usize = 8192;
const BATCH: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq)]
struct Parent {
    trace: u128,
    span: u64,
    flags: u8,
}

impl Parent {
    /// A later version may add fields.
    fn parse(header: &str) -> Option<Self> {
        let mut fields = header.split('-');
        let mut next = |digits| {
            let is_hex = |field: &&str| field.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
            u128::from_str_radix(fields.next().filter(|field| field.len() == digits).filter(is_hex)?, 16).ok()
        };
        let (version, trace, span, flags) = (next(2)?, next(32)?, next(16)?, next(2)?);
        let is_valid = version != 0xff && trace != 0 && span != 0 && (version > 0 || fields.next().is_none());
        is_valid.then_some(Self { trace, span: span as u64, flags: flags as u8 })
    }
}

pub struct OpenSpan {
    trace: u128,
    id: u64,
    parent: Option<u64>,
    is_sampled: bool,
}

impl OpenSpan {
    pub(super) fn pass_on(&self, sent: &mut HeaderMap) {
        let header = format!("00-{:032x}-{:016x}-{:02x}", self.trace, self.id, u8::from(self.is_sampled));
        sent.insert(TRACEPARENT, HeaderValue::try_from(header).expect("hex digits are a header value"));
        if self.parent.is_none() {
            sent.remove(TRACESTATE);
        }
    }
}

/// It holds the guard's own labels, and no text of a caller's but its identity.
struct Span {
    ids: OpenSpan,
    end: Timestamp,
    duration: Duration,
    request_id: RequestId,
    operation: Option<&'static str>,
    peer: Option<Arc<str>>,
    verdict: &'static str,
    reason: Option<&'static str>,
    status: Option<u16>,
    is_error: bool,
}

/// The spans that wait for the exporter.
pub struct Spans {
    waiting: Mutex<Vec<Span>>,
    /// A whole batch waits.
    pub filled: Notify,
    pub dropped: IntCounter,
    resource: Vec<(String, String)>,
    follows_caller: bool,
    ratio: f64,
}

impl Spans {
    pub(super) fn new(tracing: &Tracing, dropped: IntCounter) -> Self {
        let Tracing { follows_caller, ratio, .. } = *tracing;
        let resource = tracing.resource.clone();
        Self { waiting: Mutex::default(), filled: Notify::new(), dropped, resource, follows_caller, ratio }
    }

    /// `None` if the caller's trace goes on without a span of the guard's.
    pub(super) fn begin(&self, headers: &HeaderMap) -> Option<Box<OpenSpan>> {
        let only = headers.get(TRACEPARENT).filter(|_| headers.get_all(TRACEPARENT).iter().count() == 1);
        let parent = only.and_then(|header| Parent::parse(header.to_str().ok()?));
        let trace = parent.map_or_else(|| fastrand::u128(1..), |parent| parent.trace);
        let is_sampled = match parent.filter(|_| self.follows_caller) {
            Some(parent) => parent.flags & SAMPLED != 0,
            None => f64::from(trace as u32) < self.ratio * (f64::from(u32::MAX) + 1.0),
        };
        let span = OpenSpan { trace, id: fastrand::u64(1..), parent: parent.map(|parent| parent.span), is_sampled };
        (is_sampled || parent.is_none()).then(|| span.into())
    }

    pub(super) fn end(&self, ids: OpenSpan, record: &Record, duration: Duration, has_agent_error: bool) {
        if !ids.is_sampled {
            return;
        }
        let mut waiting = self.waiting.lock();
        // Strangers leave room for the peers' spans.
        if waiting.len() >= if record.peer.is_some() { MAX_WAITING } else { MAX_WAITING / 4 } {
            return self.dropped.inc();
        }
        let Record { time: end, request_id, operation, verdict, status, .. } = *record;
        let (peer, reason) = (record.peer.clone(), record.reason.or(record.error));
        let is_error = has_agent_error || reason.is_some();
        waiting.push(Span { ids, end, duration, request_id, operation, peer, verdict, reason, status, is_error });
        if waiting.len() == BATCH {
            self.filled.notify_one();
        }
    }

    /// The body of one export, and the number of spans in it. `None` if no span waits.
    pub fn next_batch(&self) -> Option<(Vec<u8>, usize)> {
        let mut waiting = self.waiting.lock();
        let count = waiting.len().min(BATCH);
        let batch: Vec<Span> = waiting.drain(..count).collect();
        drop(waiting);
        (count > 0).then(|| (otlp::encode(&batch, &self.resource), count))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_valid_traceparent_is_a_parent() {
        let (trace, span) = (format!("{:032x}", 0xab), format!("{:016x}", 0xcd));
        let parent = Some(Parent { trace: 0xab, span: 0xcd, flags: 1 });
        for (name, header, want) in [
            ("valid", format!("00-{trace}-{span}-01"), parent),
            ("a later version with more", format!("01-{trace}-{span}-01-more"), parent),
            ("this version with more", format!("00-{trace}-{span}-01-more"), None),
            ("the invalid version", format!("ff-{trace}-{span}-01"), None),
            ("upper case", format!("00-{}-{span}-01", trace.to_uppercase()), None),
            ("a trace of zeros", format!("00-{:032x}-{span}-01", 0), None),
            ("a sign", format!("00-{trace}-{span}-+1"), None),
            ("cut short", format!("00-{trace}-{span}"), None),
        ] {
            assert_eq!(Parent::parse(&header), want, "{name}");
        }
    }
}
