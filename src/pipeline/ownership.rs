//! Owners and turns: what is asked of the store before a call, and what a reply teaches it.

use std::sync::Arc;

use super::request::Call;
use crate::a2a::Operation;
use crate::a2a::call::References;
use crate::a2a::reply::Ids;
use crate::check::ownership::{check_new_context, may_reach, require};
use crate::config::Config;
use crate::refusal::{Reason, Refusal};
use crate::store::{Key, Store, Unavailable};

/// Refuses a call that names another's task or context. Says whether it opens a context that nobody has.
pub async fn check(store: &dyn Store, call: &Call, config: &Config) -> Result<bool, Refusal> {
    // A list is filtered instead.
    if !config.checks_ownership() || call.operation.is_public() || call.operation == Operation::ListTasks {
        return Ok(false);
    }
    let caller = call.caller.as_ref().ok_or(Reason::TaskNotFound)?;
    let References { task, other_tasks, context, .. } = &call.references;
    let tasks = task.iter().chain(other_tasks).map(|task| Key::task_owner(task));
    let keys: Vec<Key> = tasks.chain(context.as_deref().map(Key::context_owner)).collect();
    if keys.is_empty() {
        return Ok(false);
    }
    let mut owners = store.lookup(&keys).await?;
    let opens_context = context.is_some() && call.operation.sends_message() && owners.last() == Some(&None);
    if opens_context {
        owners.pop();
    }
    require(owners.iter().all(|owner| may_reach(caller, owner.as_ref(), config)))?;
    if opens_context {
        check_new_context(caller, config)?;
    }
    Ok(opens_context)
}

/// Another peer may have claimed the context since `check`.
pub async fn claim_context(store: &dyn Store, call: &Call) -> Result<(), Refusal> {
    let (context, caller) = call.references.context.as_ref().zip(call.caller.as_ref()).ok_or(Reason::TaskNotFound)?;
    let holders = store.claim(&[(Key::context_owner(context), caller.owner().clone())]).await?;
    require(holders.first() == Some(caller.owner()))
}

/// The agent must not do work whose result cannot be recorded.
pub async fn check_room(store: &dyn Store, call: &Call, config: &Config) -> Result<(), Unavailable> {
    let records_reply = config.checks_ownership() || config.settings.limits.turns_per_context.is_some();
    match &call.caller {
        Some(caller) if records_reply && call.references.task.is_none() => store.check_room(caller.owner()).await,
        _ => Ok(()),
    }
}

/// The inner error is the refusal, which may only be observed.
pub async fn take_turn(
    store: &dyn Store,
    references: &References,
    config: &Config,
) -> Result<Result<(), Refusal>, Unavailable> {
    let Some(limit) = config.settings.limits.turns_per_context else { return Ok(Ok(())) };
    // The task's real context comes first: some agents ignore the one that is given beside it.
    let recorded = match &references.task {
        Some(task) => store.lookup(&[Key::context_of_task(task)]).await?.pop().flatten(),
        None => None,
    };
    let has_turn = match recorded.as_deref().or(references.context.as_deref()).or(references.task.as_deref()) {
        Some(context) => store.take_turn(Key::turns(context), limit.get()).await?,
        // The agent opens a context. Its first turn is counted once its id is known.
        None => true,
    };
    Ok(if has_turn { Ok(()) } else { Err(Reason::TurnLimit.into()) })
}

/// Records the ids in a reply, or in the events of a stream, before the caller can see them.
pub struct Recorder {
    owner: Option<Arc<str>>,
    counts_turns: bool,
    owes_first_turn: bool,
    last: Ids,
}

impl Recorder {
    /// `None` if there is nothing to record.
    pub fn new(call: &Call, config: &Config) -> Option<Self> {
        let Call { operation, references, .. } = call;
        // Looking at a task renews it for its owner, and does not make it the onlooker's.
        let caller = call.caller.as_ref().filter(|caller| {
            operation.sends_message() || (operation.acts_on_one_task() && !caller.permissions.sees_all_tasks)
        });
        let owner = caller.filter(|_| config.checks_ownership()).map(|caller| caller.owner().clone());
        let counts_turns = operation.sends_message() && config.settings.limits.turns_per_context.is_some();
        let owes_first_turn = counts_turns && references.task.is_none() && references.context.is_none();
        (owner.is_some() || counts_turns).then(|| Self { owner, counts_turns, owes_first_turn, last: Ids::default() })
    }

    pub async fn record(&mut self, ids: Ids, store: &dyn Store) -> Result<(), Refusal> {
        if ids == self.last || ids == Ids::default() {
            return Ok(());
        }
        let (task, context) = (ids.task.as_deref(), ids.context.as_deref());
        let owned = task.map(Key::task_owner).into_iter().chain(context.map(Key::context_owner));
        let mut records: Vec<_> = owned.filter_map(|key| Some((key, self.owner.clone()?))).collect();
        if self.counts_turns {
            records.extend(task.zip(context).map(|(task, context)| (Key::context_of_task(task), context.into())));
        }
        if !records.is_empty() {
            store.claim(&records).await?;
        }
        if let Some(context) = context.or(task)
            && std::mem::take(&mut self.owes_first_turn)
        {
            store.take_turn(Key::turns(context), u32::MAX).await?;
        }
        self.last = ids;
        Ok(())
    }
}
