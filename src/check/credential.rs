//! What a request offers as proof of who sent it.

use std::net::IpAddr;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use http::{HeaderMap, header};
use jiff::Timestamp;

use super::identity::Proof;
use super::jwt::Rejection;
use super::{Allowance, Caller, Policy, Remote};
use crate::config::{Config, Holder, TokenDigest};
use crate::refusal::{Reason, Refusal};

/// A token this long cannot be guessed, so it works while its address is throttled.
const UNGUESSABLE_LENGTH: usize = 32;

static LOCAL: LazyLock<Arc<str>> = LazyLock::new(|| "local".into());

pub fn bearer_token(headers: &HeaderMap) -> Option<&[u8]> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.as_bytes().split_at_checked(7)?;
    scheme.eq_ignore_ascii_case(b"bearer ").then(|| token.trim_ascii()).filter(|token| !token.is_empty())
}

/// What must be asked of the count of wrong tokens.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Throttle {
    Skip,
    Peek,
    Count,
}

pub enum Credential {
    Missing,
    WrongToken(Rejection),
    WrongCertificate(Refusal),
    Known { caller: Caller, is_expired: bool, is_guessable: bool },
}

impl Credential {
    /// A bearer token comes before a certificate, which may be that of a proxy in front.
    pub fn read(headers: &HeaderMap, remote: &Remote, address: IpAddr, policy: &Policy, now: Timestamp) -> Self {
        let (config, is_near) = (&policy.config, remote.listener_is_loopback && address.is_loopback());
        let known = |identity, proof, is_expired, is_guessable| {
            let caller = Caller::new(identity, proof, is_near, config);
            Self::Known { caller, is_expired, is_guessable }
        };
        let wrong =
            || Self::WrongToken(Rejection { refusal: Reason::TokenInvalid.into(), lacks_key: false, is_wrong: true });
        if !config.credentials.token_mode {
            return known(LOCAL.clone(), Proof::None, false, false);
        }
        let Some(token) = bearer_token(headers) else {
            let Some((presented, ca)) = remote.certificate.as_ref().zip(policy.client_ca.as_ref()) else {
                return Self::Missing;
            };
            return presented.verify(ca, now).map_or_else(Self::WrongCertificate, |external| {
                known(external.identity, Proof::Certificate(presented.clone(), now), false, false)
            });
        };
        if headers.get_all(header::AUTHORIZATION).iter().count() > 1 {
            return wrong();
        }
        let digest = TokenDigest::of(token);
        if let Some(grant) = config.credentials.grants.get(&digest) {
            let (identity, proof) = match &grant.holder {
                Holder::Named(name) => (name.clone(), Proof::OwnToken(digest)),
                Holder::Shared => (format!("ip:{address}").into(), Proof::SharedToken(digest, address)),
            };
            return known(identity, proof, grant.is_expired(now), token.len() < UNGUESSABLE_LENGTH);
        }
        let Some(jwt) = &policy.jwt else { return wrong() };
        jwt.verify(token, digest, now).map_or_else(Self::WrongToken, |claims| {
            let proof = Proof::Jwt { token: Bytes::copy_from_slice(token), has_scopes: claims.has_scopes };
            known(claims.external.identity, proof, now >= claims.external.expires, false)
        })
    }

    pub fn lacks_key(&self) -> bool {
        matches!(self, Self::WrongToken(Rejection { lacks_key: true, .. }))
    }

    pub fn throttle(&self) -> Throttle {
        match self {
            Self::WrongToken(Rejection { is_wrong: true, .. }) => Throttle::Count,
            // Otherwise a right guess would show through the throttle.
            Self::Known { is_guessable: true, .. } => Throttle::Peek,
            Self::Missing | Self::WrongToken(_) | Self::WrongCertificate(_) | Self::Known { .. } => Throttle::Skip,
        }
    }

    /// Puts the caller in `known` as soon as it is known, also if it is then refused.
    pub fn verify(self, throttle: Allowance, config: &Config, known: &mut Option<Caller>) -> Result<Caller, Refusal> {
        throttle.or_refuse(Reason::AuthThrottled)?;
        match self {
            Self::Missing if !config.credentials.takes_bearer => Err(Refusal::from(Reason::TokenMissing)
                .saying("A client certificate is required. Ask the operator for one.")
                .fixed_by("issue the caller a certificate from a CA in tls.client_ca")),
            Self::Missing => Err(Reason::TokenMissing.into()),
            Self::WrongToken(Rejection { refusal, .. }) | Self::WrongCertificate(refusal) => Err(refusal),
            Self::Known { caller, is_expired, .. } => {
                *known = Some(caller.clone());
                if is_expired {
                    return Err(Reason::TokenExpired.into());
                }
                caller.check_trust(config).map(|()| caller)
            }
        }
    }
}
