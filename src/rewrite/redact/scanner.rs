//! Finds what to mask in a text that arrives in chunks.

use super::search::Search;
use super::{LOOK_BEHIND, Mask, Redactor, Window, looks};

/// Why a tail must be judged before the rest of the text has come. If it proves to begin a secret, the rest is masked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    /// Other events are waiting. The tail goes only if no secret is likely.
    Others,
    /// Another message has cut in. It is as with `Others`, but what may begin a listed secret stays only if it looks random.
    Interrupted,
    /// The agent is quiet. A likely secret is masked, and what may begin a listed secret stays held.
    Quiet,
    /// The agent has turned to another text. What may begin a listed secret is masked too, unless it reads as prose.
    Abandoned,
    /// It can be held no longer. What may begin a listed secret is masked, whatever it is.
    Bound,
    /// The text should be complete, so it is judged as it stands.
    Ended,
}

/// The state of one text. Every call must pass the same `Redactor`.
#[derive(Clone, Default)]
pub struct Scanner {
    /// The end of the text that rules still need, and some bytes before it.
    tail: String,
    tail_start: usize,
    seams: Vec<usize>,
    search: Search,
}

impl Scanner {
    pub fn push(&mut self, redactor: &Redactor, chunk: &str) {
        let from = self.end();
        if !redactor.enabled {
            self.tail_start += chunk.len();
            self.search.spans.decided = self.tail_start;
            return;
        }
        self.tail.push_str(chunk);
        let window = Window { text: &self.tail, start: self.tail_start, seams: &self.seams, is_last: false };
        self.search.read(redactor, window, from);

        // A prefix is found at its end, and its rule looks behind its start.
        let unneeded = (self.search.needed_from - self.tail_start).saturating_sub(2 * LOOK_BEHIND);
        if unneeded > self.tail.len() / 4 {
            let unneeded = self.tail.floor_char_boundary(unneeded);
            self.tail.drain(..unneeded);
            self.tail_start += unneeded;
            self.seams.retain(|&seam| seam >= self.tail_start);
            // One large chunk must not pin its memory for the life of the stream.
            self.tail.shrink_to(2 * self.tail.len());
        }
    }

    /// For `piece` on its own, which would follow this text.
    pub fn for_next_piece(&self, piece: &str) -> Self {
        let mut scanner = Self::default();
        scanner.search.spans.links = self.search.spans.links.of_next_piece(&self.tail, piece);
        scanner
    }

    /// This text is a piece on its own, and another reading joins it with `piece`.
    pub fn leave_link_to(&mut self, piece: &str) {
        self.search.spans.links.run_into(piece);
    }

    /// The next chunk is a message of its own, so a word may start with it.
    pub fn mark_seam(&mut self) {
        if !self.tail.is_empty() && self.seams.last() != Some(&self.end()) {
            self.seams.push(self.end());
        }
    }

    /// Decides the tail, if `urgency` allows that. More text may still follow.
    pub fn hurry(&mut self, redactor: &Redactor, urgency: Urgency) {
        if self.decided() == self.end() {
            return;
        }
        let window = Window { text: &self.tail, start: self.tail_start, seams: &self.seams, is_last: true };
        // Nothing here may depend on how much of a listed secret the tail has right.
        let literal_tail = match (self.search.literal_tail(redactor, window), urgency) {
            (Some(_), Urgency::Others | Urgency::Quiet) => return,
            (Some(tail), Urgency::Interrupted) if looks::begins_randomly(window.bytes_from(tail.start)) => return,
            (_, Urgency::Interrupted) => None,
            (Some(tail), Urgency::Abandoned) if looks::is_prose(window.bytes_from(tail.start)) => None,
            (tail, _) => tail,
        };
        let mut ended = self.search.clone_for_ending();
        if urgency != Urgency::Ended {
            literal_tail.into_iter().for_each(|span| ended.spans.add(redactor, span));
            ended.add_likely_spans(redactor, window);
        }
        ended.read(redactor, window, window.end());
        let masks = ended.into_masks();
        let may_wait = matches!(urgency, Urgency::Others | Urgency::Interrupted);
        if may_wait && masks.last().is_some_and(|mask| mask.range.end > self.decided()) {
            return;
        }
        masks.into_iter().for_each(|mask| self.search.spans.mask(mask));
        self.search.spans.decided = window.end();
    }

    /// The length of the text so far.
    pub fn end(&self) -> usize {
        self.tail_start + self.tail.len()
    }

    /// The masks of the text before this position will not change.
    pub fn decided(&self) -> usize {
        self.search.spans.decided
    }

    /// Whether a secret that began before `position` may still go on.
    pub fn is_inside_secret_since(&self, position: usize) -> bool {
        self.search.needed_from < position
    }

    /// Whether the text may end in the start of a listed secret.
    pub fn may_end_in_listed_secret(&self, redactor: &Redactor) -> bool {
        let window = Window { text: &self.tail, start: self.tail_start, seams: &self.seams, is_last: false };
        self.search.literal_tail(redactor, window).is_some()
    }

    /// The last bytes of the text: all of it, or more than a hundred.
    pub fn tail(&self) -> &str {
        &self.tail
    }

    /// In order.
    pub fn masks(&self) -> &[Mask] {
        &self.search.spans.masks
    }

    /// Drops the masks that nobody will ask for again. The last stays, since it may grow.
    pub fn forget_masks_before(&mut self, position: usize) {
        let masks = &mut self.search.spans.masks;
        let done = masks.partition_point(|mask| mask.range.end <= position).min(masks.len().saturating_sub(1));
        masks.drain(..done);
        masks.shrink_to(4 * masks.len());
    }

    pub fn held_bytes(&self) -> usize {
        self.tail.capacity() + self.seams.capacity() * size_of::<usize>() + self.search.held_bytes()
    }
}
