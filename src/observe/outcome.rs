//! What became of one request. It is recorded once, also when the request is dropped halfway.

use std::fmt;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use http::HeaderValue;
use jiff::Timestamp;
use serde::{Serialize, Serializer};

use super::Observer;
use super::audit::Record;
use crate::a2a::Operation;
use crate::a2a::error::Fault;
use crate::check::Findings;
use crate::refusal::Refusal;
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AgentFault {
    Connect,
    /// With what the operator can do.
    Tls(&'static str),
    Timeout,
    Broken,
    Unreadable,
    TooLarge,
}

impl AgentFault {
    pub const ALL: [Self; 6] =
        [Self::Connect, Self::Tls(""), Self::Timeout, Self::Broken, Self::Unreadable, Self::TooLarge];

    /// The label, what the caller is told, and what the operator can do.
    fn describe(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Connect => {
                ("connect", "The agent is not reachable. Try again later.", "start the agent, or correct upstream")
            }
            Self::Tls(advice) => {
                ("tls", "The guard cannot secure its connection to the agent. Tell the operator.", advice)
            }
            Self::Timeout => ("timeout", "The agent was silent for too long.", "raise agent.timeout_seconds"),
            Self::Broken => {
                ("broken", "The agent's reply broke off. The call may have been carried out.", "see the agent's log")
            }
            Self::Unreadable => (
                "unreadable",
                "The agent's reply could not be inspected.",
                "have the agent send valid JSON in UTF-8, uncompressed",
            ),
            Self::TooLarge => ("too_large", "The agent's reply is too large to inspect.", "raise limits.reply_bytes"),
        }
    }

    pub fn label(self) -> &'static str {
        self.describe().0
    }

    pub fn message(self) -> &'static str {
        self.describe().1
    }
}

#[derive(Debug)]
pub enum Verdict {
    Forwarded,
    /// The guard answered an allowed origin's preflight.
    Preflight,
    Refused(Refusal),
    AgentFailed(AgentFault),
    CallerLeft,
    /// The guard's grace period ended first.
    Stopped,
}

impl<R: Into<Refusal>> From<R> for Verdict {
    fn from(refusal: R) -> Self {
        Self::Refused(refusal.into())
    }
}

impl From<AgentFault> for Verdict {
    fn from(fault: AgentFault) -> Self {
        Self::AgentFailed(fault)
    }
}

impl Verdict {
    fn label(&self) -> &'static str {
        match self {
            Self::Forwarded => "forwarded",
            Self::Preflight => "preflight",
            Self::Refused(_) => "refused",
            Self::AgentFailed(_) => "agent_failed",
            Self::CallerLeft => "caller_left",
            Self::Stopped => "stopped",
        }
    }

    /// The error that the caller must be told, if any.
    pub fn fault(&self) -> Option<Fault> {
        match self {
            Self::Forwarded | Self::Preflight | Self::CallerLeft => None,
            Self::Refused(refusal) => Some(refusal.into()),
            Self::AgentFailed(fault @ AgentFault::Timeout) => {
                Some(Fault::of_agent(504, "upstream_timeout", fault.message()))
            }
            Self::AgentFailed(fault) => Some(Fault::of_agent(502, "upstream_error", fault.message())),
            Self::Stopped => {
                Some(Fault::of_agent(503, "stopped", "The guard is stopping. The task may still be running."))
            }
        }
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
        }
    }

    /// Keeps the time since `since` out of the guard's own share.
    pub fn waited_since(&mut self, since: Instant) {
        self.waited += since.elapsed();
    }

    /// A refusal that is folded into a counted record takes that record's id.
    pub fn record(&mut self, verdict: Verdict) {
        let Some(observer) = self.observer.take() else { return };
        let elapsed = self.started.elapsed();
        self.count(observer, &verdict, elapsed);
        self.id = observer.audit.append(self.audit_record(&verdict, elapsed));
        for refusal in std::mem::take(&mut self.findings.observed) {
            self.log(observer, "observed", refusal.reason.label(), refusal.subject, "remove it from observe to refuse");
        }
        match verdict {
            Verdict::Refused(refusal) => {
                self.log(observer, "refused", refusal.reason.label(), refusal.subject, refusal.fix)
            }
            Verdict::AgentFailed(fault) => {
                self.log(observer, "the agent failed", fault.label(), None, fault.describe().2)
            }
            _ => {}
        }
    }

    fn operation(&self) -> Option<&'static str> {
        self.findings.envelope.operation.map(Operation::label)
    }

    fn count(&self, observer: &Observer, verdict: &Verdict, elapsed: Duration) {
        let (metrics, findings) = (&observer.metrics, &self.findings);
        let operation = self.operation().unwrap_or("unknown");
        let peer = findings.caller.as_ref().map_or("(none)", |caller| caller.label());
        let class =
            self.status.and_then(|status| ["0xx", "1xx", "2xx", "3xx", "4xx", "5xx"].get(usize::from(status / 100)));
        metrics.requests.with_label_values(&[operation, peer, class.unwrap_or(&"none")]).inc();
        metrics.duration.with_label_values(&[operation]).observe(elapsed.as_secs_f64());
        metrics.overhead.observe(elapsed.saturating_sub(self.waited).as_secs_f64());
        match verdict {
            Verdict::Refused(refusal) => metrics.refusals.with_label_values(&[refusal.reason.label()]).inc(),
            Verdict::AgentFailed(fault) => metrics.upstream_errors.with_label_values(&[fault.label()]).inc(),
            _ => {}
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

    fn audit_record(&self, verdict: &Verdict, elapsed: Duration) -> Record {
        let findings = &self.findings;
        Record {
            time: Timestamp::now(),
            request_id: self.id,
            peer: findings.caller.as_ref().map(|caller| caller.identity.clone()),
            address: Some(findings.address),
            operation: self.operation(),
            verdict: verdict.label(),
            reason: if let Verdict::Refused(refusal) = verdict { Some(refusal.reason.label()) } else { None },
            status: self.status,
            duration_ms: elapsed.as_micros() as f64 / 1000.0,
            count: 1,
            error: if let Verdict::AgentFailed(fault) = verdict { Some(fault.label()) } else { None },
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
        self.record(Verdict::CallerLeft);
    }
}
