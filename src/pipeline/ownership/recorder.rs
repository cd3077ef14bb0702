//! What a reply teaches the store, and whether its caller may see it.

use std::sync::Arc;

use super::names::{self, Name};
use crate::a2a::json::Value;
use crate::a2a::reply::{Ids, Payload};
use crate::a2a::{Operation, task};
use crate::check::Caller;
use crate::check::ownership::require;
use crate::config::Config;
use crate::pipeline::request::{Admitted, Call};
use crate::refusal::Refusal;
use crate::store::{Key, Store};

/// Records the ids in a reply, or in the events of a stream, before the caller can see them.
pub struct Recorder {
    /// `None` where owners are not kept.
    owner: Option<Arc<str>>,
    /// The reply's task becomes the caller's, if it is nobody's.
    claims: bool,
    /// The reply may hold another's task.
    is_unfiltered: bool,
    /// If it does, it is withheld.
    checks: bool,
    counts_turns: bool,
    owes_first_turn: bool,
    last: Ids,
}

impl Recorder {
    /// `None` if there is nothing to record or to check.
    pub fn new(admitted: &Admitted, config: &Config) -> Option<Self> {
        let Call { operation, references, caller, .. } = &**admitted.call();
        let is_filtered = admitted.listing().is_some();
        let counts_turns = operation.sends_message() && config.settings.limits.turns_per_context.is_some();
        let owes_first_turn = counts_turns && references.task.is_none() && references.context.is_none();
        let recorder = Self::of_owners(*operation, caller.as_ref(), is_filtered, config);
        (recorder.is_unfiltered || counts_turns).then_some(Self { counts_turns, owes_first_turn, ..recorder })
    }

    /// For the notifications that a call asked for. Its reply counts its turn.
    pub fn for_notifications(operation: Operation, caller: &Caller, config: &Config) -> Option<Self> {
        Some(Self::of_owners(operation, Some(caller), false, config)).filter(|recorder| recorder.is_unfiltered)
    }

    fn of_owners(operation: Operation, caller: Option<&Caller>, is_filtered: bool, config: &Config) -> Self {
        let caller = caller.filter(|_| config.checks_ownership());
        let sees_all = caller.is_some_and(|caller| caller.permissions.sees_all_tasks);
        // Looking at a task renews it for its owner, and does not make it the onlooker's.
        let claims = caller.is_some() && (operation.sends_message() || (operation.acts_on_one_task() && !sees_all));
        Self {
            owner: caller.map(|caller| caller.owner().clone()),
            claims,
            is_unfiltered: caller.is_some() && !is_filtered && operation != Operation::Card,
            checks: false,
            counts_turns: false,
            owes_first_turn: false,
            last: Ids::default(),
        }
    }

    /// A reload can change `sees_all_tasks` in the middle of a stream.
    pub async fn record(&mut self, reply: Value<'_>, sees_all_tasks: bool, store: &dyn Store) -> Result<(), Refusal> {
        let checks = self.is_unfiltered && !sees_all_tasks;
        if checks != self.checks {
            self.checks = checks;
            self.last = Ids::default();
        }
        let ids = Payload::of(reply).ids();
        if self.checks {
            // A claim shows who holds the reply's own task, so that one needs no lookup.
            let is_settled = |id: &str| {
                self.last.task.as_deref() == Some(id)
                    || (self.claims && ids.task.as_deref() == Some(id) && Name::task_owner(id).is_plain())
            };
            let held = task::held_ids(reply);
            let unsettled: Vec<_> = held.iter().filter(|id| !is_settled(id)).map(|id| Name::task_owner(id)).collect();
            let owners = names::lookup(&unsettled, self.owner.as_deref().unwrap_or_default(), store).await?;
            self.check(owners.iter().flatten())?;
        }
        if ids == self.last || ids == Ids::default() {
            return Ok(());
        }
        self.store(&ids, store).await?;
        self.last = ids;
        Ok(())
    }

    fn check<'o>(&self, mut owners: impl Iterator<Item = &'o Arc<str>>) -> Result<(), Refusal> {
        require(!self.checks || owners.all(|owner| Some(owner) == self.owner.as_ref())).map_err(|refusal| {
            refusal.fixed_by("the agent answered with another peer's task; peers.NAME.sees_all_tasks exempts a peer")
        })
    }

    async fn store(&mut self, ids: &Ids, store: &dyn Store) -> Result<(), Refusal> {
        let (task, context) = (ids.task.as_deref(), ids.context.as_deref());
        let mut records: Vec<(Key, Arc<str>)> = Vec::new();
        let mut task_records = 0;
        if let Some(owner) = self.owner.as_ref().filter(|_| self.claims) {
            records.extend(owner_records(task.map(Name::task_owner), owner, store).await?);
            task_records = records.len();
            records.extend(owner_records(context.map(Name::context_owner), owner, store).await?);
        }
        if let Some((task, context)) = task.zip(context).filter(|_| self.counts_turns) {
            records.extend(Name::context_of_task(task).keys_to_write().into_iter().map(|key| (key, context.into())));
        }
        if !records.is_empty() {
            self.check(store.claim(&records).await?.iter().take(task_records))?;
        }
        if let Some(context) = context.or(task)
            && std::mem::take(&mut self.owes_first_turn)
        {
            store.take_turn(Name::turns(context).key_in(store).await?, u32::MAX).await?;
        }
        Ok(())
    }
}

/// The records that make `name` the owner's. One that is another's under some spelling stays theirs under all.
async fn owner_records(
    name: Option<Name<'_>>,
    owner: &Arc<str>,
    store: &dyn Store,
) -> Result<Vec<(Key, Arc<str>)>, Refusal> {
    let Some(name) = name else { return Ok(Vec::new()) };
    let holder = if name.is_plain() { None } else { names::lookup(&[name], owner, store).await?.pop().flatten() };
    let holder = holder.as_ref().unwrap_or(owner);
    Ok(name.keys_to_write().into_iter().map(|key| (key, holder.clone())).collect())
}
