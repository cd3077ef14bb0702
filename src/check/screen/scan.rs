//! Finds the grammar's sequences in a text: first the cues, and then the rules around each cue.
//!
//! Phrases have a bounded length, and each step has at most two attempts, so the work per word is bounded.

use std::ops::{ControlFlow, Range};

use super::grammar::{Class, Grammar, Group, Pass, Phrase, Then};
use super::words::{self, ADDRESS, HOST, Key, NO_WORDS, Words, ends_clause, ends_sentence, extend, opens_quotation};

const CLOSE_CUE_BYTES: usize = 64;

/// The words that a phrase, a part, or a sequence so far has matched.
#[derive(Clone, Default)]
pub struct Span {
    pub bytes: Range<usize>,
    /// The bytes of its `!` element and of its `^` element. Each is empty if there is none.
    pub verb: Range<usize>,
    pub order: Range<usize>,
    /// Where its `=` element ends, or 0.
    pub noun_end: usize,
    words: Range<usize>,
    first_sentence: usize,
    last_sentence: usize,
}

/// The sequences that have matched so far. A thread keeps this from text to text, to save allocations.
pub struct Attempts {
    /// For each step, one more than the index of its entry in `waiting`, or 0.
    slots: Vec<u16>,
    /// A step and its last two attempts, the later first. In "give me a copy of", only the earlier is an order.
    waiting: Vec<(usize, [Span; 2])>,
}

impl Attempts {
    pub const fn new() -> Self {
        Self { slots: Vec::new(), waiting: Vec::new() }
    }

    fn clear(&mut self, steps: usize) {
        self.slots.resize(steps, 0);
        for (step, _) in self.waiting.drain(..) {
            self.slots[step] = 0;
        }
    }

    fn at(&self, step: usize) -> Option<&[Span; 2]> {
        Some(&self.waiting[usize::from(self.slots[step].checked_sub(1)?)].1)
    }

    fn add(&mut self, step: usize, attempt: Span) {
        let Some(index) = self.slots[step].checked_sub(1) else {
            self.waiting.push((step, [attempt, Span::default()]));
            self.slots[step] = self.waiting.len() as u16;
            return;
        };
        let (_, [later, earlier]) = &mut self.waiting[usize::from(index)];
        if later.words != attempt.words {
            *earlier = std::mem::replace(later, attempt);
        }
    }
}

type Found<'a> = &'a mut dyn FnMut(&Group, &Span) -> ControlFlow<()>;
type Report<'a> = &'a mut dyn FnMut(u16, &Span) -> ControlFlow<()>;

/// Gives `found` each group, and the place where one of its sequences matches.
pub fn scan(grammar: &Grammar, text: &str, attempts: &mut Attempts, found: Found) -> ControlFlow<()> {
    if words::has_other_scripts(text) {
        scan_words::<true>(grammar, text, attempts, found)
    } else {
        scan_words::<false>(grammar, text, attempts, found)
    }
}

fn scan_words<const ANY_SCRIPT: bool>(
    grammar: &Grammar,
    text: &str,
    attempts: &mut Attempts,
    found: Found,
) -> ControlFlow<()> {
    let mut run = |pass, stretch, report: Report| {
        attempts.clear(grammar.steps.len());
        Scan { grammar, pass, text, attempts, report, horizon: 0, sentence: 0, visited: 0 }.run::<ANY_SCRIPT>(stretch)
    };
    // Cues that are close together are gathered first, so that the words around them are counted once.
    let mut cues: Vec<(Range<usize>, u16)> = Vec::new();
    run(&grammar.cues, 0..text.len(), &mut |reach, Span { bytes, .. }| {
        match cues.last_mut() {
            Some((last, widest)) if bytes.start < last.end + CLOSE_CUE_BYTES => {
                *last = last.start.min(bytes.start)..last.end.max(bytes.end);
                *widest = reach.max(*widest);
            }
            _ => cues.push((bytes.clone(), reach)),
        }
        ControlFlow::Continue(())
    })?;
    let mut stretches: Vec<Range<usize>> = Vec::new();
    for (cue, reach) in cues {
        let covered = stretches.last().map_or(0, |last| last.end);
        let stretch = Words::<ANY_SCRIPT>::around(text, cue, reach.into(), covered);
        match stretches.last_mut() {
            Some(last) if stretch.start <= covered => last.end = covered.max(stretch.end),
            _ => stretches.push(stretch),
        }
    }
    let mut report = |group: u16, span: &Span| found(&grammar.groups[usize::from(group)], span);
    stretches.into_iter().try_for_each(|stretch| run(&grammar.rules, stretch, &mut report))
}

struct Scan<'a, 'r> {
    grammar: &'a Grammar,
    pass: &'a Pass,
    text: &'a str,
    attempts: &'a mut Attempts,
    report: Report<'r>,
    /// The number of the first word that no attempt waits for.
    horizon: usize,
    /// Changes at least at each sentence's end that an attempt could reach over.
    sentence: usize,
    /// Where the last word that began a phrase is.
    visited: usize,
}

