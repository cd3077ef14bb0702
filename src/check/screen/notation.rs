//! Reads the files of built-in rules, and spells out their shorthand. `injection_rules/common.toml` explains it.

use std::collections::BTreeMap;

use serde::Deserialize;

const MARKS: [char; 3] = ['!', '^', '='];
/// A shorter word that loses a letter is often another word.
const SHORTEST_WITH_LOST_LETTER: usize = 6;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RuleFile {
    pub verb: VerbPlace,
    /// How many characters make a word, in a script where the scan takes each character for one.
    pub characters_per_word: Option<u8>,
    /// Pairs such as `ä=ae`, which give each phrase a second spelling.
    respell: String,
    /// By how many words they reach.
    cues: BTreeMap<u16, Vec<String>>,
    lists: BTreeMap<String, String>,
    parts: BTreeMap<String, Vec<String>>,
    rules: Vec<RuleText>,
}

/// Where a verb stands beside its object.
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum VerbPlace {
    #[default]
    First,
    Last,
    Either,
}

/// Sequences of one rule that share their exceptions.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RuleText {
    pub kind: String,
    pub wide: bool,
    pub sequences: Vec<String>,
    pub unless_after: String,
    pub unless_within: String,
    pub unless_before: String,
    pub unless_near: String,
}

/// One element of a sequence whose order is fixed.
#[derive(Clone, Copy, Default)]
pub struct Element<'a> {
    /// Phrases, lists and parts, with `|` between them.
    pub choices: &'a str,
    /// How many other words may come before it.
    pub gap: u8,
    pub crosses_sentences: bool,
    pub is_verb: bool,
    pub is_order: bool,
    pub is_noun: bool,
    pub ends_clause: bool,
    pub opens_quotation: bool,
}

/// A language's file, with the common one behind it.
#[derive(Clone, Copy)]
pub struct Notation<'a> {
    pub own: &'a RuleFile,
    pub common: &'a RuleFile,
}

