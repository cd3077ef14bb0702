//! A token from an identity provider as the credential.

mod claims;
mod issuer;
mod keys;
mod token;

use std::sync::Arc;

pub(super) use claims::{Claims, Shortfall};
pub use issuer::Issuer;
use jiff::Timestamp;
pub use keys::KeySet;
use token::Token;

use crate::config::{Config, TokenDigest};
use crate::refusal::{Reason, Refusal};

const NO_SETTING: &str = "no setting allows this; the caller needs a token that the provider signed";

pub struct Rejection {
    pub refusal: Refusal,
    /// Newer keys from one of these might verify it.
    pub lacking_keys: Vec<Arc<Issuer>>,
}

impl From<Refusal> for Rejection {
    fn from(refusal: Refusal) -> Self {
        Self { refusal, lacking_keys: Vec::new() }
    }
}

impl Rejection {
    /// False while there are no keys to judge it by.
    pub fn is_wrong(&self) -> bool {
        self.refusal.reason != Reason::KeysUnavailable
    }

    /// A token is not called wrong while one of its possible issuers has no keys.
    fn and(mut self, other: Self) -> Self {
        if !other.is_wrong() {
            self.refusal = other.refusal;
        }
        self.lacking_keys.extend(other.lacking_keys);
        self
    }
}

/// `cause` is for the operator's log.
pub(super) fn invalid(cause: &'static str, fix: &'static str) -> Refusal {
    Refusal::from(Reason::TokenInvalid).about(cause).fixed_by(fix)
}

pub struct JwtCheck {
    pub issuers: Vec<Arc<Issuer>>,
}

impl JwtCheck {
    pub(super) fn new(config: &Config) -> Result<Self, String> {
        let entries = config.settings.issuers().iter().zip(&config.key_files.issuers);
        let issuers = entries.map(|(settings, files)| Issuer::new(settings, files).map(Arc::new));
        Ok(Self { issuers: issuers.collect::<Result<_, _>>()? })
    }

    pub fn has_all_keys(&self) -> bool {
        self.issuers.iter().all(|issuer| issuer.keys().is_some())
    }

    /// A provider may be down just when the settings are reloaded.
    pub fn inherit_keys(&self, running: &Self) {
        for issuer in self.issuers.iter().filter(|issuer| issuer.keys().is_none()) {
            let has_same_source = |old: &&Arc<Issuer>| old.source == issuer.source;
            if let Some(keys) = running.issuers.iter().filter(has_same_source).find_map(|old| old.keys()) {
                issuer.set_keys(keys);
            }
        }
    }

    /// Leaves the expiry to the caller, since an expired token still says whose it is.
    pub(super) fn verify(&self, token: &[u8], digest: TokenDigest, now: Timestamp) -> Result<Claims, Rejection> {
        if self.issuers.is_empty() {
            return Err(Refusal::from(Reason::TokenInvalid).into());
        }
        let remembered = self.issuers.iter().find_map(|issuer| issuer.remembered(digest));
        let claims = remembered.map_or_else(|| self.verify_anew(&Token::read(token)?, digest), Ok)?;
        if now < claims.not_before {
            return Err(invalid("the JWT is not valid yet", "correct the clocks, or raise jwt.leeway_seconds").into());
        }
        Ok(claims)
    }

    /// Entries may share an issuer and differ only in their keys, as two Kubernetes clusters do.
    fn verify_anew(&self, token: &Token<'_>, digest: TokenDigest) -> Result<Claims, Rejection> {
        let mut named =
            self.issuers.iter().filter(|issuer| claims::is_from(&token.payload, &issuer.settings)).peekable();
        if named.peek().is_none() {
            return Err(invalid("the JWT has another issuer, or none", "check jwt.issuer").into());
        }
        let mut rejections = Vec::new();
        for issuer in named.filter(|issuer| claims::is_for(&token.payload, &issuer.settings)) {
            match issuer.verify(token, digest) {
                Ok(claims) => return Ok(claims),
                Err(rejection) => rejections.push(rejection),
            }
        }
        Err(rejections.into_iter().reduce(Rejection::and).unwrap_or_else(|| {
            invalid("the JWT is for another audience, or for none", "check jwt.audience and jwt.audience_claim").into()
        }))
    }
}
