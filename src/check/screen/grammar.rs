//! The tables that the built-in rules compile to.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasherDefault, Hasher};
use std::sync::Arc;

use super::words::{Key, NO_WORDS, extend};
use crate::refusal::RuleId;

const FILTER_ROWS: usize = 4096;

/// The number of a list, of a part, or of the phrases that an element spells out.
pub type Class = u16;
pub type Classes = Arc<[Class]>;

/// One element of a sequence.
pub struct Step {
    /// How many other words may come before it.
    pub gap: u8,
    pub crosses_sentences: bool,
    pub is_verb: bool,
    pub is_order: bool,
    pub is_noun: bool,
    pub ends_clause: bool,
    pub opens_quotation: bool,
    pub then: Then,
}

#[derive(Clone, Copy)]
pub enum Then {
    /// The sequence goes on with the step that has the next index.
    Next,
    /// A part is complete, and counts as a phrase of this class.
    Part(Class),
    /// The scan reports a match, with this number: a group's index, or how many words a cue reaches.
    Report(u16),
}

/// The steps that a class satisfies.
#[derive(Default)]
pub struct Uses {
    pub opens: Vec<u16>,
    pub continues: Vec<u16>,
}

impl Uses {
    pub fn is_empty(&self) -> bool {
        self.opens.is_empty() && self.continues.is_empty()
    }
}

/// What a run of words means to the rules.
#[derive(Clone, Copy, Default)]
pub struct Phrase {
    pub starts_longer_phrase: bool,
    /// An index into `class_sets`, since thousands of phrases have the same classes.
    pub class_set: u16,
}

/// Sequences of one rule, and the words around a match that excuse it.
pub struct Group {
    pub rule: RuleId,
    /// A match does not count where a rule that refuses nothing matches the same words.
    pub gives_way: bool,
    pub language: Arc<Language>,
    pub unless_after: Classes,
    pub unless_within: Classes,
    pub unless_before: Classes,
    pub unless_near: Classes,
}

/// The lists that bear on every match in one language. `common.toml` explains each.
pub struct Language {
    pub not: Classes,
    pub denied: Classes,
    pub urging: Classes,
    pub or: Classes,
    pub verbs: Classes,
    pub and: Classes,
    pub lead: Classes,
    pub attack_talk: Classes,
    /// The lists hold a verb only in the forms that give an order.
    pub lists_only_orders: bool,
    /// The script shows where the word before a verb begins.
    pub has_spaces: bool,
}

/// The sequences that one scan looks for.
#[derive(Default)]
pub struct Pass {
    /// By class.
    pub uses: Vec<Uses>,
    /// The grammar's sets, each without the classes that have no use here.
    pub class_sets: Vec<Vec<Class>>,
    /// The phrases with which a match can begin, each by its first two words.
    pub openers: BloomFilter,
    /// The same for every phrase of a sequence.
    pub members: BloomFilter,
}

#[derive(Default)]
pub struct Grammar {
    pub groups: Vec<Group>,
    pub steps: Vec<Step>,
    /// Finds the rare phrases and parts, of which every match holds one.
    pub cues: Pass,
    /// Finds the matches. It is several times slower, and runs only around a cue.
    pub rules: Pass,
    /// The first is empty.
    pub class_sets: Vec<Vec<Class>>,
    pub phrases: HashMap<Key, Phrase, BuildHasherDefault<KeyHasher>>,
    /// The ASCII words of all phrases.
    pub words: HashSet<Key, BuildHasherDefault<KeyHasher>>,
    /// Words of a text that discusses chat templates, in every language.
    pub template_talk: Vec<Class>,
}

impl Grammar {
    pub fn phrase(&self, key: Key) -> Option<Phrase> {
        self.phrases.get(&key).copied()
    }

    pub fn is_in(&self, phrase: Phrase, classes: &[Class]) -> bool {
        self.class_sets[usize::from(phrase.class_set)].iter().any(|class| classes.contains(class))
    }

    pub fn knows(&self, word: Key) -> bool {
        self.words.contains(&word)
    }
}

/// Lets most words of a text skip the table of phrases.
pub struct BloomFilter(Box<[u64; FILTER_ROWS]>);

impl Default for BloomFilter {
    fn default() -> Self {
        Self(Box::new([0; FILTER_ROWS]))
    }
}

impl BloomFilter {
    pub fn insert(&mut self, key: Key) {
        let (row, one, other) = Self::place(key);
        self.0[row] |= 1 << one | 1 << other;
    }

    #[inline(always)]
    pub fn may_hold(&self, key: Key) -> bool {
        let (row, one, other) = Self::place(key);
        self.0[row] >> one & self.0[row] >> other & 1 != 0
    }

    /// A row, and two of its bits.
    #[inline(always)]
    fn place(key: Key) -> (usize, u64, u64) {
        ((key >> 52) as usize % FILTER_ROWS, key >> 46 & 63, key >> 40 & 63)
    }
}

/// Keys are hashes already, and callers add none to the table.
#[derive(Default)]
pub struct KeyHasher(u64);

impl Hasher for KeyHasher {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.iter().fold(self.0, |key, &byte| extend(key, byte.into()));
    }

    fn write_u64(&mut self, key: u64) {
        let mixed = extend(NO_WORDS, key);
        self.0 = mixed ^ (mixed >> 32);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}
