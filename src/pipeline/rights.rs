//! The rights that an open call rests on. A reload that takes one of them ends the call.

use std::sync::Arc;

use jiff::Timestamp;

use super::request::Call;
use crate::a2a::route::path_of;
use crate::check::{Policy, endpoint};
use crate::config::{Config, Permissions};
use crate::refusal::{Reason, Refusal};

pub struct Rights {
    call: Arc<Call>,
    /// It names a task or a context that is not known to be its caller's, or lists them all.
    reaches_others: bool,
    sees_secrets: bool,
    /// As the newest settings have it.
    pub sees_all_tasks: bool,
}

fn sees_all_tasks(permissions: &Permissions, config: &Config) -> bool {
    permissions.sees_all_tasks || !config.checks_ownership()
}

fn sees_secrets(permissions: &Permissions, config: &Config) -> bool {
    permissions.sees_secrets || !config.settings.redaction.enabled
}

impl Rights {
    /// `None` for a stranger, who has none to lose.
    pub fn of(call: &Arc<Call>, reaches_others: bool, config: &Config) -> Option<Self> {
        let permissions = &call.caller.as_ref()?.permissions;
        let sees_all_tasks = sees_all_tasks(permissions, config);
        Some(Self {
            call: call.clone(),
            reaches_others: reaches_others && sees_all_tasks,
            sees_secrets: sees_secrets(permissions, config),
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
        if self.sees_secrets && !sees_secrets(permissions, config) {
            return Err(Refusal::from(Reason::OperationNotAllowed)
                .saying("The operator has changed what this peer may see. Call again.")
                .fixed_by("none is needed; redaction began to apply during the call"));
        }
        Ok(())
    }
}
