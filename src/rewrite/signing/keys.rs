//! The keys that sign a card, as JOSE writes them.

use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{self, EcdsaKeyPair, EcdsaSigningAlgorithm, KeyPair, ParsedPublicKey};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::{Value, json};

use crate::config::KeyFile;
use crate::tls;

struct Curve {
    name: &'static str,
    algorithm: &'static str,
    signing: &'static EcdsaSigningAlgorithm,
}

static CURVES: [Curve; 2] = [
    Curve { name: "P-256", algorithm: "ES256", signing: &signature::ECDSA_P256_SHA256_FIXED_SIGNING },
    Curve { name: "P-384", algorithm: "ES384", signing: &signature::ECDSA_P384_SHA384_FIXED_SIGNING },
];
/// Begins a point that has both coordinates.
const UNCOMPRESSED: u8 = 4;

fn wrong_kind(file: &KeyFile) -> String {
    let fix = "Make one with `openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256`";
    format!("{}: this is no P-256 or P-384 key. {fix}", file.name)
}

fn key_pair(file: &KeyFile) -> Result<(EcdsaKeyPair, PublicKey), String> {
    let key = tls::private_key(file)?;
    let read = |curve: &'static Curve| {
        let pair = EcdsaKeyPair::from_private_key_der(curve.signing, key.secret_der()).ok()?;
        PublicKey::on(curve, pair.public_key().as_ref()).map(|public| (pair, public))
    };
    CURVES.iter().find_map(read).ok_or_else(|| wrong_kind(file))
}

pub struct PublicKey {
    curve: &'static Curve,
    x: String,
    y: String,
}

impl PublicKey {
    /// From a public key's file, or a private one's.
    pub fn read(file: &KeyFile) -> Result<Self, String> {
        match tls::public_key(file) {
            Some(point) => CURVES.iter().find_map(|curve| Self::on(curve, &point)).ok_or_else(|| wrong_kind(file)),
            None => key_pair(file).map(|(_, public)| public),
        }
    }

    fn on(curve: &'static Curve, point: &[u8]) -> Option<Self> {
        ParsedPublicKey::new(&**curve.signing, point).ok()?;
        let coordinates = point.strip_prefix(&[UNCOMPRESSED])?;
        let (x, y) = coordinates.split_at(coordinates.len() / 2);
        Some(Self { curve, x: URL_SAFE_NO_PAD.encode(x), y: URL_SAFE_NO_PAD.encode(y) })
    }

    /// Its thumbprint (RFC 7638), so that every guard of a fleet calls it the same.
    fn id(&self) -> String {
        let Self { curve, x, y } = self;
        let members = format!(r#"{{"crv":"{}","kty":"EC","x":"{x}","y":"{y}"}}"#, curve.name);
        URL_SAFE_NO_PAD.encode(digest(&SHA256, members.as_bytes()))
    }

    pub fn jwk(&self) -> Value {
        let Self { curve, x, y } = self;
        json!({"kty": "EC", "crv": curve.name, "x": x, "y": y, "kid": self.id(), "alg": curve.algorithm, "use": "sig"})
    }
}

pub struct SigningKey {
    pair: EcdsaKeyPair,
    pub public: PublicKey,
    protected: String,
}

impl SigningKey {
    pub fn read(file: &KeyFile, jku: &str) -> Result<Self, String> {
        let (pair, public) = key_pair(file)?;
        // JavaScript's verifier insists on `typ`.
        let header = json!({"alg": public.curve.algorithm, "kid": public.id(), "jku": jku, "typ": "JOSE"});
        Ok(Self { pair, public, protected: URL_SAFE_NO_PAD.encode(header.to_string()) })
    }

    /// An entry for `signatures`: a JWS without its payload.
    pub fn sign(&self, payload: &str) -> Option<String> {
        let input = format!("{}.{}", self.protected, URL_SAFE_NO_PAD.encode(payload));
        let signature = self.pair.sign(&SystemRandom::new(), input.as_bytes()).ok()?;
        Some(json!({"protected": self.protected, "signature": URL_SAFE_NO_PAD.encode(signature)}).to_string())
    }
}
