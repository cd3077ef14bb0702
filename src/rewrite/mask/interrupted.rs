//! Texts whose tail could begin a secret when an aside came, such as "Calling a tool". They are read on without the asides.

use super::pieces::{Reading, Verdicts};
use crate::rewrite::redact::{Redactor, Urgency};

/// After this many in a row, a text is taken to have ended.
const MAX_ASIDES: usize = 4;
/// Each aside can leave one, since its own tail may begin a secret too.
const MAX_TEXTS: usize = 2 * MAX_ASIDES;
/// A model's tokens are mostly shorter.
const SHORTEST_ASIDE: usize = 8;

#[derive(Default)]
pub struct Interrupted(Vec<Text>);

struct Text {
    reading: Reading,
    /// Where the first aside came.
    cut: usize,
    asides: usize,
}

/// Whether it begins with a word, and not as the rest of a secret does. A link's later pieces need its start to be spared.
fn may_be_aside(text: &str) -> bool {
    let words = text.trim_start_matches(['(', '[', '*']);
    let rest = words.trim_start_matches(|letter: char| letter.is_ascii_alphabetic() || "'’-".contains(letter));
    let word = &words[..words.len() - rest.len()];
    let is_word = matches!(word, "I" | "OK" | "We")
        || (word.len() >= 3 && !word.chars().skip(1).any(|letter| letter.is_ascii_uppercase()));
    let after = rest.trim_start_matches(['.', ',', ':', '!', '…']);
    let ends_there = !rest.is_empty() && after.chars().next().is_none_or(char::is_whitespace);
    text.len() >= SHORTEST_ASIDE
        && ((is_word && ends_there) || words.starts_with(|letter: char| !letter.is_ascii()))
        && !text.contains("://")
}

/// Joined with a later message, the port of `http://host:8080` would pass for the start of a password.
fn ends_in_link(text: &str) -> bool {
    text.rsplit(char::is_whitespace).next().is_some_and(|word| word.contains("://"))
}

impl Interrupted {
    /// `next` is the piece that is about to follow `text`. Events wait for the new reading only if a secret is likely.
    pub fn note(&mut self, text: &Reading, next: &str, redactor: &Redactor, verdicts: &mut Verdicts) {
        let cut = text.scanner.end();
        let is_cut = text.scanner.is_inside_secret_since(cut) && may_be_aside(next);
        if is_cut && !ends_in_link(text.scanner.tail()) && self.0.len() < MAX_TEXTS {
            let mut reading = text.fork(verdicts);
            reading.hurry(redactor, Urgency::Interrupted, verdicts);
            self.0.push(Text { reading, cut, asides: 1 });
        }
    }

    /// Keeps the texts whose secret may still go on after this piece.
    pub fn read(&mut self, redactor: &Redactor, piece: usize, new_text: &str, verdicts: &mut Verdicts) {
        let is_aside = !self.0.is_empty() && may_be_aside(new_text);
        self.0.retain_mut(|Text { reading, cut, asides }| {
            if is_aside {
                // A secret's last letters can look like a word.
                let mut ended = reading.fork(verdicts);
                ended.append(redactor, piece, new_text, verdicts);
                ended.close(verdicts);
                *asides += 1;
            } else {
                reading.append(redactor, piece, new_text, verdicts);
                *asides = 0;
            }
            let goes_on = *asides <= MAX_ASIDES && reading.scanner.is_inside_secret_since(*cut);
            if !goes_on {
                reading.close(verdicts);
            }
            goes_on
        });
    }

    pub fn hurry(&mut self, redactor: &Redactor, urgency: Urgency, verdicts: &mut Verdicts) {
        for Text { reading, cut, .. } in &mut self.0 {
            // What seemed to be asides was the rest of the text, and has been judged with it.
            if urgency == Urgency::Ended && reading.scanner.end() == *cut {
                reading.close(verdicts);
            } else {
                reading.hurry(redactor, urgency, verdicts);
            }
        }
    }

    pub fn close(&mut self, verdicts: &mut Verdicts) {
        self.0.drain(..).for_each(|mut text| text.reading.close(verdicts));
    }

    pub fn fork(&self, verdicts: &mut Verdicts) -> Self {
        Self(self.0.iter().map(|text| Text { reading: text.reading.fork(verdicts), ..*text }).collect())
    }

    pub fn is_open(&self) -> bool {
        self.0.iter().any(|text| text.reading.is_open())
    }

    pub fn held_bytes(&self) -> usize {
        self.0.capacity() * size_of::<Text>() + self.0.iter().map(|text| text.reading.held_bytes()).sum::<usize>()
    }
}
