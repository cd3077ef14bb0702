//! A token from an identity provider as the credential.

mod keys;

use std::collections::HashMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{AlgorithmFamily, Validation};
pub use keys::KeySet;
use parking_lot::Mutex;
use serde_json::Value;

use super::identity::ExternalIdentity;
use crate::config::{Config, Identity, Jwt, KeySource, TokenDigest};
use crate::refusal::{Reason, Refusal};

const MAX_REMEMBERED: usize = 4096;

#[derive(Clone)]
pub(super) struct Claims {
    pub external: ExternalIdentity,
    pub has_scopes: bool,
    not_before: Timestamp,
}

pub struct Rejection {
    pub refusal: Refusal,
    /// Newer keys from the provider might verify it.
    pub lacks_key: bool,
    /// False while there are no keys to judge it by.
    pub is_wrong: bool,
}

/// `cause` is for the operator's log.
fn rejected(cause: &'static str, fix: &'static str) -> Rejection {
    Rejection {
        refusal: Refusal::from(Reason::TokenInvalid).about(cause).fixed_by(fix),
        lacks_key: false,
        is_wrong: true,
    }
}

#[derive(Default)]
struct Keys {
    /// `None` until the provider has answered.
    set: Option<Arc<KeySet>>,
    /// Tokens that these keys have signed. A signature costs far more than the rest of a request.
    verified: HashMap<TokenDigest, Claims>,
}

pub struct JwtCheck {
    pub settings: Jwt,
    pub source: KeySource,
    keys: Mutex<Keys>,
}

impl JwtCheck {
    pub(super) fn new(config: &Config) -> Result<Option<Self>, String> {
        let Some(settings) = config.settings.jwt.clone() else { return Ok(None) };
        let check = Self { source: settings.key_source()?, settings, keys: Mutex::default() };
        if let Some(file) = &config.key_files.jwks {
            let keys = KeySet::parse(file.text.expose().as_bytes());
            check.set_keys(keys.map_err(|error| format!("{}: {error}", file.name))?.into());
        }
        Ok(Some(check))
    }

    pub fn keys(&self) -> Option<Arc<KeySet>> {
        self.keys.lock().set.clone()
    }

    pub fn set_keys(&self, set: Arc<KeySet>) {
        *self.keys.lock() = Keys { set: Some(set), verified: HashMap::new() };
    }

    /// Leaves the expiry to the caller, since an expired token still says whose it is.
    pub(super) fn verify(&self, token: &[u8], digest: TokenDigest, now: Timestamp) -> Result<Claims, Rejection> {
        let remembered = self.keys.lock().verified.get(&digest).cloned();
        let claims = remembered.map_or_else(|| self.verify_and_remember(token, digest), Ok)?;
        if now < claims.not_before {
            return Err(rejected("the JWT is not valid yet", "correct the clocks, or raise jwt.leeway_seconds"));
        }
        Ok(claims)
    }

    fn verify_and_remember(&self, token: &[u8], digest: TokenDigest) -> Result<Claims, Rejection> {
        let set = self.keys();
        let claims = self.read_claims(&self.signed_payload(token, set.as_deref())?)?;
        let mut keys = self.keys.lock();
        if keys.verified.len() >= MAX_REMEMBERED {
            keys.verified.clear();
        }
        // The keys may have been replaced meanwhile.
        if keys.set.as_ref().map(Arc::as_ptr) == set.as_ref().map(Arc::as_ptr) {
            keys.verified.insert(digest, claims.clone());
        }
        Ok(claims)
    }

    fn signed_payload(&self, token: &[u8], keys: Option<&KeySet>) -> Result<Value, Rejection> {
        const NO_SETTING: &str = "no setting allows this; the caller needs a token that the provider signed";
        let header = jsonwebtoken::decode_header(token)
            .map_err(|_| rejected("neither a known token nor a signed JWT", "give the caller a token or a JWT"))?;
        if AlgorithmFamily::Hmac.algorithms().contains(&header.alg) || header.crit.is_some() {
            return Err(rejected("the JWT has a symmetric algorithm or a critical extension", NO_SETTING));
        }
        let lacking = |cause| Rejection { lacks_key: true, ..rejected(cause, "check where [jwt] takes its keys from") };
        let keys = keys.ok_or_else(|| {
            let Rejection { refusal, .. } = lacking("the provider's keys have not been fetched yet");
            let refusal = refusal.saying("The guard cannot check this token yet. Try again shortly.");
            Rejection { refusal, lacks_key: true, is_wrong: false }
        })?;

        let mut validation = Validation::new(header.alg);
        validation.set_issuer(&[&self.settings.issuer]);
        validation.set_audience(&[&self.settings.audience]);
        validation.set_required_spec_claims(&["iss", "aud"]);
        // The library would read the clock.
        validation.validate_exp = false;
        for key in keys.fitting(&header) {
            match jsonwebtoken::decode(token, key, &validation).map_err(|error| error.into_kind()) {
                Ok(token) => return Ok(token.claims),
                Err(ErrorKind::InvalidIssuer) => {
                    return Err(rejected("the JWT has another issuer", "check jwt.issuer"));
                }
                Err(ErrorKind::InvalidAudience) => {
                    return Err(rejected("the JWT is for another audience", "check jwt.audience"));
                }
                Err(ErrorKind::MissingRequiredClaim(_)) => {
                    return Err(rejected("the JWT lacks iss or aud", "have the provider set both"));
                }
                Err(_) => {}
            }
        }
        Err(match &header.kid {
            Some(id) if keys.knows(id) => rejected("the JWT's signature is wrong", NO_SETTING),
            _ => lacking("no known key has signed the JWT"),
        })
    }

    fn read_claims(&self, payload: &Value) -> Result<Claims, Rejection> {
        let settings = &self.settings;
        let leeway = SignedDuration::from_secs(settings.leeway_seconds.into());
        let time = |claim: &Value| Timestamp::from_second(claim.as_f64()? as i64).ok();
        let expires = time(&payload["exp"]).and_then(|time| time.saturating_add(leeway).ok());
        let not_before = payload.get("nbf").map_or(Some(Timestamp::MIN), time);
        let (expires, not_before) = expires
            .zip(not_before.and_then(|time| time.saturating_sub(leeway).ok()))
            .ok_or_else(|| rejected("the JWT has no exp, or a bad time", "have the provider set exp, in seconds"))?;

        let name = payload[&settings.identity_claim.0].as_str();
        let identity = name
            .and_then(|name| Identity::external(Identity::JWT, name))
            .ok_or_else(|| rejected("the JWT names nobody", "set jwt.identity_claim to a claim that holds a name"))?;

        // Providers write `scope` or `scp`, as text with spaces or as a list.
        let scopes = [&payload["scope"], &payload["scp"]].into_iter().flat_map(|claim| {
            let listed = claim.as_array().into_iter().flatten().filter_map(Value::as_str);
            listed.chain(claim.as_str().unwrap_or_default().split_ascii_whitespace())
        });
        let has_scopes = settings.required_scopes.iter().all(|required| scopes.clone().any(|scope| scope == required));
        Ok(Claims { external: ExternalIdentity { identity: identity.0.into(), expires }, has_scopes, not_before })
    }
}
