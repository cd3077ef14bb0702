//! The Prometheus series. Names and labels are stable, and no label takes a caller's text.

use parking_lot::Mutex;
use prometheus::core::Collector;
use prometheus::{
    Gauge, Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    TextEncoder,
};

use super::answer::{ErrorKind, FailedTasks};
use super::verdict::AgentFault;
use crate::a2a::Operation;
use crate::check::Policy;
use crate::refusal::Reason;

const DURATION_BUCKETS: [f64; 12] = [0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 120.0, 330.0, 3600.0];
const OVERHEAD_BUCKETS: [f64; 10] = [0.000_025, 0.000_05, 0.000_1, 0.000_25, 0.000_5, 0.001, 0.005, 0.025, 0.1, 1.0];

pub struct Metrics {
    registry: Registry,
    pub(super) refusals: IntCounterVec,
    pub(super) observed: IntCounterVec,
    pub(super) requests: IntCounterVec,
    pub(super) duration: HistogramVec,
    pub(super) overhead: Histogram,
    pub(super) upstream_errors: IntCounterVec,
    pub(super) agent_calls: IntCounterVec,
    pub(super) agent_errors: IntCounterVec,
    pub(super) tasks_failed: IntCounter,
    pub(super) failed_tasks: Mutex<FailedTasks>,
    pub(super) redactions: IntCounterVec,
    pub(super) screening_matches: IntCounterVec,
    pub(super) notifications: IntCounterVec,
    pub(super) audit_records_lost: IntCounter,
    pub open_connections: IntGauge,
    pub open_streams: IntGauge,
    pub buffered_bytes: IntGauge,
    pub bypass_open: IntGauge,
    pub unlisted_proxy_seen: IntGauge,
    pub spans_dropped: IntCounter,
    pub reload_failed: IntGauge,
    pub agent_up: IntGauge,
    pub store_up: IntGauge,
    pub jwks_fetch_failures: IntCounter,
    restart_needed: IntGauge,
    settings_loaded: Gauge,
    token_mode: IntGauge,
    token_expiry: IntGaugeVec,
    /// It has no labels. As a family, it can be left out when there is no certificate.
    certificate_expiry: IntGaugeVec,
}

fn register<C: Collector + Clone + 'static>(
    registry: &Registry,
    series: prometheus::Result<C>,
) -> prometheus::Result<C> {
    let series = series?;
    registry.register(Box::new(series.clone()))?;
    Ok(series)
}

