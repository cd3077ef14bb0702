//! What a JWT says, as one issuer's settings read it.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::invalid;
use crate::check::identity::ExternalIdentity;
use crate::config::{Identity, Jwt};
use crate::refusal::{Reason, Refusal};

#[derive(Clone)]
pub(in crate::check) struct Claims {
    pub external: ExternalIdentity,
    /// Stands for all identities of its issuer.
    pub wildcard: Arc<str>,
    pub shortfall: Option<Shortfall>,
    /// The SHA-256 of the only client certificate that it may come with, in base64url.
    pub certificate: Option<Arc<str>>,
    pub(super) not_before: Timestamp,
}

/// Why a valid token is not trusted.
#[derive(Clone, Copy)]
pub(in crate::check) enum Shortfall {
    Scope,
    Claim,
}

impl From<Shortfall> for Refusal {
    fn from(shortfall: Shortfall) -> Self {
        let refusal = Self::from(Reason::PeerNotTrusted);
        match shortfall {
            Shortfall::Scope => refusal
                .saying("The token lacks a required scope. Ask the operator which scopes to request.")
                .fixed_by("grant the caller the scopes in jwt.required_scopes"),
            Shortfall::Claim => refusal
                .saying("The token lacks a required claim, such as a role. Ask the operator to grant it.")
                .fixed_by("have the provider give the caller what jwt.required_claims names"),
        }
    }
}

impl Claims {
    /// For a payload whose signature has been verified.
    pub(super) fn read(payload: &Value, settings: &Jwt) -> Result<Self, Refusal> {
        let leeway = SignedDuration::from_secs(settings.leeway_seconds.into());
        let time = |claim: &Value| Timestamp::from_second(claim.as_f64()? as i64).ok();
        let expires = time(&payload["exp"]).and_then(|time| time.saturating_add(leeway).ok());
        let not_before = payload.get("nbf").map_or(Some(Timestamp::MIN), time);
        let (expires, not_before) = expires
            .zip(not_before.and_then(|time| time.saturating_sub(leeway).ok()))
            .ok_or_else(|| invalid("the JWT has no exp, or a bad time", "have the provider set exp, in seconds"))?;

        let prefix = settings.prefix();
        let identity = (payload[&settings.identity_claim.0].as_str())
            .and_then(|name| Identity::external(&prefix, name))
            .ok_or_else(|| invalid("the JWT names nobody", "set jwt.identity_claim to a claim that holds a name"))?;
        Ok(Self {
            external: ExternalIdentity { identity: identity.0.into(), expires },
            wildcard: format!("{prefix}*").into(),
            shortfall: shortfall(payload, settings),
            certificate: payload.get("cnf").map(bound_certificate).transpose()?,
            not_before,
        })
    }
}

pub(super) fn is_from(payload: &Value, settings: &Jwt) -> bool {
    let issuer = settings.issuer.0.as_str();
    match payload.get("iss") {
        Some(claim) => names(claim, issuer),
        None => payload["sub"].as_str().is_some_and(|subject| is_spiffe_id_under(subject, issuer)),
    }
}

/// A JWT-SVID needs no `iss`, since its subject names its trust domain.
fn is_spiffe_id_under(subject: &str, issuer: &str) -> bool {
    let path = || {
        let base = issuer.strip_prefix("spiffe://")?.trim_end_matches('/');
        subject.strip_prefix("spiffe://")?.strip_prefix(base)?.strip_prefix('/')
    };
    path().is_some_and(|path| path.split('/').all(|segment| !matches!(segment, "" | "." | "..")))
}

pub(super) fn is_for(payload: &Value, settings: &Jwt) -> bool {
    settings.audience.iter().any(|audience| names(&payload[&settings.audience_claim.0], &audience.0))
}

/// A claim, or the items of one that is a list.
fn values(claim: &Value) -> &[Value] {
    claim.as_array().map_or(std::slice::from_ref(claim), Vec::as_slice)
}

fn names(claim: &Value, text: &str) -> bool {
    values(claim).iter().any(|value| value == text)
}

