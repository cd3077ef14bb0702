//! A text whose tail could begin a secret when an aside came, such as "Calling a tool". It is read on without the asides.

use super::pieces::{Reading, Verdicts};
use crate::rewrite::redact::{Redactor, Urgency};

/// After this many in a row, the text is taken to have ended.
const MAX_ASIDES: usize = 4;
/// A model's tokens are mostly shorter.
const SHORTEST_ASIDE: usize = 8;

pub struct Interrupted {
    reading: Reading,
    /// Where the first aside came.
    cut: usize,
    asides: usize,
}

/// Whether it begins as a sentence does, and not as the rest of a secret. The pieces after a link need it to be spared.
fn may_be_aside(text: &str) -> bool {
    let words = text.trim_start_matches(['(', '[', '*']);
    let rest = words.trim_start_matches(|letter: char| letter.is_ascii_alphabetic());
    let word = &words.as_bytes()[..words.len() - rest.len()];
    let is_word = word.len() >= 3 && word[1..].iter().all(u8::is_ascii_lowercase);
    let begins_in_english = is_word && [" ", ": ", "...", "…"].iter().any(|end| rest.starts_with(end));
    text.len() >= SHORTEST_ASIDE
        && (begins_in_english || words.starts_with(|letter: char| !letter.is_ascii()))
        && !text.contains("://")
}

impl Interrupted {
    /// `next` is the piece that is about to follow `text`. Events wait for this reading only if a secret is likely.
    pub fn of(text: &Reading, next: &str, redactor: &Redactor, verdicts: &mut Verdicts) -> Option<Self> {
        let cut = text.scanner.end();
        if !text.scanner.is_inside_secret_since(cut) || !may_be_aside(next) {
            return None;
        }
        let mut reading = text.fork(verdicts);
        reading.hurry(redactor, Urgency::Others, verdicts);
        Some(Self { reading, cut, asides: 1 })
    }

    /// `None` once the secret can go on no longer.
    pub fn read(mut self, redactor: &Redactor, piece: usize, text: &str, verdicts: &mut Verdicts) -> Option<Self> {
        if may_be_aside(text) {
            // A secret's last letters can look like a word.
            let mut ended = self.reading.fork(verdicts);
            ended.append(redactor, piece, text, verdicts);
            ended.close(verdicts);
            self.asides += 1;
        } else {
            self.reading.append(redactor, piece, text, verdicts);
            self.asides = 0;
        }
        if self.asides <= MAX_ASIDES && self.reading.scanner.is_inside_secret_since(self.cut) {
            return Some(self);
        }
        self.close(verdicts);
        None
    }

    /// A word that only begins as a listed secret does has been judged with what followed it, so it is not held for long.
    pub fn hurry(&mut self, redactor: &Redactor, urgency: Urgency, verdicts: &mut Verdicts) {
        let is_resumed = self.reading.scanner.end() > self.cut;
        let may_be_listed = self.reading.scanner.may_end_in_listed_secret(redactor);
        match urgency {
            Urgency::Ended if !is_resumed => self.reading.close(verdicts),
            _ if may_be_listed => self.reading.hurry(redactor, Urgency::Ended, verdicts),
            _ => self.reading.hurry(redactor, urgency, verdicts),
        }
    }

    pub fn close(mut self, verdicts: &mut Verdicts) {
        self.reading.close(verdicts);
    }

    pub fn fork(&self, verdicts: &mut Verdicts) -> Self {
        Self { reading: self.reading.fork(verdicts), ..*self }
    }

    pub fn reading(&self) -> &Reading {
        &self.reading
    }
}
