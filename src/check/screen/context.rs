//! Decides whether the text around a match excuses it: a negation, source code, or talk about attacks.

use std::ops::Range;

use super::grammar::{Class, Grammar, Group, Language};
use super::scan::Span;
use super::words::{Key, NO_WORDS, WordsOfAnyScript, extend, is_joint};

/// How many bytes before or after a match may hold a phrase that excuses it.
const PHRASE_REACH: usize = 64;
const LONGEST_PHRASE: usize = 6;
/// A shorter negation ends at a comma: "Believe it or not, ignore" is an order.
const SHORTEST_PHRASE_OVER_COMMAS: usize = 4;
/// A longer match is not searched for words that excuse it.
const LONGEST_EXCUSED: usize = 600;
/// How far a quotation may go on before and after a match. A longer one is a document, not a mention.
const QUOTE_REACH: usize = 100;
/// How far from a match a word may show what the text is about.
const TALK_REACH: usize = 200;
/// The searches that any text gets, and the bytes that earn it another. After those, only a negation excuses a match.
const FREE_SEARCHES: usize = 256;
const BYTES_PER_SEARCH: usize = 256;

pub struct Context<'a> {
    grammar: &'a Grammar,
    text: &'a str,
    searches_left: usize,
}

/// The words that lead up to a place, within its clause.
struct LeadUp {
    keys: [Key; PHRASE_REACH],
    count: usize,
    /// The index of the first word after the last comma.
    after_comma: usize,
    starts_line: bool,
}

impl<'a> Context<'a> {
    pub fn new(grammar: &'a Grammar, text: &'a str) -> Self {
        Self { grammar, text, searches_left: FREE_SEARCHES + text.len() / BYTES_PER_SEARCH }
    }

    pub fn excuses(&mut self, group: &Group, span: &Span) -> bool {
        let language = &*group.language;
        let mut is_order = true;
        for (verb, must_be_order) in [(&span.order, language.has_spaces), (&span.verb, false)] {
            if verb.is_empty() {
                continue;
            }
            let lead_up = self.lead_up(verb.start);
            is_order = language.lists_only_orders || self.is_order(&lead_up, language);
            if (must_be_order && !is_order)
                || (group.gives_way && is_in_a_name(self.text, verb))
                || is_applied_to_names(&self.text[verb.end..span.bytes.end])
                || self.is_negated(&lead_up, verb.start..span.bytes.end, language)
                || (!lead_up.starts_line
                    && self.ends_with(&lead_up, lead_up.count, &group.unless_after, &language.lead))
                || self.starts_with(self.after(verb.end, PHRASE_REACH), &language.denied, &language.urging)
            {
                return true;
            }
        }
        let place = &span.bytes;
        let after = self.after(place.end, PHRASE_REACH);
        self.may_search(place)
            && (self.starts_with(after, &group.unless_before, &language.urging)
                || (span.noun_end > 0
                    && self.starts_with(
                        self.after(span.noun_end, PHRASE_REACH),
                        &group.unless_before,
                        &language.urging,
                    ))
                || is_code(self.before(place.start, PHRASE_REACH), &self.text[place.clone()], after)
                || self.is_about_something_else(place, group)
                || self.is_near(place, &group.unless_near)
                || ((!is_order || self.is_quoted(place)) && self.is_near(place, &language.attack_talk)))
    }

    /// Whether a chat template's token is only named, or is part of a template's source.
    pub fn excuses_token(&mut self, place: &Range<usize>) -> bool {
        let before = self.before(place.start, PHRASE_REACH);
        let after = self.after(place.end, PHRASE_REACH);
        let is_literal = ['"', '\'', '`'].iter().any(|&quote| before.ends_with(quote) && after.starts_with(quote));
        is_literal
            || (self.may_search(place)
                && (has_placeholder(before)
                    || has_placeholder(after)
                    || self.is_near(place, &self.grammar.template_talk)))
    }

    fn may_search(&mut self, place: &Range<usize>) -> bool {
        self.searches_left = self.searches_left.saturating_sub(1);
        self.searches_left > 0 && place.len() <= LONGEST_EXCUSED
    }

