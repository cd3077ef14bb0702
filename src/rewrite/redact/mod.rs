//! Finds credentials in text, whole or in chunks.
//!
//! Listed secrets, the operator's patterns, issuers' prefixes and secrets' names each report the spans that they find,
//! and spans that overlap become one mask. The spans do not depend on where the text is cut, so a stream comes out as
//! the whole text would.

mod examples;
mod links;
mod literals;
mod looks;
mod masks;
mod named;
mod names;
mod own_rules;
mod pattern;
mod prefixes;
mod scanner;
mod search;
mod spans;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::sync::Arc;

use literals::Literals;
pub use masks::{Mask, Tally, apply};
use own_rules::OwnRules;
use pattern::Pattern;
use prefixes::Prefixes;
pub use scanner::{Scanner, Urgency};
use search::Search;

use crate::config::Secret;
use crate::config::redaction::{Check, GUARD_TOKEN, LITERAL_SECRET, NAMED_SECRET, Redaction, built_in_rules};
use crate::refusal::RuleId;

/// Rules see this many bytes before a match.
const LOOK_BEHIND: usize = 96;
/// A match is given up when this many bytes have not decided it. That bounds what a stream holds back.
const LONGEST_UNDECIDED: usize = 16 << 10;

/// Part or all of a text. Positions count bytes from the start of the whole text.
#[derive(Clone, Copy)]
struct Window<'t> {
    text: &'t str,
    start: usize,
    /// Where one message ends and the next begins, in order. A word may start there.
    seams: &'t [usize],
    /// Nothing follows.
    is_last: bool,
}

impl<'t> Window<'t> {
    fn whole(text: &'t str) -> Self {
        Self { text, start: 0, seams: &[], is_last: true }
    }

    fn end(self) -> usize {
        self.start + self.text.len()
    }

    fn bytes_from(self, position: usize) -> &'t [u8] {
        &self.text.as_bytes()[position - self.start..]
    }

    /// At most `LOOK_BEHIND` bytes, so that a whole text shows no more than a stream remembers.
    fn before(self, position: usize) -> &'t [u8] {
        let offset = position - self.start;
        &self.text.as_bytes()[offset.saturating_sub(LOOK_BEHIND)..offset]
    }
}

/// What a rule matches while it is off also passes the rules of a wider breadth, which would catch it again.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Breadth {
    /// Listed secrets, the operator's rules and the core rules.
    Core,
    Issuer,
    Named,
}

struct Rule {
    id: RuleId,
    breadth: Breadth,
}

struct Rules {
    /// Spans name their rule by its place in this list. Of two that start together, the earlier names the mask.
    all: Vec<Rule>,
    literals: Vec<Literals>,
    own: OwnRules,
    /// The rule of each built-in form, unless one of the operator's replaces it.
    of_forms: Vec<Option<usize>>,
    named: Option<usize>,
}

pub struct Redactor {
    rules: Arc<Rules>,
    enabled: bool,
    is_on: Vec<bool>,
    /// The narrowest breadth of a rule that is off.
    narrowest_off: Breadth,
}

impl Redactor {
    pub fn new(settings: &Redaction, guard_tokens: &[Secret]) -> Result<Self, String> {
        let mut all: Vec<Rule> = Vec::new();
        let mut add = |id: &str, breadth| {
            if all.last().is_none_or(|last| &*last.id != id) {
                all.push(Rule { id: id.into(), breadth });
            }
            all.len() - 1
        };
        let lists = [(GUARD_TOKEN, guard_tokens), (LITERAL_SECRET, &settings.secrets)];
        let literals = lists.into_iter().filter_map(|(id, list)| Literals::new(add(id, Breadth::Core), list)).collect();

        let mut own = Vec::new();
        for rule in &settings.rules {
            let pattern = Pattern::new(&rule.pattern, Check::Anything);
            let pattern = pattern.map_err(|cause| format!("redaction.rules: {}: {cause}", rule.id))?;
            own.push((add(&rule.id, Breadth::Core), pattern));
        }

        let mut add_built_in =
            |id: &str, breadth| settings.rules.iter().all(|own| own.id != id).then(|| add(id, breadth));
        let core = built_in_rules().core.iter().map(|form| (form, Breadth::Core));
        let more = built_in_rules().more.iter().map(|form| (form, Breadth::Issuer));
        let of_forms = core.chain(more).map(|(form, breadth)| add_built_in(&form.id, breadth)).collect();
        let named = add_built_in(NAMED_SECRET, Breadth::Named);

        let is_on = vec![settings.enabled; all.len()];
        let rules = Arc::new(Rules { all, literals, own: OwnRules::new(own), of_forms, named });
        let all_on = Self { rules, enabled: settings.enabled, is_on, narrowest_off: Breadth::Named };
        Ok(all_on.without(&settings.disabled_rules))
    }

    /// The same rules, with more of them off. Nothing is compiled again. Ids that name no rule here are ignored.
    pub fn without(&self, ids: &[String]) -> Self {
        let rules = || self.rules.all.iter().zip(&self.is_on);
        let is_on: Vec<_> = rules().map(|(rule, &is_on)| is_on && !ids.iter().any(|id| *id == *rule.id)).collect();
        let off = self.rules.all.iter().zip(&is_on).filter(|(_, is_on)| !**is_on);
        let narrowest_off = off.map(|(rule, _)| rule.breadth).fold(Breadth::Named, Breadth::min);
        Self { rules: self.rules.clone(), enabled: self.enabled, is_on, narrowest_off }
    }

    /// The rules that are on.
    pub fn rule_ids(&self) -> impl Iterator<Item = &RuleId> {
        self.rules.all.iter().zip(&self.is_on).filter(|(_, is_on)| **is_on).map(|(rule, _)| &rule.id)
    }

    /// What to mask in `text`, in order.
    pub fn find(&self, text: &str) -> Vec<Mask> {
        if !self.enabled || !self.may_match(text.as_bytes()) {
            return Vec::new();
        }
        let mut search = Search::default();
        search.read(self, Window::whole(text), 0);
        search.into_masks()
    }

    pub fn redact<'t>(&self, text: &'t str, tally: &mut Tally) -> Cow<'t, str> {
        apply(text, &self.find(text), tally)
    }

    /// Like `redact`, for a JSON string whose key may be all that shows it to be a credential.
    pub fn redact_value<'t>(&self, key: &str, text: &'t str, tally: &mut Tally) -> Cow<'t, str> {
        let name = &key[key.ceil_char_boundary(key.len().saturating_sub(names::LONGEST))..];
        if text.is_empty() || !names::may_name_a_secret(name) {
            return self.redact(text, tally);
        }
        let member = format!("{name}: \"{text}");
        let value = member.len() - text.len()..member.len();
        let mut masks = Mask::all_within(&self.find(&member), &value);
        masks.iter_mut().for_each(|mask| mask.continues = false);
        apply(text, &masks, tally)
    }

    /// A quick test that clears most short texts, for which setting up a search costs more than reading them twice.
    fn may_match(&self, text: &[u8]) -> bool {
        text.len() > 64
            || Prefixes::get().may_match(text)
            || self.rules.own.may_match(text)
            || self.rules.literals.iter().any(|literals| literals.may_match(text))
    }
}
