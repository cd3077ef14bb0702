//! Owners and turns: what is asked of the store before a call, and what a reply teaches it.

use std::sync::Arc;

use crate::a2a::call::Names;
use crate::a2a::reply::Ids;
use crate::check::{Admitted, Call, Findings, Policy};
use crate::refusal::Refusal;
use crate::store::{Key, Store, Unavailable};

pub async fn authorize(
    store: &dyn Store,
    call: Call,
    policy: &Policy,
    findings: &mut Findings,
) -> Result<Admitted, Refusal> {
    let (tasks, context) = call.named(&policy.config);
    let keys: Vec<Key> = tasks.into_iter().map(Key::task_owner).chain(context.map(Key::context_owner)).collect();
    let owners = if keys.is_empty() { Vec::new() } else { store.lookup(&keys).await? };
    let mut authorized = call.authorize(&owners, policy, findings)?;

    if let Some((context, owner)) = authorized.claim() {
        let holders = store.claim(&[(Key::context_owner(context), owner.clone())]).await?;
        authorized.claimed(holders.first())?;
    }
    // The agent must not do work whose result cannot be recorded. An empty lookup fails while the store is down.
    let records_reply = policy.config.checks_ownership() || policy.limits().turns_per_context.is_some();
    if keys.is_empty() && records_reply && authorized.message().is_some() {
        store.lookup(&[]).await?;
    }
    let has_turn = match authorized.message().zip(policy.limits().turns_per_context) {
        Some((names, limit)) => take_turn(store, names, limit.get()).await?,
        None => true,
    };
    authorized.admit(has_turn, policy, findings)
}

async fn take_turn(store: &dyn Store, names: &Names, limit: u32) -> Result<bool, Unavailable> {
    // The task's real context comes first: some agents ignore the one that is given beside it.
    let recorded = match &names.task {
        Some(task) => store.lookup(&[Key::context_of_task(task)]).await?.pop().flatten(),
        None => None,
    };
    match recorded.as_deref().or(names.context.as_deref()).or(names.task.as_deref()) {
        Some(context) => store.take_turn(Key::turns(context), limit).await,
        // The agent opens a context. Its first turn is counted once its id is known.
        None => Ok(true),
    }
}

/// Records the ids in a reply, or in the events of a stream, before the caller can see them.
pub struct Learner<'l> {
    store: &'l dyn Store,
    owner: Option<Arc<str>>,
    counts_turns: bool,
    owes_first_turn: bool,
    last: Ids,
}

impl<'l> Learner<'l> {
    /// `None` if there is nothing to learn.
    pub fn new(store: &'l dyn Store, admitted: &Admitted, policy: &Policy) -> Option<Self> {
        let (operation, names) = (admitted.operation(), admitted.names());
        // Looking at a task renews it for its owner, and does not make it the onlooker's.
        let caller = admitted.caller().filter(|caller| {
            operation.sends_message() || (operation.acts_on_one_task() && !caller.peer.settings.sees_all_tasks)
        });
        let owner = caller.filter(|_| policy.config.checks_ownership()).map(|caller| caller.owner().clone());
        let counts_turns = operation.sends_message() && policy.limits().turns_per_context.is_some();
        let owes_first_turn = counts_turns && names.task.is_none() && names.context.is_none();
        (owner.is_some() || counts_turns).then(|| Self {
            store,
            owner,
            counts_turns,
            owes_first_turn,
            last: Ids::default(),
        })
    }

    pub async fn learn(&mut self, ids: Ids) -> Result<(), Unavailable> {
        if ids == self.last || ids == Ids::default() {
            return Ok(());
        }
        let (task, context) = (ids.task.as_deref(), ids.context.as_deref());
        let owned = task.map(Key::task_owner).into_iter().chain(context.map(Key::context_owner));
        let mut records: Vec<_> = owned.filter_map(|key| Some((key, self.owner.clone()?))).collect();
        if let Some((task, context)) = task.zip(context).filter(|_| self.counts_turns) {
            records.push((Key::context_of_task(task), context.into()));
        }
        if !records.is_empty() {
            self.store.claim(&records).await?;
        }
        if let Some(context) = context.or(task).filter(|_| std::mem::take(&mut self.owes_first_turn)) {
            self.store.take_turn(Key::turns(context), u32::MAX).await?;
        }
        self.last = ids;
        Ok(())
    }
}
