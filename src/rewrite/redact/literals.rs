//! Finds secrets whose text is known, at a cost that hardly grows with their number.
//!
//! A peer can have the agent echo a guess and watch what a stream holds back. If that depended on how much of the guess
//! is right, the peer could read a token one character at a time. So it depends on the first two bytes only, and past
//! the filter a secret is looked up whole, by a keyed hash.

use std::collections::{HashMap, HashSet};

use super::Window;
use super::spans::Span;
use crate::config::Secret;
use crate::config::redaction::InLinks;

/// The filter reads this many bytes at once. A shorter secret also occurs inside ordinary words, so it is masked only
/// where it stands alone.
const SHORTEST: usize = 8;
const LONGEST_STRIDE: usize = 4;
/// With 10,000 secrets, one look in 100 passes the filter by chance.
const FILTER_WORDS: usize = 1 << 16;

/// What the secrets that begin with the same two bytes have in common.
#[derive(Default)]
struct Family {
    /// Longest first.
    lengths: Vec<usize>,
    /// One of them holds white space or text beyond ASCII.
    has_phrase: bool,
}

pub struct Literals {
    rule: usize,
    secrets: HashSet<Box<[u8]>>,
    has_short: bool,
    families: HashMap<[u8; 2], Family>,
    first_bytes: [bool; 256],
    /// One bit for the hash of each run of `SHORTEST` bytes that starts in a secret's first `stride` bytes.
    filter: Box<[u64; FILTER_WORDS]>,
    /// One look at every `stride` bytes of a text meets one of those runs in every secret.
    stride: usize,
    longest: usize,
}

impl Literals {
    /// `None` if there is nothing to look for.
    pub fn new(rule: usize, secrets: &[Secret]) -> Option<Self> {
        let secrets = || secrets.iter().map(|secret| secret.expose().as_bytes()).filter(|secret| !secret.is_empty());
        let mut literals = Self {
            longest: secrets().map(<[u8]>::len).max()?,
            rule,
            secrets: HashSet::new(),
            has_short: secrets().any(|secret| secret.len() < SHORTEST),
            families: HashMap::new(),
            first_bytes: [false; 256],
            filter: vec![0; FILTER_WORDS].try_into().expect("the lengths are the same"),
            stride: secrets()
                .filter_map(|secret| Some(secret.len().checked_sub(SHORTEST)? + 1))
                .fold(LONGEST_STRIDE, usize::min),
        };
        secrets().for_each(|secret| literals.insert(secret));
        Some(literals)
    }

    pub fn rule(&self) -> usize {
        self.rule
    }

    pub fn span(&self, start: usize, end: usize) -> Span {
        Span { start, rule: self.rule, end, in_links: InLinks::Masked }
    }

    fn insert(&mut self, secret: &[u8]) {
        for (word, bit) in secret.array_windows().take(self.stride).map(filter_place) {
            self.filter[word] |= bit;
        }
        self.first_bytes[usize::from(secret[0])] = true;
        self.secrets.insert(secret.into());

        let Some(&pair) = secret.first_chunk() else { return };
        let family = self.families.entry(pair).or_default();
        family.has_phrase |= !is_one_word(secret);
        if let Err(place) = family.lengths.binary_search_by(|length| secret.len().cmp(length)) {
            family.lengths.insert(place, secret.len());
        }
    }

    /// A quick test that clears most short texts.
    pub fn may_match(&self, text: &[u8]) -> bool {
        self.has_short || self.next_stride(text, 0).is_some()
    }

    /// Adds the secrets that start at `from` or later. Gives the position from which more text is needed to tell.
    pub fn find(&self, window: Window, from: usize, mut found: impl FnMut(Span)) -> usize {
        let bytes = window.bytes_from(from);
        let mut near_the_end = bytes.len().saturating_sub(self.longest)..bytes.len();
        let undecided = if window.is_last { None } else { near_the_end.find(|&at| self.could_begin(&bytes[at..])) };
        let decided = undecided.unwrap_or(bytes.len());

        // No run past these bytes belongs to a secret that starts before `decided`.
        let runs = &bytes[..bytes.len().min(decided + self.stride + SHORTEST)];
        let mut next = 0;
        while let Some(first) = self.next_stride(runs, next).filter(|&first| first < decided) {
            next = decided.min(first + self.stride);
            for at in (first..next).filter(|&at| bytes[at..].first_chunk().is_some_and(|run| self.passes(run))) {
                if let Some(length) = self.long_secret_at(&bytes[at..]) {
                    found(self.span(from + at, from + at + length));
                }
            }
        }
        if self.has_short {
            for start in (0..decided).filter(|&at| self.first_bytes[usize::from(bytes[at])]).map(|at| from + at) {
                if let Some(length) = self.short_secret_at(window, start) {
                    found(self.span(start, start + length));
                }
            }
        }
        from + decided
    }

    /// The first position, from `at` on, of `stride` bytes in which a secret may start.
    fn next_stride(&self, bytes: &[u8], mut at: usize) -> Option<usize> {
        while !self.passes(bytes.get(at + self.stride - 1..)?.first_chunk()?) {
            at += self.stride;
        }
        Some(at)
    }

    fn passes(&self, run: &[u8; SHORTEST]) -> bool {
        let (word, bit) = filter_place(run);
        self.filter[word] & bit != 0
    }

    fn long_secret_at(&self, bytes: &[u8]) -> Option<usize> {
        let lengths = self.families.get(bytes.first_chunk::<2>()?)?.lengths.iter().copied();
        lengths.take_while(|&length| length >= SHORTEST).find(|&length| self.begins(bytes, length))
    }

    fn short_secret_at(&self, window: Window, start: usize) -> Option<usize> {
        let is_in_word = |byte: Option<&u8>| byte.is_some_and(|&byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if is_in_word(window.before(start).last()) && window.seams.binary_search(&start).is_err() {
            return None;
        }
        let bytes = window.bytes_from(start);
        (1..SHORTEST).rev().find(|&length| !is_in_word(bytes.get(length)) && self.begins(bytes, length))
    }

    fn begins(&self, bytes: &[u8], length: usize) -> bool {
        bytes.get(..length).is_some_and(|secret| self.secrets.contains(secret))
    }

    fn could_begin(&self, tail: &[u8]) -> bool {
        let is_unfinished = |family: &Family| {
            // Only the byte after a short secret shows that it stands alone.
            let needed = family.lengths[0] + usize::from(family.lengths[0] < SHORTEST);
            tail.len() < needed && (family.has_phrase || is_one_word(tail))
        };
        self.first_bytes[usize::from(tail[0])]
            && tail.first_chunk::<2>().is_none_or(|pair| self.families.get(pair).is_some_and(is_unfinished))
    }
}

fn filter_place(run: &[u8; SHORTEST]) -> (usize, u64) {
    // The high bits of a product depend on every byte.
    let hash = u64::from_le_bytes(*run).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((hash >> (u64::BITS - FILTER_WORDS.ilog2())) as usize, 1 << (hash >> 40 & 63))
}

fn is_one_word(bytes: &[u8]) -> bool {
    bytes.iter().all(u8::is_ascii_graphic)
}
