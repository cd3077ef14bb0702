//! Which allowance a request draws on. A JSON-RPC call shows that only once its body is read.

use super::exchange::Exchange;
use crate::a2a::Operation;
use crate::check::{Allowance, Caller};
use crate::observe::{Served, Stop};
use crate::refusal::{Reason, Refusal};
use crate::store::{Meter, Store, Unavailable};

/// A caller with no allowance left may send this much, since it could be a cancel.
pub const SMALL_BODY: usize = 16 << 10;
const SPARE_CANCELS: u32 = 60;

#[derive(Clone, Copy)]
struct Quota {
    meter: Meter,
    per_minute: u32,
}

impl Quota {
    fn for_work(caller: &Caller) -> Self {
        Self { meter: Meter::Calls, per_minute: caller.permissions.calls_per_minute }
    }

    fn for_reads(caller: &Caller) -> Self {
        let own = |per_minute| Self { meter: Meter::Reads, per_minute };
        caller.permissions.reads_per_minute.map_or(Self::for_work(caller), own)
    }

    async fn take(self, caller: &Caller, store: &dyn Store) -> Result<Allowance, Unavailable> {
        store.take(self.meter, &caller.account(), self.per_minute).await
    }

    async fn peek(self, caller: &Caller, store: &dyn Store) -> Result<Allowance, Unavailable> {
        store.peek(self.meter, &caller.account(), self.per_minute).await
    }

    fn verdict(self, allowance: Allowance) -> Result<(), Refusal> {
        allowance.or_refuse(Reason::RateLimited).map_err(|refusal| match self.meter {
            Meter::Reads => refusal.fixed_by("raise limits.reads_per_minute"),
            _ => refusal,
        })
    }
}

/// Counts the call against the allowance for its operation.
pub async fn pay(operation: Operation, caller: &Caller, exchange: &mut Exchange<'_>) -> Result<(), Refusal> {
    let store = &*exchange.guard.store;
    let quota = if operation.starts_work() { Quota::for_work(caller) } else { Quota::for_reads(caller) };
    let mut allowance = quota.take(caller, store).await?;
    if allowance != Allowance::Granted && operation == Operation::CancelTask {
        let spare = Quota { meter: Meter::Cancels, per_minute: SPARE_CANCELS };
        if spare.take(caller, store).await? == Allowance::Granted {
            allowance = Allowance::Granted;
        }
    }
    exchange.judge(quota.verdict(allowance))
}

/// For what is costly before the operation is known: a large body, or a look at the agent's cards.
pub async fn check_any_left(caller: &Caller, exchange: &mut Exchange<'_>) -> Result<(), Refusal> {
    let store = &*exchange.guard.store;
    let (work, reads) = (Quota::for_work(caller), Quota::for_reads(caller));
    let allowance = work.peek(caller, store).await?;
    if allowance != Allowance::Granted && reads.peek(caller, store).await? == Allowance::Granted {
        return Ok(());
    }
    exchange.judge(work.verdict(allowance))
}

/// A request that ends before it has paid counts as a read, so that bad ones are not free.
pub async fn settle(result: Result<Served, Stop>, exchange: &mut Exchange<'_>) -> Result<Served, Stop> {
    let Some(caller) = exchange.unpaid_caller.take() else { return result };
    let quota = Quota::for_reads(&caller);
    let Ok(allowance) = quota.take(&caller, &*exchange.guard.store).await else { return result };
    if matches!(&result, Err(Stop::Refused(refusal)) if refusal.reason != Reason::RateLimited) {
        exchange.judge(quota.verdict(allowance))?;
    }
    result
}
