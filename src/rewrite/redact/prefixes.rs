//! Finds the fixed texts with which built-in rules begin, at a cost that hardly grows with their number.

use std::collections::BTreeSet;
use std::sync::{LazyLock, OnceLock};

use super::looks::{self, ends_with_ignoring_case};
use super::pattern::{Pattern, Run};
use super::{Window, names};
use crate::config::redaction::{Check, Form, InLinks, built_in_rules};

const FILTER_BITS: u32 = 16;
/// So many positions are tested with one branch.
const BLOCK: usize = 8;
const BEGINNINGS: usize = 1 << 12;
const CASE_BIT: u8 = 0x20;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Found {
    /// A prefix of the built-in form with this index.
    Form(usize),
    /// A word that occurs in secrets' names.
    Name,
}

pub struct PrefixedForm {
    form: &'static Form,
    /// Most are never needed, and compiling all would slow every start.
    pattern: OnceLock<Pattern>,
}

/// A prefix, with its last bytes in a word that one comparison tests.
#[derive(Clone, Copy)]
struct Ending {
    word: u64,
    compared_bits: u64,
    prefix: &'static str,
    found: Found,
}

impl Ending {
    fn new(prefix: &'static str, found: Found, any_case: bool) -> Self {
        let compared_bits = last_word(&vec![if any_case { !CASE_BIT } else { u8::MAX }; prefix.len()]);
        Self { word: last_word(prefix.as_bytes()) & compared_bits, compared_bits, prefix, found }
    }

    /// The hashes of its last three bytes, in each case that it may have.
    fn hashes(self) -> impl Iterator<Item = usize> {
        let free_bits = (!self.compared_bits >> 40) as u32;
        let cases = (0..8_u32).map(move |case| {
            u32::from_le_bytes([1, 2, 4, 0].map(|bit| if case & bit == 0 { 0 } else { CASE_BIT })) & free_bits
        });
        cases.map(move |case| hash((self.word >> 40) as u32 | case))
    }
}

pub struct Prefixes {
    forms: Vec<PrefixedForm>,
    /// For the hash of a prefix's last three bytes, the number of its group. 0 for other hashes.
    filter: Box<[u8; 1 << FILTER_BITS]>,
    groups: Vec<Vec<Ending>>,
    /// The prefixes that are masked with their secret, in order, with their forms.
    masked: Vec<(&'static [u8], usize)>,
    /// Whether the hash of three bytes is that of the beginning of one of them.
    masked_beginnings: Box<[bool; BEGINNINGS]>,
    longest_masked: usize,
}

impl Prefixes {
    pub fn get() -> &'static Self {
        static PREFIXES: LazyLock<Prefixes> = LazyLock::new(Prefixes::new);
        &PREFIXES
    }

    fn new() -> Self {
        let mut endings = names::MARKS.map(|mark| Ending::new(mark, Found::Name, true)).to_vec();
        let mut masked = Vec::new();
        for (index, form) in built_in_rules().forms().enumerate() {
            endings.extend(form.prefixes.iter().map(|prefix| Ending::new(prefix, Found::Form(index), form.any_case)));
            if !form.rest.contains("(?<secret") {
                masked.extend(form.prefixes.iter().map(|prefix| (prefix.as_bytes(), index)));
            }
        }
        masked.sort_unstable();
        let mut filter = Box::new([0; _]);
        let mut groups: Vec<Vec<Ending>> = vec![Vec::new(); 256];
        for ending in endings {
            let mut numbers = BTreeSet::new();
            for hash in ending.hashes() {
                filter[hash] = (hash % 255) as u8 + 1;
                numbers.insert(filter[hash]);
            }
            numbers.into_iter().for_each(|number| groups[usize::from(number)].push(ending));
        }
        let forms = built_in_rules().forms().map(|form| PrefixedForm { form, pattern: OnceLock::new() }).collect();
        let longest_masked = masked.iter().map(|(prefix, _)| prefix.len()).max().unwrap_or(0);
        let mut masked_beginnings = Box::new([false; _]);
        masked.iter().filter_map(|(prefix, _)| beginning(prefix)).for_each(|place| masked_beginnings[place] = true);
        Self { forms, filter, groups, masked, masked_beginnings, longest_masked }
    }

