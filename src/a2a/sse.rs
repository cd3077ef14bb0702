//! Server-sent events: cutting a byte stream into events, and reading one.

use std::borrow::Cow;

use bytes::{Bytes, BytesMut};

/// The line that marks the event with which a stream breaks.
pub const ERROR_EVENT: &str = "event: error";

/// Cuts a stream into blocks that can be judged alone. Joined again, they are the stream.
#[derive(Default)]
pub struct Splitter {
    pending: BytesMut,
    /// Where the unfinished line starts, and how far it is known to have no end.
    line_start: usize,
    scanned: usize,
    /// The last line ended in a CR that was the last byte read, so an LF may belong to it.
    after_cr: bool,
}

impl Splitter {
    pub fn push(&mut self, bytes: &[u8]) {
        self.pending.extend_from_slice(bytes);
    }

    pub fn pending_bytes(&self) -> usize {
        self.pending.len()
    }

    /// The next whole event, or a comment or blank line between events.
    pub fn next_block(&mut self) -> Option<Bytes> {
        loop {
            let Some(found) = memchr::memchr2(b'\r', b'\n', &self.pending[self.scanned..]) else {
                self.scanned = self.pending.len();
                if self.pending.is_empty() {
                    // An idle stream holds no buffer.
                    self.pending = BytesMut::new();
                }
                return None;
            };
            let line_end = self.scanned + found;
            let ending = &self.pending[line_end..];
            let is_empty = line_end == self.line_start;
            let ends_last_line = self.after_cr && is_empty && ending[0] == b'\n';
            let between_events = self.line_start == 0 && (is_empty || self.pending[0] == b':');
            self.after_cr = ending == b"\r";
            self.line_start = line_end + if ending.starts_with(b"\r\n") { 2 } else { 1 };
            self.scanned = self.line_start;
            if between_events || (is_empty && !ends_last_line) {
                self.scanned = 0;
                return Some(self.pending.split_to(std::mem::take(&mut self.line_start)).freeze());
            }
        }
    }

    /// What is left when the stream ends inside an event.
    pub fn take_rest(&mut self) -> Bytes {
        std::mem::take(self).pending.freeze()
    }
}

/// Whether a block of the `Splitter` is a comment or a blank line.
pub fn is_comment(block: &[u8]) -> bool {
    matches!(block.first(), Some(b':' | b'\r' | b'\n'))
}

pub struct Event<'b> {
    /// The `data:` lines, joined.
    pub data: Cow<'b, str>,
    /// Comments and the other fields.
    pub other_lines: Vec<&'b str>,
}

impl<'b> Event<'b> {
    pub fn read(block: &'b str) -> Self {
        let mut data: Option<Cow<'b, str>> = None;
        let mut other_lines = Vec::new();
        let block = block.trim_start_matches('\u{feff}');
        let mut start = 0;
        let line_ends = memchr::memchr2_iter(b'\r', b'\n', block.as_bytes()).chain([block.len()]);
        let lines = line_ends.map(|end| &block[std::mem::replace(&mut start, end + 1)..end]);
        for line in lines.filter(|line| !line.is_empty()) {
            let value = if line == "data" { Some("") } else { line.strip_prefix("data:") };
            match (value.map(|value| value.strip_prefix(' ').unwrap_or(value)), &mut data) {
                (Some(value), Some(data)) => data.to_mut().extend(["\n", value]),
                (Some(value), None) => data = Some(Cow::Borrowed(value)),
                (None, _) => other_lines.push(line),
            }
        }
        Self { data: data.unwrap_or_default(), other_lines }
    }
}

pub fn write_event(other_lines: &[&str], data: &str, out: &mut Vec<u8>) {
    let data_lines = data.split('\n').filter(|_| !data.is_empty()).map(|line| ("data: ", line));
    for (field, line) in other_lines.iter().map(|line| ("", *line)).chain(data_lines) {
        out.extend_from_slice(field.as_bytes());
        out.extend_from_slice(line.as_bytes());
        out.push(b'\n');
    }
    out.push(b'\n');
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded(512))]

        #[test]
        fn any_split_gives_the_same_events_and_loses_no_byte(
            events in prop::collection::vec(prop::collection::vec("[a-z:]{1,5}", 1..4), 0..5),
            ending in prop::sample::select(vec!["\n", "\r\n", "\r"]),
            piece in 1..9_usize,
        ) {
            let stream: String = events.iter().map(|lines| {
                let data: String = lines.iter().map(|line| format!("data: {line}{ending}")).collect();
                format!(": ping{ending}event: e{ending}{data}{ending}")
            }).collect();
            let mut splitter = Splitter::default();
            let mut blocks = Vec::new();
            for bytes in stream.as_bytes().chunks(piece) {
                splitter.push(bytes);
                blocks.extend(std::iter::from_fn(|| splitter.next_block()));
            }
            prop_assert_eq!(blocks.concat(), stream.as_bytes());
            let data = blocks.iter().map(|block| Event::read(str::from_utf8(block).unwrap()).data.into_owned());
            let want: Vec<String> = events.iter().map(|lines| lines.join("\n")).collect();
            prop_assert_eq!(data.filter(|data| !data.is_empty()).collect::<Vec<_>>(), want);
        }
    }

    #[test]
    fn empty_data_lines_survive_reading_and_writing() {
        let event = Event::read("data\ndata: a\ndata:\n\n");
        assert_eq!((&*event.data, event.other_lines.len()), ("\na\n", 0));
        let mut written = Vec::new();
        write_event(&[], &event.data, &mut written);
        write_event(&[": ping"], "", &mut written);
        assert_eq!(written, b"data: \ndata: a\ndata: \n\n: ping\n\n");
    }

    #[test]
    fn a_ping_passes_before_its_blank_line() {
        let mut splitter = Splitter::default();
        splitter.push(b": keepalive\ndata: half");
        assert_eq!(splitter.next_block().unwrap(), ": keepalive\n");
        assert_eq!(splitter.next_block(), None);
        assert_eq!(splitter.take_rest(), "data: half");
    }
}
