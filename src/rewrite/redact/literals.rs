//! Finds secrets whose text is known, at a cost that hardly grows with their number.
//!
//! A peer can have the agent echo a guess and watch what a stream holds back. If that depended on how much of the guess
//! is right, the peer could read a token one character at a time. So it depends on the first two bytes only, and past
//! the filter a secret is looked up whole, by a keyed hash.

use std::collections::HashMap;

use super::Window;
use super::masks::{Masks, Span};

/// The filter reads this many bytes at once, so no literal here is shorter.
pub const SHORTEST: usize = 8;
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
    rules: HashMap<Box<[u8]>, usize>,
    families: HashMap<[u8; 2], Family>,
    first_bytes: [bool; 256],
    /// One bit for the hash of each run of `SHORTEST` bytes that starts in a secret's first `stride` bytes.
    filter: Box<[u64; FILTER_WORDS]>,
    /// One look at every `stride` bytes of a text meets one of those runs in every secret.
    stride: usize,
    longest: usize,
}

impl Literals {
    /// Takes each secret with its rule. None is shorter than `SHORTEST`.
    pub fn new(secrets: &[(&str, usize)]) -> Self {
        let mut literals = Self {
            rules: HashMap::with_capacity(secrets.len()),
            families: HashMap::new(),
            first_bytes: [false; 256],
            filter: vec![0; FILTER_WORDS].try_into().expect("the lengths are the same"),
            stride: secrets.iter().map(|(secret, _)| secret.len() + 1 - SHORTEST).fold(LONGEST_STRIDE, usize::min),
            longest: 0,
        };
        for &(secret, rule) in secrets {
            literals.insert(secret.as_bytes(), rule);
        }
        literals
    }

    fn insert(&mut self, secret: &[u8], rule: usize) {
        for (word, bit) in secret.array_windows().take(self.stride).map(filter_place) {
            self.filter[word] |= bit;
        }
        self.first_bytes[usize::from(secret[0])] = true;
        self.longest = self.longest.max(secret.len());
        self.rules.entry(secret.into()).or_insert(rule);

        let family = self.families.entry([secret[0], secret[1]]).or_default();
        family.has_phrase |= !is_one_word(secret);
        if let Err(place) = family.lengths.binary_search_by(|length| secret.len().cmp(length)) {
            family.lengths.insert(place, secret.len());
        }
    }

    /// A quick test that clears most short texts.
    pub fn may_match(&self, text: &[u8]) -> bool {
        !self.rules.is_empty() && self.next_stride(text, 0).is_some()
    }

    /// Adds the secrets that start at `from` or later. Gives the position from which more text is needed to tell.
    pub fn find(&self, window: Window, from: usize, masks: &mut Masks) -> usize {
        if self.rules.is_empty() {
            return window.end();
        }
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
                if let Some((length, rule)) = self.secret_at(&bytes[at..]) {
                    masks.add(Span { start: from + at, end: from + at + length, rule });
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

    fn secret_at(&self, bytes: &[u8]) -> Option<(usize, usize)> {
        let family = self.families.get(bytes.first_chunk::<2>()?)?;
        family.lengths.iter().find_map(|&length| Some((length, *self.rules.get(bytes.get(..length)?)?)))
    }

    fn could_begin(&self, tail: &[u8]) -> bool {
        let is_unfinished =
            |family: &Family| tail.len() < family.lengths[0] && (family.has_phrase || is_one_word(tail));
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
