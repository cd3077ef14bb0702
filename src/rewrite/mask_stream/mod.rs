//! Redaction of an event stream. It does no I/O: the relay keeps the time.
//!
//! An event is held while its text could end in the beginning of a secret, and later events wait behind it. No event is
//! cut or added, and one with nothing to mask keeps its bytes.

#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::mask::{JudgedPiece, Masker, Texts};
use super::redact::{Redactor, Tally, Urgency};
use crate::a2a::json::Document;
use crate::a2a::reply::{self, Payload};
use crate::a2a::sse::{self, Event, write_event};

/// How long a quiet agent's last event may be held.
const WAIT: Duration = Duration::from_millis(500);
/// After this many events of other texts, a tail that is unlikely to be a secret stops holding them up.
const PATIENCE: usize = 8;
/// After this many, the agent has abandoned that text.
const LONG_PATIENCE: usize = 256;
const MAX_HELD_EVENTS: usize = 4096;
/// Besides the newest event.
const MAX_HELD_BYTES: usize = 8 << 20;

struct Held {
    block: Bytes,
    pieces: usize,
    /// It has something to mask outside its pieces.
    needs_edit: bool,
    is_comment: bool,
    may_be_last: bool,
}

pub struct StreamMasker {
    redactor: Arc<Redactor>,
    masker: Masker,
    texts: Texts,
    held: VecDeque<Held>,
    held_block_bytes: usize,
    ready: Vec<u8>,
    events: usize,
    comments_in_a_row: usize,
    has_waited: bool,
}

impl StreamMasker {
    pub fn new(redactor: Arc<Redactor>) -> Self {
        Self {
            masker: Masker::new(redactor.clone()),
            texts: Texts::new(redactor.clone()),
            redactor,
            held: VecDeque::new(),
            held_block_bytes: 0,
            ready: Vec::new(),
            events: 0,
            comments_in_a_row: 0,
            has_waited: false,
        }
    }

    /// For a stream that begins while its task is at work, with no account of what came before.
    pub fn join_late(&mut self) {
        self.texts.joins_late = true;
    }

    /// Takes the next block of the stream. `event` is its reading, and `document` its data, if that is JSON.
    pub fn push(&mut self, block: &Bytes, event: &Event<'_>, document: Option<&Document<'_>>) {
        let payload = document.map(|document| Payload::of(document.root()));
        let pieces = payload.map(Payload::pieces).unwrap_or_default();
        // What is found here is counted when it is written.
        let unjudged: Vec<_> = pieces.iter().map(|piece| (piece.holder, Vec::new())).collect();
        let needs_edit = masked(&mut Masker::new(self.redactor.clone()), event, document, &unjudged).is_some();
        let is_comment = sse::is_comment(block) && event.data.is_empty();
        let may_be_last = payload.is_some_and(Payload::may_be_last);
        let mut held = Held { block: block.clone(), pieces: pieces.len(), needs_edit, is_comment, may_be_last };
        if is_comment {
            return self.push_comment(held);
        }
        self.comments_in_a_row = 0;
        self.has_waited = false;

        if let Some(payload) = payload {
            self.texts.read(payload, &pieces);
        }
        self.events += 1;
        if may_be_last && payload.is_some_and(Payload::is_last) {
            self.texts.hurry(Urgency::Ended, 0);
        } else if self.events.is_multiple_of(PATIENCE) {
            self.texts.hurry(Urgency::Others, PATIENCE);
            self.texts.hurry(Urgency::Abandoned, LONG_PATIENCE);
        }
        self.release();
        if self.held.len() >= MAX_HELD_EVENTS || self.held_block_bytes > MAX_HELD_BYTES {
            self.texts.hurry(Urgency::Bound, 0);
            self.release();
        }
        if self.held.is_empty() && self.texts.has_masks(held.pieces) {
            return self.write(&held);
        }
        // The block shares the buffer that it was read into, which may be much larger.
        held.block = Bytes::copy_from_slice(block);
        self.hold(held);
    }

