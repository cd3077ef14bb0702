//! The settings, with their rules compiled and their keys parsed.

use std::sync::Arc;

use jiff::Timestamp;

use super::certificate::ClientCa;
use super::jwt::JwtCheck;
use super::screen::Screen;
use crate::config::{Config, Limits, Observed};
use crate::refusal::Reason;
use crate::rewrite::redact::Redactor;
use crate::tls::{self, ListenerTls};

pub struct Policy {
    pub config: Config,
    pub redactor: Arc<Redactor>,
    pub tls: Option<ListenerTls>,
    pub jwt: JwtCheck,
    pub(super) client_ca: Option<ClientCa>,
    pub(super) screen: Screen,
}

impl Policy {
    pub fn new(config: Config) -> Result<Self, String> {
        let files = &config.key_files;
        // It is used later, and a bad one must stop the start.
        if let Some(ca) = &files.agent_ca {
            tls::trusting(Some(ca))?;
        }
        Ok(Self {
            redactor: Redactor::new(&config.settings.redaction, &config.credentials.secrets)?.into(),
            screen: Screen::new(&config.settings.screening)?,
            tls: ListenerTls::new(files)?,
            client_ca: files.client_ca.as_ref().map(tls::client_verifier).transpose()?,
            jwt: JwtCheck::new(&config)?,
            config,
        })
    }

    pub fn warnings(&self, now: Timestamp) -> Vec<String> {
        let expired = self.tls.as_ref().map(|tls| tls.expires).filter(|expires| *expires <= now);
        let expired = expired.map(|time| format!("tls.certificate expired at {time}. Renew it, and reload"));
        self.config.warnings().into_iter().chain(expired).collect()
    }

    pub fn limits(&self) -> &Limits {
        &self.config.settings.limits
    }

    pub fn observes(&self, reason: Reason) -> bool {
        self.config.settings.observe.contains(&Observed(reason))
    }
}