    pub fn form(&self, index: usize) -> &PrefixedForm {
        &self.forms[index]
    }

    pub fn may_match(&self, text: &[u8]) -> bool {
        text.array_windows().any(|&[a, b, c]| self.group_of([a, b, c, 0]) != 0)
    }

    /// Calls `found` with the position after each prefix that a byte from `from` on follows.
    pub fn find(&self, window: Window, from: usize, mut found: impl FnMut(Found, usize)) {
        let text = window.text.as_bytes();
        self.find_endings(&text[..text.len().saturating_sub(1)], from - window.start, |ending, end| {
            let at = window.start + end;
            let is_there = match ending.found {
                Found::Form(index) => self.forms[index].has_before(window, at, ending.prefix),
                Found::Name => ends_with_ignoring_case(window.before(at), ending.prefix),
            };
            if is_there {
                found(ending.found, at);
            }
        });
    }

    /// Calls `found` with each form that would mask the window's end if its prefix went on, and the prefix's start.
    pub fn find_unfinished(&self, window: Window, mut found: impl FnMut(usize, usize)) {
        let word = window.before(window.end()).iter().rev().take_while(|byte| byte.is_ascii_graphic());
        for start in window.end() - word.take(self.longest_masked).count()..window.end() {
            let tail = window.bytes_from(start);
            if beginning(tail).is_some_and(|place| !self.masked_beginnings[place]) {
                continue;
            }
            let later = &self.masked[self.masked.partition_point(|(prefix, _)| *prefix < tail)..];
            for &(prefix, index) in later.iter().take_while(|(prefix, _)| prefix.starts_with(tail)) {
                if self.forms[index].may_start(window, start, prefix) {
                    found(index, start);
                }
            }
        }
    }

    /// Calls `found` with each position from `from` on before which a prefix's last bytes stand.
    fn find_endings(&self, text: &[u8], from: usize, mut found: impl FnMut(&Ending, usize)) {
        let mut at = from.saturating_sub(3);
        while at + 3 <= text.len() {
            at += self.skip(&text[at..]);
            let is_hit = |bytes| u32::from(self.group_of(bytes) != 0);
            let mut hits = match text[at..].first_chunk::<{ BLOCK + 3 }>() {
                Some(block) => block.array_windows().rfold(0, |hits, &bytes| hits << 1 | is_hit(bytes)),
                None => text[at..].array_windows().rfold(0, |hits, &[a, b, c]| hits << 1 | is_hit([a, b, c, 0])),
            };
            while hits != 0 {
                let end = at + hits.trailing_zeros() as usize + 3;
                let word = last_word(&text[..end]);
                let endings = self.groups[usize::from(self.filter[hash((word >> 40) as u32)])].iter();
                endings
                    .filter(|ending| word & ending.compared_bits == ending.word)
                    .for_each(|ending| found(ending, end));
                hits &= hits - 1;
            }
            at += BLOCK;
        }
    }

    /// How many bytes, in whole blocks, begin no prefix's ending. Nearly all the time on ordinary text is spent here.
    #[inline(never)]
    fn skip(&self, text: &[u8]) -> usize {
        let is_clear =
            |block: &&[u8; BLOCK + 3]| block.array_windows().fold(0, |any, &bytes| any | self.group_of(bytes)) == 0;
        let mut rest = text;
        while rest.first_chunk().filter(is_clear).is_some() {
            rest = &rest[BLOCK..];
        }
        text.len() - rest.len()
    }

    /// The fourth byte does not count, but four take one load.
    fn group_of(&self, bytes: [u8; 4]) -> u8 {
        self.filter[hash(u32::from_le_bytes(bytes))]
    }
}

/// Of the three lower bytes. With this factor, few runs that are common in English share a hash with a prefix.
fn hash(bytes: u32) -> usize {
    (bytes.wrapping_mul(0x6f31_0f00) >> (u32::BITS - FILTER_BITS)) as usize
}

fn beginning(text: &[u8]) -> Option<usize> {
    text.first_chunk().map(|&[a, b, c]| hash(u32::from_le_bytes([a, b, c, 0])) % BEGINNINGS)
}

