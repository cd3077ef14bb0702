//! A task and its context belong to the peer that created them.

use std::sync::Arc;

use super::Caller;
use crate::config::Config;
use crate::refusal::{Reason, Refusal};

/// Whether `caller` may reach what is recorded as `owner`'s.
pub fn may_reach(caller: &Caller, owner: Option<&Arc<str>>, config: &Config) -> bool {
    caller.permissions.sees_all_tasks || owner.map_or(config.credentials.has_one_owner, |owner| owner == caller.owner())
}

/// Tasks from before the first token have no owner, and were local callers'. A list must not show them all: a peer's
/// task has no owner either until the agent answers.
pub fn may_name(caller: &Caller, owner: Option<&Arc<str>>, config: &Config) -> bool {
    may_reach(caller, owner, config) || (owner.is_none() && caller.is_local())
}

pub fn check_new_context(caller: &Caller, config: &Config) -> Result<(), Refusal> {
    require(config.settings.ownership.callers_choose_context_ids || caller.permissions.sees_all_tasks)
        .map_err(|refusal| refusal.fixed_by("set ownership.callers_choose_context_ids = true"))
}

/// The same refusal for a foreign id as for an unknown one, so that it does not show which exist.
pub fn require(is_reachable: bool) -> Result<(), Refusal> {
    if is_reachable { Ok(()) } else { Err(Reason::TaskNotFound.into()) }
}
