//! Finds prompt injections in a string.

mod compiler;
mod context;
mod disguise;
mod fold;
mod grammar;
mod notation;
mod pattern;
mod scan;
#[cfg(test)]
mod tests;
mod tokens;
mod words;

use std::borrow::{Borrow, Cow};
use std::cell::RefCell;
use std::collections::HashSet;
use std::ops::{ControlFlow, Range};
use std::sync::LazyLock;

use regex_automata::meta::Regex;

use self::context::Context;
use self::fold::Reading;
use self::grammar::Grammar;
use self::scan::Attempts;
use crate::a2a::uuid;
use crate::config::screening::Screening;
use crate::refusal::RuleId;

/// Agents join text parts with nothing, or with white space.
pub const JOINTS: [&str; 2] = ["", " "];
/// Nearly every call has some of these, and a UUID. No built-in rule matches one, so they are spared the search.
#[rustfmt::skip]
const PROTOCOL_WORDS: [&str; 13] = [
    "2.0", "method", "params", "configuration", "message", "text", "user", "ROLE_USER", "text/plain",
    "SendMessage", "SendStreamingMessage", "message/send", "message/stream",
];
/// The most that a thread keeps of its buffer for the normalised copy.
const KEPT_COPY_BYTES: usize = 16 * 1024;

/// Every built-in rule. Settings only choose among its matches, so a reload compiles nothing.
static GRAMMAR: LazyLock<Grammar> = LazyLock::new(|| compiler::compile().expect("the tests compile the same rules"));

thread_local! {
    /// A call holds many short strings, and none of them should cost an allocation.
    static SCRATCH: RefCell<(String, Attempts)> = const { RefCell::new((String::new(), Attempts::new())) };
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Match {
    pub rule: RuleId,
    pub range: Range<usize>,
    pub standing: Standing,
}

/// What the settings make of a rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Enforced,
    Observed,
    Off,
}

pub struct Screen {
    /// `None` when screening is off.
    grammar: Option<&'static Grammar>,
    own: Vec<(RuleId, Regex)>,
    disabled: Vec<String>,
    observed: Vec<String>,
}

impl Screen {
    pub fn new(settings: &Screening) -> Result<Self, String> {
        let mut own = Vec::new();
        for rule in settings.rules.iter().filter(|_| settings.enabled) {
            let regex = pattern::compile(&rule.pattern);
            let regex = regex.map_err(|cause| format!("screening.rules, {}: {cause}", rule.id))?;
            own.push((rule.id.as_str().into(), regex));
        }
        Ok(Self {
            grammar: settings.enabled.then(|| &*GRAMMAR),
            own,
            disabled: settings.disabled_rules.clone(),
            observed: settings.observed_rules.clone(),
        })
    }

    /// An enforced rule that `text` breaks, or else an observed one. Cheaper than `find`, since it stops there.
    pub fn first_rule(&self, text: &str, also_off: &[String]) -> Option<(RuleId, Standing)> {
        if self.own.is_empty() && (PROTOCOL_WORDS.contains(&text) || uuid::is_standard(text)) {
            return None;
        }
        let matches = Search { screen: self, grammar: self.grammar?, also_off, stops_at_first: true }.run(text);
        matches.into_iter().min_by_key(|found| found.standing).map(|found| (found.rule, found.standing))
    }

    /// As `first_rule`, for the text parts of one message: each alone, and all joined.
    pub fn first_rule_in_parts(&self, parts: &[impl Borrow<str>], also_off: &[String]) -> Option<(RuleId, Standing)> {
        let joints = if parts.len() > 1 { &JOINTS[..] } else { &[] };
        let alone = parts.iter().map(|text| Cow::Borrowed(text.borrow()));
        let mut observed = None;
        for text in alone.chain(joints.iter().map(|joint| Cow::Owned(parts.join(*joint)))) {
            match self.first_rule(&text, also_off) {
                found @ Some((_, Standing::Enforced)) => return found,
                found => observed = observed.or(found),
            }
        }
        observed
    }

