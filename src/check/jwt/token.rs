//! A JWT, taken apart. Nothing in it can be believed until a key has verified it.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::{NO_SETTING, invalid};
use crate::refusal::Refusal;

#[derive(Deserialize)]
struct Header {
    alg: String,
    kid: Option<String>,
    crit: Option<Value>,
}

pub(super) struct Token<'t> {
    pub algorithm: Algorithm,
    pub key_id: Option<String>,
    pub payload: Value,
    message: &'t str,
    signature: &'t str,
}

impl<'t> Token<'t> {
    pub fn read(token: &'t [u8]) -> Result<Self, Refusal> {
        let parts = || {
            let (message, signature) = str::from_utf8(token).ok()?.rsplit_once('.')?;
            let (header, payload) = message.split_once('.')?;
            Some((decode::<Header>(header)?, decode::<Map<_, _>>(payload)?, message, signature))
        };
        let (header, payload, message, signature) = parts()
            .ok_or_else(|| invalid("neither a known token nor a signed JWT", "give the caller a token or a JWT"))?;
        let algorithm = algorithm(&header.alg)
            .ok_or_else(|| invalid("the JWT's algorithm is not RSA, ES256, ES384 or Ed25519", NO_SETTING))?;
        if header.crit.is_some() {
            return Err(invalid("the JWT has a critical extension", NO_SETTING));
        }
        Ok(Self { algorithm, key_id: header.kid, payload: payload.into(), message, signature })
    }

    pub fn is_signed_by(&self, key: &DecodingKey) -> bool {
        jsonwebtoken::crypto::verify(self.signature, self.message.as_bytes(), key, self.algorithm).unwrap_or(false)
    }
}

fn decode<T: DeserializeOwned>(part: &str) -> Option<T> {
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(part).ok()?).ok()
}

/// `None` for a symmetric one: whoever can read a shared secret can sign.
pub(super) fn algorithm(name: &str) -> Option<Algorithm> {
    // RFC 9864 names the curve, where `EdDSA` leaves it to the key.
    let algorithm = if name == "Ed25519" { Algorithm::EdDSA } else { name.parse().ok()? };
    (algorithm.family() != AlgorithmFamily::Hmac).then_some(algorithm)
}
