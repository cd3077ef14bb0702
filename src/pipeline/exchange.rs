//! One request's link to its caller, and the record of what becomes of it.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, StatusCode, header};
use jiff::Timestamp;
use tokio::select;
use tokio::sync::watch;
use tokio::time::sleep;

use super::guard::Guard;
use super::reply::{Inspected, Piece};
use crate::capacity::{Charge, OpenCall, Slot};
use crate::check::{Findings, Policy, Remote};
use crate::http::Inbound;
use crate::observe::{AgentFault, Interruption, Outcome, Served, Stop};
use crate::refusal::{Reason, Refusal};
use crate::rewrite::headers;

pub struct Exchange<'x> {
    pub(super) guard: &'x Guard,
    /// The policy that judges this request.
    pub(super) policy: &'x Arc<Policy>,
    pub(super) remote: &'x Remote,
    pub(super) outcome: Outcome<'x>,
    /// The request's body, until it is sent.
    pub(super) memory: Charge,
    inbound: &'x mut Inbound,
    slot: &'x mut Slot,
    later_policies: watch::Receiver<Arc<Policy>>,
    open_call: Option<OpenCall<'x>>,
    is_admitted: bool,
}

impl<'x> Exchange<'x> {
    /// `later_policies` must have seen `policy` last.
    pub fn new(
        guard: &'x Guard,
        policy: &'x Arc<Policy>,
        later_policies: watch::Receiver<Arc<Policy>>,
        inbound: &'x mut Inbound,
        remote: &'x Remote,
        slot: &'x mut Slot,
    ) -> Self {
        let outcome = Outcome::new(&guard.observer, remote.address);
        let memory = guard.budget.charge(policy.limits());
        Self {
            guard,
            policy,
            remote,
            outcome,
            memory,
            inbound,
            slot,
            later_policies,
            open_call: None,
            is_admitted: false,
        }
    }

    pub(super) fn findings(&mut self) -> &mut Findings {
        &mut self.outcome.findings
    }

    /// Lets a refusal through, and notes it, if its reason is under observation.
    pub(super) fn judge(&mut self, verdict: Result<(), Refusal>) -> Result<(), Refusal> {
        self.outcome.findings.judge(verdict, self.policy)
    }

    /// Counts this request among `account`'s open calls until it ends.
    pub(super) fn open_call(&mut self, account: Arc<str>) -> Result<(), Refusal> {
        let (open_call, room) = self.guard.open_calls.open(account, self.policy.limits().open_calls.get());
        self.open_call = Some(open_call);
        self.judge(room)
    }

    /// Keeps the connection from being evicted. Anyone can ask for a public route, so that gives no such hold.
    pub(super) fn hold_connection(&mut self) -> Result<(), Refusal> {
        self.is_admitted = true;
        if self.open_call.is_some() { self.slot.hold() } else { Ok(()) }
    }

    pub(super) async fn read_body(&mut self) -> Result<Bytes, Stop> {
        let limits = self.policy.limits();
        let since = Instant::now();
        let body = select! {
            biased;
            body = self.inbound.read_body(limits.body_bytes.get() as usize, |bytes| self.memory.set(bytes)) => body,
            refusal = self.slot.evicted() => Err(refusal.into()),
            () = sleep(limits.body_time()) => Err(Refusal::from(Reason::RequestTimeout).fixed_by("raise limits.body_seconds").into()),
        };
        self.outcome.waited_since(since);
        body
    }

    /// Waits for the agent, unless it is too slow, the caller hangs up or is revoked, or the guard stops.
    pub(super) async fn await_agent<T>(
        &mut self,
        work: impl Future<Output = Result<T, AgentFault>>,
    ) -> Result<T, Interruption> {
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
            result = work => result.map_err(Interruption::from),
            () = self.inbound.hung_up() => Err(Interruption::CallerLeft),
            () = sleep(self.policy.config.settings.agent.timeout()) => Err(AgentFault::Timeout.into()),
            Err(refusal) = revoked => Err(refusal.into()),
            () = self.guard.stopped.cancelled() => Err(Interruption::GuardStopped),
        };
        self.outcome.waited_since(since);
        result
    }

    pub(super) async fn write(&mut self, inspected: Inspected) -> Result<(), Stop> {
        let since = Instant::now();
        let result = match inspected.into_piece() {
            Piece::Whole { status, mut headers, body } => {
                self.stamp(status, &mut headers);
                self.inbound.reply(status, headers, body.as_deref()).await
            }
            Piece::StreamHead { status, mut headers } => {
                self.stamp(status, &mut headers);
                self.inbound.start_stream(status, headers).await
            }
            Piece::Events(bytes) => self.inbound.write(&bytes).await,
            Piece::LastEvents(bytes) => self.inbound.finish(&bytes).await,
        };
        self.outcome.waited_since(since);
        result
    }

    /// Adds what every response has.
    fn stamp(&mut self, status: StatusCode, headers: &mut HeaderMap) {
        self.outcome.status = Some(status.as_u16());
        headers.insert(headers::REQUEST_ID, self.outcome.id.header());
        if !self.policy.config.settings.doors.origins.is_empty() {
            headers.append(header::VARY, HeaderValue::from_static("Origin"));
        }
        if let Some(origin) = self.outcome.findings.origin.take() {
            headers::allow_origin(origin, headers);
        }
        if self.guard.draining.is_cancelled() {
            self.inbound.close_after_reply();
        }
    }

    /// Records the outcome, and tells the caller of an error that it has not heard of yet.
    pub(super) async fn finish(mut self, result: Result<Served, Stop>) {
        if self.is_admitted {
            self.slot.release();
        }
        self.open_call = None;
        let Err(stop) = &result else { return self.outcome.record(result) };
        let error = Inspected::error(stop, &self.outcome.findings.envelope);
        let Some((status, error)) = error.filter(|_| !self.inbound.has_replied()) else {
            self.inbound.close_after_reply();
            return self.outcome.record(result);
        };
        match stop.refusal().map(|refusal| refusal.reason) {
            Some(Reason::MalformedRequest | Reason::RequestTimeout | Reason::Overloaded | Reason::BodyTooLarge) => {
                self.inbound.abandon_input();
            }
            // Kept in the pool, the connection would go on looping after its cause is mended.
            Some(Reason::ProxyLoop) => self.inbound.close_after_reply(),
            _ => {}
        }
        // Recorded first, since a folded refusal changes the id.
        self.outcome.status = Some(status);
        self.outcome.record(result);
        if self.write(error).await.is_err() {
            self.inbound.close_after_reply();
        }
    }
}
