//! The rights that an open call rests on. A reload that takes one of them ends the call.

use std::sync::Arc;

use jiff::Timestamp;

use super::request::Call;
use crate::a2a::route::path_of;
use crate::check::{Policy, endpoint};
use crate::config::{Config, Permissions};
use crate::refusal::{Reason, Refusal};

#[derive(Clone)]
pub struct Rights {
    call: Arc<Call>,
    /// It names a task or a context that is not known to be its caller's, or lists them all.
    reaches_others: bool,
    unmasked: Unmasked,
    /// As the newest settings have it.
    pub sees_all_tasks: bool,
}

pub fn sees_all_tasks(permissions: &Permissions, config: &Config) -> bool {
    permissions.sees_all_tasks || !config.checks_ownership()
}

/// What redaction lets through to one caller and not to all.
#[derive(Clone)]
pub enum Unmasked {
    Everything,
    Rules(Vec<String>),
}

impl Unmasked {
    pub fn of(permissions: &Permissions, config: &Config) -> Self {
        if permissions.sees_secrets || !config.settings.redaction.enabled {
            return Self::Everything;
        }
        Self::Rules(permissions.disabled_rules.clone())
    }

    /// Whether some of it is masked for a caller with these permissions.
    pub fn has_lapsed(&self, permissions: &Permissions, policy: &Policy) -> bool {
        policy.redactor_for(permissions).is_some_and(|redactor| match self {
            Self::Everything => true,
            Self::Rules(ids) => ids.iter().any(|id| redactor.rule_ids().any(|on| **on == **id)),
        })
    }
}

impl Rights {
    /// `None` for a stranger, who has none to lose.
    pub fn of(call: &Arc<Call>, reaches_others: bool, config: &Config) -> Option<Self> {
        let permissions = &call.caller.as_ref()?.permissions;
        let sees_all_tasks = sees_all_tasks(permissions, config);
        Some(Self {
            call: call.clone(),
            reaches_others: reaches_others && sees_all_tasks,
            unmasked: Unmasked::of(permissions, config),
            sees_all_tasks,
        })
    }

    pub fn recheck(&mut self, policy: &Policy, now: Timestamp) -> Result<(), Refusal> {
        let (call, config) = (&*self.call, &policy.config);
        let Some(caller) = &call.caller else { return Ok(()) };
        caller.recheck(policy, now)?;
        let permissions = caller.permissions_under(config);
        if !permissions.allows(call.operation) {
            return Err(Reason::OperationNotAllowed.into());
        }
        endpoint::check_peer(&call.route, path_of(&call.head.target), permissions)?;
        self.sees_all_tasks = sees_all_tasks(permissions, config);
        if self.reaches_others && !self.sees_all_tasks {
            return Err(Reason::TaskNotFound.into());
        }
        if self.unmasked.has_lapsed(permissions, policy) {
            return Err(Refusal::from(Reason::OperationNotAllowed)
                .saying("The operator has changed what this peer may see. Call again.")
                .fixed_by("none is needed; redaction began to apply during the call"));
        }
        Ok(())
    }
}
