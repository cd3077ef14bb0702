//! One request's link to its caller, and the record of what becomes of it.

use std::pin::pin;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, StatusCode, header};
use jiff::Timestamp;
use tokio::select;
use tokio::sync::watch;
use tokio::time::{sleep, sleep_until};

use super::grpc;
use super::guard::Guard;
use super::ownership::OpenSend;
use super::reply::{Inspected, Piece};
use super::request::Call;
use super::rights::Rights;
use crate::capacity::{Charge, OpenCall, Part, Slot, WorkPermit};
use crate::check::{Caller, Findings, Policy, Remote};
use crate::http::Inbound;
use crate::observe::{AgentFault, Interruption, Outcome, Served, Stop};
use crate::refusal::{Reason, Refusal};
use crate::rewrite::headers;

/// A socket takes about this much without waiting for its reader.
const SOCKET_BYTES: usize = 64 << 10;

/// What ends one wait for the agent.
enum Wake<T> {
    Done(Result<T, Interruption>),
    HungUp,
    Time,
    Reloaded,
}

pub struct Exchange<'x> {
    pub(super) guard: &'x Guard,
    /// The policy that judges this request.
    pub(super) policy: &'x Arc<Policy>,
    pub(super) remote: &'x Remote,
    pub(super) outcome: Outcome<'x>,
    pub(super) memory: &'x Arc<Charge>,
    /// What the call rests on, once it is admitted.
    pub(super) rights: Option<Rights>,
    /// The caller, until this request has been counted against one of its allowances: by `parse` once the operation is
    /// known, or else by `allowance::settle`.
    pub(super) unpaid_caller: Option<Caller>,
    /// A send whose answer is awaited even if its caller hangs up.
    pub(super) open_send: Option<OpenSend>,
    /// Set for a gRPC call.
    pub(super) grpc: Option<Box<grpc::Writer>>,
    pub(super) inbound: Inbound<'x>,
    has_caller_left: bool,
    /// When an open stream is due a ping.
    next_ping: Option<Instant>,
    slot: &'x mut Slot,
    later_policies: watch::Receiver<Arc<Policy>>,
    open_call: Option<OpenCall<'x>>,
    /// Its slot has left the strangers' queue.
    has_moved_slot: bool,
}