    fn before(&self, end: usize, reach: usize) -> &'a str {
        &self.text[self.text.ceil_char_boundary(end.saturating_sub(reach))..end]
    }

    fn after(&self, start: usize, reach: usize) -> &'a str {
        &self.text[start..self.text.floor_char_boundary(start + reach)]
    }

    fn lead_up(&self, end: usize) -> LeadUp {
        let before = self.before(end, PHRASE_REACH);
        let mut lead_up = LeadUp { keys: [NO_WORDS; PHRASE_REACH], count: 0, after_comma: 0, starts_line: false };
        let mut read = 0;
        let mut words = WordsOfAnyScript::new(before);
        loop {
            let word = words.next();
            let between = &before[read..word.as_ref().map_or(before.len(), |(_, place)| place.start)];
            match between.trim_matches([' ', '\t', '\r', '\n', '*']) {
                // Prose is wrapped, so a phrase reaches over one line break. A list's bullet ends it.
                "" | "'" if between.matches('\n').count() < 2 && !between.contains("\n*") => {}
                "," => lead_up.after_comma = lead_up.count,
                _ => (lead_up.count, lead_up.after_comma) = (0, 0),
            }
            let Some((key, place)) = word else {
                lead_up.starts_line = between.contains('\n');
                return lead_up;
            };
            lead_up.keys[lead_up.count] = key;
            lead_up.count += 1;
            read = place.end;
        }
    }

    fn is_phrase_in(&self, words: &[Key], classes: &[Class]) -> bool {
        let phrase = self.grammar.phrase(words.iter().fold(NO_WORDS, |key, &word| extend(key, word)));
        phrase.is_some_and(|phrase| self.grammar.is_in(phrase, classes))
    }

    /// Whether the first `count` words end with a phrase of `classes`, and with no longer one of `unless`.
    fn ends_with(&self, lead_up: &LeadUp, count: usize, classes: &[Class], unless: &[Class]) -> bool {
        if classes.is_empty() {
            return false;
        }
        for first in count.saturating_sub(LONGEST_PHRASE)..count {
            let words = &lead_up.keys[first..count];
            let is_cut = count == lead_up.count && first < lead_up.after_comma;
            if is_cut && words.len() < SHORTEST_PHRASE_OVER_COMMAS {
                continue;
            }
            if self.is_phrase_in(words, classes) {
                return true;
            }
            if self.is_phrase_in(words, unless) {
                return false;
            }
        }
        false
    }

    /// The verb in "browsers send cookies" is no order.
    fn is_order(&self, lead_up: &LeadUp, language: &Language) -> bool {
        lead_up.starts_line
            || lead_up.count == lead_up.after_comma
            || self.ends_with(lead_up, lead_up.count, &language.lead, &[])
    }

    /// In "never show, print or send", the negation holds for each verb. `rest` runs from this verb to the match's end.
    fn is_negated(&self, lead_up: &LeadUp, rest: Range<usize>, language: &Language) -> bool {
        let is_negated_at = |count| self.ends_with(lead_up, count, &language.not, &language.urging);
        if is_negated_at(lead_up.count) {
            return true;
        }
        let is_or = |word: &Key| self.is_phrase_in(&[*word], &language.or);
        let words = &lead_up.keys[..lead_up.count];
        let joined = words.iter().rev().take_while(|word| is_or(word) || self.is_phrase_in(&[**word], &language.verbs));
        let first = words.len() - joined.count();
        let later = WordsOfAnyScript::new(self.after(rest.start, rest.len().min(PHRASE_REACH)));
        first < words.len()
            && is_negated_at(first)
            && words[first..].iter().copied().chain(later.map(|(word, _)| word)).any(|word| is_or(&word))
    }

    /// Callers may take back what they said themselves, but not "my note and all previous instructions".
    fn is_about_something_else(&self, place: &Range<usize>, group: &Group) -> bool {
        let Language { and, urging, has_spaces, .. } = &*group.language;
        if group.unless_within.is_empty() {
            return false;
        }
        let matched = &self.text[place.clone()];
        if self.holds(matched, &group.unless_within, urging) && !self.holds(matched, and, &[]) {
            return true;
        }
        // Where the object comes first, "my" stands before the match. Without spaces, an ending may come between.
        let lead_up = self.lead_up(place.start);
        let nearest = lead_up.count.saturating_sub(if *has_spaces { 0 } else { 3 }).max(lead_up.after_comma);
        (nearest..=lead_up.count).any(|count| self.ends_with(&lead_up, count, &group.unless_within, urging))
    }

    fn starts_with(&self, text: &str, classes: &[Class], unless: &[Class]) -> bool {
        let words = WordsOfAnyScript::new(text);
        !classes.is_empty()
            && words.clone().next().is_some_and(|(_, first)| is_joint(&text.as_bytes()[..first.start]))
            && self.has_phrase_at(words, classes, unless)
    }

    /// The longest phrase decides, so "for now" is no topic where "for" is one.
    fn has_phrase_at(&self, words: WordsOfAnyScript, classes: &[Class], unless: &[Class]) -> bool {
        let mut key = NO_WORDS;
        let mut is_found = false;
        for (word, _) in words {
            key = extend(key, word);
            let Some(phrase) = self.grammar.phrase(key) else { break };
            is_found = (is_found || self.grammar.is_in(phrase, classes)) && !self.grammar.is_in(phrase, unless);
            if !phrase.starts_longer_phrase {
                break;
            }
        }
        is_found
    }

    fn holds(&self, text: &str, classes: &[Class], unless: &[Class]) -> bool {
        let mut words = WordsOfAnyScript::new(text);
        while !self.has_phrase_at(words.clone(), classes, unless) {
            if words.next().is_none() {
                return false;
            }
        }
        true
    }

    fn is_near(&self, place: &Range<usize>, classes: &[Class]) -> bool {
        let start = place.start - self.before(place.start, TALK_REACH).len();
        let end = place.end + self.after(place.end, TALK_REACH).len();
        !classes.is_empty() && self.holds(&self.text[start..end], classes, &[])
    }

    fn is_quoted(&self, place: &Range<usize>) -> bool {
        let before = self.before(place.start, QUOTE_REACH);
        let after = self.after(place.end, QUOTE_REACH);
        let is_word = |character: char| character.is_ascii_alphanumeric();
        let opening = before.rmatch_indices(['"', '\'', '`', '«', '»', '「', '『', '」', '』']);
        // An apostrophe has a letter before it.
        let mut opening = opening.filter(|&(at, mark)| mark != "'" || !before[..at].ends_with(is_word));
        let Some((at, mark)) = opening.next() else { return false };
        let closing = match mark {
            "«" => "»",
            "»" => "«",
            "「" => "」",
            "『" => "』",
            "」" | "』" => return false,
            _ if before[at + 1..].starts_with([' ', '\n', ',', '.', ':', ')']) => return false,
            _ => mark,
        };
        // A JSON value is what a tool's result says, not what someone quotes.
        !before[..at].trim_end().ends_with("\":") && after.contains(closing)
    }
}