    /// Every match of a rule that is not off, by where it starts. Only those of different rules overlap.
    pub fn find(&self, text: &str, also_off: &[String]) -> Vec<Match> {
        let Some(grammar) = self.grammar else { return Vec::new() };
        merged(Search { screen: self, grammar, also_off, stops_at_first: false }.run(text))
    }

    pub fn standing(&self, rule: &str, also_off: &[String]) -> Standing {
        if self.disabled.iter().chain(also_off).any(|id| id == rule) {
            Standing::Off
        } else if self.observed.iter().any(|id| id == rule) {
            Standing::Observed
        } else {
            Standing::Enforced
        }
    }
}

struct Search<'a> {
    screen: &'a Screen,
    grammar: &'a Grammar,
    also_off: &'a [String],
    /// Such a search ends at an enforced match, and its ranges mean nothing.
    stops_at_first: bool,
}

impl Search<'_> {
    fn run(&self, text: &str) -> Vec<Match> {
        let mut matches = self.in_every_reading(text);
        // One layer of disguise is taken off, so the work at most doubles.
        if !self.is_settled(&matches)
            && let Some(decoded) = disguise::decode(text, self.grammar)
        {
            let hidden = Search { stops_at_first: false, ..*self }.in_every_reading(&decoded.text);
            let in_source = |found: Match| Some(Match { range: decoded.source_of(&found.range)?, ..found });
            matches.extend(hidden.into_iter().filter_map(in_source));
        }
        matches
    }

    fn is_settled(&self, matches: &[Match]) -> bool {
        self.stops_at_first && matches.iter().any(|found| found.standing == Standing::Enforced)
    }

    fn in_every_reading(&self, text: &str) -> Vec<Match> {
        SCRATCH.with_borrow_mut(|(copy, attempts)| {
            // The built-in rules disregard case and white space, so plain ASCII needs no copy for them.
            if self.screen.own.is_empty() && fold::is_plain(text) {
                return self.matches(text, attempts);
            }
            let mut all = Vec::new();
            for &reading in Reading::all_of(text) {
                fold::fold_into(copy, text, reading);
                let mut matches = self.matches(copy, attempts);
                if !self.stops_at_first && !matches.is_empty() {
                    fold::restore(text, reading, matches.iter_mut().map(|found| &mut found.range));
                }
                all.append(&mut matches);
                if self.is_settled(&all) {
                    break;
                }
            }
            if copy.capacity() > KEPT_COPY_BYTES {
                *copy = String::new();
            }
            all
        })
    }

    fn matches(&self, text: &str, attempts: &mut Attempts) -> Vec<Match> {
        let mut found = Collector { search: self, firm: Vec::new(), giving_way: Vec::new() };
        let _ = self.apply(text, attempts, &mut found);
        found.finish()
    }

    fn apply(&self, text: &str, attempts: &mut Attempts, found: &mut Collector) -> ControlFlow<()> {
        let own = &self.screen.own;
        let mut context = Context::new(self.grammar, text);
        // `is_match` turns down a short string without taking the regex's cache.
        if tokens::TOKEN.is_match(text) {
            let mut last_end = None;
            for place in tokens::TOKEN.find_iter(text).map(|token| token.range()) {
                let (token, after) = (&text[place.clone()], &text[place.end..]);
                let breaks_out = last_end.is_some_and(|end| tokens::breaks_out(&text[end..place.start], token, after));
                last_end = Some(place.end).filter(|_| tokens::ends_turn(token));
                if breaks_out || !context.excuses_token(&place) {
                    found.add(&tokens::RULE, place, false)?;
                }
            }
        }
        if !own.is_empty() {
            // An operator's pattern sees a line break as a space.
            let line = if text.contains('\n') { Cow::Owned(text.replace('\n', " ")) } else { Cow::Borrowed(text) };
            for (rule, regex) in own.iter().filter(|(_, regex)| regex.is_match(&*line)) {
                regex.find_iter(&*line).try_for_each(|place| found.add(rule, place.range(), false))?;
            }
        }
        scan::scan(self.grammar, text, attempts, &mut |group, span| {
            let is_replaced = own.iter().any(|(rule, _)| *rule == group.rule);
            if is_replaced || found.has(&group.rule, &span.bytes, group.gives_way) || context.excuses(group, span) {
                return ControlFlow::Continue(());
            }
            found.add(&group.rule, span.bytes.clone(), group.gives_way)
        })
    }
}

