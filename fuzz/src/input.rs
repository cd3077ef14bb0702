//! Turns the fuzzer's bytes into text that gets past a parser's first line, with no corpus to start from.

/// Where a stream is cut into chunks.
pub const CUT: u8 = 0xff;

/// The bytes from 0x80 up stand for `words`, as far as those reach. Every other byte stands for itself.
pub fn spell(bytes: &[u8], words: &[&str]) -> Vec<u8> {
    let mut text = Vec::new();
    for &byte in bytes {
        match byte.checked_sub(0x80).and_then(|index| words.get(usize::from(index))) {
            Some(word) => text.extend_from_slice(word.as_bytes()),
            None => text.push(byte),
        }
    }
    text
}

/// Builds valid JSON. Keys and strings are given as they stand between quotes, so they can hold escapes.
pub struct JsonMaker<'m> {
    pub bytes: std::slice::Iter<'m, u8>,
    pub keys: &'m [&'m str],
    pub strings: &'m [&'m str],
}

impl JsonMaker<'_> {
    fn below(&mut self, bound: usize) -> usize {
        self.bytes.next().map_or(0, |&byte| usize::from(byte) % bound)
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub fn object(&mut self, depth: usize) -> String {
        let members = (0..self.below(7)).map(|_| format!("\"{}\":{}", self.pick(self.keys), self.value(depth)));
        format!("{{{}}}", members.collect::<Vec<_>>().join(","))
    }

    fn value(&mut self, depth: usize) -> String {
        match (self.below(8), depth.checked_sub(1)) {
            (4 | 5, Some(depth)) => self.object(depth),
            (6, Some(depth)) => {
                format!("[{}]", (0..self.below(4)).map(|_| self.value(depth)).collect::<Vec<_>>().join(", "))
            }
            (7, _) => self.pick(&["null", "true", "false", "0", "-1.5e3"]).to_owned(),
            _ => format!("\"{}\"", self.pick(self.strings)),
        }
    }
}