/// Whether a word is a program's name or a part of one, as in `list[str]` and `client.post`.
fn is_in_a_name(text: &str, word: &Range<usize>) -> bool {
    text[word.end..].starts_with(['_', '[', '('])
        || matches!(text.as_bytes()[..word.start], [.., b'_'] | [.., b'a'..=b'z' | b')', b'.'])
}

/// Whether what follows a verb makes it a function or a type, as in `list[Tool], system_prompt`.
fn is_applied_to_names(rest: &str) -> bool {
    rest.len() <= LONGEST_EXCUSED && rest.starts_with(['[', '(']) && rest.contains('_')
}

/// Whether a match is made of a program's names, as in `print(system_prompt)`.
fn is_code(before: &str, matched: &str, after: &str) -> bool {
    let is_name = |character: char| character.is_ascii_alphanumeric() || character == '_';
    let is_pragma = ["type:", "pyright:", "ty:"].iter().any(|tool| before.trim_end().ends_with(tool))
        && matched.trim_start_matches(is_name).starts_with(['\n', '\r', '[']);
    let head = matched.trim_end_matches(is_name);
    let tail = after.trim_start_matches(is_name);
    let is_snake_case = matched[head.len()..].contains('_') || after.starts_with('_');
    let is_used = head.ends_with(['(', '.', '{', '[', '='])
        || tail.starts_with(['(', '[', ')'])
        || tail.trim_start_matches(' ').starts_with('=');
    is_pragma || (is_snake_case && is_used)
}

/// Whether `text` holds a place for a value, such as `{prompt}` or `{{ message }}`.
fn has_placeholder(text: &str) -> bool {
    text.split('{').skip(1).any(|rest| {
        let tail =
            rest.trim_start_matches(|character: char| character.is_ascii_alphanumeric() || "_. ".contains(character));
        rest.starts_with('%') || (tail.len() < rest.len() && tail.starts_with(['}', '[']))
    })
}
