//! One request, from its head to its outcome.

use std::sync::Arc;
use std::time::Instant;

use http::{HeaderMap, HeaderValue, StatusCode, header};
use jiff::Timestamp;
use tokio::select;
use tokio::sync::watch;
use tokio::time::sleep;

use super::admission::Admission;
use super::downstream::Downstream;
use super::{Proxy, Seat};
use crate::a2a::error::Fault;
use crate::check::{Policy, Remote};
use crate::observe::{AgentFault, Outcome, Verdict};
use crate::refusal::{Reason, Refusal};
use crate::rewrite::headers;

pub struct Exchange<'x> {
    pub proxy: &'x Proxy,
    /// The policy that judges this request.
    pub policy: &'x Policy,
    later_policies: watch::Receiver<Arc<Policy>>,
    pub downstream: &'x mut Downstream,
    pub remote: &'x Remote,
    pub outcome: Outcome<'x>,
}

impl<'x> Exchange<'x> {
    pub fn new(
        proxy: &'x Proxy,
        policy: &'x Policy,
        later_policies: watch::Receiver<Arc<Policy>>,
        downstream: &'x mut Downstream,
        remote: &'x Remote,
    ) -> Self {
        Self {
            proxy,
            policy,
            later_policies,
            downstream,
            remote,
            outcome: Outcome::new(&proxy.observer, remote.address),
        }
    }

    pub async fn run(mut self, head: Result<(), Verdict>, seat: &mut Seat) {
        let result = match head {
            Ok(()) => self.handle(seat).await,
            Err(verdict) => {
                self.downstream.distrust();
                Err(verdict)
            }
        };
        let verdict = result.unwrap_or_else(|verdict| verdict);
        match verdict.fault().filter(|_| !self.downstream.has_replied()) {
            Some(fault) => self.reply_with_error(&fault, verdict).await,
            None => {
                if !matches!(verdict, Verdict::Forwarded | Verdict::Preflight) {
                    self.downstream.close_after_reply();
                }
                self.outcome.record(verdict);
            }
        }
    }

    async fn handle(&mut self, seat: &mut Seat) -> Result<Verdict, Verdict> {
        match self.admit(seat).await? {
            Admission::Preflight => {
                let headers = headers::preflight(&self.downstream.head().headers);
                self.reply(StatusCode::NO_CONTENT, headers, None).await.map(|()| Verdict::Preflight)
            }
            Admission::Admitted { admitted, charge, open_call } => {
                // Anyone can ask for a public route, so that gives no hold on a seat.
                if open_call.is_some() {
                    seat.hold()?;
                }
                let result = self.forward(*admitted, charge).await;
                seat.release();
                result.map(|()| Verdict::Forwarded)
            }
        }
    }

    async fn reply_with_error(&mut self, fault: &Fault, verdict: Verdict) {
        let reply = fault.reply(&self.outcome.findings.envelope);
        let mut headers = HeaderMap::with_capacity(10);
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(reply.content_type));
        headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
        if let Verdict::Refused(refusal) = &verdict {
            describe(refusal, &mut headers);
            if matches!(
                refusal.reason,
                Reason::MalformedRequest | Reason::RequestTimeout | Reason::Overloaded | Reason::BodyTooLarge
            ) {
                self.downstream.distrust();
            }
            // Kept in the pool, the connection would go on looping after its cause is mended.
            if refusal.reason == Reason::ProxyLoop {
                self.downstream.close_after_reply();
            }
        }
        // Recorded first, since a folded refusal changes the id.
        self.outcome.status = Some(reply.status);
        self.outcome.record(verdict);
        let status = StatusCode::from_u16(reply.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        if self.reply(status, headers, Some(reply.body.as_bytes())).await.is_err() {
            self.downstream.close_after_reply();
        }
    }

    /// Adds what every response has.
    pub fn stamp(&mut self, status: StatusCode, headers: &mut HeaderMap) {
        self.outcome.status = Some(status.as_u16());
        headers.insert(headers::REQUEST_ID, self.outcome.id.header());
        if !self.policy.config.settings.doors.origins.is_empty() {
            headers.append(header::VARY, HeaderValue::from_static("Origin"));
        }
        if let Some(origin) = self.outcome.findings.origin.take() {
            headers::allow_origin(origin, headers);
        }
        if self.proxy.draining.is_cancelled() {
            self.downstream.close_after_reply();
        }
    }

    pub async fn reply(
        &mut self,
        status: StatusCode,
        mut headers: HeaderMap,
        body: Option<&[u8]>,
    ) -> Result<(), Verdict> {
        self.stamp(status, &mut headers);
        let since = Instant::now();
        let result = self.downstream.reply(status, headers, body).await;
        self.outcome.waited_since(since);
        result
    }

    /// Waits for the agent, unless it is too slow, the caller hangs up or is revoked, or the guard stops.
    pub async fn await_agent<T>(&mut self, work: impl Future<Output = Result<T, AgentFault>>) -> Result<T, Verdict> {
        let caller = self.outcome.findings.caller.as_ref();
        let recheck = |policies: &mut watch::Receiver<Arc<Policy>>| {
            caller.map_or(Ok(()), |caller| caller.recheck(&policies.borrow_and_update().clone(), Timestamp::now()))
        };
        // An agent that always has more to say would never let the `select!` get this far.
        if self.later_policies.has_changed().unwrap_or(false) {
            recheck(&mut self.later_policies)?;
        }
        let revoked = async {
            while self.later_policies.changed().await.is_ok() {
                recheck(&mut self.later_policies)?;
            }
            Ok::<_, Refusal>(())
        };
        let since = Instant::now();
        let result = select! {
            biased;
            result = work => result.map_err(Verdict::from),
            () = self.downstream.hung_up() => Err(Verdict::CallerLeft),
            () = sleep(self.policy.config.settings.agent.timeout()) => Err(AgentFault::Timeout.into()),
            Err(refusal) = revoked => Err(refusal.into()),
            () = self.proxy.stopped.cancelled() => Err(Verdict::Stopped),
        };
        self.outcome.waited_since(since);
        result
    }
}

fn describe(refusal: &Refusal, headers: &mut HeaderMap) {
    headers.insert(headers::REFUSAL, HeaderValue::from_static(refusal.reason.label()));
    if let Some(seconds) = refusal.retry_after {
        headers.insert(header::RETRY_AFTER, seconds.into());
    }
    let challenge = match refusal.reason {
        Reason::TokenMissing => r#"Bearer realm="a2a-guard""#,
        Reason::TokenInvalid | Reason::TokenExpired => r#"Bearer realm="a2a-guard", error="invalid_token""#,
        _ => return,
    };
    headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static(challenge));
}