/// The last eight bytes, with the very last on top.
fn last_word(text: &[u8]) -> u64 {
    match text.last_chunk() {
        Some(bytes) => u64::from_le_bytes(*bytes),
        None => text.iter().fold(0, |word, &byte| word >> 8 | u64::from(byte) << 56),
    }
}

impl PrefixedForm {
    pub fn pattern(&self) -> &Pattern {
        let compile = || Pattern::new(&self.form.rest, self.form.check);
        self.pattern.get_or_init(|| compile().expect("the rules are compiled in, and a test compiles each"))
    }

    pub fn in_links(&self) -> InLinks {
        self.form.in_links
    }

    /// The start of the prefix that ends at `at`, if one does.
    pub fn prefix_before(&self, window: Window, at: usize) -> Option<usize> {
        self.form.prefixes.iter().find(|prefix| self.has_before(window, at, prefix)).map(|prefix| at - prefix.len())
    }

    /// Where an unfinished match starts whose text so far looks like the beginning of a secret.
    pub fn likely_start(&self, window: Window, run: &Run) -> Option<usize> {
        let start = run.starts().min()?;
        let text = window.bytes_from(start);
        let after_prefix = self.form.prefixes.iter().find_map(|prefix| text.strip_prefix(prefix.as_bytes()));
        let value = after_prefix.unwrap_or(text);
        let prefix = &text[..text.len() - value.len()];
        let prefix_says_enough = match self.form.check {
            Check::NoFiller | Check::Anything => true,
            // Without punctuation at its end, a prefix may be the beginning of a word.
            Check::Random => {
                value.len() >= looks::TELLING_LENGTH && prefix.last().is_some_and(u8::is_ascii_punctuation)
            }
            Check::Password | Check::NoPlaceholder => false,
        };
        let is_likely = !self.form.common_prefix
            && (looks::begins_randomly(value)
                || (prefix_says_enough && !looks::is_plain(value) && !looks::is_placeholder(value)));
        (is_likely || run.continues(start)).then_some(start)
    }

    fn has_before(&self, window: Window, at: usize, prefix: &str) -> bool {
        let before = window.before(at);
        let is_there = before.last().map(u8::to_ascii_lowercase)
            == prefix.bytes().last().map(|byte| byte.to_ascii_lowercase())
            && if self.form.any_case {
                ends_with_ignoring_case(before, prefix)
            } else {
                before.ends_with(prefix.as_bytes())
            };
        is_there && self.may_start(window, at - prefix.len(), prefix.as_bytes())
    }

    fn may_start(&self, window: Window, start: usize, prefix: &[u8]) -> bool {
        let before = window.before(start);
        let is_encoded = || {
            looks::ends_in_digest(before) || (self.may_be_chance(before, prefix) && looks::ends_in_encoded_file(before))
        };
        (self.form.inside_words || !ends_in_word(before) || window.seams.binary_search(&start).is_ok())
            && !self.form.unless_after.iter().any(|text| before.ends_with(text.as_bytes()))
            && !is_encoded()
    }

    /// Whether base64 that ends with `before` may well go on with `prefix`.
    fn may_be_chance(&self, before: &[u8], prefix: &[u8]) -> bool {
        if before.ends_with(b"\n") {
            // The line before may be another key, so only the weakest prefixes are doubted.
            self.form.check == Check::Random && prefix.len() <= 4 && prefix.iter().all(u8::is_ascii_alphanumeric)
        } else {
            prefix.len() < 8 && prefix.iter().all(|byte| byte.is_ascii_alphanumeric() || b"+/-_".contains(byte))
        }
    }
}

/// An escape such as `\n`, `%20` or a terminal's `ESC[1;31m` ends in a letter or a digit, but is no part of the next word.
fn ends_in_word(text: &[u8]) -> bool {
    match text {
        [] | [.., b'\\', b'n' | b'r' | b't'] => false,
        [.., b'%', high, low] if high.is_ascii_hexdigit() && low.is_ascii_hexdigit() => false,
        [code @ .., b'm' | b'K'] => code.iter().rfind(|byte| !matches!(byte, b'0'..=b'9' | b';')) != Some(&b'['),
        [.., last] => last.is_ascii_alphanumeric(),
    }
}
