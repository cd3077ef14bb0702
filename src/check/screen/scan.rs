//! Finds the grammar's sequences in one pass over a text.
//!
//! Phrases have a bounded length, and attempts at the same step merge, so the work per word is bounded.

use std::ops::{ControlFlow, Range};

use super::grammar::{Grammar, Phrase};
use super::words::{Key, NO_WORDS, Words, ends_clause, ends_sentence, extend, is_joint};
use crate::refusal::RuleId;

/// A sequence that has matched so far.
#[derive(Clone)]
pub struct Attempt {
    /// The step that it waits for.
    step: u16,
    /// The numbers of the words at which that step may begin.
    window: Range<usize>,
    /// Where its first word is in the text.
    start: usize,
}

/// `attempts` is working space, which the caller keeps to save allocations.
pub fn scan<B>(
    grammar: &Grammar,
    text: &str,
    attempts: &mut Vec<Attempt>,
    found: &mut impl FnMut(&RuleId, Range<usize>) -> ControlFlow<B>,
) -> ControlFlow<B> {
    attempts.clear();
    let mut scan = Scan { grammar, text: text.as_bytes(), attempts, found };
    let mut last = (NO_WORDS, 0);
    while let Some((previous, start)) = next_opener(grammar, scan.text, last) {
        last = previous;
        let (mut words, mut number) = (Words::starting_at(scan.text, start), 0);
        // Words are numbered afresh each time, since no attempt outlives this loop.
        while let Some((word, place)) = words.next() {
            let (key, (previous_key, previous_end)) = (extend(NO_WORDS, word), last);
            last = (key, place.end);
            scan.visit(Word { key, number, place, previous_key, previous_end }, words.clone())?;
            if scan.attempts.is_empty() {
                break;
            }
            number += 1;
        }
    }
    ControlFlow::Continue(())
}

/// Skips the words that start no sequence, which is nearly all of the work on honest text.
///
/// Takes the key and end of the last word read. Gives the same for the last word skipped, and the next one's start.
#[inline(never)]
fn next_opener(grammar: &Grammar, text: &[u8], mut previous: (Key, usize)) -> Option<((Key, usize), usize)> {
    let mut words = Words::starting_at(text, previous.1);
    let (word, mut place) = words.next()?;
    let mut key = extend(NO_WORDS, word);
    while !grammar.may_open(key) {
        let (next, next_place) = words.next()?;
        if grammar.may_open(extend(key, next)) {
            break;
        }
        (previous, key, place) = ((key, place.end), extend(NO_WORDS, next), next_place);
    }
    Some((previous, place.start))
}

struct Word {
    key: Key,
    number: usize,
    place: Range<usize>,
    previous_key: Key,
    previous_end: usize,
}

struct Scan<'a, F> {
    grammar: &'a Grammar,
    text: &'a [u8],
    attempts: &'a mut Vec<Attempt>,
    found: &'a mut F,
}

impl<B, F: FnMut(&RuleId, Range<usize>) -> ControlFlow<B>> Scan<'_, F> {
    /// Tries each phrase that starts at `word`.
    fn visit(&mut self, word: Word, mut ahead: Words) -> ControlFlow<B> {
        let (grammar, between) = (self.grammar, &self.text[word.previous_end..word.place.start]);
        let new_sentence = ends_sentence(between);
        self.attempts.retain(|attempt| {
            word.number < attempt.window.end
                && (!new_sentence || grammar.steps[usize::from(attempt.step)].crosses_sentences)
        });
        let (mut key, mut numbers, mut place) = (word.key, word.number..word.number + 1, word.place);
        while let Some(phrase) = grammar.phrase(key) {
            self.continue_attempts(phrase, &numbers, place.end)?;
            if !phrase.opens.is_empty() {
                let previous = is_joint(between).then(|| grammar.phrase(word.previous_key)).flatten();
                let next = ahead.clone().next().filter(|(_, next)| is_joint(&self.text[place.end..next.start]));
                let next = next.and_then(|(next, _)| grammar.phrase(extend(NO_WORDS, next)));
                for &step in &phrase.opens {
                    let cancelled = previous.is_some_and(|previous| previous.cancels_next.contains(&step))
                        || next.is_some_and(|next| next.cancels_previous.contains(&step));
                    if !cancelled {
                        self.pass(step, numbers.end, place.clone())?;
                    }
                }
            }
            let Some((next_key, next)) = phrase.starts_longer_phrase.then(|| ahead.next()).flatten() else { break };
            if ends_sentence(&self.text[place.end..next.start]) {
                break;
            }
            (key, numbers.end, place.end) = (extend(key, next_key), numbers.end + 1, next.end);
        }
        ControlFlow::Continue(())
    }

    fn continue_attempts(&mut self, phrase: &Phrase, numbers: &Range<usize>, end: usize) -> ControlFlow<B> {
        for index in 0..self.attempts.len() {
            let Attempt { step, window, start } = self.attempts[index].clone();
            if window.contains(&numbers.start) && phrase.continues.binary_search(&step).is_ok() {
                self.pass(step, numbers.end, start..end)?;
            }
        }
        ControlFlow::Continue(())
    }

    /// `place` satisfies a sequence up to and including `step`.
    fn pass(&mut self, step: u16, next_word: usize, place: Range<usize>) -> ControlFlow<B> {
        let passed = &self.grammar.steps[usize::from(step)];
        if passed.ends_clause && !ends_clause(&self.text[place.end..]) {
            return ControlFlow::Continue(());
        }
        if passed.is_last {
            return (self.found)(&passed.rule, place);
        }
        let step = step + 1;
        let window = next_word..next_word + self.grammar.steps[usize::from(step)].gap + 1;
        let twin = |attempt: &&mut Attempt| attempt.step == step && attempt.window.contains(&window.start);
        match self.attempts.iter_mut().find(twin) {
            Some(attempt) => attempt.window.end = attempt.window.end.max(window.end),
            None => self.attempts.push(Attempt { step, window, start: place.start }),
        }
        ControlFlow::Continue(())
    }
}
