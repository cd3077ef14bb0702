//! What became of a push notification that the relay took.

use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;

use super::audit::{Details, Record};
use super::{AgentFault, Observer, RequestId, Stop};
use crate::rewrite::redact::{Redactor, Tally};

const OPERATION: &str = "push_notification";

/// Why an attempt failed, or none was made.
#[derive(Debug)]
pub enum Undelivered {
    Stop(Stop),
    /// The webhook answered, and not with a 2xx.
    Status(u16),
    /// It did not answer, with the label for that.
    NoAnswer(&'static str),
}

impl<S: Into<Stop>> From<S> for Undelivered {
    fn from(stop: S) -> Self {
        Self::Stop(stop.into())
    }
}

pub enum Delivery {
    /// With the webhook's status.
    Delivered(u16),
    /// It will be tried again.
    Failed(Undelivered),
    Dropped(Undelivered),
}

impl Delivery {
    /// The audit record's `verdict`, and the metric's `result`.
    pub const LABELS: [&str; 3] = ["delivered", "delivery_failed", "dropped"];

    fn label(&self) -> &'static str {
        match self {
            Self::Delivered(_) => Self::LABELS[0],
            Self::Failed(_) => Self::LABELS[1],
            Self::Dropped(_) => Self::LABELS[2],
        }
    }
}

pub struct Notification {
    /// That of the agent's request. All records of one notification share it.
    pub id: RequestId,
    pub arrived: Instant,
    pub peer: Arc<str>,
    /// The webhook's path and query may hold a secret, so only this is logged.
    pub origin: Arc<str>,
    pub details: Details,
    /// They are counted with the first record.
    pub redactions: Tally,
}

impl Notification {
    pub fn record(&mut self, delivery: &Delivery, observer: &Observer, redactor: &Redactor) {
        let (metrics, verdict) = (&observer.metrics, delivery.label());
        let redactions = std::mem::take(&mut self.redactions);
        metrics.notifications.with_label_values(&[verdict]).inc();
        for (rule, count) in redactions.iter() {
            metrics.redactions.with_label_values(&[&**rule]).inc_by(count.into());
        }
        let mut record = Record {
            time: Timestamp::now(),
            request_id: self.id,
            peer: Some(self.peer.clone()),
            operation: Some(OPERATION),
            verdict,
            duration_ms: self.arrived.elapsed().as_micros() as f64 / 1000.0,
            redactions: redactions.iter().map(|(rule, count)| (rule.clone(), count)).collect(),
            details: self.details.clone(),
            ..Record::of_loss(1)
        };
        match delivery {
            Delivery::Delivered(status) => record.status = Some(*status),
            Delivery::Failed(cause) | Delivery::Dropped(cause) => {
                let fix = cause.describe(&mut record);
                let (reason, status, cause) = (record.reason.or(record.error), record.status, &record.details.cause);
                observer.log.say(verdict, |skipped| {
                    let (peer, webhook, subject) = (&*self.peer, &*self.origin, cause.as_deref());
                    tracing::warn!(
                        verdict, reason, status, subject, peer, webhook, fix, request_id = %self.id, skipped,
                        "a push notification was not delivered"
                    );
                });
            }
        }
        record.details.mask(redactor);
        observer.audit.append(record);
    }
}

impl Undelivered {
    /// Gives what the operator can do.
    fn describe(&self, record: &mut Record) -> &'static str {
        const WEBHOOK: &str = "the peer must mend its webhook; webhooks.retry_seconds says how long the guard tries";
        let (error, fix) = match self {
            Self::Stop(Stop::Refused(refusal) | Stop::Withheld(refusal)) => {
                record.reason = Some(refusal.reason.label());
                record.details.cause.clone_from(&refusal.subject);
                return refusal.fix;
            }
            Self::Stop(Stop::AgentFailed(fault)) => (fault.label(), fault.fix()),
            Self::Stop(Stop::CallerLeft) => (AgentFault::Broken.label(), AgentFault::Broken.fix()),
            Self::Stop(Stop::GuardStopped) => ("stopped", "raise limits.shutdown_seconds"),
            Self::Status(status) => {
                record.status = Some(*status);
                ("webhook_status", WEBHOOK)
            }
            Self::NoAnswer(label) => (*label, WEBHOOK),
        };
        record.error = Some(error);
        fix
    }
}
