//! Owners and turns: what is asked of the store before a call, and what a reply teaches it.

mod adoption;
mod names;
mod recorder;

use std::sync::Arc;

pub use adoption::{AbandonedSends, OpenSend};
use names::Name;
pub use recorder::Recorder;

use super::request::Call;
use crate::a2a::Operation;
use crate::a2a::call::References;
use crate::check::Caller;
use crate::check::ownership::{check_new_context, may_name, require};
use crate::config::Config;
use crate::refusal::{Reason, Refusal};
use crate::store::{Store, Unavailable};

/// One spelling for all those of an id.
pub fn standard_id(id: &str) -> String {
    Name::standard(id)
}

/// The recorded owner of each task.
pub async fn owners_of(
    tasks: impl Iterator<Item = &str>,
    caller: &Caller,
    store: &dyn Store,
) -> Result<Vec<Option<Arc<str>>>, Unavailable> {
    let names: Vec<Name<'_>> = tasks.map(Name::task_owner).collect();
    names::lookup(&names, caller.owner(), store).await
}

#[derive(Clone, Copy)]
pub struct Reach {
    /// The call names a context that nobody has yet.
    pub opens_context: bool,
    /// It goes beyond what is known to be its caller's.
    pub reaches_others: bool,
}

/// Refuses a call that names another's task or context. `note_foreign` is told which task that is.
pub async fn check(
    store: &dyn Store,
    call: &Call,
    config: &Config,
    note_foreign: impl FnOnce(&str),
) -> Result<Reach, Refusal> {
    // A list is filtered instead.
    if !config.checks_ownership() || call.operation.is_public() || call.operation == Operation::ListTasks {
        return Ok(Reach { opens_context: false, reaches_others: !call.operation.is_public() });
    }
    let caller = call.caller.as_ref().ok_or(Reason::TaskNotFound)?;
    let References { task, other_tasks, possible_task, context, .. } = &call.references;
    let mut tasks = possible_task.iter().chain(task).chain(other_tasks);
    let task_names = tasks.clone().map(|task| Name::task_owner(task));
    let names: Vec<Name<'_>> = task_names.chain(context.as_deref().map(Name::context_owner)).collect();
    let mut owners = names::lookup(&names, caller.owner(), store).await?;
    // An id that no task has is the push config's own.
    if possible_task.is_some() && owners[0].is_none() {
        owners.remove(0);
        tasks.next();
    }
    let opens_context = context.is_some() && call.operation.sends_message() && owners.last() == Some(&None);
    if opens_context {
        owners.pop();
    }
    let foreign = owners.iter().position(|owner| !may_name(caller, owner.as_ref(), config));
    if let Some(task) = foreign.and_then(|place| tasks.nth(place)) {
        note_foreign(task);
    }
    require(foreign.is_none())?;
    if opens_context {
        check_new_context(caller, config)?;
    }
    let reaches_others = owners.iter().any(|owner| owner.as_ref() != Some(caller.owner()));
    Ok(Reach { opens_context, reaches_others })
}

/// Another peer may have claimed the context since `check`.
pub async fn claim_context(store: &dyn Store, call: &Call) -> Result<(), Refusal> {
    let (context, caller) = call.references.context.as_ref().zip(call.caller.as_ref()).ok_or(Reason::TaskNotFound)?;
    let keys = Name::context_owner(context).keys_to_write();
    let holders = store.claim(&keys.into_iter().map(|key| (key, caller.owner().clone())).collect::<Vec<_>>()).await?;
    require(holders.iter().all(|holder| holder == caller.owner()))
}

/// The agent must not do work whose result cannot be recorded.
pub async fn check_room(store: &dyn Store, call: &Call, config: &Config) -> Result<(), Unavailable> {
    let records_reply = config.checks_ownership() || config.settings.limits.turns_per_context.is_some();
    match &call.caller {
        Some(caller) if records_reply => store.check_room(caller.owner()).await,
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
        Some(task) => names::lookup(&[Name::context_of_task(task)], "", store).await?.pop().flatten(),
        None => None,
    };
    let has_turn = match recorded.as_deref().or(references.context.as_deref()).or(references.task.as_deref()) {
        Some(context) => store.take_turn(Name::turns(context).key_in(store).await?, limit.get()).await?,
        // The agent opens a context. Its first turn is counted once its id is known.
        None => true,
    };
    Ok(if has_turn { Ok(()) } else { Err(Reason::TurnLimit.into()) })
}
