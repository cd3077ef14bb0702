//! The secret in a relay URL. Only the agent keeps it, and it is the key to what the store holds for that URL.

use std::ops::Range;

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use memchr::memmem;

/// Stands before the secret, so that it can be found in any text. No encoding of URLs or JSON changes it.
pub const MARK: &str = "a2a-guard-push-";
const DIGITS: usize = 64;
/// Fewer digits after the mark are ordinary text.
const FEWEST_HIDDEN: usize = 8;

pub struct RelaySecret(String);

fn digits(text: &[u8]) -> usize {
    text.iter().take(DIGITS).take_while(|byte| byte.is_ascii_hexdigit()).count()
}

impl RelaySecret {
    pub fn random() -> Self {
        let mut bytes = [0; DIGITS / 2];
        aws_lc_rs::rand::fill(&mut bytes).expect("the library aborts where it has no random bytes");
        Self(hex::encode(bytes))
    }

    pub fn find(url: &str) -> Option<Self> {
        let (_, rest) = url.rsplit_once(MARK)?;
        (digits(rest.as_bytes()) == DIGITS).then(|| Self(rest[..DIGITS].to_owned()))
    }

    pub fn url(&self, base: &str) -> String {
        format!("{base}/{MARK}{}", self.0)
    }

    /// A name for its records, from which neither it nor its key follows.
    pub fn name(&self) -> String {
        hex::encode(digest(&SHA256, format!("name {}", self.0).as_bytes()))
    }

    fn key(&self) -> Option<RandomizedNonceKey> {
        RandomizedNonceKey::new(&AES_256_GCM, digest(&SHA256, format!("key {}", self.0).as_bytes()).as_ref()).ok()
    }

    pub fn seal(&self, mut bytes: Vec<u8>) -> Option<String> {
        let nonce = self.key()?.seal_in_place_append_tag(Aad::empty(), &mut bytes).ok()?;
        Some(URL_SAFE_NO_PAD.encode([nonce.as_ref(), &bytes[..]].concat()))
    }

    pub fn open(&self, sealed: &str) -> Option<Vec<u8>> {
        let mut bytes = URL_SAFE_NO_PAD.decode(sealed).ok()?;
        let (nonce, rest) = bytes.split_first_chunk_mut::<NONCE_LEN>()?;
        Some(self.key()?.open_in_place(Nonce::from(&*nonce), Aad::empty(), rest).ok()?.to_vec())
    }
}

/// The digits of the first relay secret, also of one that an error message has cut short.
fn first_in(text: &[u8]) -> Option<Range<usize>> {
    // Most texts are too short to be worth setting up a search.
    if text.len() <= MARK.len() {
        return None;
    }
    let starts = memmem::find_iter(text, MARK).map(|at| at + MARK.len());
    starts.map(|start| start..start + digits(&text[start..])).find(|digits| digits.len() >= FEWEST_HIDDEN)
}

pub fn shows_in(text: &[u8]) -> bool {
    first_in(text).is_some()
}

/// Overwrites every relay secret. Says whether there was one.
pub fn hide(mut text: &mut [u8]) -> bool {
    let mut found = false;
    while let Some(digits) = first_in(text) {
        text = &mut text[digits.start..];
        text[..digits.len()].fill(b'x');
        found = true;
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_opens_only_with_its_secret() {
        let secret = RelaySecret::random();
        let sealed = secret.seal(b"credentials".to_vec()).unwrap();
        let found = RelaySecret::find(&secret.url("http://127.0.0.1:9900/agent")).unwrap();
        assert_eq!(found.open(&sealed).unwrap(), b"credentials");
        assert_eq!(RelaySecret::random().open(&sealed), None);
        assert_eq!(RelaySecret(secret.name()).open(&sealed), None);
    }

    #[test]
    fn whole_and_cut_secrets_are_hidden() {
        let url = RelaySecret::random().url("");
        let mut text = format!("{url} {} {MARK}feed", &url[..=MARK.len() + 20]).into_bytes();
        assert!(hide(&mut text));
        let want = format!("/{MARK}{} /{MARK}{} {MARK}feed", "x".repeat(64), "x".repeat(20));
        assert_eq!(String::from_utf8(text).unwrap(), want);
    }
}