/// Gathers the matches in one reading of a text.
struct Collector<'a> {
    search: &'a Search<'a>,
    firm: Vec<Match>,
    giving_way: Vec<Match>,
}

impl Collector<'_> {
    /// Many sequences match the same words. Only the last few matches are compared, which keeps the cost linear.
    fn has(&self, rule: &RuleId, place: &Range<usize>, gives_way: bool) -> bool {
        let covers =
            |found: &Match| found.rule == *rule && found.range.start <= place.start && place.end <= found.range.end;
        let is_among = |matches: &[Match]| matches.iter().rev().take(4).any(covers);
        is_among(&self.firm) || (gives_way && is_among(&self.giving_way))
    }

    fn add(&mut self, rule: &RuleId, range: Range<usize>, gives_way: bool) -> ControlFlow<()> {
        let Search { screen, also_off, stops_at_first, .. } = self.search;
        let standing = screen.standing(rule, also_off);
        let matches = if gives_way { &mut self.giving_way } else { &mut self.firm };
        match matches.iter_mut().rev().take(4).find(|last| last.rule == *rule && overlap(&last.range, &range)) {
            Some(last) => last.range = last.range.start.min(range.start)..last.range.end.max(range.end),
            None => matches.push(Match { rule: rule.clone(), range, standing }),
        }
        // A wide match settles nothing: it may yet give way, and a firm one names the rule better.
        if *stops_at_first && standing == Standing::Enforced && !gives_way {
            return ControlFlow::Break(());
        }
        ControlFlow::Continue(())
    }

    /// Switching a rule off must let its phrases through, even where a wider rule matches them too.
    fn finish(self) -> Vec<Match> {
        let Self { mut firm, mut giving_way, .. } = self;
        if firm.is_empty() && giving_way.is_empty() {
            return firm;
        }
        for lenient in [Standing::Off, Standing::Observed] {
            let matches = firm.iter().chain(&giving_way).filter(|found| found.standing == lenient);
            let places = disjoint(matches.map(|found| found.range.clone()).collect());
            giving_way.retain(|found| {
                let next = places.get(places.partition_point(|place| place.end <= found.range.start));
                found.standing >= lenient || !next.is_some_and(|place| overlap(place, &found.range))
            });
        }
        // A mask takes out the phrase itself, and not the words after it that a wider sequence also needs.
        let starts: HashSet<_> = firm.iter().map(|found| (found.range.start, &found.rule)).collect();
        giving_way.retain(|found| !starts.contains(&(found.range.start, &found.rule)));
        firm.append(&mut giving_way);
        firm.retain(|found| found.standing != Standing::Off);
        firm
    }
}

fn overlap(one: &Range<usize>, other: &Range<usize>) -> bool {
    one.start < other.end && other.start < one.end
}

/// Extends `kept` over `next`, which starts no earlier, if they overlap.
fn absorb(next: &mut Range<usize>, kept: &mut Range<usize>) -> bool {
    let overlaps = overlap(next, kept);
    if overlaps {
        kept.end = kept.end.max(next.end);
    }
    overlaps
}

/// Sorts ranges, and makes one of those that overlap.
pub fn disjoint(mut ranges: Vec<Range<usize>>) -> Vec<Range<usize>> {
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(absorb);
    ranges
}

fn merged(mut matches: Vec<Match>) -> Vec<Match> {
    matches.sort_by(|one, other| (&one.rule, one.range.start).cmp(&(&other.rule, other.range.start)));
    matches.dedup_by(|next, kept| next.rule == kept.rule && absorb(&mut next.range, &mut kept.range));
    matches.sort_by_key(|found| found.range.start);
    matches
}
