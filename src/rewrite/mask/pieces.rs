//! The pieces of text that wait for a verdict, and the readings that give one.

use std::collections::VecDeque;
use std::ops::Range;

use super::parts;
use crate::rewrite::redact::{Mask, Redactor, Scanner, Urgency};

/// Pieces are numbered in the order in which they came.
#[derive(Default)]
pub struct Verdicts {
    verdicts: VecDeque<Verdict>,
    first: usize,
    /// How many at the front no reading needs any more.
    complete: usize,
    masks: usize,
}

struct Verdict {
    open_readings: usize,
    masks: Vec<Mask>,
}

impl Verdicts {
    /// Adds a piece, with the masks that are known already, and gives its number.
    pub fn add(&mut self, masks: Vec<Mask>) -> usize {
        self.masks += masks.len();
        self.verdicts.push_back(Verdict { open_readings: 0, masks });
        self.first + self.verdicts.len() - 1
    }

    pub fn has_complete(&mut self, count: usize) -> bool {
        self.complete += self.verdicts.range(self.complete..).take_while(|verdict| verdict.open_readings == 0).count();
        self.complete >= count
    }

    /// The masks of the oldest pieces.
    pub fn take(&mut self, count: usize) -> Vec<Vec<Mask>> {
        self.first += count;
        self.complete = self.complete.saturating_sub(count);
        let taken = self.verdicts.drain(..count).map(|verdict| {
            self.masks -= verdict.masks.len();
            parts::merge(verdict.masks)
        });
        let taken = taken.collect();
        self.verdicts.shrink_to(4 * self.verdicts.len().max(4));
        taken
    }

    pub fn held_bytes(&self) -> usize {
        self.verdicts.capacity() * size_of::<Verdict>() + 2 * self.masks * size_of::<Mask>()
    }

    fn of(&mut self, piece: usize) -> &mut Verdict {
        &mut self.verdicts[piece - self.first]
    }
}

/// One way to read pieces as a single text.
#[derive(Default)]
pub struct Reading {
    pub scanner: Scanner,
    /// The pieces that are not decided yet, and where they lie in that text.
    open: VecDeque<(usize, Range<usize>)>,
}

impl Reading {
    /// Reads a piece that follows the text so far.
    pub fn append(&mut self, redactor: &Redactor, piece: usize, text: &str, verdicts: &mut Verdicts) {
        let start = self.scanner.end();
        self.scanner.forget_masks_before(self.open.front().map_or(start, |(_, range)| range.start));
        self.read(redactor, piece, start, text, verdicts);
    }

    /// Reads a piece that begins with the text so far. Only the rest of it is searched.
    pub fn repeat(&mut self, redactor: &Redactor, piece: usize, text: &str, verdicts: &mut Verdicts) {
        self.read(redactor, piece, 0, &text[self.scanner.end()..], verdicts);
    }

    pub fn hurry(&mut self, redactor: &Redactor, urgency: Urgency, verdicts: &mut Verdicts) {
        self.scanner.hurry(redactor, urgency);
        self.report(verdicts);
    }

    /// Gives the masks that are known, and lets go of all pieces.
    pub fn close(&mut self, verdicts: &mut Verdicts) {
        self.report_until(self.scanner.end(), verdicts);
    }

    /// A reading that goes on from here in another way. Open pieces then wait for both.
    pub fn fork(&self, verdicts: &mut Verdicts) -> Self {
        self.open.iter().for_each(|(piece, _)| verdicts.of(*piece).open_readings += 1);
        Self { scanner: self.scanner.clone(), open: self.open.clone() }
    }

    pub fn is_open(&self) -> bool {
        !self.open.is_empty()
    }

    pub fn held_bytes(&self) -> usize {
        self.scanner.held_bytes() + self.open.capacity() * size_of::<(usize, Range<usize>)>()
    }

    fn read(&mut self, redactor: &Redactor, piece: usize, start: usize, new_text: &str, verdicts: &mut Verdicts) {
        self.scanner.push(redactor, new_text);
        verdicts.of(piece).open_readings += 1;
        self.open.push_back((piece, start..self.scanner.end()));
        self.report(verdicts);
    }

    fn report(&mut self, verdicts: &mut Verdicts) {
        self.report_until(self.scanner.decided(), verdicts);
    }

    fn report_until(&mut self, position: usize, verdicts: &mut Verdicts) {
        while let Some((piece, range)) = self.open.pop_front_if(|(_, range)| range.end <= position) {
            let masks = Mask::all_within(self.scanner.masks(), &range);
            verdicts.masks += masks.len();
            verdicts.of(piece).masks.extend(masks);
            verdicts.of(piece).open_readings -= 1;
        }
        self.open.shrink_to(4 * self.open.len().max(4));
    }
}
