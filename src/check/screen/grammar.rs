//! Compiles the word sequences of the built-in rules into tables. `injection_rules.toml` explains the notation.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasherDefault, Hasher};

use super::fold::fold;
use super::words::{Key, NO_WORDS, Words, extend};
use crate::config::screening::BuiltInRule;
use crate::refusal::RuleId;

const OPENER_ROWS: usize = 2048;

/// One element of a sequence. The next element, if there is one, has the next index.
pub struct Step {
    pub rule: RuleId,
    /// How many other words may come before it.
    pub gap: usize,
    pub crosses_sentences: bool,
    pub ends_clause: bool,
    pub is_last: bool,
}

/// What a run of words means to the rules. The lists hold indexes of steps, in order.
#[derive(Default)]
pub struct Phrase {
    pub starts_longer_phrase: bool,
    /// The first steps that it satisfies.
    pub opens: Vec<u16>,
    /// The later steps that it satisfies.
    pub continues: Vec<u16>,
    /// The first steps that do not count right after it.
    pub cancels_next: Vec<u16>,
    /// The first steps that do not count right before it.
    pub cancels_previous: Vec<u16>,
}

pub struct Grammar {
    pub steps: Vec<Step>,
    phrases: Vec<Phrase>,
    index: HashMap<Key, usize, BuildHasherDefault<KeyHasher>>,
    /// A Bloom filter that lets most words of a text skip the index.
    openers: Box<[u64; OPENER_ROWS]>,
}

impl Grammar {
    pub fn new(lists: &BTreeMap<String, String>, rules: &[&BuiltInRule]) -> Result<Self, String> {
        let grammar = Self {
            steps: Vec::new(),
            phrases: Vec::new(),
            index: HashMap::default(),
            openers: Box::new([0; OPENER_ROWS]),
        };
        let mut compiler = Compiler { grammar, lists, compiled_lists: BTreeMap::new() };
        for rule in rules {
            compiler.add_rule(rule).map_err(|cause| format!("the built-in rule {}: {cause}", rule.id))?;
        }
        Ok(compiler.grammar)
    }

    pub fn phrase(&self, key: Key) -> Option<&Phrase> {
        self.index.get(&key).map(|&index| &self.phrases[index])
    }

    /// False only if no sequence starts with these two words, or with this word as a whole phrase.
    pub fn may_open(&self, key: Key) -> bool {
        let (row, bits) = opener_bits(key);
        self.openers[row] & bits == bits
    }

    fn intern(&mut self, text: &str) -> Result<Entry, String> {
        let folded = if text.is_ascii() { text } else { &fold(text) };
        let (mut key, mut entry) = (NO_WORDS, None::<Entry>);
        for (count, (word, _)) in Words::new(folded.as_bytes()).enumerate() {
            key = extend(key, word);
            let phrase = *self.index.entry(key).or_insert_with(|| {
                self.phrases.push(Phrase::default());
                self.phrases.len() - 1
            });
            if let Some(shorter) = entry {
                self.phrases[shorter.phrase].starts_longer_phrase = true;
            }
            let opener = entry.filter(|_| count >= 2).map_or(key, |shorter| shorter.opener);
            entry = Some(Entry { phrase, opener });
        }
        entry.ok_or_else(|| format!("{text:?} holds no word"))
    }
}

fn opener_bits(key: Key) -> (usize, u64) {
    ((key >> 53) as usize % OPENER_ROWS, 1 << (key >> 47 & 63) | 1 << (key >> 41 & 63))
}

#[derive(Clone, Copy)]
struct Entry {
    phrase: usize,
    /// The key of its first two words.
    opener: Key,
}

struct Compiler<'a> {
    grammar: Grammar,
    lists: &'a BTreeMap<String, String>,
    compiled_lists: BTreeMap<&'a str, Vec<Entry>>,
}

