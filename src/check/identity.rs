//! Who is calling, and whether they are trusted.

use std::borrow::Cow;
use std::net::IpAddr;
use std::sync::{Arc, LazyLock};

use http::{HeaderMap, header};
use jiff::Timestamp;

use super::{Allowance, group};
use crate::config::{Config, Holder, Peer, TokenDigest};
use crate::refusal::{Reason, Refusal};

/// A token this long cannot be guessed, so it works while its address is throttled.
const UNGUESSABLE_LENGTH: usize = 32;

static LOCAL: LazyLock<Arc<str>> = LazyLock::new(|| "local".into());
/// The colon keeps it apart from every peer's name.
static SHARED_OWNER: LazyLock<Arc<str>> = LazyLock::new(|| "shared:".into());
static NO_ENTRY: LazyLock<Arc<Peer>> = LazyLock::new(Arc::default);

#[derive(Clone)]
enum Proof {
    /// No tokens are configured.
    None,
    OwnToken(TokenDigest),
    SharedToken(TokenDigest, IpAddr),
}

#[derive(Clone)]
pub struct Caller {
    pub identity: Arc<str>,
    /// Its entry under `[peers]`, or the defaults.
    pub peer: Arc<Peer>,
    proof: Proof,
    /// Both the listener and the client are on loopback.
    is_near: bool,
}

impl Caller {
    fn new(identity: Arc<str>, proof: Proof, is_near: bool, config: &Config) -> Self {
        let peer = config.credentials.peers.get(&*identity).unwrap_or(&NO_ENTRY).clone();
        Self { identity, peer, proof, is_near }
    }

    /// The `peer` label. Only the operator can add values to it.
    pub fn label(&self) -> &str {
        match self.proof {
            Proof::None | Proof::OwnToken(_) => &self.identity,
            Proof::SharedToken(..) => "ip:*",
        }
    }

    /// Whose its tasks are.
    pub fn owner(&self) -> &Arc<str> {
        match self.proof {
            Proof::None | Proof::OwnToken(_) => &self.identity,
            Proof::SharedToken(..) => &SHARED_OWNER,
        }
    }

    /// Whose allowance it uses.
    pub fn account(&self) -> Cow<'_, str> {
        match self.proof {
            Proof::None | Proof::OwnToken(_) => Cow::Borrowed(&self.identity),
            Proof::SharedToken(_, address) => Cow::Owned(format!("ip:{}", group(address))),
        }
    }

    pub(super) fn check_trust(&self, config: &Config) -> Result<(), Refusal> {
        let auth = &config.settings.auth;
        let by_list = || auth.trusted_peers.as_ref().map_or(self.is_near, |list| list.contains(&*self.identity));
        let by_entry = config.credentials.peers.get(&*self.identity).and_then(|peer| peer.settings.trusted);
        if !config.credentials.token_mode || by_entry.unwrap_or_else(|| auth.allow_all_users || by_list()) {
            return Ok(());
        }
        Err(Reason::PeerNotTrusted.into())
    }

    /// Whether new settings would still let this caller in.
    pub fn recheck(&self, config: &Config, now: Timestamp) -> Result<(), Refusal> {
        let (digest, holder) = match &self.proof {
            Proof::None if config.credentials.token_mode => return Err(Reason::TokenMissing.into()),
            Proof::None => return Ok(()),
            Proof::OwnToken(digest) => (digest, Holder::Named(self.identity.clone())),
            Proof::SharedToken(digest, _) => (digest, Holder::Shared),
        };
        let grant = config.credentials.grants.get(digest).filter(|grant| grant.holder == holder);
        if grant.ok_or(Reason::TokenInvalid)?.is_expired(now) {
            return Err(Reason::TokenExpired.into());
        }
        self.check_trust(config)
    }
}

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

pub(super) enum Credential {
    Missing,
    Wrong,
    Known { caller: Caller, is_expired: bool, is_guessable: bool },
}

impl Credential {
    pub fn read(headers: &HeaderMap, address: IpAddr, is_near: bool, config: &Config, now: Timestamp) -> Self {
        if !config.credentials.token_mode {
            let caller = Caller::new(LOCAL.clone(), Proof::None, is_near, config);
            return Self::Known { caller, is_expired: false, is_guessable: false };
        }
        let Some(token) = bearer_token(headers) else { return Self::Missing };
        let digest = TokenDigest::of(token);
        let is_single = headers.get_all(header::AUTHORIZATION).iter().count() == 1;
        let Some(grant) = config.credentials.grants.get(&digest).filter(|_| is_single) else { return Self::Wrong };
        let (identity, proof) = match &grant.holder {
            Holder::Named(name) => (name.clone(), Proof::OwnToken(digest)),
            Holder::Shared => (format!("ip:{address}").into(), Proof::SharedToken(digest, address)),
        };
        let caller = Caller::new(identity, proof, is_near, config);
        Self::Known { caller, is_expired: grant.is_expired(now), is_guessable: token.len() < UNGUESSABLE_LENGTH }
    }

    pub fn throttle(&self) -> Throttle {
        match self {
            Self::Wrong => Throttle::Count,
            // Otherwise a right guess would show through the throttle.
            Self::Known { is_guessable: true, .. } => Throttle::Peek,
            Self::Missing | Self::Known { .. } => Throttle::Skip,
        }
    }

    /// Puts the caller in `known` as soon as it is known, also if it is then refused.
    pub fn verify(self, throttle: Allowance, config: &Config, known: &mut Option<Caller>) -> Result<Caller, Refusal> {
        throttle.or_refuse(Reason::AuthThrottled)?;
        match self {
            Self::Missing => Err(Reason::TokenMissing.into()),
            Self::Wrong => Err(Reason::TokenInvalid.into()),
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
