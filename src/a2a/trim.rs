//! Reads a list of any size into bounded memory. A task that does not fit is trimmed to its short members, such
//! as its id, so that one peer's oversized task hides nothing from the others.

use super::json::Value;

/// Begins a trimmed task.
const MARK: &str = r#"{"a2a-guard-trimmed":true,"#;
const LONGEST_KEPT_STRING: usize = 2 << 10;
/// For one trimmed task, and for all that is trimmed or stands beside the tasks.
const MAX_OUTLINE_BYTES: usize = 16 << 10;
const SPARE_BYTES: usize = 1 << 20;

pub fn is_trimmed(task: Value<'_>) -> bool {
    task.raw().starts_with(MARK)
}

/// Even trimmed, the list does not fit.
#[derive(Debug)]
pub struct TooLarge;

/// An object in the outermost array, while it is being read.
struct Item {
    /// Where it begins in the output.
    start: usize,
    depth: usize,
    /// Its own members, with nested values emptied. It lacks the first brace.
    outline: Vec<u8>,
    /// Where the open string begins in the outline.
    string_start: usize,
    is_trimmed: bool,
}

/// It only follows brackets and quotes. The parser judges what comes out.
pub struct Trimmer {
    output: Vec<u8>,
    max_bytes: usize,
    depth: usize,
    list_depth: Option<usize>,
    item: Option<Item>,
    is_in_string: bool,
    is_escaped: bool,
}

impl Trimmer {
    pub fn new(max_bytes: usize) -> Self {
        Self {
            output: Vec::new(),
            max_bytes,
            depth: 0,
            list_depth: None,
            item: None,
            is_in_string: false,
            is_escaped: false,
        }
    }

    /// The most that it holds after `more` bytes.
    pub fn bytes_with(&self, more: usize) -> usize {
        self.output.len() + more
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.output
    }

    pub fn push(&mut self, mut bytes: &[u8]) -> Result<(), TooLarge> {
        while !bytes.is_empty() {
            let plain = match (self.is_in_string, std::mem::take(&mut self.is_escaped)) {
                (true, true) => 1,
                (true, false) => memchr::memchr2(b'"', b'\\', bytes).unwrap_or(bytes.len()),
                (false, _) => bytes.iter().position(|byte| b"\"{}[]".contains(byte)).unwrap_or(bytes.len()),
            };
            let (run, rest) = bytes.split_at(plain.max(1));
            if plain > 0 {
                self.write(run, self.depth);
            } else {
                self.read_mark(run[0]);
            }
            let outline = self.item.as_ref().map_or(0, |item| item.outline.len());
            if self.output.len() > self.max_bytes + SPARE_BYTES || (outline > MAX_OUTLINE_BYTES && self.is_trimming()) {
                return Err(TooLarge);
            }
            bytes = rest;
        }
        Ok(())
    }

    fn is_trimming(&self) -> bool {
        self.item.as_ref().is_some_and(|item| item.is_trimmed)
    }

    fn read_mark(&mut self, mark: u8) {
        match mark {
            b'\\' => {
                self.is_escaped = true;
                self.write(&[mark], self.depth);
            }
            b'"' => self.read_quote(),
            b'{' if self.item.is_none() && self.list_depth == Some(self.depth) => {
                let start = self.output.len();
                self.write(&[mark], self.depth);
                self.depth += 1;
                self.item =
                    Some(Item { start, depth: self.depth, outline: Vec::new(), string_start: 0, is_trimmed: false });
            }
            b'{' | b'[' => {
                self.write(&[mark], self.depth);
                self.depth += 1;
                if mark == b'[' && self.list_depth.is_none() {
                    self.list_depth = Some(self.depth);
                }
            }
            _ => self.close(mark),
        }
    }

    fn read_quote(&mut self) {
        self.is_in_string = !self.is_in_string;
        if let Some(item) = self.item.as_mut().filter(|item| item.depth == self.depth) {
            if self.is_in_string {
                item.string_start = item.outline.len() + 1;
            } else if item.outline.len() > item.string_start + LONGEST_KEPT_STRING {
                item.outline.truncate(item.string_start);
            }
        }
        self.write(b"\"", self.depth);
    }

    fn close(&mut self, mark: u8) {
        let closed = self.depth;
        self.depth = closed.saturating_sub(1);
        self.write(&[mark], self.depth);
        if self.list_depth == Some(closed) {
            self.list_depth = None;
        }
        if let Some(item) = self.item.take_if(|item| item.depth == closed).filter(|item| item.is_trimmed) {
            // The members of an empty object would leave a comma at the end.
            let has_members = item.outline.contains(&b'"');
            self.output.extend_from_slice(if has_members { MARK.as_bytes() } else { b"{" });
            self.output.extend(item.outline);
        }
    }

    /// `depth` is that of the container that the bytes stand in.
    fn write(&mut self, bytes: &[u8], depth: usize) {
        let Some(item) = &mut self.item else { return self.output.extend_from_slice(bytes) };
        if depth <= item.depth {
            let is_long_string = self.is_in_string && item.outline.len() > item.string_start + LONGEST_KEPT_STRING;
            if !is_long_string && item.outline.len() <= MAX_OUTLINE_BYTES {
                let most = if self.is_in_string { LONGEST_KEPT_STRING + 1 } else { MAX_OUTLINE_BYTES + 1 };
                item.outline.extend_from_slice(&bytes[..bytes.len().min(most)]);
            }
        }
        if !item.is_trimmed && self.output.len() + bytes.len() > self.max_bytes {
            item.is_trimmed = true;
            self.output.truncate(item.start);
        }
        if !item.is_trimmed {
            self.output.extend_from_slice(bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn trimmed(list: &Value, max_bytes: usize, piece: usize) -> Value {
        let mut trimmer = Trimmer::new(max_bytes);
        format!("{list:#}").as_bytes().chunks(piece).for_each(|bytes| trimmer.push(bytes).unwrap());
        serde_json::from_slice(&trimmer.into_bytes()).unwrap()
    }

    #[test]
    fn only_the_tasks_that_do_not_fit_are_trimmed_however_the_bytes_come() {
        let long = "\"}]\\".repeat(3000);
        let small = json!({"id": "a\"]", "history": [{"parts": [{"text": "{["}]}]});
        let list = |middle| json!({"result": {"tasks": [small, middle, small], "nextPageToken": "next"}});
        let large = json!({"history": [{"text": long}], "id": "b", "note": long, "status": {"state": 1}});
        let outline = json!({"a2a-guard-trimmed": true, "history": [], "id": "b", "note": "", "status": {}});
        for piece in [1, 2, 7, 4096, 1 << 20] {
            assert_eq!(trimmed(&list(&large), 1000, piece), list(&outline));
            assert_eq!(trimmed(&list(&large), 100_000, piece), list(&large));
        }
    }

    #[test]
    fn what_is_no_task_has_a_bound_too() {
        assert!(Trimmer::new(1000).push(&vec![b'x'; 2 << 20]).is_err());
    }
}
