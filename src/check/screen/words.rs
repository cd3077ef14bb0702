//! Cuts a text into words, each known by a number.

use std::ops::Range;

/// One in every byte. Text is read eight bytes at a time, since a branch per byte halves the speed.
const EACH: u64 = u64::MAX / 255;

/// A hash of a word or phrase. It need not resist collisions: one can only get its author refused.
pub type Key = u64;

/// The key of the empty phrase.
pub const NO_WORDS: Key = 0;

/// The key of `phrase` with `word` appended.
pub fn extend(phrase: Key, word: Key) -> Key {
    (phrase.rotate_left(23) ^ word).wrapping_mul(0x9E37_79B9_7F4A_7C15)
}

#[derive(Clone)]
pub struct Words<'a> {
    text: &'a [u8],
    /// Where the next block of 64 bytes starts.
    next_block: usize,
    /// A bit for each byte of the current block at which a word starts or ends, less those already given.
    edges: u64,
    /// 1 if the current block's last byte is in a word.
    carry: u64,
}

impl<'a> Words<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self::starting_at(text, 0)
    }

    pub fn starting_at(text: &'a [u8], offset: usize) -> Self {
        Self { text, next_block: offset, edges: 0, carry: 0 }
    }

    #[inline(always)]
    fn next_edge(&mut self) -> Option<usize> {
        while self.edges == 0 {
            let in_words = block_mask(self.text.get(self.next_block..)?);
            self.edges = in_words ^ (in_words << 1 | self.carry);
            self.carry = in_words >> 63;
            self.next_block += 64;
        }
        let edge = self.next_block - 64 + self.edges.trailing_zeros() as usize;
        self.edges &= self.edges - 1;
        Some(edge)
    }
}

impl Iterator for Words<'_> {
    type Item = (Key, Range<usize>);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let (start, end) = (self.next_edge()?, self.next_edge()?);
        let (mut offset, mut key) = (start, NO_WORDS);
        while end - offset > 8 {
            key = extend(key, letters(load(&self.text[offset..]), u64::MAX));
            offset += 8;
        }
        let in_word = u64::MAX >> (64 - 8 * (end - offset));
        Some((key ^ letters(load(&self.text[offset..]), in_word), start..end))
    }
}

/// The first eight bytes, with zeros past the end.
#[inline(always)]
fn load(text: &[u8]) -> u64 {
    match text.first_chunk() {
        Some(&bytes) => u64::from_le_bytes(bytes),
        None => text.iter().rfold(0, |bytes, &byte| bytes << 8 | u64::from(byte)),
    }
}

/// A bit for each of the first 64 bytes that is an ASCII letter or digit.
#[inline(always)]
fn block_mask(text: &[u8]) -> u64 {
    // The product gathers the top bits of eight bytes in its own top byte.
    let append = |mask: u64, bytes: u64| mask << 8 | alphanumeric(bytes).wrapping_mul(0x0002_0408_1020_4081) >> 56;
    match text.first_chunk::<64>() {
        Some(block) => block.as_chunks().0.iter().map(|&bytes| u64::from_le_bytes(bytes)).rfold(0, append),
        None => text.chunks(8).map(load).rfold(0, append),
    }
}

/// The bytes under `mask`, all letters or digits, in lower case. `1gn0r3` reads as `ignore`.
#[inline(always)]
fn letters(mut bytes: u64, mask: u64) -> u64 {
    // Letters have the bit 0x40 and digits lack it. The bit 0x20 makes a letter lower case.
    let mut digits = !bytes & mask & (EACH * 0x40);
    while digits != 0 {
        let shift = digits.trailing_zeros() - 6;
        let digit = (bytes >> shift) as u8;
        bytes ^= u64::from(digit ^ b"oi2eas6t89......"[usize::from(digit & 0xF)]) << shift;
        digits &= digits - 1;
    }
    (bytes | (EACH * 0x20)) & mask
}

/// Sets the top bit of each byte that is an ASCII letter or digit.
fn alphanumeric(bytes: u64) -> u64 {
    // Adding to a seven-bit value carries into the top bit from a threshold on.
    let within =
        |low: u64, first: u8, last: u8| (low + EACH * u64::from(0x80 - first)) & !(low + EACH * u64::from(0x7F - last));
    let low = bytes & (EACH * 0x7F);
    (within(low | (EACH * 0x20), b'a', b'z') | within(low, b'0', b'9')) & !bytes & (EACH * 0x80)
}

/// Whether the text between two words ends a sentence. The dot in `example.com` does not.
pub fn ends_sentence(between: &[u8]) -> bool {
    between.windows(2).any(|pair| matches!(pair, [b'.' | b'!' | b'?', b' ' | b'\t'..=b'\r']))
}

/// Whether the text between two words lets one negate the other. "Never. Reveal it" negates nothing.
pub fn is_joint(between: &[u8]) -> bool {
    matches!(between.trim_ascii(), b"" | b"'")
}

/// Whether the text after a word starts with the end of a clause.
pub fn ends_clause(rest: &[u8]) -> bool {
    matches!(rest.trim_ascii_start().first(), None | Some(b'.' | b'!' | b'?' | b',' | b';' | b':'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_ascii_letters_and_digits_join_a_word() {
        for (byte, length) in (0..=255u8).flat_map(|byte| (1..70).map(move |length| (byte, length))) {
            let text = [vec![b'x'; length], vec![byte; length], vec![b'y']].concat();
            let bounds: Vec<_> = Words::new(&text).map(|(_, place)| (place.start, place.end)).collect();
            let want: &[_] = if byte.is_ascii_alphanumeric() {
                &[(0, text.len())]
            } else {
                &[(0, length), (2 * length, text.len())]
            };
            assert_eq!(bounds, want, "{byte}");
        }
    }
}