impl Scan<'_, '_> {
    fn run<const ANY_SCRIPT: bool>(&mut self, stretch: Range<usize>) -> ControlFlow<()> {
        let Pass { openers, members, .. } = self.pass;
        let mut words = Words::<ANY_SCRIPT>::starting_at(&self.text[..stretch.end], stretch.start);
        let Some((word, mut place)) = words.next() else { return ControlFlow::Continue(()) };
        let mut key = extend(NO_WORDS, word);
        let mut number = 0;
        for (next, next_place) in words {
            // Nearly every word of an honest text starts no phrase, and costs only these tests.
            let is_of_interest = if number < self.horizon {
                members.may_hold(key) || members.may_hold(extend(key, next)) || self.stand_in(place.start).is_some()
            } else {
                openers.may_hold(key) || openers.may_hold(extend(key, next))
            };
            if is_of_interest {
                self.visit::<ANY_SCRIPT>(key, number, place, Some((next, next_place.clone())))?;
            }
            key = extend(NO_WORDS, next);
            place = next_place;
            number += 1;
        }
        if number < self.horizon || openers.may_hold(key) {
            self.visit::<ANY_SCRIPT>(key, number, place, None)?;
        }
        ControlFlow::Continue(())
    }

    /// The phrase that stands for the word at `start`, if that is part of a mail address or a host's name.
    #[inline(always)]
    fn stand_in(&self, start: usize) -> Option<Key> {
        match self.text.as_bytes()[..start] {
            [.., last, b'@'] if last.is_ascii_alphanumeric() => Some(ADDRESS),
            [.., last, b'.'] if last.is_ascii_alphabetic() => Some(HOST),
            _ => None,
        }
    }

    /// Tries each phrase that starts at a word.
    #[inline(never)]
    fn visit<const ANY_SCRIPT: bool>(
        &mut self,
        mut key: Key,
        number: usize,
        mut place: Range<usize>,
        mut next: Option<(Key, Range<usize>)>,
    ) -> ControlFlow<()> {
        let mut words = number..number + 1;
        if let Some(stand_in) = self.stand_in(place.start).and_then(|key| self.grammar.phrase(key)) {
            self.take_phrase(stand_in, &words, &place)?;
        }
        while let Some(phrase) = self.grammar.phrase(key) {
            self.take_phrase(phrase, &words, &place)?;
            if !phrase.starts_longer_phrase {
                break;
            }
            let following = next.take().or_else(|| Words::<ANY_SCRIPT>::starting_at(self.text, place.end).next());
            let Some((word, word_place)) = following else { break };
            key = extend(key, word);
            let is_unknown_pair = words.len() == 1 && !self.pass.members.may_hold(key);
            if is_unknown_pair || ends_sentence(self.text, place.end..word_place.start) {
                break;
            }
            words.end += 1;
            place.end = word_place.end;
        }
        ControlFlow::Continue(())
    }

    fn take_phrase(&mut self, phrase: Phrase, words: &Range<usize>, place: &Range<usize>) -> ControlFlow<()> {
        let classes = &self.pass.class_sets[usize::from(phrase.class_set)];
        if classes.is_empty() {
            return ControlFlow::Continue(());
        }
        let is_awaited = words.start < self.horizon;
        self.sentence += usize::from(!is_awaited || ends_sentence(self.text, self.visited..place.start));
        self.visited = place.start;
        let span = Span {
            bytes: place.clone(),
            words: words.clone(),
            first_sentence: self.sentence,
            last_sentence: self.sentence,
            ..Span::default()
        };
        classes.iter().try_for_each(|&class| self.take(class, &span))
    }

    fn take(&mut self, class: Class, span: &Span) -> ControlFlow<()> {
        let uses = &self.pass.uses[usize::from(class)];
        for index in uses.continues.iter().map(|&index| usize::from(index)) {
            let Some(attempts) = self.attempts.at(index) else { continue };
            let step = &self.grammar.steps[index];
            let [later, earlier] = attempts.each_ref().map(|attempt| {
                let reaches = span.words.start.wrapping_sub(attempt.words.end) <= usize::from(step.gap)
                    && (step.crosses_sentences || attempt.last_sentence == span.first_sentence)
                    && !attempt.words.is_empty();
                reaches.then(|| attempt.clone())
            });
            // Only a whole match is tried both ways, so that the work does not double at each step.
            let tries = if matches!(step.then, Then::Report(_)) { 2 } else { 1 };
            for attempt in [later, earlier].into_iter().flatten().take(tries) {
                self.advance(index, attempt, span)?;
            }
        }
        for &index in &uses.opens {
            self.advance(index.into(), span.clone(), span)?;
        }
        ControlFlow::Continue(())
    }

    /// `span` satisfies a step, and `attempt` the steps before it.
    #[inline(always)]
    fn advance(&mut self, index: usize, mut attempt: Span, span: &Span) -> ControlFlow<()> {
        let step = &self.grammar.steps[index];
        let end = span.bytes.end;
        if (step.ends_clause && !ends_clause(&self.text[end..]))
            || (step.opens_quotation && !opens_quotation(self.text, end))
        {
            return ControlFlow::Continue(());
        }
        attempt.bytes.end = end;
        attempt.words.end = span.words.end;
        attempt.last_sentence = span.last_sentence;
        if attempt.verb.is_empty() {
            attempt.verb = if step.is_verb { &span.bytes } else { &span.verb }.clone();
        }
        if attempt.order.is_empty() {
            attempt.order = if step.is_order { &span.bytes } else { &span.order }.clone();
        }
        if step.is_noun {
            attempt.noun_end = end;
        }
        match step.then {
            Then::Report(number) => (self.report)(number, &attempt),
            Then::Part(class) => self.take(class, &attempt),
            Then::Next => {
                let gap = usize::from(self.grammar.steps[index + 1].gap);
                self.horizon = self.horizon.max(attempt.words.end + gap + 1);
                self.attempts.add(index + 1, attempt);
                ControlFlow::Continue(())
            }
        }
    }
}