impl Metrics {
    pub(super) fn new(of_process: Option<Box<dyn Collector>>) -> prometheus::Result<Self> {
        let registry = Registry::new();
        of_process.map_or(Ok(()), |collector| registry.register(collector))?;
        registry.register(Box::new(super::log::DROPPED.clone()))?;
        let opts = |name: &str, help: &str| Opts::new(name, help).namespace("a2a_guard");
        let counters = |name, help, labels: &[&str]| register(&registry, IntCounterVec::new(opts(name, help), labels));
        let gauge = |name, help| register(&registry, IntGauge::with_opts(opts(name, help)));
        let counter = |name, help| register(&registry, IntCounter::with_opts(opts(name, help)));
        let gauges = |name, help, labels: &[&str]| register(&registry, IntGaugeVec::new(opts(name, help), labels));
        let buckets = |name, help, bounds: &[f64]| HistogramOpts::from(opts(name, help)).buckets(bounds.to_vec());

        let build = gauges("build_info", "The running release.", &["version"])?;
        build.with_label_values(&[env!("CARGO_PKG_VERSION")]).set(1);
        let duration =
            buckets("request_duration_seconds", "From a request's head to its reply's end.", &DURATION_BUCKETS);
        let overhead =
            buckets("overhead_seconds", "A request's time spent waiting for neither side.", &OVERHEAD_BUCKETS);
        let metrics = Self {
            refusals: counters("refusals_total", "Refused requests.", &["reason"])?,
            observed: counters("observed_total", "Refusals that were only observed.", &["reason"])?,
            requests: counters(
                "requests_total",
                "Finished requests, refusals included.",
                &["operation", "peer", "status"],
            )?,
            duration: register(&registry, HistogramVec::new(duration, &["operation"]))?,
            overhead: register(&registry, Histogram::with_opts(overhead))?,
            upstream_errors: counters("upstream_errors_total", "Calls that the agent failed.", &["kind"])?,
            agent_calls: counters("agent_calls_total", "Calls that were for the agent.", &["operation", "result"])?,
            agent_errors: counters(
                "agent_errors_total",
                "Calls that the agent answered with an error.",
                &["operation", "kind"],
            )?,
            tasks_failed: counter("tasks_failed_total", "Tasks that were seen to end in the failed state.")?,
            failed_tasks: Mutex::default(),
            agent_up: gauge("agent_up", "1 if the agent takes connections and answers.")?,
            redactions: counters("redactions_total", "Secrets masked in replies.", &["rule"])?,
            screening_matches: counters("screening_matches_total", "Calls that a screening rule matched.", &["rule"])?,
            notifications: counters("notifications_total", "What became of relayed push notifications.", &["result"])?,
            audit_records_lost: counter("audit_records_lost_total", "Audit records that could not be written.")?,
            jwks_fetch_failures: counter(
                "jwks_fetch_failures_total",
                "Failed fetches of the identity provider's keys.",
            )?,
            store_up: gauge("store_up", "1 if the store answers and takes writes.")?,
            reload_failed: gauge("reload_failed", "1 if the last reload failed.")?,
            restart_needed: gauge("restart_needed", "1 if changed settings wait for a restart.")?,
            settings_loaded: register(
                &registry,
                Gauge::with_opts(opts("settings_loaded_timestamp_seconds", "When the settings in force were read.")),
            )?,
            token_expiry: gauges("token_expiry_timestamp_seconds", "When a peer's token expires.", &["peer", "token"])?,
            certificate_expiry: gauges(
                "tls_certificate_expiry_timestamp_seconds",
                "When the listener's certificate expires.",
                &[],
            )?,
            open_connections: gauge("open_connections", "Callers' open connections.")?,
            open_streams: gauge("open_streams", "Open event streams.")?,
            buffered_bytes: gauge("buffered_bytes", "Bytes of requests and replies held in memory.")?,
            bypass_open: gauge("bypass_open", "1 if the agent can be reached around the guard.")?,
            unlisted_proxy_seen: gauge("unlisted_proxy_seen", "1 if a forwarded call was let in as local.")?,
            spans_dropped: counter("spans_dropped_total", "Spans that did not reach the collector.")?,
            token_mode: gauge("token_mode", "1 if callers need a token.")?,
            registry,
        };
        // A series that starts at 0 lets `increase()` see the first event.
        for reason in Reason::ALL {
            metrics.refusals.with_label_values(&[reason.label()]);
            if reason.can_be_observed() {
                metrics.observed.with_label_values(&[reason.label()]);
            }
        }
        for result in super::Delivery::LABELS {
            metrics.notifications.with_label_values(&[result]);
        }
        for fault in AgentFault::ALL {
            metrics.upstream_errors.with_label_values(&[fault.label()]);
        }
        for operation in Operation::ALL.map(Operation::label) {
            for result in ["ok", "error", "failed"] {
                metrics.agent_calls.with_label_values(&[operation, result]);
            }
            for kind in ErrorKind::ALL {
                metrics.agent_errors.with_label_values(&[operation, kind.label()]);
            }
        }
        Ok(metrics)
    }

    /// Sets the series that depend on the settings.
    pub fn describe(&self, policy: &Policy) {
        self.settings_loaded.set(jiff::Timestamp::now().as_duration().as_secs_f64());
        self.token_mode.set(policy.config.credentials.token_mode.into());
        self.restart_needed.set((!policy.config.awaiting_restart.is_empty()).into());
        self.certificate_expiry.reset();
        if let Some(tls) = &policy.tls {
            self.certificate_expiry.with_label_values::<&str>(&[]).set(tls.expires.as_second());
        }
        self.token_expiry.reset();
        for (name, peer) in &policy.config.credentials.peers {
            let old = peer.settings.old_tokens.iter().map(|old| old.expires.0).max();
            for (token, expires) in [("current", peer.settings.expires.map(|time| time.0)), ("old", old)] {
                if let Some(expires) = expires {
                    self.token_expiry.with_label_values(&[&name.0, token]).set(expires.as_second());
                }
            }
        }
        for rule in policy.redactor.rule_ids() {
            self.redactions.with_label_values(&[&**rule]);
        }
        for rule in policy.config.settings.screening.rule_ids() {
            self.screening_matches.with_label_values(&[rule]);
        }
    }

    pub fn page(&self) -> prometheus::Result<String> {
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }
}

/// Keeps a gauge one higher while it lives.
pub struct GaugeGuard(IntGauge);

impl GaugeGuard {
    pub fn new(gauge: &IntGauge) -> Self {
        gauge.inc();
        Self(gauge.clone())
    }
}

impl Drop for GaugeGuard {
    fn drop(&mut self) {
        self.0.dec();
    }
}
