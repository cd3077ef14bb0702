//! The text parts that each peer has had refused. Some clients send a refused turn again with every later one.

use std::num::NonZeroUsize;
use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use lru::LruCache;
use parking_lot::Mutex;

use crate::refusal::RuleId;

/// Each peer has its own, so that none pushes out another's.
const PARTS_EACH: NonZeroUsize = NonZeroUsize::new(64).expect("it is not 0");
const PEERS: NonZeroUsize = NonZeroUsize::new(1024).expect("it is not 0");

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Digest([u8; 32]);

impl Digest {
    pub fn of(text: &str) -> Self {
        Self(digest(&SHA256, text.as_bytes()).as_ref().try_into().expect("SHA-256 has 32 bytes"))
    }

    /// Of no more texts than one peer's memory holds.
    pub fn of_some<'t>(texts: impl Iterator<Item = &'t str>) -> Vec<Self> {
        texts.take(PARTS_EACH.get()).map(Self::of).collect()
    }
}

pub struct RefusedParts(Mutex<LruCache<Arc<str>, LruCache<Digest, RuleId>>>);

impl Default for RefusedParts {
    fn default() -> Self {
        Self(Mutex::new(LruCache::sparse(PEERS)))
    }
}

impl RefusedParts {
    pub fn remember(&self, peer: Arc<str>, parts: Vec<Digest>, rule: &RuleId) {
        let mut peers = self.0.lock();
        for part in parts {
            peers.get_or_insert_mut(peer.clone(), || LruCache::sparse(PARTS_EACH)).put(part, rule.clone());
        }
    }

    pub fn knows(&self, peer: &str) -> bool {
        self.0.lock().contains(peer)
    }

    /// The rule that refused this text.
    pub fn rule_of(&self, peer: &str, text: &str) -> Option<RuleId> {
        let part = Digest::of(text);
        self.0.lock().get_mut(peer)?.get(&part).cloned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_pushes_out_only_its_own_oldest_parts() {
        let refused = RefusedParts::default();
        let remember = |peer: &str, text: &str| refused.remember(peer.into(), vec![Digest::of(text)], &"rule".into());
        remember("alice", "hers");
        (0..=PARTS_EACH.get()).for_each(|number| remember("bob", &number.to_string()));
        for (peer, text, is_known) in
            [("alice", "hers", true), ("bob", "hers", false), ("bob", "0", false), ("bob", "1", true)]
        {
            assert_eq!(refused.rule_of(peer, text).is_some(), is_known, "{peer}, {text}");
        }
        (0..PEERS.get()).for_each(|number| remember(&number.to_string(), "text"));
        assert!(!refused.knows("alice"));
    }
}
