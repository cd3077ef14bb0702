//! One identity provider: its settings, its keys, and the tokens that they have verified.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::claims::Claims;
use super::token::Token;
use super::{KeySet, NO_SETTING, Rejection, invalid};
use crate::config::{IssuerFiles, Jwt, KeyFile, KeySource, TokenDigest};
use crate::refusal::{Reason, Refusal};
use crate::tls;

const MAX_REMEMBERED: usize = 4096;

#[derive(Default)]
struct Keys {
    /// `None` until the provider has answered.
    set: Option<Arc<KeySet>>,
    /// Tokens that these keys have signed. A signature costs far more than the rest of a request.
    verified: HashMap<TokenDigest, Claims>,
}

pub struct Issuer {
    pub settings: Jwt,
    pub source: KeySource,
    pub ca: Option<KeyFile>,
    keys: Mutex<Keys>,
}

impl Issuer {
    /// How soon a fetch is tried again while there are no keys.
    pub const RETRY_SECONDS: u32 = 5;

    pub(super) fn new(settings: &Jwt, files: &IssuerFiles) -> Result<Self, String> {
        // It is used later, and a bad one must stop the start.
        files.ca.as_ref().map(|ca| tls::client_config(Some(ca))).transpose()?;
        let source = settings.key_source()?;
        let issuer = Self { settings: settings.clone(), source, ca: files.ca.clone(), keys: Mutex::default() };
        if let Some(file) = &files.jwks {
            let keys = KeySet::parse(file.text.expose().as_bytes());
            issuer.set_keys(keys.map_err(|error| format!("{}: {error}", file.name))?.into());
        }
        Ok(issuer)
    }

    pub fn keys(&self) -> Option<Arc<KeySet>> {
        self.keys.lock().set.clone()
    }

    pub fn set_keys(&self, set: Arc<KeySet>) {
        *self.keys.lock() = Keys { set: Some(set), verified: HashMap::new() };
    }

    pub(super) fn remembered(&self, digest: TokenDigest) -> Option<Claims> {
        self.keys.lock().verified.get(&digest).cloned()
    }

    /// For a token that names this issuer and its audience.
    pub(super) fn verify(self: &Arc<Self>, token: &Token<'_>, digest: TokenDigest) -> Result<Claims, Rejection> {
        let lacking = |refusal| Rejection { refusal, lacking_keys: vec![self.clone()] };
        let unavailable = || Refusal::from(Reason::KeysUnavailable).about(&self.settings.issuer.0);
        let set = self.keys().ok_or_else(|| lacking(unavailable().retry_after(Self::RETRY_SECONDS)))?;
        if !set.have_signed(token) {
            return Err(match &token.key_id {
                Some(id) if set.knows(id) => invalid("the JWT's signature is wrong", NO_SETTING).into(),
                _ => lacking(invalid("no known key has signed the JWT", "check where [jwt] takes its keys from")),
            });
        }
        let claims = Claims::read(&token.payload, &self.settings)?;
        let mut keys = self.keys.lock();
        if keys.verified.len() >= MAX_REMEMBERED {
            keys.verified.clear();
        }
        // The keys may have been replaced meanwhile.
        if keys.set.as_ref().is_some_and(|current| Arc::ptr_eq(current, &set)) {
            keys.verified.insert(digest, claims.clone());
        }
        Ok(claims)
    }
}
