//! What became of one request. It is recorded once, also when the request is dropped halfway.

use std::fmt;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use http::HeaderValue;
use jiff::Timestamp;
use serde::{Serialize, Serializer};

use super::Observer;
use super::audit::Record;
use super::verdict::{self, Served, Stop};
use crate::a2a::Operation;
use crate::check::Findings;
use crate::rewrite::redact::Tally;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestId([u8; 32]);

impl RequestId {
    pub fn random() -> Self {
        let mut digits = [0; 32];
        hex::encode_to_slice(fastrand::u128(..).to_le_bytes(), &mut digits).expect("16 bytes make 32 digits");
        Self(digits)
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).expect("hex digits are text")
    }

    pub fn header(self) -> HeaderValue {
        HeaderValue::from_bytes(&self.0).expect("hex digits are a header value")
    }
}

impl fmt::Display for RequestId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.as_str())
    }
}

impl Serialize for RequestId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

pub struct Outcome<'o> {
    /// `None` once recorded.
    observer: Option<&'o Observer>,
    started: Instant,
    /// For the caller and for the agent.
    waited: Duration,
    pub id: RequestId,
    pub findings: Findings,
    pub redactions: Tally,
    pub status: Option<u16>,
    pub reached_agent: bool,
}

impl<'o> Outcome<'o> {
    pub fn new(observer: &'o Observer, address: IpAddr) -> Self {
        Self {
            observer: Some(observer),
            started: Instant::now(),
            waited: Duration::ZERO,
            id: RequestId::random(),
            findings: Findings::new(address),
            redactions: Tally::default(),
            status: None,
            reached_agent: false,
        }
    }

    /// Keeps the time since `since` out of the guard's own share.
    pub fn waited_since(&mut self, since: Instant) {
        self.waited += since.elapsed();
    }

    /// A refusal that is folded into a counted record takes that record's id.
    pub fn record(&mut self, result: Result<Served, Stop>) {
        let Some(observer) = self.observer.take() else { return };
        let elapsed = self.started.elapsed();
        self.count(observer, result.as_ref().err(), elapsed);
        self.id = observer.audit.append(self.audit_record(&result, elapsed));
        for refusal in std::mem::take(&mut self.findings.observed) {
            self.log(observer, "observed", refusal.reason.label(), refusal.subject, "remove it from observe to refuse");
        }
        match result {
            Err(Stop::Refused(refusal) | Stop::Withheld(refusal)) => {
                self.log(observer, "refused", refusal.reason.label(), refusal.subject, refusal.fix)
            }
            Err(Stop::AgentFailed(fault)) => self.log(observer, "the agent failed", fault.label(), None, fault.fix()),
            _ => {}
        }
    }

    fn operation(&self) -> Option<&'static str> {
        self.findings.envelope.operation.map(Operation::label)
    }

    fn count(&self, observer: &Observer, stop: Option<&Stop>, elapsed: Duration) {
        let (metrics, findings) = (&observer.metrics, &self.findings);
        let operation = self.operation().unwrap_or("unknown");
        let peer = findings.caller.as_ref().map_or("(none)", |caller| caller.label());
        let class =
            self.status.and_then(|status| ["0xx", "1xx", "2xx", "3xx", "4xx", "5xx"].get(usize::from(status / 100)));
        metrics.requests.with_label_values(&[operation, peer, class.unwrap_or(&"none")]).inc();
        metrics.duration.with_label_values(&[operation]).observe(elapsed.as_secs_f64());
        metrics.overhead.observe(elapsed.saturating_sub(self.waited).as_secs_f64());
        if let Some(refusal) = stop.and_then(Stop::refusal) {
            metrics.refusals.with_label_values(&[refusal.reason.label()]).inc();
        }
        if let Some(fault) = stop.and_then(Stop::agent_fault) {
            metrics.upstream_errors.with_label_values(&[fault.label()]).inc();
        }
        for refusal in &findings.observed {
            metrics.observed.with_label_values(&[refusal.reason.label()]).inc();
        }
        for (rule, count) in self.redactions.iter() {
            metrics.redactions.with_label_values(&[&**rule]).inc_by(count.into());
        }
        if let Some(rule) = &findings.rule {
            metrics.screening_matches.with_label_values(&[&**rule]).inc();
        }
    }

    fn audit_record(&self, result: &Result<Served, Stop>, elapsed: Duration) -> Record {
        let findings = &self.findings;
        let stop = result.as_ref().err();
        Record {
            time: Timestamp::now(),
            request_id: self.id,
            peer: findings.caller.as_ref().map(|caller| caller.identity.clone()),
            address: Some(findings.address),
            operation: self.operation(),
            verdict: verdict::label(result),
            reason: stop.and_then(Stop::refusal).map(|refusal| refusal.reason.label()),
            status: self.status,
            reached_agent: Some(self.reached_agent),
            duration_ms: elapsed.as_micros() as f64 / 1000.0,
            count: 1,
            error: stop.and_then(Stop::agent_fault).map(|fault| fault.label()),
            observed: findings.observed.iter().map(|refusal| refusal.reason.label()).collect(),
            rule: findings.rule.clone(),
            redactions: self.redactions.iter().map(|(rule, count)| (rule.clone(), count)).collect(),
        }
    }

    fn log(
        &self,
        observer: &Observer,
        message: &'static str,
        reason: &'static str,
        subject: Option<String>,
        fix: &'static str,
    ) {
        let (id, address, operation) = (self.id, self.findings.address, self.operation());
        let peer = self.findings.caller.as_ref().map(|caller| caller.identity.clone());
        observer.log.say(reason, move |skipped| {
            let (peer, subject) = (peer.as_deref(), subject.as_deref());
            tracing::warn!(reason, subject, peer, %address, operation, fix, request_id = %id, skipped, "{message}");
        });
    }
}

impl Drop for Outcome<'_> {
    fn drop(&mut self) {
        self.record(Err(Stop::CallerLeft));
    }
}
