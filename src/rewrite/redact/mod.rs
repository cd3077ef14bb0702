//! Masks credentials in text, whole or in chunks.
//!
//! Patterns and literals each report the spans that they find, and spans that overlap become one mask. The spans do not
//! depend on where the text is cut, so a stream comes out as the whole text would.

mod holdback;
mod literals;
mod masks;
mod pattern;
mod patterns;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

pub use holdback::Holdback;
use literals::Literals;
use masks::Masks;
pub use masks::Tally;
use pattern::{Pattern, Start};
use patterns::{Patterns, Unfinished};

use crate::config::Secret;
use crate::config::redaction::{GUARD_TOKEN, LITERAL_SECRET, Redaction, built_in_rules};
use crate::refusal::RuleId;

/// Up to this length, setting up a search costs more than reading the text twice.
const SHORT_TEXT: usize = 64;

/// Built-in rules that know a secret by the name before it, with the endings of the JSON keys that give such a name.
const NAMED_BY_KEY: [(&str, &[&str]); 2] = [
    ("authorization", &["authorization"]),
    ("aws_secret_key", &["secret_access_key", "secretaccesskey", "session_token", "sessiontoken"]),
];

/// Part or all of a text. Positions count bytes from the start of the whole text.
#[derive(Clone, Copy)]
struct Window<'t> {
    text: &'t str,
    start: usize,
    /// Nothing follows.
    is_last: bool,
}

impl<'t> Window<'t> {
    fn whole(text: &'t str) -> Self {
        Self { text, start: 0, is_last: true }
    }

    fn end(self) -> usize {
        self.start + self.text.len()
    }

    fn bytes_from(self, position: usize) -> &'t [u8] {
        &self.text.as_bytes()[position - self.start..]
    }
}

pub struct Redactor {
    /// Spans name their rule by its place in this list. Of two that start together, the earlier names the mask.
    ids: Vec<RuleId>,
    literals: Literals,
    patterns: Patterns,
}

impl Redactor {
    pub fn new(settings: &Redaction, guard_tokens: &[Secret]) -> Result<Self, String> {
        let (mut ids, mut literals, mut patterns) = (Vec::new(), Vec::new(), Vec::new());

        for (id, secrets) in [(GUARD_TOKEN, guard_tokens), (LITERAL_SECRET, &settings.secrets)] {
            if !settings.applies(id) {
                continue;
            }
            let texts = secrets.iter().map(Secret::expose).filter(|text| !text.is_empty());
            let (long, short): (Vec<_>, Vec<_>) = texts.partition(|text| text.len() >= literals::SHORTEST);
            literals.extend(long.into_iter().map(|text| (text, ids.len())));
            if !short.is_empty() {
                let pattern = Pattern::new(ids.len(), &whole_words(short), Start::default());
                patterns.push(pattern.map_err(|_| format!("{id}: too many secrets are short. Use longer ones"))?);
            }
            ids.push(RuleId::from(id));
        }

        let own = settings.rules.iter().map(|rule| (rule.id.as_str(), &rule.pattern, Start::default()));
        let built_in = built_in_rules().iter().map(|rule| {
            (rule.id.as_str(), &rule.pattern, Start { starts_word: rule.starts_word, unless_after: &rule.unless_after })
        });
        for (id, source, start) in own.chain(built_in).filter(|(id, ..)| settings.applies(id)) {
            let pattern = Pattern::new(ids.len(), source, start);
            patterns.push(pattern.map_err(|cause| format!("redaction.rules: {id}: {cause}"))?);
            ids.push(RuleId::from(id));
        }
        Ok(Self { ids, literals: Literals::new(&literals), patterns: Patterns::new(patterns) })
    }

    /// The rules that are on.
    pub fn rule_ids(&self) -> impl Iterator<Item = &RuleId> {
        self.ids.iter()
    }

    pub fn redact<'t>(&self, text: &'t str, tally: &mut Tally) -> Cow<'t, str> {
        let bytes = text.as_bytes();
        if bytes.len() <= SHORT_TEXT && !self.patterns.may_match(bytes) && !self.literals.may_match(bytes) {
            return Cow::Borrowed(text);
        }
        self.redact_also(Masks::default(), text, tally)
    }

    /// Like `redact`, for a JSON string whose key may be all that shows it to be a credential.
    pub fn redact_value<'t>(&self, key: &str, text: &'t str, tally: &mut Tally) -> Cow<'t, str> {
        for (id, names) in NAMED_BY_KEY {
            if let Some(name) = names.iter().find(|name| ends_with_ignoring_case(key, name)) {
                let mut found = Masks::default();
                let line = format!("{name}: {text}");
                self.patterns.find(Window::whole(&line), 0, &mut Unfinished::default(), &mut found);
                let found = found.after(line.len() - text.len(), |rule| &*self.ids[rule] == id);
                return self.redact_also(found, text, tally);
            }
        }
        self.redact(text, tally)
    }

    fn redact_also<'t>(&self, mut masks: Masks, text: &'t str, tally: &mut Tally) -> Cow<'t, str> {
        let window = Window::whole(text);
        self.literals.find(window, 0, &mut masks);
        self.patterns.find(window, 0, &mut Unfinished::default(), &mut masks);
        if masks.is_empty() { Cow::Borrowed(text) } else { masks.write(window, text.len(), &self.ids, tally).into() }
    }
}

/// A secret of a few characters also occurs inside ordinary words, so it is masked only where it stands alone.
fn whole_words(mut words: Vec<&str>) -> String {
    words.sort_unstable_by_key(|word| std::cmp::Reverse(word.len()));
    let words: Vec<_> = words.into_iter().map(regex_syntax::escape).collect();
    format!(r"(?-u:\b{{start-half}})(?:{})(?-u:\b{{end-half}})", words.join("|"))
}

fn ends_with_ignoring_case(text: &str, ending: &str) -> bool {
    let start = text.len().checked_sub(ending.len());
    start.is_some_and(|start| text.as_bytes()[start..].eq_ignore_ascii_case(ending.as_bytes()))
}
