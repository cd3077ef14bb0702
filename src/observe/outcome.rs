//! What became of one request. It is recorded once, also when the request is dropped halfway.

use std::fmt;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use http::{HeaderMap, HeaderValue, StatusCode};
use jiff::Timestamp;
use memchr::memmem;
use serde::{Serialize, Serializer};

use super::Observer;
use super::answer::ErrorKind;
use super::audit::{Details, Record, clipped};
use super::trace::OpenSpan;
use super::verdict::{self, Served, Stop};
use crate::a2a::call::References;
use crate::a2a::json::Value;
use crate::a2a::reply::{self, Kind, Payload};
use crate::a2a::{Binding, Operation};
use crate::check::{Findings, Head};
use crate::refusal::{Reason, Refusal};
use crate::rewrite::redact::{Redactor, Tally};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RequestId([u8; 32]);

impl RequestId {
    pub fn random() -> Self {
        let mut digits = [0; 32];
        hex::encode_to_slice(fastrand::u128(..).to_le_bytes(), &mut digits).expect("16 bytes make 32 digits");
        Self(digits)
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        text.as_bytes().try_into().ok().filter(|digits: &[u8; 32]| digits.iter().all(u8::is_ascii_hexdigit)).map(Self)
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

/// A call that is open for this long is listed on the disk.
const LONG_CALL: Duration = Duration::from_secs(1);

pub struct Outcome<'o> {
    /// `None` once recorded.
    observer: Option<&'o Observer>,
    redactor: &'o Redactor,
    started: Instant,
    /// For the caller and for the agent.
    waited: Duration,
    pub id: RequestId,
    pub findings: Findings,
    pub redactions: Tally,
    pub status: Option<u16>,
    pub reached_agent: bool,
    pub details: Details,
    has_answer: bool,
    /// When it becomes a long call, unless it is one.
    pub long_at: Option<Instant>,
    is_listed: bool,
    span: Option<Box<OpenSpan>>,
    agent_error: Option<ErrorKind>,
}

impl<'o> Outcome<'o> {
    pub fn new(observer: &'o Observer, redactor: &'o Redactor, address: IpAddr) -> Self {
        Self {
            observer: Some(observer),
            redactor,
            started: Instant::now(),
            waited: Duration::ZERO,
            id: RequestId::random(),
            findings: Findings::new(address),
            redactions: Tally::default(),
            status: None,
            reached_agent: false,
            details: Details::default(),
            has_answer: false,
            long_at: None,
            is_listed: false,
            span: None,
            agent_error: None,
        }
    }

    pub fn note_request(&mut self, Head { method, headers, .. }: &Head, path: &str) {
        self.span = self.observer.and_then(|observer| observer.spans.as_ref()?.begin(headers));
        let usual = ["POST", "GET"].into_iter().find(|name| method == *name);
        self.details.method = Some(usual.map_or_else(|| clipped(method.as_str()).into(), Into::into));
        self.details.path = Some(clipped(path));
    }

    /// Makes this call's span the parent of the agent's work.
    pub fn pass_trace_on(&self, sent: &mut HeaderMap) {
        self.span.iter().for_each(|span| span.pass_on(sent));
    }

    /// From here on the agent may act on the call.
    pub fn note_sending(&mut self) {
        // A stranger's call would take the log's space unfolded.
        if !std::mem::replace(&mut self.reached_agent, true) && self.findings.caller.is_some() {
            self.long_at = Some(self.started + LONG_CALL);
        }
    }

    pub fn note_long_call(&mut self) {
        self.long_at = None;
        let record = self.audit_record(self.details.clone(), &Err(Stop::GuardStopped), self.started.elapsed());
        self.is_listed = self.observer.is_some_and(|observer| observer.audit.open_long_call(record));
    }

    pub fn note_references(&mut self, references: &References) {
        self.details.task = references.task.as_deref().map(clipped);
        self.details.context = references.context.as_deref().map(clipped);
    }

    pub fn note_status(&mut self, status: StatusCode) {
        self.has_answer = true;
        self.agent_error = ErrorKind::of_status(status.as_u16());
    }

    /// For a whole reply, or each event of a stream.
    pub fn note_reply(&mut self, root: Value<'_>) {
        // The other replies are not A2A's, so their members can mean anything.
        if matches!(self.findings.envelope.operation, Some(Operation::Card | Operation::Health | Operation::Index)) {
            return;
        }
        if let Some(error) = root.get("error").filter(|error| !error.is_null()) {
            let code = error.get("code").and_then(|code| code.raw().parse().ok());
            if code.is_some() || self.agent_error.is_none() {
                self.agent_error = Some(ErrorKind::of_code(code));
            }
            if self.findings.envelope.dialect.binding == Binding::JsonRpc {
                self.details.agent_error = code;
            }
            return;
        }
        let (payload, details) = (Payload::of(root), &mut self.details);
        let task_field = if payload.kind == Kind::Task { "id" } else { "taskId" };
        for (known, field) in [(&mut details.task, task_field), (&mut details.context, "contextId")] {
            if known.is_none() {
                *known = payload.object.text_field(field).filter(|id| !id.is_empty()).map(|id| clipped(&id));
            }
        }
        if let Some(state) = payload.state() {
            details.task_state = Some(state.into());
        }
    }