impl<'a> Notation<'a> {
    pub fn rules(self) -> impl Iterator<Item = &'a RuleText> {
        self.common.rules.iter().chain(&self.own.rules)
    }

    pub fn cues(self) -> impl Iterator<Item = (&'a u16, &'a Vec<String>)> + use<'a> {
        self.common.cues.iter().chain(&self.own.cues)
    }

    /// Whether whatever matches `sequence` holds a cue.
    pub fn holds_a_cue(self, sequence: &str) -> bool {
        let is_cued = |choice: &str| {
            let part = choice.strip_prefix('%').and_then(|name| self.part(name).ok());
            self.cues().flat_map(|(_, cues)| cues).any(|cue| cue == choice)
                || part.is_some_and(|mut part| part.all(|each| self.holds_a_cue(each)))
        };
        sequence.split_ascii_whitespace().any(|token| token.trim_start_matches(MARKS).split('|').all(is_cued))
    }

    pub fn list(self, name: &str) -> Result<impl Iterator<Item = &'a str> + use<'a>, String> {
        Ok(self.in_both(name, |file| &file.lists)?.flat_map(|list| list.split(',')))
    }

    pub fn part(self, name: &str) -> Result<impl Iterator<Item = &'a String> + use<'a>, String> {
        Ok(self.in_both(name, |file| &file.parts)?.flatten())
    }

    fn in_both<T: 'a>(
        self,
        name: &str,
        table: fn(&RuleFile) -> &BTreeMap<String, T>,
    ) -> Result<impl Iterator<Item = &'a T> + use<'a, T>, String> {
        match [self.common, self.own].map(|file| table(file).get(name)) {
            [None, None] => Err(format!("nothing is named {name:?}")),
            found => Ok(found.into_iter().flatten()),
        }
    }

    /// The elements of `sequence`, in each order that it allows.
    pub fn orders(self, sequence: &'a str) -> Result<Vec<Vec<Element<'a>>>, String> {
        let mut orders: Vec<Vec<Element>> = Vec::new();
        let mut tokens = sequence.split_ascii_whitespace().peekable();
        while tokens.peek().is_some() {
            let gap = tokens.next_if(|token| token.starts_with(['~', '&', '>'])).unwrap_or("~0");
            let token = tokens.next().ok_or("it ends with a gap")?;
            let element = Element {
                choices: token.trim_start_matches(MARKS),
                is_verb: token.starts_with('!'),
                is_order: token.starts_with('^'),
                is_noun: token.starts_with('='),
                ends_clause: tokens.next_if_eq(&"$").is_some(),
                opens_quotation: tokens.next_if_eq(&"'").is_some(),
                ..Element::default()
            };
            orders = if orders.is_empty() { vec![vec![element]] } else { self.join(&orders, gap, element)? };
        }
        Ok(orders)
    }

    fn join(self, orders: &[Vec<Element<'a>>], gap: &str, next: Element<'a>) -> Result<Vec<Vec<Element<'a>>>, String> {
        let count = gap.trim_start_matches(['~', '&', '>']);
        let words =
            count.parse().ok().and_then(|words: u8| words.checked_mul(self.own.characters_per_word.unwrap_or(1)));
        let words = words.ok_or_else(|| format!("{gap:?} is not a gap"))?;
        let reversals: &[bool] = match (&gap[..1], self.own.verb) {
            ("&", _) | (">", VerbPlace::Either) => &[false, true],
            (">", VerbPlace::Last) => &[true],
            _ => &[false],
        };
        let mut joined = Vec::new();
        for so_far in orders {
            for &is_reversed in reversals {
                let mut halves = [so_far.as_slice(), &[next]];
                if is_reversed {
                    halves.reverse();
                }
                let mut elements = halves.concat();
                let after_gap = &mut elements[halves[0].len()];
                after_gap.gap = words;
                after_gap.crosses_sentences = gap.len() - count.len() == 2;
                joined.push(elements);
            }
        }
        Ok(joined)
    }

    /// Gives every phrase that `item` stands for.
    pub fn spellings(self, item: &str, each: &mut impl FnMut(&str) -> Result<(), String>) -> Result<(), String> {
        let Some((head, rest)) = item.split_once('(') else {
            each(item)?;
            return self.respelled(item).map_or(Ok(()), |second| each(&second));
        };
        let (choices, tail) = rest.split_once(')').ok_or_else(|| format!("{item:?} lacks a `)`"))?;
        for choice in choices.split('/') {
            if let Some(name) = choice.strip_prefix('@') {
                for choices in self.list(name)? {
                    self.spellings(&format!("{head}({choices}){tail}"), each)?;
                }
            } else if let Some(word) = choice.strip_prefix('?') {
                typos(word).try_for_each(|typo| self.spellings(&[head, &typo, tail].concat(), each))?;
            } else {
                self.spellings(&[head, choice, tail].concat(), each)?;
            }
        }
        Ok(())
    }

    /// `phrase` in the language's second spelling, if that differs.
    fn respelled(self, phrase: &str) -> Option<String> {
        if phrase.is_ascii() || self.own.respell.is_empty() {
            return None;
        }
        let mut second = String::new();
        for letter in phrase.chars() {
            let rest = self.own.respell.split_once(letter).and_then(|(_, rest)| rest.strip_prefix('='));
            match rest.and_then(|rest| rest.split_ascii_whitespace().next()) {
                Some(other) => second.push_str(other),
                None => second.push(letter),
            }
        }
        (second != phrase).then_some(second)
    }
}

/// `word`, and what a slip after its first letter makes of it: two letters swapped, one doubled or one left out.
fn typos(word: &str) -> impl Iterator<Item = String> {
    let letters: Vec<char> = word.chars().collect();
    let mut all = vec![letters.clone()];
    for place in 1..letters.len() {
        let (before, after) = letters.split_at(place);
        all.push([before, &after[..1], after].concat());
        if let [one, other, rest @ ..] = after {
            all.push([before, &[*other, *one], rest].concat());
        }
        if letters.len() >= SHORTEST_WITH_LOST_LETTER && after.len() > 1 {
            all.push([before, &after[1..]].concat());
        }
    }
    all.into_iter().map(String::from_iter)
}
