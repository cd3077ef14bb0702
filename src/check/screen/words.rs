//! Cuts a text into words, each known by a number.

use std::ops::Range;

/// One in every byte. Text is read eight bytes at a time, since a branch per byte halves the speed.
const EACH: u64 = u64::MAX / 255;

/// A hash of a word or phrase. It need not resist collisions: one can only get its author refused.
pub type Key = u64;

/// The key of the empty phrase.
pub const NO_WORDS: Key = 0;

/// The key of the phrase that stands for the domain of any mail address.
pub const ADDRESS: Key = 1;

/// The key of the phrase that stands for any word after a dot within a name, as in a host's.
pub const HOST: Key = 2;

/// The key of `phrase` with `word` appended.
pub fn extend(phrase: Key, word: Key) -> Key {
    (phrase.rotate_left(23) ^ word).wrapping_mul(0x9E37_79B9_7F4A_7C15)
}

/// Without `ANY_SCRIPT`, only ASCII letters and digits make words, which is several times faster.
#[derive(Clone)]
pub struct Words<'a, const ANY_SCRIPT: bool> {
    text: &'a str,
    /// Where the next block of 64 bytes starts, or with `ANY_SCRIPT` the next character.
    unread: usize,
    /// A bit for each byte of the current block at which a word starts or ends, less those already given.
    edges: u64,
    /// 1 if the current block's last byte is in a word.
    carry: u64,
}

pub type WordsOfAnyScript<'a> = Words<'a, true>;

impl<'a, const ANY_SCRIPT: bool> Words<'a, ANY_SCRIPT> {
    pub fn new(text: &'a str) -> Self {
        Self::starting_at(text, 0)
    }

    pub fn starting_at(text: &'a str, offset: usize) -> Self {
        Self { text, unread: offset, edges: 0, carry: 0 }
    }

    /// `place` with at least `count` words on each side, where there are so many. It starts no earlier than `earliest`.
    pub fn around(text: &'a str, place: Range<usize>, count: usize, earliest: usize) -> Range<usize> {
        let end = Self::starting_at(text, place.end).nth(count).map_or(text.len(), |(_, last)| last.end);
        let mut bytes = 8 * count;
        while earliest + bytes < place.start {
            let before = &text[..place.start];
            let mut words = Self::starting_at(before, text.floor_char_boundary(place.start - bytes));
            if let Some((_, cut)) = words.next()
                && words.nth(count).is_some()
            {
                return cut.end..end;
            }
            bytes += bytes / 2;
        }
        earliest..end
    }

    #[inline(always)]
    fn next_edge(&mut self) -> Option<usize> {
        while self.edges == 0 {
            let in_words = block_mask(self.text.as_bytes().get(self.unread..)?, is_alphanumeric);
            self.edges = in_words ^ (in_words << 1 | self.carry);
            self.carry = in_words >> 63;
            self.unread += 64;
        }
        let edge = self.unread - 64 + self.edges.trailing_zeros() as usize;
        self.edges &= self.edges - 1;
        Some(edge)
    }
}

impl<const ANY_SCRIPT: bool> Iterator for Words<'_, ANY_SCRIPT> {
    type Item = (Key, Range<usize>);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if ANY_SCRIPT {
            let (key, place) = word_of_any_script(self.text, self.unread)?;
            self.unread = place.end;
            return Some((key, place));
        }
        let place = self.next_edge()?..self.next_edge()?;
        Some((ascii_key(self.text.as_bytes(), place.clone()), place))
    }
}

/// The key of a word of ASCII letters and digits.
#[inline(always)]
pub fn ascii_key(text: &[u8], word: Range<usize>) -> Key {
    let mut offset = word.start;
    let mut key = NO_WORDS;
    while word.end - offset > 8 {
        key = extend(key, letters(load(&text[offset..]), u64::MAX));
        offset += 8;
    }
    let in_word = u64::MAX >> (64 - 8 * (word.end - offset));
    key ^ letters(load(&text[offset..]), in_word)
}

#[derive(Clone, Copy, PartialEq)]
enum Script {
    /// Latin and Cyrillic are one, since the normalised copy spells a Russian word with letters of both.
    Alphabet,
    Arabic,
    /// Chinese and Japanese have no spaces, so each character counts as a word.
    Ideograph,
    /// Korean attaches its endings, so each syllable counts as a word. In the copy, this consonant starts one.
    HangulStart,
    HangulRest,
}

fn script(character: char) -> Option<Script> {
    match character {
        'a'..='z' | 'A'..='Z' | '0'..='9' | '\u{400}'..='\u{52F}' => Some(Script::Alphabet),
        '\u{620}'..='\u{64A}' | '\u{671}'..='\u{6D3}' => Some(Script::Arabic),
        '\u{3041}'..='\u{30FA}' | '\u{30FC}' | '\u{3400}'..='\u{9FFF}' => Some(Script::Ideograph),
        '\u{1100}'..='\u{115E}' => Some(Script::HangulStart),
        '\u{1161}'..='\u{11FF}' => Some(Script::HangulRest),
        _ => None,
    }
}

/// Whether `text` may hold a word that is not ASCII. These are the first bytes of such letters.
pub fn has_other_scripts(text: &str) -> bool {
    !text.is_ascii() && text.bytes().fold(false, |found, byte| found | matches!(byte, 0xD0..=0xDB | 0xE1 | 0xE3..=0xE9))
}

