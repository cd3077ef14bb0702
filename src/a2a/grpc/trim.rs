//! Gathers a task list of any size in bounded memory. A task that does not fit is cut down to its ids.

use super::schema::TRIMMED;
use super::wire::{self, Fields, SIZED, Writer};

const TASKS: u32 = 1;
/// Encoders write a task's id and its context first.
const OUTLINE_BYTES: usize = 4 << 10;

pub struct ListTrimmer {
    max_bytes: usize,
    /// Where the first field begins that has not come whole.
    settled: usize,
    /// What is still to come of a task that was cut.
    skip: usize,
}

impl ListTrimmer {
    pub fn new(max_bytes: usize) -> Self {
        Self { max_bytes, settled: 0, skip: 0 }
    }

    /// Adds the list's next bytes to `list`. What is no protobuf is left for the parser to refuse.
    pub fn push(&mut self, bytes: &[u8], list: &mut Vec<u8>) {
        let skipped = self.skip.min(bytes.len());
        self.skip -= skipped;
        list.extend_from_slice(&bytes[skipped..]);
        while let Ok((number, wire_type, length, rest)) = wire::field_head(&list[self.settled..]) {
            let (start, arrived) = (list.len() - rest.len(), length.min(rest.len()));
            let is_cut = number == TASKS && wire_type == SIZED && start.saturating_add(length) > self.max_bytes;
            if arrived < if is_cut { length.min(OUTLINE_BYTES) } else { length } {
                return;
            }
            if !is_cut {
                self.settled = start + length;
                continue;
            }
            let outline = outline_of(&rest[..arrived]);
            let settled = self.settled + outline.len();
            list.splice(self.settled..start + arrived, outline);
            self.settled = settled;
            self.skip = length - arrived;
        }
    }
}

fn outline_of(start_of_task: &[u8]) -> Vec<u8> {
    let mut task = Writer::default();
    task.varint(TRIMMED, 1);
    let ids = Fields(start_of_task).map_while(Result::ok).filter(|field| field.number <= 2 && field.wire_type == SIZED);
    ids.for_each(|id| task.sized(id.number, id.payload));
    let mut list = Writer::default();
    list.sized(TASKS, &task.bytes);
    list.bytes
}