impl<'x> Exchange<'x> {
    /// `later_policies` must have seen `policy` last.
    pub fn new(
        guard: &'x Guard,
        policy: &'x Arc<Policy>,
        later_policies: watch::Receiver<Arc<Policy>>,
        inbound: Inbound<'x>,
        remote: &'x Remote,
        slot: &'x mut Slot,
        memory: &'x Arc<Charge>,
    ) -> Self {
        let outcome = Outcome::new(&guard.observer, &policy.redactor, remote.address);
        Self {
            guard,
            policy,
            remote,
            outcome,
            memory,
            rights: None,
            unpaid_caller: None,
            open_send: None,
            grpc: None,
            has_caller_left: false,
            next_ping: None,
            inbound,
            slot,
            later_policies,
            open_call: None,
            has_moved_slot: false,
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

    /// Applies the limit on open calls again, with the sends that this caller has hung up on.
    pub(super) fn count_abandoned_calls(&mut self) -> Result<(), Refusal> {
        let limit = self.policy.limits().open_calls.get();
        self.judge(self.open_call.as_ref().map_or(Ok(()), |call| call.check_with_abandoned(limit)))
    }

    /// Keeps the connection from being evicted. Anyone can ask for a public route, so that gives no such hold.
    pub(super) fn hold_connection(&mut self) -> Result<(), Refusal> {
        self.has_moved_slot = true;
        if self.open_call.is_some() { self.slot.hold() } else { Ok(()) }
    }

    pub(super) async fn read_body(&mut self, max_bytes: usize, is_identified: bool) -> Result<Bytes, Stop> {
        let limits = self.policy.limits();
        let since = Instant::now();
        // A body that has come with its head never gets to this.
        let evicted = async {
            if is_identified {
                self.has_moved_slot = true;
                self.slot.await_upload();
            }
            self.slot.evicted().await
        };
        let body = select! {
            biased;
            body = self.inbound.read_body(max_bytes, self.memory, limits.body_time() / 2) => body,
            refusal = evicted => Err(refusal.into()),
            () = sleep(limits.body_time()) => Err(Refusal::from(Reason::RequestTimeout).fixed_by("raise limits.body_seconds").into()),
        };
        self.outcome.waited_since(since);
        body
    }

    /// From here on the agent may act on the call.
    pub(super) fn begin_sending(&mut self, call: &Arc<Call>) {
        self.outcome.note_sending();
        self.open_send = OpenSend::of(call, &self.policy.config);
    }

    /// Takes memory for the agent's reply. It waits long for memory that others hold, since the agent's work is done.
    pub(super) async fn reserve(&mut self, part: Part, bytes: usize) -> Result<(), Interruption> {
        let (memory, patience) = (self.memory, self.policy.config.settings.agent.memory_wait());
        if memory.try_set(part, bytes).is_err() {
            Box::pin(self.await_agent(memory.set(part, bytes, patience))).await?;
        }
        Ok(())
    }

    pub(super) async fn permit(&mut self, json: &[u8]) -> Result<WorkPermit<'x>, Refusal> {
        self.guard.permit(json, false, self.memory, self.policy).await
    }

    /// Waits for the agent, unless it is too slow, the caller hangs up or is revoked, or the guard stops.
    pub(super) async fn await_agent<T, E: Into<Interruption>>(
        &mut self,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, Interruption> {
        // An agent that always has more to say would never let the `select!` get to this.
        if self.later_policies.has_changed().unwrap_or(false) {
            self.recheck()?;
        }
        let deadline = Instant::now() + self.policy.config.settings.agent.timeout();
        let mut work = pin!(work);
        loop {
            let since = Instant::now();
            let wake_at = [self.next_ping, self.outcome.long_at].into_iter().flatten().fold(deadline, Instant::min);
            let wake = select! {
                biased;
                result = &mut work => Wake::Done(result.map_err(Into::into)),
                () = self.inbound.hung_up(), if !self.has_caller_left => Wake::HungUp,
                () = sleep_until(wake_at.into()) => Wake::Time,
                Ok(()) = self.later_policies.changed() => Wake::Reloaded,
                () = self.guard.stopped.cancelled() => Wake::Done(Err(Interruption::GuardStopped)),
            };
            self.outcome.waited_since(since);
            match wake {
                Wake::Done(result) => return result,
                Wake::HungUp => Box::pin(self.go_on_alone()).await?,
                Wake::Time if wake_at == deadline => return Err(AgentFault::Timeout.into()),
                Wake::Time if Some(wake_at) == self.outcome.long_at => self.outcome.note_long_call(),
                Wake::Time => Box::pin(self.write(Inspected::ping())).await.map_err(|_| Interruption::CallerLeft)?,
                Wake::Reloaded => self.recheck()?,
            }
        }
    }

    fn recheck(&mut self) -> Result<(), Refusal> {
        let policy = self.later_policies.borrow_and_update().clone();
        self.rights.as_mut().map_or(Ok(()), |rights| rights.recheck(&policy, Timestamp::now()))
    }

    /// The agent goes on with a send whose caller has hung up, and only its answer tells which task that is.
    async fn go_on_alone(&mut self) -> Result<(), Interruption> {
        self.has_caller_left = true;
        let send = self.open_send.take().ok_or(Interruption::CallerLeft)?;
        self.open_call.iter_mut().for_each(OpenCall::abandon);
        // Without this record the task is still its caller's once the agent answers.
        let _ = send.record(&*self.guard.store, &self.policy.config).await;
        Ok(())
    }

    pub(super) async fn write(&mut self, inspected: Inspected) -> Result<(), Stop> {
        if self.has_caller_left {
            return Err(Stop::CallerLeft);
        }
        let since = Instant::now();
        let mut piece = inspected.into_piece();
        if let Piece::Whole { status, headers, .. } | Piece::StreamHead { status, headers } = &mut piece {
            self.stamp(*status, headers);
        }
        if matches!(&piece, Piece::StreamHead { .. }) || matches!(&piece, Piece::Events(bytes) if !bytes.is_empty()) {
            self.open_send = None;
            self.next_ping = self.policy.limits().ping_time().map(|quiet| since + quiet);
        }
        let result = match piece.len() {
            ..=SOCKET_BYTES => self.send(piece).await,
            _ => Box::pin(self.send_unless_revoked(piece)).await,
        };
        self.outcome.waited_since(since);
        result
    }

    /// A caller decides how long a large piece takes.
    async fn send_unless_revoked(&mut self, piece: Piece) -> Result<(), Stop> {
        let (mut rights, mut policies) = (self.rights.clone(), self.later_policies.clone());
        let revoked = async {
            loop {
                policies.changed().await.ok()?;
                let policy = policies.borrow().clone();
                if let Err(refusal) = rights.as_mut()?.recheck(&policy, Timestamp::now()) {
                    return Some(refusal);
                }
            }
        };
        select! {
            biased;
            result = self.send(piece) => result,
            Some(refusal) = revoked => Err(Stop::Withheld(refusal)),
        }
    }

    async fn send(&mut self, piece: Piece) -> Result<(), Stop> {
        match piece {
            piece if self.grpc.is_some() => Box::pin(grpc::write(piece, self)).await,
            Piece::Whole { status, headers, body } => self.inbound.reply(status, headers, body.as_deref()).await,
            Piece::StreamHead { status, headers } => self.inbound.start_stream(status, headers).await,
            Piece::Events(bytes) => self.inbound.write(&bytes).await,
            Piece::LastEvents(bytes) => self.inbound.finish(&bytes).await,
        }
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
        // The task may go on although its send has timed out, at the guard or by its gRPC deadline.
        let may_still_run = result.is_err() || self.outcome.status == Some(StatusCode::GATEWAY_TIMEOUT.as_u16());
        if let Some(send) = self.open_send.take_if(|_| may_still_run) {
            let _ = Box::pin(send.record(&*self.guard.store, &self.policy.config)).await;
        }
        if self.has_moved_slot {
            self.slot.release();
        }
        self.open_call = None;
        self.memory.release(Part::Body);
        let Err(stop) = &result else { return self.outcome.record(result) };
        let error = Inspected::error(stop, &self.outcome.findings.envelope);
        let Some((status, error)) = error.filter(|_| !self.inbound.has_replied() && !self.has_caller_left) else {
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
