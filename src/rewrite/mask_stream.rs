//! Redaction of an event stream. It does no I/O: the relay keeps the time.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::mask::Masker;
use super::redact::{Redactor, Tally};
use crate::a2a::json::Document;
use crate::a2a::sse::{Event, write_event};

pub struct StreamMasker {
    masker: Masker,
    ready: Vec<u8>,
}

impl StreamMasker {
    /// How long a quiet agent's last event may be held.
    pub const WAIT: Duration = Duration::from_millis(250);

    pub fn new(redactor: Arc<Redactor>) -> Self {
        Self { masker: Masker::new(redactor), ready: Vec::new() }
    }

    /// Takes the next block of the stream. `event` is its reading, and `document` its data, if that is JSON.
    pub fn push(&mut self, block: &Bytes, event: &Event<'_>, document: Option<&Document<'_>>) {
        let data = match document {
            Some(document) => self.masker.event(document),
            None => self.masker.text(&event.data),
        };
        let other_lines = self.masker.text(&event.other_lines.join("\n"));
        self.pass_released();
        if data.is_none() && other_lines.is_none() {
            return self.ready.extend_from_slice(block);
        }
        let other_lines = other_lines.as_ref().map_or(event.other_lines.clone(), |lines| lines.lines().collect());
        write_event(&other_lines, data.as_deref().unwrap_or(&event.data), &mut self.ready);
    }

    /// The whole blocks that may go to the caller now.
    pub fn take_ready(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.ready)
    }

    /// All that is kept from one event to the next.
    pub fn held_bytes(&self) -> usize {
        self.masker.held_bytes()
    }

    /// Whether `wait_is_over` would release something.
    pub fn is_waiting(&self) -> bool {
        false
    }

    /// No event has come for `WAIT`.
    pub fn wait_is_over(&mut self) {}

    /// The stream has ended or broken off, so nothing stays held.
    pub fn finish(&mut self) {
        self.masker.release_all();
        self.pass_released();
    }

    pub fn tally(&self) -> &Tally {
        self.masker.tally()
    }

    fn pass_released(&mut self) {
        for data in self.masker.take_released() {
            write_event(&[], &data, &mut self.ready);
        }
    }
}
