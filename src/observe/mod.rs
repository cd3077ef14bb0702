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
pub mod trace;
mod verdict;

pub use metrics::{GaugeGuard, Metrics};
pub use notification::{Delivery, Notification, Undelivered};
pub use outcome::{Outcome, RequestId};
use prometheus::core::Collector;
pub use verdict::{AgentFault, Interruption, Served, Stop};

use crate::check::Policy;
use crate::config::Tracing;

pub struct Observer {
    pub metrics: Metrics,
    pub audit: audit::AuditLog,
    pub log: log::RequestLog,
    pub holders: holders::Holders,
    /// `None` unless a collector is named.
    pub spans: Option<trace::Spans>,
}

impl Observer {
    pub fn start(
        policy: &Policy,
        tracing: Option<&Tracing>,
        of_process: Option<Box<dyn Collector>>,
    ) -> Result<Self, String> {
        let metrics = Metrics::new(of_process).map_err(|error| format!("cannot set up the metrics: {error}"))?;
        metrics.describe(policy);
        let audit = audit::AuditLog::open(&policy.config, metrics.audit_records_lost.clone())?;
        let spans = tracing.map(|tracing| trace::Spans::new(tracing, metrics.spans_dropped.clone()));
        Ok(Self {
            metrics,
            audit,
            spans,
            log: log::RequestLog::default(),
            holders: holders::Holders::open(&policy.config),
        })
    }
}
