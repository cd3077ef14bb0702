//! What a caller may do, worked out once from its entry, its kind's entry and the defaults.

use std::sync::Arc;

use super::Secret;
use super::settings::{PeerSettings, Settings};
use super::values::Allowed;
use crate::a2a::Operation;

#[derive(Debug, Default)]
pub struct Permissions {
    /// `None` leaves it to `[auth]`.
    pub trusted: Option<bool>,
    pub calls_per_minute: u32,
    /// `None` allows all.
    operations: Option<Vec<Allowed>>,
    /// Owns its tasks in its place. The prefix `owner:` keeps it apart from every identity.
    pub owner: Option<Arc<str>>,
    pub sees_all_tasks: bool,
    pub sees_secrets: bool,
    /// What the agent is sent for this caller.
    pub agent_token: Option<Secret>,
}

impl Permissions {
    /// For a caller with no entry.
    pub(super) fn defaults(settings: &Settings, agent_token: Option<Secret>) -> Self {
        Self { calls_per_minute: settings.limits.calls_per_minute.get(), agent_token, ..Self::default() }
    }

    /// An entry that sets one thing must not lift the limits that it inherits. Exemptions are never inherited.
    pub(super) fn inheriting(inherited: &Self, own: &PeerSettings, own_agent_token: Option<Secret>) -> Self {
        Self {
            trusted: own.trusted.or(inherited.trusted),
            calls_per_minute: own.calls_per_minute.map_or(inherited.calls_per_minute, Into::into),
            operations: own.operations.clone().or_else(|| inherited.operations.clone()),
            owner: own.owner.as_ref().map(|name| format!("owner:{name}").into()).or_else(|| inherited.owner.clone()),
            sees_all_tasks: own.sees_all_tasks,
            sees_secrets: own.sees_secrets,
            agent_token: own_agent_token.or_else(|| inherited.agent_token.clone()),
        }
    }

    pub fn allows(&self, operation: Operation) -> bool {
        operation.is_public() || self.operations.as_ref().is_none_or(|allowed| allowed.contains(&Allowed(operation)))
    }
}
