//! The guard's page tokens. In the clear, one holds only one of the caller's ids and that task's place.

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

/// The length of the agent's token must not show either.
const PADDED_TO: usize = 256;

pub struct Position {
    pub task: String,
    pub offset: usize,
    /// A sealed `Cursor`, or nothing.
    pub sealed: Vec<u8>,
}

impl Position {
    pub fn read(token: &str) -> Option<Self> {
        let (clear, sealed) = token.split_once('.').unwrap_or((token, ""));
        let text = String::from_utf8(URL_SAFE_NO_PAD.decode(clear).ok()?).ok()?;
        let (offset, task) = text.strip_prefix("1:")?.split_once(':')?;
        Some(Self { task: task.to_owned(), offset: offset.parse().ok()?, sealed: URL_SAFE_NO_PAD.decode(sealed).ok()? })
    }

    pub fn token(&self) -> String {
        let clear = URL_SAFE_NO_PAD.encode(format!("1:{}:{}", self.offset, self.task));
        if self.sealed.is_empty() { clear } else { format!("{clear}.{}", URL_SAFE_NO_PAD.encode(&self.sealed)) }
    }
}

/// Where the agent's list goes on. The agent's token tells of other peers' tasks, so the caller gets it encrypted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cursor {
    /// Asks for the agent's page that holds the caller's next task.
    pub agent_token: Option<String>,
    /// How many tasks the caller had when its first page was cut.
    pub total: usize,
}

pub struct CursorKey(RandomizedNonceKey);

impl CursorKey {
    /// A cursor opens only for the same `list`: one owner's, at one endpoint and with the same filters.
    pub fn new(secret: &str, list: &str) -> Option<Self> {
        let key = digest(&SHA256, format!("{secret}\n{list}").as_bytes());
        RandomizedNonceKey::new(&AES_256_GCM, key.as_ref()).ok().map(Self)
    }

    pub fn seal(&self, cursor: &Cursor) -> Option<Vec<u8>> {
        let mut bytes = serde_json::to_vec(&(cursor.total, &cursor.agent_token)).ok()?;
        bytes.resize(bytes.len().next_multiple_of(PADDED_TO), b' ');
        let nonce = self.0.seal_in_place_append_tag(Aad::empty(), &mut bytes).ok()?;
        Some([nonce.as_ref(), &bytes[..]].concat())
    }

    pub fn open(&self, sealed: &[u8]) -> Option<Cursor> {
        let (nonce, rest) = sealed.split_first_chunk::<NONCE_LEN>()?;
        let mut bytes = rest.to_vec();
        let clear = self.0.open_in_place(Nonce::from(nonce), Aad::empty(), &mut bytes).ok()?;
        let (total, agent_token) = serde_json::from_slice(clear).ok()?;
        Some(Cursor { agent_token, total })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cursor_shows_nothing_and_opens_only_for_its_list() {
        let key = CursorKey::new("secret", "alice").unwrap();
        let cursor = Cursor { agent_token: Some("bobs-task".into()), total: 7 };
        let sealed = key.seal(&cursor).unwrap();
        assert!(!String::from_utf8_lossy(&sealed).contains("bobs"));
        assert_eq!(sealed.len(), key.seal(&Cursor { agent_token: None, total: 7 }).unwrap().len());
        assert_eq!(key.open(&sealed), Some(cursor));
        assert_eq!(CursorKey::new("secret", "bob").unwrap().open(&sealed), None);
    }
}
