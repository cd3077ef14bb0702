//! What a request offers as proof of who sent it.

use std::net::IpAddr;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use http::{HeaderMap, header};
use jiff::Timestamp;

use super::address::is_local;
use super::identity::Proof;
use super::jwt::{Claims, Issuer, Rejection, invalid};
use super::{Allowance, Caller, Policy, Remote};
use crate::a2a::Operation;
use crate::config::{Config, Holder, TokenDigest, TokenHeader, is_loopback};
use crate::refusal::{Reason, Refusal};

/// A token this long cannot be guessed, so it works while its address is throttled.
const UNGUESSABLE_LENGTH: usize = 32;

static LOCAL: LazyLock<Arc<str>> = LazyLock::new(|| "local".into());

pub fn bearer_token(headers: &HeaderMap) -> Option<&[u8]> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.as_bytes().split_at_checked(7)?;
    scheme.eq_ignore_ascii_case(b"bearer ").then(|| token.trim_ascii()).filter(|token| !token.is_empty())
}

/// A caller's token, from the one header that the settings give it.
fn token<'h>(headers: &'h HeaderMap, config: &Config) -> Option<&'h [u8]> {
    let Some(header) = &config.settings.auth.token_header else { return bearer_token(headers) };
    Some(headers.get(&header.name)?.as_bytes().trim_ascii()).filter(|token| !token.is_empty())
}

/// Names the token that a request offers, right or wrong.
pub fn short_digest(headers: &HeaderMap, config: &Config) -> Option<String> {
    let name = config.settings.auth.token_header.as_ref().map_or(&header::AUTHORIZATION, |header| &header.name);
    let is_read = config.credentials.token_mode && headers.get_all(name).iter().count() == 1;
    if is_read { token(headers, config).map(|token| TokenDigest::of(token).to_short_hex()) } else { None }
}

/// Takes the caller's credentials out of the headers that the agent is `sent`, and puts in those that it should get.
pub fn replace_credentials(
    sent: &mut HeaderMap,
    received: &HeaderMap,
    caller: Option<&Caller>,
    operation: Operation,
    config: &Config,
) {
    let (credentials, agent) = (&config.credentials, &config.settings.agent);
    let own = match caller {
        Some(caller) => caller.permissions.agent_token.as_ref(),
        // A stranger borrows the agent's token only for the card. Some agents do real work for a probe.
        None if operation == Operation::Card => credentials.agent_token.as_ref(),
        None => None,
    };
    if credentials.token_mode {
        sent.remove(header::AUTHORIZATION);
    }
    // With no tokens at all, a caller may bring the agent's own.
    let to_agent = agent.token_header.as_ref().filter(|_| credentials.token_mode || own.is_some());
    for header in config.settings.auth.token_header.iter().chain(to_agent) {
        let names: Vec<_> = sent.keys().filter(|name| header.is_read_from(name.as_str())).cloned().collect();
        for name in names {
            sent.remove(name);
        }
    }
    let mut put = |header: Option<&TokenHeader>, token: Option<&[u8]>| {
        if let Some((name, value)) = token.and_then(|token| TokenHeader::carrying(header, token)) {
            sent.insert(name, value);
        }
    };
    put(to_agent, own.map(|token| token.expose().as_bytes()));
    if agent.forward_token && caller.is_some_and(Caller::has_token) {
        put(if credentials.sends_two_tokens { None } else { to_agent }, token(received, config));
    }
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
        let (config, is_near) = (&policy.config, is_loopback(remote.listener.ip()) && address.is_loopback());
        let known = |identity, proof, is_expired, is_guessable| {
            let caller = Caller::new(identity, proof, is_near, config);
            Self::Known { caller, is_expired, is_guessable }
        };
        if !config.credentials.token_mode {
            return known(LOCAL.clone(), Proof::None, false, false);
        }
        let Some(token) = token(headers, config) else {
            let Some((presented, ca)) = remote.certificate.as_ref().zip(policy.client_ca.as_ref()) else {
                if !is_local(headers, remote, &config.settings) {
                    return Self::Missing;
                }
                // The agent, the log and the allowances must tell it from a peer of that name.
                let name =
                    if config.credentials.peers.contains_key(&**LOCAL) { "local:caller".into() } else { LOCAL.clone() };
                return known(name, Proof::LocalListener(remote.listener), false, false);
            };
            return presented.verify(ca, now).map_or_else(Self::WrongCertificate, |external| {
                known(external.identity, Proof::Certificate(presented.clone(), now), false, false)
            });
        };
        let name = config.settings.auth.token_header.as_ref().map_or(&header::AUTHORIZATION, |header| &header.name);
        if headers.get_all(name).iter().count() > 1 {
            return Self::WrongToken(Refusal::from(Reason::TokenInvalid).into());
        }
        let digest = TokenDigest::of(token);
        if let Some(grant) = config.credentials.grants.get(&digest) {
            let (identity, proof) = match &grant.holder {
                Holder::Named(name) => (name.clone(), Proof::OwnToken(digest)),
                Holder::Shared => (format!("ip:{address}").into(), Proof::SharedToken(digest, address)),
            };
            return known(identity, proof, grant.is_expired(now), token.len() < UNGUESSABLE_LENGTH);
        }
        let claims = policy.jwt.verify(token, digest, now).and_then(|claims| check_binding(claims, remote));
        claims.map_or_else(Self::WrongToken, |Claims { external, wildcard, shortfall, .. }| {
            let proof = Proof::Jwt { token: Bytes::copy_from_slice(token), wildcard, shortfall };
            known(external.identity, proof, now >= external.expires, false)
        })
    }

    /// The issuers whose newer keys might verify it.
    pub fn lacking_keys(&self) -> &[Arc<Issuer>] {
        if let Self::WrongToken(rejection) = self { &rejection.lacking_keys } else { &[] }
    }

    pub fn throttle(&self) -> Throttle {
        match self {
            Self::WrongToken(rejection) if rejection.is_wrong() => Throttle::Count,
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
            Self::Missing if config.settings.auth.token_header.is_some() => Err(Refusal::from(Reason::TokenMissing)
                .saying("A token is required. Send it, with no 'Bearer', in the header that the agent card names.")
                .fixed_by("have the caller send its token in the header of auth.token_header")),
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

fn check_binding(claims: Claims, remote: &Remote) -> Result<Claims, Rejection> {
    let presented = || remote.certificate.as_ref()?.thumbprint();
    if claims.certificate.as_deref().is_none_or(|bound| presented().as_deref() == Some(bound)) {
        return Ok(claims);
    }
    let refusal = invalid("the JWT is bound to a certificate (cnf)", "set tls.client_ca, so that callers can show it");
    Err(refusal.saying("This token is bound to a client certificate. Connect with that certificate.").into())
}
