//! Who is calling, and whether they are trusted.

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use jiff::Timestamp;

use super::certificate::Presented;
use super::jwt::Shortfall;
use super::{Policy, group};
use crate::config::{Config, Holder, Permissions, TokenDigest};
use crate::refusal::{Reason, Refusal};

/// The colon keeps it apart from every peer's name.
static SHARED_OWNER: LazyLock<Arc<str>> = LazyLock::new(|| "shared:".into());

static LOCAL_OWNER: LazyLock<Arc<str>> = LazyLock::new(|| "local:".into());

/// An identity that a provider or a CA answers for.
#[derive(Clone, Debug)]
pub(super) struct ExternalIdentity {
    pub identity: Arc<str>,
    pub expires: Timestamp,
}

#[derive(Clone)]
pub(super) enum Proof {
    /// No tokens are configured.
    None,
    /// It came to this one of `auth.local_callers`.
    LocalListener(SocketAddr),
    OwnToken(TokenDigest),
    SharedToken(TokenDigest, IpAddr),
    Jwt {
        token: Bytes,
        wildcard: Arc<str>,
        shortfall: Option<Shortfall>,
    },
    /// With the time at which it was valid.
    Certificate(Arc<Presented>, Timestamp),
}

impl Proof {
    /// Stands for all identities of a kind whose names the operator does not choose.
    fn wildcard(&self) -> Option<&str> {
        match self {
            Self::None | Self::LocalListener(_) | Self::OwnToken(_) => None,
            Self::SharedToken(..) => Some("ip:*"),
            Self::Jwt { wildcard, .. } => Some(wildcard),
            Self::Certificate(..) => Some("cert:*"),
        }
    }

    fn permissions<'c>(&self, identity: &str, config: &'c Config) -> &'c Arc<Permissions> {
        let credentials = &config.credentials;
        let peer = credentials.peers.get(identity).or_else(|| credentials.peers.get(self.wildcard()?));
        // A reload may add a peer with a local caller's name.
        let peer = peer.filter(|_| !matches!(self, Self::LocalListener(_)));
        peer.map_or(&credentials.default_permissions, |peer| &peer.permissions)
    }
}

#[derive(Clone)]
pub struct Caller {
    pub identity: Arc<str>,
    pub permissions: Arc<Permissions>,
    pub(super) proof: Proof,
    /// Both the listener and the client are on loopback.
    pub(super) is_near: bool,
}

impl Caller {
    pub(super) fn new(identity: Arc<str>, proof: Proof, is_near: bool, config: &Config) -> Self {
        let permissions = proof.permissions(&identity, config).clone();
        Self { identity, permissions, proof, is_near }
    }

    /// What other settings would allow this caller.
    pub fn permissions_under<'c>(&self, config: &'c Config) -> &'c Permissions {
        self.proof.permissions(&self.identity, config)
    }

    /// The `peer` label. Only the operator can add values to it.
    pub fn label(&self) -> &str {
        self.proof.wildcard().unwrap_or(&self.identity)
    }

    /// The identity that owns this caller's tasks.
    pub fn owner(&self) -> &Arc<str> {
        match (&self.permissions.owner, &self.proof) {
            (Some(owner), _) => owner,
            (None, Proof::SharedToken(..)) => &SHARED_OWNER,
            (None, Proof::LocalListener(_)) => &LOCAL_OWNER,
            (None, _) => &self.identity,
        }
    }

    /// Whether it came to one of `auth.local_callers` with no token.
    pub fn is_local(&self) -> bool {
        matches!(self.proof, Proof::LocalListener(_))
    }

    pub fn needs_no_token(&self, config: &Config) -> bool {
        !config.credentials.token_mode || self.is_local()
    }

    /// Whether a token, and not a certificate, is what let it in.
    pub(super) fn has_token(&self) -> bool {
        matches!(self.proof, Proof::OwnToken(_) | Proof::SharedToken(..) | Proof::Jwt { .. })
    }

    /// The identity whose allowance this caller uses.
    pub fn account(&self) -> Arc<str> {
        match self.proof {
            Proof::SharedToken(_, address) => format!("ip:{}", group(address)).into(),
            _ => self.identity.clone(),
        }
    }

    pub(super) fn check_trust(&self, config: &Config) -> Result<(), Refusal> {
        if let Proof::Jwt { shortfall: Some(shortfall), .. } = self.proof {
            return Err(shortfall.into());
        }
        let auth = &config.settings.auth;
        let by_list = || match &auth.trusted_peers {
            Some(list) => list.contains(&*self.identity) || list.contains(self.label()),
            None => self.is_near,
        };
        let by_entry = self.proof.permissions(&self.identity, config).trusted;
        if self.needs_no_token(config) || by_entry.unwrap_or_else(|| auth.allow_all_users || by_list()) {
            return Ok(());
        }
        Err(Reason::PeerNotTrusted.into())
    }

    /// Whether new settings would still let this caller in. A JWT or a certificate that has run out since
    /// the call began is not held against it: they are short-lived by design.
    pub fn recheck(&self, policy: &Policy, now: Timestamp) -> Result<(), Refusal> {
        let config = &policy.config;
        let check_grant = |digest, holder| match config.credentials.grants.get(digest) {
            Some(grant) if grant.holder == holder && grant.is_expired(now) => Err(Reason::TokenExpired),
            Some(grant) if grant.holder == holder => Ok(()),
            _ => Err(Reason::TokenInvalid),
        };
        match &self.proof {
            Proof::None if config.credentials.token_mode => return Err(Reason::TokenMissing.into()),
            Proof::LocalListener(listener) if config.needs_credentials(*listener) => {
                return Err(Reason::TokenMissing.into());
            }
            Proof::None | Proof::LocalListener(_) => {}
            Proof::OwnToken(digest) => check_grant(digest, Holder::Named(self.identity.clone()))?,
            Proof::SharedToken(digest, _) => check_grant(digest, Holder::Shared)?,
            Proof::Jwt { token, .. } => {
                let claims = policy.jwt.verify(token, TokenDigest::of(token), now);
                let claims = claims.map_err(|rejection| rejection.refusal)?;
                if claims.external.identity != self.identity {
                    return Err(Reason::TokenInvalid.into());
                }
                claims.shortfall.map_or(Ok(()), Err)?;
            }
            Proof::Certificate(presented, then) => {
                presented.verify(policy.client_ca.as_ref().ok_or(Reason::TokenInvalid)?, *then)?;
            }
        }
        if self.proof.permissions(&self.identity, config).owner != self.permissions.owner {
            return Err(Refusal::from(Reason::PeerNotTrusted)
                .saying("The operator has changed which tasks this peer shares. Call again.")
                .fixed_by("none is needed; peers.NAME.owner changed during the call"));
        }
        self.check_trust(config)
    }
}
