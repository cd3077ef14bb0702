//! One `Outcome` for each request, told to the metrics, the audit log and the operator's log.

mod answer;
pub mod audit;
mod bucket;
mod holders;
mod journal;
pub mod log;
mod metrics;
mod notification;
mod outcome;
mod outlet;
mod verdict;

pub use metrics::{GaugeGuard, Metrics};
pub use notification::{Delivery, Notification, Undelivered};
pub use outcome::{Outcome, RequestId};
pub use verdict::{AgentFault, Interruption, Served, Stop};

use crate::check::Policy;

pub struct Observer {
    pub metrics: Metrics,
    pub audit: audit::AuditLog,
    pub log: log::RequestLog,
    pub holders: holders::Holders,
}

impl Observer {
    pub fn start(policy: &Policy) -> Result<Self, String> {
        let metrics = Metrics::new().map_err(|error| format!("cannot set up the metrics: {error}"))?;
        metrics.describe(policy);
        let audit = audit::AuditLog::open(&policy.config, metrics.audit_records_lost.clone())?;
        Ok(Self { metrics, audit, log: log::RequestLog::default(), holders: holders::Holders::open(&policy.config) })
    }
}
