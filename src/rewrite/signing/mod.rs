//! Signs the card that the guard serves. This comes last, after relinking and redaction.

mod canonical;
mod forms;
mod keys;

use std::collections::HashMap;

use aws_lc_rs::digest::{SHA256, digest};
use keys::{PublicKey, SigningKey};
use parking_lot::Mutex;
use serde_json::json;

use super::card::card_in;
use crate::a2a::json::{self, Document, Edits, Members, Value};
use crate::a2a::{card, reply};
use crate::config::Config;

const MAX_REMEMBERED: usize = 256;

/// A card's digest, and whether it is the extended one.
type CardName = (Vec<u8>, bool);

pub struct CardSigner {
    key: Option<SigningKey>,
    /// The JWK Set that `jku` names.
    pub key_set: String,
    /// A new ECDSA signature differs from the last, and would change the card's ETag.
    remembered: Mutex<HashMap<CardName, Vec<String>>>,
}

impl CardSigner {
    /// `None` if there is no key to sign with or to publish.
    pub fn new(config: &Config) -> Result<Option<Self>, String> {
        let files = &config.key_files;
        let Some(url) = config.settings.public_url.as_ref().filter(|_| config.settings.card.has_keys()) else {
            return Ok(None);
        };
        let jku = format!("{url}{}", card::KEYS_PATH);
        let key = files.card_key.as_ref().map(|file| SigningKey::read(file, &jku)).transpose()?;
        let mut published: Vec<_> = key.iter().map(|key| key.public.jwk()).collect();
        for file in &files.old_card_keys {
            let jwk = PublicKey::read(file)?.jwk();
            if !published.contains(&jwk) {
                published.push(jwk);
            }
        }
        Ok(Some(Self { key, key_set: json!({"keys": published}).to_string(), remembered: Mutex::default() }))
    }

    pub fn signs(&self) -> bool {
        self.key.is_some()
    }

    /// `None` if the reply holds no card, or nothing is signed.
    pub fn sign(&self, reply: &[u8], is_extended: bool) -> Option<String> {
        let key = self.key.as_ref()?;
        let document = reply::parse(reply).ok()??;
        let retyped = if is_extended { None } else { with_a_typed_scheme(&document) };
        let document = reply::parse(retyped.as_ref().map_or(reply, String::as_bytes)).ok()??;
        let card = card_in(&document)?;
        let own = self.signatures(key, card, is_extended)?;
        // The agent's are still here only if the card needed no change.
        let agents = card.field("signatures").into_iter().flat_map(Value::items).map(Value::raw);
        let mut members = Members::of(Some(card));
        members.set("signatures", json::array(own.iter().map(String::as_str).chain(agents)));
        let mut edits = Edits::default();
        edits.replace(card, members.to_json());
        document.edited(edits)
    }

    fn signatures(&self, key: &SigningKey, card: Value<'_>, is_extended: bool) -> Option<Vec<String>> {
        let name = (digest(&SHA256, card.raw().as_bytes()).as_ref().to_vec(), is_extended);
        if let Some(known) = self.remembered.lock().get(&name) {
            return Some(known.clone());
        }
        let payloads = forms::payloads(&canonical::tree(card), is_extended);
        let signatures = payloads.iter().map(|payload| key.sign(payload)).collect::<Option<_>>()?;
        let mut remembered = self.remembered.lock();
        if remembered.len() >= MAX_REMEMBERED {
            remembered.clear();
        }
        Some(remembered.entry(name).or_insert(signatures).clone())
    }
}

/// JavaScript's resolver leaves the schemes out of what it verifies, unless the first has 0.3's `type`. So that one
/// is given in both shapes, and no signature has to leave the schemes open.
fn with_a_typed_scheme(document: &Document<'_>) -> Option<String> {
    let (_, scheme) = card_in(document)?.get("securitySchemes")?.entries().next()?;
    let (old_type, inner) = forms::SCHEME_TYPES.iter().find_map(|(old, new)| Some((old, scheme.field(new)?)))?;
    if scheme.get("type").is_some() {
        return None;
    }
    let mut members = Members::of(Some(scheme));
    members.set("type", json::quote(old_type));
    for (name, value) in inner.members() {
        members.set(if name == "location" { "in" } else { &name }, value.raw().to_owned());
    }
    let mut edits = Edits::default();
    edits.replace(scheme, members.to_json());
    document.edited(edits)
}
