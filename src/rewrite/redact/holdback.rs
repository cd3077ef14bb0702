//! Redacts a text that arrives in chunks.

use super::masks::Masks;
use super::pattern::LOOK_BEHIND;
use super::patterns::Unfinished;
use super::{Redactor, Tally, Window};

/// The state of one text. Every call until `finish` must pass the same `Redactor`.
#[derive(Default)]
pub struct Holdback {
    /// The unsettled end of the text, and `LOOK_BEHIND` bytes before it.
    tail: String,
    tail_start: usize,
    literals_settled: usize,
    unfinished: Unfinished,
    masks: Masks,
}

impl Holdback {
    /// Gives all that can be released now.
    pub fn push(&mut self, redactor: &Redactor, chunk: &str, tally: &mut Tally) -> String {
        self.advance(redactor, chunk, false, tally)
    }

    /// Gives the rest, and is ready for a new text.
    pub fn finish(&mut self, redactor: &Redactor, tally: &mut Tally) -> String {
        std::mem::take(self).advance(redactor, "", true, tally)
    }

    /// How much text is neither released nor masked yet.
    pub fn held_bytes(&self) -> usize {
        self.tail_start + self.tail.len() - self.masks.written()
    }

    fn advance(&mut self, redactor: &Redactor, chunk: &str, is_last: bool, tally: &mut Tally) -> String {
        let chunk_start = self.tail_start + self.tail.len();
        self.tail.push_str(chunk);
        let window = Window { text: &self.tail, start: self.tail_start, is_last };

        self.literals_settled = redactor.literals.find(window, self.literals_settled, &mut self.masks);
        redactor.patterns.find(window, chunk_start, &mut self.unfinished, &mut self.masks);
        let settled = self.unfinished.earliest_start().min(self.literals_settled);
        let released = self.masks.write(window, settled, &redactor.ids, tally);

        let done = self.tail.floor_char_boundary((settled - self.tail_start).saturating_sub(LOOK_BEHIND));
        self.tail.drain(..done);
        self.tail_start += done;
        // One large chunk must not pin its memory for the life of the stream.
        self.tail.shrink_to(4 * self.tail.len().max(64));
        released
    }
}