fn holds(claim: &Value, required: &toml::Value) -> bool {
    match required {
        toml::Value::String(text) => names(claim, text),
        toml::Value::Integer(number) => values(claim).iter().any(|value| value == number),
        toml::Value::Boolean(truth) => values(claim).iter().any(|value| value == truth),
        toml::Value::Array(all) => all.iter().all(|required| holds(claim, required)),
        toml::Value::Table(all) => all.iter().all(|(name, required)| holds(&claim[name], required)),
        toml::Value::Float(_) | toml::Value::Datetime(_) => false,
    }
}

fn shortfall(payload: &Value, settings: &Jwt) -> Option<Shortfall> {
    // Providers write `scope` or `scp`, as text with spaces or as a list.
    let has_scope = |required: &String| {
        [&payload["scope"], &payload["scp"]].into_iter().any(|claim| match claim.as_str() {
            Some(text) => text.split_ascii_whitespace().any(|scope| scope == required),
            None => names(claim, required),
        })
    };
    if !settings.required_scopes.iter().all(has_scope) {
        return Some(Shortfall::Scope);
    }
    let has_claims = settings.required_claims.iter().all(|(name, required)| holds(&payload[name], required));
    (!has_claims).then_some(Shortfall::Claim)
}

/// A token with `cnf` is no bearer token. The one binding that the guard can check is to a certificate (RFC 8705).
fn bound_certificate(confirmation: &Value) -> Result<Arc<str>, Refusal> {
    let has_one_binding = confirmation.as_object().is_some_and(|bindings| bindings.len() == 1);
    confirmation["x5t#S256"].as_str().filter(|_| has_one_binding).map(Into::into).ok_or_else(|| {
        invalid("the JWT is bound to a key (cnf)", "have the caller ask the provider for a token without DPoP")
            .saying("This token is bound to a key that the guard cannot check. Get a bearer token.")
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_spiffe_id_lies_under_its_issuer_by_whole_segments() {
        for (name, issuer, subject, want) in [
            ("in the domain", "spiffe://example.org", "spiffe://example.org/a/b", true),
            ("an issuer with a last slash", "spiffe://example.org/", "spiffe://example.org/a", true),
            ("under a path", "spiffe://example.org/prod", "spiffe://example.org/prod/a", true),
            ("a longer domain", "spiffe://example.org", "spiffe://example.org.test/a", false),
            ("a longer segment", "spiffe://example.org/prod", "spiffe://example.org/production/a", false),
            ("the domain itself", "spiffe://example.org", "spiffe://example.org/", false),
            ("a way back up", "spiffe://example.org/prod", "spiffe://example.org/prod/../a", false),
            ("no domain", "spiffe://", "spiffe://example.org/a", false),
            ("another scheme", "https://example.org", "https://example.org/a", false),
        ] {
            assert_eq!(is_spiffe_id_under(subject, issuer), want, "{name}");
        }
    }

    #[test]
    fn a_claim_must_be_or_hold_each_required_value() {
        let payload = json!({
            "roles": ["call", "read"], "team": "red blue", "verified": true, "level": 2, "realm": {"roles": ["call"]},
            "https://example.org/plan": "paid",
        });
        for (name, required, want) in [
            ("in a list", "roles = 'call'", true),
            ("all of a list", "roles = ['read', 'call']", true),
            ("one of a list missing", "roles = ['call', 'write']", false),
            ("another case", "roles = 'Call'", false),
            ("a whole text", "team = 'red blue'", true),
            ("a word of a text", "team = 'red'", false),
            ("true and a number", "verified = true\nlevel = 2", true),
            ("true as text", "verified = 'true'", false),
            ("absent is not false", "other = false", false),
            ("nested", "realm.roles = 'call'", true),
            ("nested in what is no object", "team.roles = 'call'", false),
            ("a name with dots", "'https://example.org/plan' = 'paid'", true),
        ] {
            assert_eq!(holds(&payload, &toml::Value::Table(required.parse().unwrap())), want, "{name}");
        }
    }
}
