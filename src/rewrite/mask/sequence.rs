//! Pieces that follow one another: a stream's status messages, or the updates of one artifact.
//!
//! Nothing says whether a message stands alone, continues the previous one, or repeats it with more text. So a piece is
//! read in each way that is still possible, and masked wherever one of those readings finds a secret.

use std::hash::{BuildHasher, Hasher, RandomState};
use std::sync::LazyLock;

use super::interrupted::Interrupted;
use super::pieces::{Reading, Verdicts};
use crate::rewrite::redact::{Redactor, Urgency};

/// A piece does not begin with this many bytes of the previous one by chance.
const SURELY_REPEATED_BYTES: usize = 8;
/// Nor do this many pieces in a row each begin with the previous one.
const SURELY_REPEATED_TIMES: usize = 2;

static HASHES: LazyLock<RandomState> = LazyLock::new(RandomState::new);

#[derive(Default)]
pub struct Sequence {
    latest: Option<Latest>,
    /// All pieces, joined. `None` while that is the same text as the latest piece.
    joined: Option<Reading>,
    interrupted: Interrupted,
}

/// The latest piece as a text of its own, which the next may repeat.
struct Latest {
    reading: Reading,
    /// Stands for the text, which may be long.
    hash: u64,
    times_repeated: usize,
}

impl Sequence {
    /// For a text whose start is missing. Its first word may be the rest of a secret, so it is read as a secret's value.
    pub fn midway(redactor: &Redactor) -> Self {
        let mut joined = Reading::default();
        joined.scanner.push(redactor, "secret=");
        Self { joined: Some(joined), ..Self::default() }
    }

    /// Reads a piece that says that it continues the text.
    pub fn append(&mut self, redactor: &Redactor, piece: usize, text: &str, verdicts: &mut Verdicts) {
        self.interrupted.close(verdicts);
        if let Some(latest) = self.latest.take() {
            self.end_joined(redactor, verdicts);
            self.joined = Some(latest.reading);
        }
        self.joined.get_or_insert_default().append(redactor, piece, text, verdicts);
    }

    /// Reads a piece that does not say what it is.
    pub fn add(&mut self, redactor: &Redactor, piece: usize, text: &str, verdicts: &mut Verdicts) {
        let previous_length = self.latest.as_ref().map_or(0, |latest| latest.reading.scanner.end());
        let (head, rest) = text.as_bytes().split_at(previous_length.min(text.len()));
        let mut hasher = HASHES.build_hasher();
        hasher.write(head);
        let repeated =
            self.latest.as_ref().filter(|latest| head.len() == previous_length && latest.hash == hasher.finish());
        let times_repeated = repeated.map(|latest| latest.times_repeated + usize::from(!rest.is_empty()));
        hasher.write(rest);

        let is_repeat = times_repeated.is_some_and(|times| {
            (times >= SURELY_REPEATED_TIMES || previous_length >= SURELY_REPEATED_BYTES)
                && !self.ends_inside_secret(redactor, previous_length)
        });
        // A text that grows holds its own start, while an aside may come twice.
        if is_repeat && !rest.is_empty() {
            self.interrupted.close(verdicts);
        }
        self.interrupted.read(redactor, piece, text, verdicts);

        let mut alone = Reading::default();
        if is_repeat || self.sums_up(text) {
            self.end_joined(redactor, verdicts);
        } else {
            if self.joined.is_none() {
                self.joined = self.latest.as_ref().map(|latest| latest.reading.fork(verdicts));
            }
            if let Some(joined) = &mut self.joined {
                self.interrupted.note(joined, text, redactor, verdicts);
                alone.scanner = joined.scanner.for_next_piece(text);
                joined.scanner.mark_seam();
                joined.append(redactor, piece, text, verdicts);
            }
        }

        let mut reading = match self.latest.take() {
            Some(latest) if times_repeated.is_some() => latest.reading,
            Some(mut latest) => {
                // A text that was growing may go on after this piece.
                let was_growing = latest.times_repeated >= SURELY_REPEATED_TIMES;
                if self.joined.is_some() {
                    latest.reading.scanner.leave_link_to(text);
                }
                latest.reading.hurry(redactor, if was_growing { Urgency::Abandoned } else { Urgency::Ended }, verdicts);
                alone
            }
            None => alone,
        };
        reading.repeat(redactor, piece, text, verdicts);
        self.latest = Some(Latest { reading, hash: hasher.finish(), times_repeated: times_repeated.unwrap_or(0) });
    }

    pub fn hurry(&mut self, redactor: &Redactor, urgency: Urgency, verdicts: &mut Verdicts) {
        let latest = self.latest.as_mut().map(|latest| &mut latest.reading);
        self.joined.iter_mut().chain(latest).for_each(|reading| reading.hurry(redactor, urgency, verdicts));
        self.interrupted.hurry(redactor, urgency, verdicts);
    }

    pub fn fork(&self, verdicts: &mut Verdicts) -> Self {
        Self {
            latest: self.latest.as_ref().map(|latest| Latest { reading: latest.reading.fork(verdicts), ..*latest }),
            joined: self.joined.as_ref().map(|joined| joined.fork(verdicts)),
            interrupted: self.interrupted.fork(verdicts),
        }
    }

    pub fn is_open(&self) -> bool {
        self.readings().any(Reading::is_open) || self.interrupted.is_open()
    }

    pub fn held_bytes(&self) -> usize {
        size_of::<Self>() + self.readings().map(Reading::held_bytes).sum::<usize>() + self.interrupted.held_bytes()
    }

    fn readings(&self) -> impl Iterator<Item = &Reading> {
        self.joined.iter().chain(self.latest.as_ref().map(|latest| &latest.reading))
    }

    /// Whether a listed secret may go on, or the last `length` bytes all belong to another. Its pieces may be alike.
    fn ends_inside_secret(&self, redactor: &Redactor, length: usize) -> bool {
        self.readings().any(|reading| reading.scanner.may_end_in_listed_secret(redactor))
            || self
                .joined
                .as_ref()
                .is_some_and(|joined| joined.scanner.is_inside_secret_since(joined.scanner.end() - length))
    }

    /// ADK follows the pieces of a text with the whole of it.
    fn sums_up(&self, text: &str) -> bool {
        let tail = self.joined.as_ref().map_or("", |joined| joined.scanner.tail());
        tail.len() >= 2 * SURELY_REPEATED_BYTES && text.ends_with(tail)
    }

    fn end_joined(&mut self, redactor: &Redactor, verdicts: &mut Verdicts) {
        if let Some(mut joined) = self.joined.take() {
            joined.hurry(redactor, Urgency::Ended, verdicts);
        }
    }
}