    /// The whole blocks that may go to the caller now.
    pub fn take_ready(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.ready)
    }

    /// All that is kept, be it held or ready.
    pub fn held_bytes(&self) -> usize {
        self.ready.capacity()
            + self.held_block_bytes
            + self.held.capacity() * size_of::<Held>()
            + self.texts.held_bytes()
    }

    /// The size of the events that wait for a verdict.
    pub fn held_event_bytes(&self) -> usize {
        self.held_block_bytes
    }

    /// How long after the last event `wait_is_over` is due, if that could release something.
    pub fn patience(&self) -> Option<Duration> {
        self.is_waiting().then_some(WAIT)
    }

    pub fn wait_is_over(&mut self) {
        self.has_waited = true;
        self.texts.hurry(Urgency::Quiet, 0);
        self.release();
        // The agent may be waiting for the caller to answer one of the events that are still held.
        if self.held.iter().any(|held| held.may_be_last) {
            self.texts.hurry(Urgency::Abandoned, 0);
            self.release();
        }
        let (comments, events) = std::mem::take(&mut self.held).into_iter().partition(|held| held.is_comment);
        self.held = events;
        for comment in comments {
            self.held_block_bytes -= comment.block.len();
            self.write(&comment);
        }
    }

    /// The stream has ended, so nothing stays held.
    pub fn finish(&mut self) {
        self.texts.hurry(Urgency::Ended, 0);
        self.release();
    }

    /// Like `finish`, for a stream that may have stopped in the middle of a secret.
    pub fn break_off(&mut self) {
        self.texts.hurry(Urgency::Abandoned, 0);
        self.release();
    }

    pub fn tally(&self) -> &Tally {
        self.masker.tally()
    }

    /// What was masked since the last time.
    pub fn take_tally(&mut self) -> Tally {
        std::mem::replace(&mut self.masker, Masker::new(self.redactor.clone())).tally().clone()
    }

    fn is_waiting(&self) -> bool {
        !self.held.is_empty() && !self.has_waited
    }

    /// A comment keeps its place, unless the events before it are held with no end in sight: it keeps the line alive.
    fn push_comment(&mut self, mut comment: Held) {
        self.comments_in_a_row += 1;
        if self.is_waiting() && self.comments_in_a_row > PATIENCE {
            self.wait_is_over();
        }
        if self.is_waiting() {
            comment.block = Bytes::copy_from_slice(&comment.block);
            self.hold(comment);
        } else {
            self.write(&comment);
        }
    }

    fn hold(&mut self, held: Held) {
        self.held_block_bytes += held.block.len();
        self.held.push_back(held);
    }

    fn release(&mut self) {
        while let Some(held) = self.held.pop_front_if(|held| self.texts.has_masks(held.pieces)) {
            self.held_block_bytes -= held.block.len();
            self.write(&held);
        }
        self.held.shrink_to(4 * self.held.len().max(4));
    }

    fn write(&mut self, held: &Held) {
        let masks = self.texts.take_masks(held.pieces);
        if !held.needs_edit && masks.iter().all(Vec::is_empty) {
            return self.ready.extend_from_slice(&held.block);
        }
        // The block was read in the same way before it was pushed, so neither step can fail.
        let block = String::from_utf8_lossy(&held.block);
        let event = Event::read(&block);
        let document = reply::parse(event.data.as_bytes()).ok().flatten();
        let pieces = document.iter().flat_map(|document| Payload::of(document.root()).pieces());
        let judged: Vec<_> = pieces.map(|piece| piece.holder).zip(masks).collect();
        self.ready.extend(masked(&mut self.masker, &event, document.as_ref(), &judged).unwrap_or_default());
    }
}

/// The event with its secrets masked, or `None` if it has none.
fn masked(
    masker: &mut Masker,
    event: &Event<'_>,
    document: Option<&Document<'_>>,
    pieces: &[JudgedPiece<'_>],
) -> Option<Vec<u8>> {
    let data = match document {
        Some(document) => masker.with_pieces(document, pieces),
        None => masker.text(&event.data),
    };
    let other_lines = masker.text(&event.other_lines.join("\n"));
    if data.is_none() && other_lines.is_none() {
        return None;
    }
    let other_lines = other_lines.as_ref().map_or(event.other_lines.clone(), |lines| lines.lines().collect());
    let mut block = Vec::new();
    write_event(&other_lines, data.as_deref().unwrap_or(&event.data), &mut block);
    Some(block)
}
