//! A caller, kept so that another process can ask whether the settings still let it in.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::identity::Proof;
use super::{Caller, Presented};
use crate::config::Config;

/// A stored format. It can hold a JWT, so it must be encrypted.
#[derive(Serialize, Deserialize)]
pub struct StoredCaller {
    identity: Arc<str>,
    is_near: bool,
    proof: StoredProof,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum StoredProof {
    None,
    LocalListener { listener: SocketAddr },
    OwnToken { sha256: String },
    SharedToken { sha256: String, address: IpAddr },
    Jwt { token: String, wildcard: Arc<str> },
    Certificate { chain: Vec<String>, valid_at: Timestamp },
}

impl StoredCaller {
    pub fn of(caller: &Caller) -> Self {
        let proof = match &caller.proof {
            Proof::None => StoredProof::None,
            Proof::LocalListener(listener) => StoredProof::LocalListener { listener: *listener },
            Proof::OwnToken(digest) => StoredProof::OwnToken { sha256: digest.to_hex() },
            Proof::SharedToken(digest, address) => {
                StoredProof::SharedToken { sha256: digest.to_hex(), address: *address }
            }
            Proof::Jwt { token, wildcard, .. } => {
                StoredProof::Jwt { token: String::from_utf8_lossy(token).into_owned(), wildcard: wildcard.clone() }
            }
            Proof::Certificate(presented, valid_at) => StoredProof::Certificate {
                chain: presented.chain.iter().map(|certificate| BASE64_STANDARD.encode(certificate)).collect(),
                valid_at: *valid_at,
            },
        };
        Self { identity: caller.identity.clone(), is_near: caller.is_near, proof }
    }

    /// Nothing is judged here: `Caller::recheck` does that.
    pub fn restore(&self, config: &Config) -> Option<Caller> {
        let proof = match &self.proof {
            StoredProof::None => Proof::None,
            StoredProof::LocalListener { listener } => Proof::LocalListener(*listener),
            StoredProof::OwnToken { sha256 } => Proof::OwnToken(sha256.parse().ok()?),
            StoredProof::SharedToken { sha256, address } => Proof::SharedToken(sha256.parse().ok()?, *address),
            StoredProof::Jwt { token, wildcard } => {
                Proof::Jwt { token: token.clone().into(), wildcard: wildcard.clone(), shortfall: None }
            }
            StoredProof::Certificate { chain, valid_at } => {
                let chain = chain.iter().map(|certificate| BASE64_STANDARD.decode(certificate).ok().map(Into::into));
                Proof::Certificate(Arc::new(Presented::new(chain.collect::<Option<_>>()?)), *valid_at)
            }
        };
        Some(Caller::new(self.identity.clone(), proof, self.is_near, config))
    }
}
