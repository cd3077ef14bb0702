//! Finds prompt injections in a string.

mod fold;
mod grammar;
mod pattern;
mod scan;
#[cfg(test)]
mod tests;
mod words;

use std::cell::RefCell;
use std::convert::Infallible;
use std::ops::{ControlFlow, Range};

use regex_automata::meta::Regex;
use regex_automata::util::syntax;

use self::fold::Reading;
use self::grammar::Grammar;
use self::scan::Attempt;
use crate::config::screening::{BUILT_IN, Screening};
use crate::refusal::RuleId;

/// The most that a thread keeps of its buffer for the normalised copy.
const KEPT_COPY_BYTES: usize = 16 * 1024;

thread_local! {
    /// A call holds many short strings, and none of them should cost an allocation.
    static SCRATCH: RefCell<(String, Vec<Attempt>)> = const { RefCell::new((String::new(), Vec::new())) };
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Match {
    pub rule: RuleId,
    pub range: Range<usize>,
}

/// Holds no rules when screening is off.
pub struct Screen(Option<Rules>);

struct Rules {
    grammar: Grammar,
    patterns: Vec<(RuleId, Regex)>,
    /// The built-in rules disregard case and white space, so plain ASCII needs no copy for them.
    always_copies: bool,
}

impl Screen {
    pub fn new(settings: &Screening) -> Result<Self, String> {
        if !settings.enabled {
            return Ok(Self(None));
        }
        let built_in: Vec<_> = settings.built_in_rules().collect();
        let mut patterns = Vec::new();
        for rule in &built_in {
            let Some(pattern) = &rule.pattern else { continue };
            let regex = Regex::builder().syntax(syntax::Config::new().unicode(false)).build(pattern);
            let regex = regex.map_err(|error| format!("the built-in rule {}: {error}", rule.id))?;
            patterns.push((rule.id.as_str().into(), regex));
        }
        for rule in &settings.rules {
            let regex = pattern::compile(&rule.pattern);
            let regex = regex.map_err(|cause| format!("screening.rules, {}: {cause}", rule.id))?;
            patterns.push((rule.id.as_str().into(), regex));
        }
        let grammar = Grammar::new(&BUILT_IN.lists, &built_in)?;
        Ok(Self(Some(Rules { grammar, patterns, always_copies: !settings.rules.is_empty() })))
    }

    /// A rule that `text` breaks. Cheaper than `find`, since it stops there.
    pub fn first_rule(&self, text: &str) -> Option<RuleId> {
        let rules = self.0.as_ref()?;
        let mut stop = |rule: &RuleId, _| ControlFlow::Break(rule.clone());
        if rules.reads_directly(text) {
            return rules.search(text, None, &mut stop).break_value();
        }
        Reading::all_of(text).iter().find_map(|&reading| rules.search(text, Some(reading), &mut stop).break_value())
    }

    /// Sorted, disjoint ranges of `text`. Matches that overlap become one, under the rule that starts first.
    pub fn find(&self, text: &str) -> Vec<Match> {
        let Some(rules) = &self.0 else { return Vec::new() };
        if rules.reads_directly(text) {
            return rules.matches(text, None);
        }
        let mut all = Vec::new();
        for &reading in Reading::all_of(text) {
            let mut matches = rules.matches(text, Some(reading));
            if !matches.is_empty() {
                fold::restore(text, reading, matches.iter_mut().map(|found| &mut found.range));
                all.append(&mut matches);
            }
        }
        merged(all)
    }
}

impl Rules {
    fn reads_directly(&self, text: &str) -> bool {
        !self.always_copies && fold::is_plain(text)
    }

    fn matches(&self, text: &str, reading: Option<Reading>) -> Vec<Match> {
        let mut matches: Vec<Match> = Vec::new();
        let ControlFlow::Continue(()) = self.search::<Infallible>(text, reading, &mut |rule, range| {
            // Merging early keeps the list short when many sequences match the same words.
            match matches.last_mut() {
                Some(last) if last.range.contains(&range.start) => last.range.end = last.range.end.max(range.end),
                _ => matches.push(Match { rule: rule.clone(), range }),
            }
            ControlFlow::Continue(())
        });
        merged(matches)
    }

    /// Reports ranges of the copy that `reading` gives, or of `text` itself without one.
    fn search<B>(
        &self,
        text: &str,
        reading: Option<Reading>,
        found: &mut impl FnMut(&RuleId, Range<usize>) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        SCRATCH.with_borrow_mut(|(copy, attempts)| {
            let Some(reading) = reading else { return self.apply(text, attempts, found) };
            fold::fold_into(copy, text, reading);
            let flow = self.apply(copy, attempts, found);
            if copy.capacity() > KEPT_COPY_BYTES {
                *copy = String::new();
            }
            flow
        })
    }

    fn apply<B>(
        &self,
        text: &str,
        attempts: &mut Vec<Attempt>,
        found: &mut impl FnMut(&RuleId, Range<usize>) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        // `is_match` turns down a short string without taking the regex's cache.
        for (rule, regex) in self.patterns.iter().filter(|(_, regex)| regex.is_match(text)) {
            regex.find_iter(text).try_for_each(|place| found(rule, place.range()))?;
        }
        scan::scan(&self.grammar, text, attempts, found)
    }
}

fn merged(mut matches: Vec<Match>) -> Vec<Match> {
    matches.sort_by_key(|found| found.range.start);
    matches.dedup_by(|next, kept| {
        let overlaps = next.range.start < kept.range.end;
        if overlaps {
            kept.range.end = kept.range.end.max(next.range.end);
        }
        overlaps
    });
    matches
}
