//! The settings, with their rules compiled.

use super::screen::Screen;
use crate::config::{Config, Limits, Observed};
use crate::refusal::Reason;
use crate::rewrite::redact::Redactor;

pub struct Policy {
    pub config: Config,
    pub redactor: Redactor,
    pub(super) screen: Screen,
}

impl Policy {
    pub fn new(config: Config) -> Result<Self, String> {
        let redactor = Redactor::new(&config.settings.redaction, &config.credentials.secrets)?;
        let screen = Screen::new(&config.settings.screening)?;
        Ok(Self { config, redactor, screen })
    }

    pub fn limits(&self) -> &Limits {
        &self.config.settings.limits
    }

    pub fn observes(&self, reason: Reason) -> bool {
        self.config.settings.observe.contains(&Observed(reason))
    }
}