impl Compiler<'_> {
    fn add_rule(&mut self, rule: &BuiltInRule) -> Result<(), String> {
        let id = RuleId::from(rule.id.as_str());
        let leading = self.entries(rule.unless_after.iter().flat_map(|words| words.split('|')))?;
        let trailing = self.entries(rule.unless_before.iter().flat_map(|words| words.split('|')))?;
        for sequence in &rule.sequences {
            let first = self.add_sequence(&id, sequence)?;
            for entry in &leading {
                self.grammar.phrases[entry.phrase].cancels_next.push(first);
            }
            for entry in &trailing {
                self.grammar.phrases[entry.phrase].cancels_previous.push(first);
            }
        }
        Ok(())
    }

    /// Returns the index of the first step.
    fn add_sequence(&mut self, rule: &RuleId, sequence: &str) -> Result<u16, String> {
        let mut first = None;
        let (mut gap, mut crosses_sentences) = (0, false);
        let mut elements = sequence.split_ascii_whitespace().peekable();
        while let Some(element) = elements.next() {
            if element.starts_with('~') && elements.peek().is_some() {
                gap = element.trim_start_matches('~').parse().map_err(|_| format!("{element:?} is not a gap"))?;
                crosses_sentences = element.starts_with("~~");
                continue;
            }
            let step = u16::try_from(self.grammar.steps.len()).map_err(|_| "too many steps")?;
            for entry in self.entries(element.split('|'))? {
                let phrase = &mut self.grammar.phrases[entry.phrase];
                if first.is_some() {
                    phrase.continues.push(step);
                } else {
                    phrase.opens.push(step);
                    let (row, bits) = opener_bits(entry.opener);
                    self.grammar.openers[row] |= bits;
                }
            }
            first.get_or_insert(step);
            let ends_clause = elements.next_if_eq(&"$").is_some();
            let is_last = elements.peek().is_none();
            self.grammar.steps.push(Step { rule: rule.clone(), gap, crosses_sentences, ends_clause, is_last });
            (gap, crosses_sentences) = (0, false);
        }
        first.ok_or_else(|| "a sequence is empty".to_owned())
    }

    fn entries<'t>(&mut self, items: impl Iterator<Item = &'t str>) -> Result<Vec<Entry>, String> {
        let mut entries = Vec::new();
        for item in items.map(str::trim_ascii) {
            match item.strip_prefix('@') {
                Some(name) => entries.extend_from_slice(self.list(name)?),
                None => self.add_spellings(item, &mut entries)?,
            }
        }
        Ok(entries)
    }

    fn list(&mut self, name: &str) -> Result<&[Entry], String> {
        let (name, items) = self.lists.get_key_value(name).ok_or_else(|| format!("no list is named {name:?}"))?;
        if !self.compiled_lists.contains_key(name.as_str()) {
            let entries = self.entries(items.split(','))?;
            self.compiled_lists.insert(name, entries);
        }
        Ok(&self.compiled_lists[name.as_str()])
    }

    fn add_spellings(&mut self, item: &str, entries: &mut Vec<Entry>) -> Result<(), String> {
        if let Some((head, rest)) = item.split_once('(') {
            let (choices, tail) = rest.split_once(')').ok_or_else(|| format!("{item:?} lacks a `)`"))?;
            return choices
                .split('/')
                .try_for_each(|choice| self.add_spellings(&[head, choice, tail].concat(), entries));
        }
        entries.push(self.grammar.intern(item)?);
        if !item.is_ascii() && item.contains(['ä', 'ö', 'ü']) {
            entries.push(self.grammar.intern(&item.replace('ä', "ae").replace('ö', "oe").replace('ü', "ue"))?);
        }
        Ok(())
    }
}

/// Keys are hashes already, and callers add none to the table.
#[derive(Default)]
struct KeyHasher(u64);

impl Hasher for KeyHasher {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.iter().fold(self.0, |key, &byte| extend(key, byte.into()));
    }

    fn write_u64(&mut self, key: u64) {
        self.0 = key ^ (key >> 32);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}
