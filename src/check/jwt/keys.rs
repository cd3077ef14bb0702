//! A provider's public keys.

use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey};
use serde::Deserialize;
use serde_json::Value;

use super::token::{self, Token};

/// A token with no key id is tried against each key.
const MAX_KEYS: usize = 100;

struct Key {
    id: Option<String>,
    algorithm: Option<Algorithm>,
    key: DecodingKey,
}

impl Key {
    /// `None` for a key that is not for signatures, or not public: whoever can read a shared secret can sign.
    fn read(mut entry: Value) -> Option<Self> {
        let verifies = entry.get("use").is_none_or(|purpose| purpose == "sig" || purpose == "jwt-svid")
            && entry["key_ops"].as_array().is_none_or(|uses| uses.iter().any(|purpose| purpose == "verify"));
        let algorithm = match entry.as_object_mut()?.remove("alg") {
            None | Some(Value::Null) => None,
            Some(name) => Some(token::algorithm(name.as_str()?)?),
        };
        let jwk: Jwk = serde_json::from_value(entry).ok().filter(|_| verifies)?;
        let key = DecodingKey::from_jwk(&jwk).ok().filter(|key| key.family() != AlgorithmFamily::Hmac)?;
        Some(Self { id: jwk.common.key_id, algorithm, key })
    }
}

pub struct KeySet(Vec<Key>);

impl KeySet {
    pub fn parse(json: &[u8]) -> Result<Self, &'static str> {
        #[derive(Deserialize)]
        struct Document {
            keys: Vec<Value>,
        }
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        let Document { keys } =
            serde_json::from_slice(json).map_err(|_| r#"this is no JWKS. It must read {"keys": [...]}"#)?;
        // An empty list is how a provider withdraws all of its keys. A SPIFFE bundle still lists its CAs then.
        let is_withdrawn = keys.iter().all(|key| key["use"] == "x509-svid");
        let usable: Vec<Key> = keys.into_iter().filter_map(Key::read).collect();
        match usable.len() {
            0 if !is_withdrawn => Err("no key can be used. Give public RSA, P-256, P-384 or Ed25519 signing keys"),
            ..=MAX_KEYS => Ok(Self(usable)),
            _ => Err("there are more than 100 keys. Remove the old ones"),
        }
    }

    pub(super) fn knows(&self, id: &str) -> bool {
        self.0.iter().any(|key| key.id.as_deref() == Some(id))
    }

    /// The key decides the algorithm's family, never the token.
    pub(super) fn have_signed(&self, token: &Token<'_>) -> bool {
        let fits = |key: &&Key| {
            key.id.as_ref().zip(token.key_id.as_ref()).is_none_or(|(own, named)| own == named)
                && key.algorithm.is_none_or(|algorithm| algorithm == token.algorithm)
                && key.key.family() == token.algorithm.family()
        };
        self.0.iter().filter(fits).any(|key| token.is_signed_by(&key.key))
    }
}
