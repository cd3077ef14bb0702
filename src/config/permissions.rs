//! What a caller may do, worked out once from its entry, its kind's entry and the defaults.

use std::sync::Arc;

use super::screening::Mode;
use super::settings::{PeerSettings, Settings};
use super::values::Allowed;
use super::{Endpoint, Secret};
use crate::a2a::Operation;

const READS_PER_MINUTE: u32 = 1200;

#[derive(Debug, Default)]
pub struct Permissions {
    /// `None` leaves it to `[auth]`.
    pub trusted: Option<bool>,
    pub calls_per_minute: u32,
    /// `None` if `calls_per_minute` covers reads too.
    pub reads_per_minute: Option<u32>,
    /// The operator set the limit on reads, so a peer's own `calls_per_minute` does not replace it.
    are_reads_set: bool,
    /// `None` allows all.
    pub endpoints: Option<Vec<Endpoint>>,
    /// `None` allows all.
    operations: Option<Vec<Allowed>>,
    /// Owns its tasks in its place. The prefix `owner:` keeps it apart from every identity.
    pub owner: Option<Arc<str>>,
    pub sees_all_tasks: bool,
    pub sees_secrets: bool,
    pub screening: Mode,
    /// What an entry below this one gets, unless it says otherwise. It is never milder than the default.
    inherited_screening: Mode,
    /// Screening and redaction rules that are off for this caller alone.
    pub disabled_rules: Vec<String>,
    /// What the agent is sent for this caller.
    pub agent_token: Option<Secret>,
}

impl Permissions {
    /// For a caller with no entry.
    pub(super) fn defaults(settings: &Settings, agent_token: Option<Secret>) -> Self {
        let limits = &settings.limits;
        let default_reads = limits.calls_per_minute.given().is_none().then_some(READS_PER_MINUTE);
        Self {
            calls_per_minute: limits.calls_per_minute.get(),
            reads_per_minute: limits.reads_per_minute.map(Into::into).or(default_reads),
            are_reads_set: limits.reads_per_minute.is_some(),
            screening: Mode::default_of(settings),
            inherited_screening: Mode::default_of(settings),
            agent_token,
            ..Self::default()
        }
    }

    /// An entry that sets one thing must not lift the limits that it inherits. Exemptions are never inherited.
    pub(super) fn inheriting(inherited: &Self, own: &PeerSettings, own_agent_token: Option<Secret>) -> Self {
        let keeps_reads_apart = inherited.are_reads_set || own.calls_per_minute.is_none();
        Self {
            trusted: own.trusted.or(inherited.trusted),
            calls_per_minute: own.calls_per_minute.map_or(inherited.calls_per_minute, Into::into),
            reads_per_minute: if keeps_reads_apart { inherited.reads_per_minute } else { None },
            are_reads_set: inherited.are_reads_set,
            endpoints: own.endpoints.clone().or_else(|| inherited.endpoints.clone()),
            operations: own.operations.clone().or_else(|| inherited.operations.clone()),
            owner: own.owner.as_ref().map(|name| format!("owner:{name}").into()).or_else(|| inherited.owner.clone()),
            sees_all_tasks: own.sees_all_tasks,
            sees_secrets: own.sees_secrets,
            screening: own.screening.unwrap_or(inherited.inherited_screening),
            inherited_screening: inherited.inherited_screening.max(own.screening.unwrap_or(Mode::Off)),
            disabled_rules: own.disabled_rules.clone(),
            agent_token: own_agent_token.or_else(|| inherited.agent_token.clone()),
        }
    }

    pub fn allows(&self, operation: Operation) -> bool {
        operation.is_public() || self.operations.as_ref().is_none_or(|allowed| allowed.contains(&Allowed(operation)))
    }
}
