//! The settings, with their rules compiled and their keys parsed.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;

use super::Caller;
use super::certificate::ClientCa;
use super::jwt::JwtCheck;
use super::screen::Screen;
use crate::config::screening::{Mode, Screening};
use crate::config::{Config, Limits, Observed, Permissions};
use crate::refusal::Reason;
use crate::rewrite::redact::Redactor;
use crate::rewrite::signing::CardSigner;
use crate::tls::{self, ListenerTls};

pub struct Policy {
    pub config: Config,
    pub redactor: Arc<Redactor>,
    pub tls: Option<ListenerTls>,
    pub jwt: JwtCheck,
    pub card_signer: Option<CardSigner>,
    pub(super) client_ca: Option<ClientCa>,
    pub screen: Screen,
    /// For the peers that have rules off, by those rules.
    peer_redactors: HashMap<Vec<String>, Arc<Redactor>>,
}

impl Policy {
    pub fn new(config: Config) -> Result<Self, String> {
        let files = &config.key_files;
        // These are used later, and a bad one must stop the start.
        for ca in [&files.agent_ca, &files.classifier_ca].into_iter().flatten() {
            tls::trusting(Some(ca))?;
        }
        let redactor = Redactor::new(&config.settings.redaction, &config.credentials.secrets)?;
        let peers = config.credentials.peers.values().map(|peer| &peer.permissions);
        let lists = peers.clone().map(|peer| &peer.disabled_rules).filter(|ids| !ids.is_empty());
        // A peer's own setting holds even where screening is off for the others.
        let screening = &config.settings.screening;
        let enabled = screening.enabled || peers.clone().any(|peer| peer.screening != Mode::Off);
        Ok(Self {
            peer_redactors: lists.map(|ids| (ids.clone(), redactor.without(ids).into())).collect(),
            redactor: redactor.into(),
            screen: Screen::new(&Screening { enabled, ..screening.clone() })?,
            tls: ListenerTls::new(files)?,
            client_ca: files.client_ca.as_ref().map(tls::client_verifier).transpose()?,
            jwt: JwtCheck::new(&config)?,
            card_signer: CardSigner::new(&config)?,
            config,
        })
    }

    pub fn warnings(&self, now: Timestamp) -> Vec<String> {
        let expired = self.tls.as_ref().map(|tls| tls.expires).filter(|expires| *expires <= now);
        let expired = expired.map(|time| format!("tls.certificate expired at {time}. Renew it, and reload"));
        self.config.warnings().into_iter().chain(expired).collect()
    }

    /// Strangers have the default ones.
    pub fn permissions_of<'a>(&'a self, caller: Option<&'a Caller>) -> &'a Permissions {
        caller.map_or(&self.config.credentials.default_permissions, |caller| &caller.permissions)
    }

    /// `None` if nothing is masked for such a caller.
    pub fn redactor_for(&self, permissions: &Permissions) -> Option<&Arc<Redactor>> {
        let redacts = self.config.settings.redaction.enabled && !permissions.sees_secrets;
        redacts.then(|| self.peer_redactors.get(&permissions.disabled_rules).unwrap_or(&self.redactor))
    }

    pub fn tls_on(&self, listener: std::net::SocketAddr) -> Option<&ListenerTls> {
        self.tls.as_ref().filter(|_| self.config.settings.speaks_tls(listener))
    }

    pub fn limits(&self) -> &Limits {
        &self.config.settings.limits
    }

    pub fn observes(&self, reason: Reason) -> bool {
        self.config.settings.observe.contains(&Observed(reason))
    }
}