    /// For a reply that no check has to parse. Most events of a stream have nothing to note.
    pub fn note_unread_reply(&mut self, json: &[u8]) {
        let may_tell = self.details.context.is_none()
            || [br#""error""#, br#""state""#].iter().any(|key| memmem::find(json, *key).is_some());
        if may_tell && let Ok(Some(document)) = reply::parse(json) {
            self.note_reply(document.root());
        }
    }

    /// Keeps the time since `since` out of the guard's own share.
    pub fn waited_since(&mut self, since: Instant) {
        self.waited += since.elapsed();
    }

    /// For a request that is recorded in another way.
    pub fn discard(&mut self) {
        self.observer = None;
    }

    /// A refusal that is folded into a counted record takes that record's id.
    pub fn record(&mut self, mut result: Result<Served, Stop>) {
        let Some(observer) = self.observer.take() else { return };
        let elapsed = self.started.elapsed();
        self.count(observer, result.as_ref().err(), elapsed);
        self.count_answer(observer, result.as_ref().err());
        let mut topic = None;
        if let Err(Stop::Refused(refusal) | Stop::Withheld(refusal)) = &mut result {
            // A flood of wrong tokens must not hide this line.
            topic = self.name_former_holder(observer, refusal).then_some("revoked");
            self.details.cause.clone_from(&refusal.subject);
        }
        let details = std::mem::take(&mut self.details);
        let (own_id, record) = (self.id, self.audit_record(details, &result, elapsed));
        if let Some((spans, span)) = observer.spans.as_ref().zip(self.span.take()) {
            spans.end(*span, &record, elapsed, self.agent_error.is_some());
        }
        self.id = observer.audit.append(record);
        if self.is_listed {
            observer.audit.close_long_call(own_id);
        }
        for refusal in std::mem::take(&mut self.findings.observed) {
            let (reason, fix) = (refusal.reason.label(), "remove it from observe to refuse");
            self.log(observer, reason, "observed", reason, refusal.subject, fix);
        }
        match result {
            Err(Stop::Refused(refusal) | Stop::Withheld(refusal)) => {
                let reason = refusal.reason.label();
                self.log(observer, topic.unwrap_or(reason), "refused", reason, refusal.subject, refusal.fix)
            }
            Err(Stop::AgentFailed(fault)) => {
                self.log(observer, fault.label(), "the agent failed", fault.label(), None, fault.fix())
            }
            _ => {}
        }
    }

    /// Says whether the refusal is of a token that the settings once had.
    fn name_former_holder(&self, observer: &Observer, refusal: &mut Refusal) -> bool {
        if refusal.reason != Reason::TokenInvalid {
            return false;
        }
        let Some(holder) = self.details.credential.as_ref().and_then(|credential| observer.holders.of(credential))
        else {
            return false;
        };
        refusal.subject = Some(format!("this token of {holder} has been revoked or replaced"));
        refusal.fix = "none, if that is meant; otherwise the caller needs the new token from `peer rotate`";
        true
    }

    fn count_answer(&self, observer: &Observer, stop: Option<&Stop>) {
        let (metrics, operation) = (&observer.metrics, self.operation().unwrap_or("unknown"));
        let result = match self.agent_error {
            Some(kind) => {
                metrics.agent_errors.with_label_values(&[operation, kind.label()]).inc();
                "error"
            }
            None if stop.and_then(Stop::agent_fault).is_some() => "failed",
            None if self.has_answer => "ok",
            None => return,
        };
        metrics.agent_calls.with_label_values(&[operation, result]).inc();
        if self.details.task_state.as_deref() == Some("failed")
            && self.details.task.as_ref().is_none_or(|task| metrics.failed_tasks.lock().is_new(task))
        {
            metrics.tasks_failed.inc();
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

    fn audit_record(&self, mut details: Details, result: &Result<Served, Stop>, elapsed: Duration) -> Record {
        details.mask(self.redactor);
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
            removed_parts: Some(findings.removed_parts).filter(|&count| count > 0),
            redactions: self.redactions.iter().map(|(rule, count)| (rule.clone(), count)).collect(),
            details,
        }
    }

    fn log(
        &self,
        observer: &Observer,
        topic: &'static str,
        message: &'static str,
        reason: &'static str,
        subject: Option<String>,
        fix: &'static str,
    ) {
        let (id, address, operation) = (self.id, self.findings.address, self.operation());
        let peer = self.findings.caller.as_ref().map(|caller| caller.identity.clone());
        observer.log.say(topic, move |skipped| {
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
