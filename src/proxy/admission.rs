//! Takes a request through the checks, fetching what each needs: the body, and the store's answers.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use jiff::Timestamp;
use tokio::select;
use tokio::time::sleep;

use super::budget::Charge;
use super::exchange::Exchange;
use super::open_calls::OpenCall;
use super::{Seat, ledger};
use crate::check::{self, Admitted, Allowance, Head, Identified, Limited, Throttle};
use crate::observe::Verdict;
use crate::refusal::{Reason, Refusal};
use crate::store::Meter;

pub enum Admission<'x> {
    Preflight,
    Admitted { admitted: Box<Admitted>, charge: Charge, open_call: Option<OpenCall<'x>> },
}

impl<'x> Exchange<'x> {
    pub(super) async fn admit(&mut self, seat: &Seat) -> Result<Admission<'x>, Verdict> {
        let (proxy, policy) = (self.proxy, self.policy);
        let Some(identified) = self.identify().await? else { return Ok(Admission::Preflight) };
        let limited = self.limit(identified).await?;
        let mut charge = proxy.budget.charge(policy.limits());
        let body = self.read_body(&mut charge, seat).await?;

        // Counted only now, so that bodies that trickle in cannot take all of an identity's places.
        let (findings, request) = (&mut self.outcome.findings, limited.request());
        let account = (!request.is_public()).then(|| Arc::from(request.account(policy).0));
        let (open_call, room) =
            account.map(|account| proxy.open_calls.open(account, policy.limits().open_calls.get())).unzip();
        findings.judge(room.unwrap_or(Ok(())), policy)?;

        let call = limited.parse(body, policy, findings)?;
        let admitted = ledger::authorize(&*proxy.store, call, policy, findings).await?;
        Ok(Admission::Admitted { admitted: Box::new(admitted), charge, open_call })
    }

    /// `None` for a preflight that the guard answers.
    async fn identify(&mut self) -> Result<Option<Identified>, Refusal> {
        let (request, raw) = (self.downstream.head(), self.downstream.raw_head());
        let head = Head {
            method: &request.method,
            version: request.version,
            headers: &request.headers,
            raw: &raw,
            remote: self.remote,
            own_via: self.proxy.via.to_str().unwrap_or_default(),
        };
        let (store, findings) = (&self.proxy.store, &mut self.outcome.findings);
        let mut enter = || check::enter(&head, self.policy, Timestamp::now(), findings);
        let mut entry = enter()?;
        if entry.as_ref().is_some_and(|visitor| visitor.lacks_key())
            && Box::pin(self.proxy.provider.await_newer_keys()).await
        {
            entry = enter()?;
        }
        let Some(visitor) = entry else { return Ok(None) };
        let limit = self.policy.limits().wrong_tokens_per_minute.get();
        let address = || check::group(findings.address).to_string();
        let throttle = match visitor.throttle() {
            Throttle::Skip => Allowance::Granted,
            Throttle::Peek => store.peek(Meter::WrongTokens, &address(), limit).await?,
            Throttle::Count => store.take(Meter::WrongTokens, &address(), limit).await?,
        };
        visitor.identify(throttle, self.policy, findings).map(Some)
    }

    async fn limit(&mut self, request: Identified) -> Result<Limited, Refusal> {
        let (policy, findings) = (self.policy, &mut self.outcome.findings);
        let (account, limit) = request.account(policy);
        let meter = if request.is_public() {
            Meter::PublicCalls
        } else {
            findings.judge(self.proxy.open_calls.check_room(&account, policy.limits().open_calls.get()), policy)?;
            Meter::Calls
        };
        let allowance = self.proxy.store.take(meter, &account, limit).await?;
        request.limit(allowance, policy, findings)
    }

    async fn read_body(&mut self, charge: &mut Charge, seat: &Seat) -> Result<Bytes, Verdict> {
        let (limits, since) = (self.policy.limits(), Instant::now());
        let body = select! {
            biased;
            body = self.downstream.read_body(limits.body_bytes.get() as usize, |bytes| charge.set(bytes)) => body,
            refusal = seat.evicted() => Err(refusal.into()),
            () = sleep(limits.body_time()) => Err(Refusal::from(Reason::RequestTimeout).fixed_by("raise limits.body_seconds").into()),
        };
        self.outcome.waited_since(since);
        body
    }
}