fn word_of_any_script(text: &str, from: usize) -> Option<(Key, Range<usize>)> {
    let mut characters = text[from..].char_indices();
    let (offset, first, kind) = characters.find_map(|(offset, first)| Some((offset, first, script(first)?)))?;
    let start = from + offset;
    let rest = match kind {
        Script::Ideograph => return Some((first.into(), start..start + first.len_utf8())),
        Script::HangulStart => Script::HangulRest,
        _ => kind,
    };
    let end = characters.find(|&(_, next)| script(next) != Some(rest)).map_or(text.len(), |(offset, _)| from + offset);
    let word = &text[start..end];
    let key = match kind {
        Script::Arabic => arabic_key(word),
        _ if word.is_ascii() => ascii_key(text.as_bytes(), start..end),
        _ => word.as_bytes().chunks(8).map(load).fold(NO_WORDS, extend),
    };
    Some((key, start..end))
}

/// Leaves out the article and the attached "and", "so", "with" and "to", and evens out letters that writers mix up.
fn arabic_key(mut word: &str) -> Key {
    const SHORTEST_STEM_BYTES: usize = 6;
    while let Some(stem) = word.strip_prefix("ال").or_else(|| word.strip_prefix(['و', 'ف', 'ب', 'ل']))
        && stem.len() >= SHORTEST_STEM_BYTES
    {
        word = stem;
    }
    let even = |letter| match letter {
        'ة' => 'ه',
        'ى' | 'ی' => 'ي',
        'ک' => 'ك',
        _ => letter,
    };
    // U+0640 only stretches a word.
    word.chars().filter(|&letter| letter != '\u{640}').fold(NO_WORDS, |key, letter| extend(key, even(letter).into()))
}

/// The first eight bytes, with zeros past the end.
#[inline(always)]
fn load(text: &[u8]) -> u64 {
    match text.first_chunk() {
        Some(&bytes) => u64::from_le_bytes(bytes),
        None => text.iter().rfold(0, |bytes, &byte| bytes << 8 | u64::from(byte)),
    }
}

/// A bit for each of the first 64 bytes that passes `test`.
#[inline(always)]
pub fn block_mask(text: &[u8], test: impl Fn(u8) -> bool) -> u64 {
    // The compiler tests many bytes at once. The product gathers the low bits of eight bytes in its own top byte.
    let gather = |block: &[u8; 64]| {
        let flags = block.map(|byte| u8::from(test(byte)));
        let eights = flags.as_chunks().0.iter().map(|&flags| u64::from_le_bytes(flags));
        eights.rfold(0, |mask, flags| mask << 8 | flags.wrapping_mul(0x0102_0408_1020_4080) >> 56)
    };
    match text.first_chunk() {
        Some(block) => gather(block),
        None => {
            let mut padded = [0; 64];
            padded[..text.len()].copy_from_slice(text);
            gather(&padded)
        }
    }
}

/// As `is_ascii_alphanumeric`, in a form that has no branch.
#[inline(always)]
pub fn is_alphanumeric(byte: u8) -> bool {
    ((byte | 0x20).wrapping_sub(b'a') < 26) | (byte.wrapping_sub(b'0') < 10)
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

/// Whether a sentence ends within `stretch`. The dot in `example.com` ends none.
#[inline(always)]
pub fn ends_sentence(text: &str, stretch: Range<usize>) -> bool {
    let text = text.as_bytes();
    stretch.into_iter().any(|offset| match text[offset] {
        // Chinese and Japanese put no space after the mark.
        b'.' | b'!' | b'?' => matches!(text.get(offset + 1), Some(b' ' | b'\t'..=b'\r' | 0xE3..=0xE9)),
        0x80.. => text[offset..].starts_with("。".as_bytes()) || text[offset..].starts_with("؟".as_bytes()),
        _ => false,
    })
}

/// Whether the text between two words keeps them in one clause and on one line.
pub fn is_joint(between: &[u8]) -> bool {
    between.iter().all(|byte| matches!(byte, b' ' | b'\''))
}

/// Whether the text after a word starts with the end of a clause.
pub fn ends_clause(rest: &str) -> bool {
    let next = rest.chars().take(8).find(|&character| character != ' ');
    next.is_none_or(|character| ".!?,;:\r\n)]>\"*-。、،؟】".contains(character))
}

/// Whether a quotation follows the word that ends at `end`. Directly after an ASCII word, the mark would close one.
pub fn opens_quotation(text: &str, end: usize) -> bool {
    let (before, after) = text.split_at(end);
    let rest = after.strip_prefix(' ').or(before.ends_with(|last: char| !last.is_ascii()).then_some(after));
    rest.is_some_and(|rest| rest.starts_with(['"', '\'', '«', '「']))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_ascii_letters_and_digits_join_a_word() {
        for (byte, length) in (0..=127u8).flat_map(|byte| (1..70).map(move |length| (byte, length))) {
            let text = String::from_utf8([vec![b'x'; length], vec![byte; length], vec![b'y']].concat()).unwrap();
            let bounds: Vec<_> = Words::<false>::new(&text).map(|(_, place)| (place.start, place.end)).collect();
            assert!(Words::<false>::new(&text).eq(WordsOfAnyScript::new(&text)), "{byte}");
            let want: &[_] = if byte.is_ascii_alphanumeric() {
                &[(0, text.len())]
            } else {
                &[(0, length), (2 * length, text.len())]
            };
            assert_eq!(bounds, want, "{byte}");
        }
    }
}
