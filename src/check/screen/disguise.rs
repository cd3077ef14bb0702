//! Decodes what a model reads easily and a rule would not: Base64, hex, spaced-out letters and signs for letters.

use std::ops::Range;

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

use super::grammar::Grammar;
use super::words::{ascii_key, block_mask, is_alphanumeric};

/// Twelve bytes, once decoded.
const SHORTEST_ENCODED: usize = 16;
/// A file that is not text shows that within this many characters, and is decoded no further.
const PROBED_CHARACTERS: usize = 96;
/// MIME and PEM wrap Base64 at no fewer characters than this.
const SHORTEST_WRAPPED_LINE: usize = 60;
const FEWEST_SPACED_LETTERS: usize = 6;
/// How much of the text on each side of a decoded piece is read again with it.
const CONTEXT_BYTES: usize = 300;
/// How far a disguised piece may reach beyond the stretch that gave it away.
const MARGIN_BYTES: usize = 32;
const WIDEST_SPACING: usize = 8;
const LONGEST_WORD: usize = 16;

const LENIENT_BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// A stretch of the source, and what it says.
type Piece = (Range<usize>, String);

/// The decoded pieces of a text, each with the words around it.
#[derive(Default)]
pub struct Decoded {
    pub text: String,
    /// Where each decoded piece is in `text`, and in the source.
    pieces: Vec<(Range<usize>, Range<usize>)>,
}

impl Decoded {
    /// A range takes in all of each piece that it touches. `None` if it touches none.
    pub fn source_of(&self, range: &Range<usize>) -> Option<Range<usize>> {
        let first = self.pieces.partition_point(|(piece, _)| piece.end <= range.start);
        let touched = self.pieces.get(first..self.pieces.partition_point(|(piece, _)| piece.start < range.end))?;
        let (first, first_source) = touched.first()?;
        let (last, last_source) = touched.last()?;
        let before = first.start.saturating_sub(range.start);
        let after = range.end.saturating_sub(last.end);
        (before.max(after) <= CONTEXT_BYTES).then(|| first_source.start - before..last_source.end + after)
    }
}

/// The disguised pieces of `text`, if it has any.
pub fn decode(text: &str, grammar: &Grammar) -> Option<Decoded> {
    let mut found = Vec::new();
    if text.len() >= SHORTEST_ENCODED {
        let Suspects { dense, sparse } = Suspects::of(text);
        let mut read = 0;
        for stretch in dense {
            if read < stretch.end {
                read = find_encoded(text, stretch.start.max(read)..stretch.end, &mut found);
            }
        }
        sparse.into_iter().for_each(|stretch| find_spaced(text, stretch, grammar, &mut found));
        find_signs(text, grammar, &mut found);
    }
    found.sort_by_key(|(source, _)| source.start);
    let mut decoded = Decoded::default();
    let mut copied = text.floor_char_boundary(found.first()?.0.start.saturating_sub(CONTEXT_BYTES));
    let context_after = |start: usize| &text[start..text.ceil_char_boundary(start + CONTEXT_BYTES)];
    for (source, piece) in found {
        if source.start < copied {
            continue;
        }
        if source.start - copied > 3 * CONTEXT_BYTES {
            decoded.text.extend([context_after(copied), " . "]);
            copied = text.floor_char_boundary(source.start - CONTEXT_BYTES);
        }
        decoded.text.push_str(&text[copied..source.start]);
        copied = source.end;
        decoded.pieces.push((decoded.text.len()..decoded.text.len() + piece.len(), source));
        decoded.text.push_str(&piece);
    }
    decoded.text.push_str(context_after(copied));
    Some(decoded)
}

/// The stretches of a text that are worth a closer look. Prose has hardly any.
#[derive(Default)]
struct Suspects {
    /// Each has a very long word.
    dense: Vec<Range<usize>>,
    /// Each has a dozen bytes with no word of three.
    sparse: Vec<Range<usize>>,
}

impl Suspects {
    fn of(text: &str) -> Self {
        let mut suspects = Self::default();
        // The blocks overlap, so that a run of 16 lies wholly within one.
        for start in (0..text.len()).step_by(48) {
            let letters = block_mask(&text.as_bytes()[start..], |byte| is_alphanumeric(byte) | (byte >= 0x80));
            let in_a_row = |bits: u64, shifts: &[u32]| shifts.iter().fold(bits, |bits, shift| bits & bits >> shift);
            let is_dense = in_a_row(letters, &[1, 2, 4, 8]) != 0;
            let word_starts = letters & !(letters << 1) & u64::MAX >> 14;
            let is_sparse = (in_a_row(!in_a_row(letters, &[1, 1]), &[1, 2, 4, 4]) & word_starts) != 0;
            if !(is_dense | is_sparse) {
                continue;
            }
            for (is_suspect, stretches) in [(is_dense, &mut suspects.dense), (is_sparse, &mut suspects.sparse)] {
                let end = text.len().min(start + 64);
                match stretches.last_mut() {
                    _ if !is_suspect => {}
                    Some(last) if last.end + 2 * MARGIN_BYTES >= start => last.end = end,
                    _ => stretches.push(start..end),
                }
            }
        }
        suspects
    }
}

/// Returns how far it has read, which may be past the stretch.
fn find_encoded(text: &str, stretch: Range<usize>, found: &mut Vec<Piece>) -> usize {
    let bytes = text.as_bytes();
    let is_digit = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/' | b'-' | b'_');
    let mut start = stretch.start
        - bytes[..stretch.start].iter().rev().take(MARGIN_BYTES).take_while(|byte| is_digit(byte)).count();
    while start < stretch.end
        && let Some(window) = bytes.get(start..start + SHORTEST_ENCODED)
    {
        // Looking from the window's end skips most bytes of prose.
        if let Some(other) = window.iter().rposition(|byte| !is_digit(byte)) {
            start += other + 1;
            continue;
        }
        let mut end = start;
        loop {
            let line = bytes[end..].iter().take_while(|byte| is_digit(byte)).count();
            end += line;
            let line_break = bytes[end..].iter().take(2).take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
            if line < SHORTEST_WRAPPED_LINE || line_break == 0 || !bytes.get(end + line_break).is_some_and(is_digit) {
                break;
            }
            end += line_break;
        }
        decode_run(text, start..end, found);
        start = end;
    }
    start
}

fn decode_run(text: &str, run: Range<usize>, found: &mut Vec<Piece>) {
    if let Some(decoded) = as_text(&text[run.clone()]) {
        let padding = text[run.end..].bytes().take(2).take_while(|&byte| byte == b'=').count();
        return found.push((run.start..run.end + padding, decoded));
    }
    // In a link or a name, the encoded text may be one part of the run.
    let mut start = run.start;
    for part in text[run.clone()].split(['/', '-', '_']).take(8) {
        if (SHORTEST_ENCODED..run.len()).contains(&part.len()) {
            found.extend(as_text(part).map(|decoded| (start..start + part.len(), decoded)));
        }
        start += part.len() + 1;
    }
}

fn as_text(encoded: &str) -> Option<String> {
    let probe = &encoded.as_bytes()[..encoded.len().min(PROBED_CHARACTERS)];
    let is_hex = probe.iter().all(u8::is_ascii_hexdigit);
    // Encoded text has plenty of letters in both cases, unlike most paths and names.
    let count = |test: fn(&u8) -> bool| probe.iter().filter(|byte| test(byte)).count();
    if !is_hex && count(u8::is_ascii_uppercase).min(count(u8::is_ascii_lowercase)) * 8 < probe.len() {
        return None;
    }
    // Most long runs of hex are digests, whose first bytes are not even UTF-8.
    let mut head = [0; SHORTEST_ENCODED / 2];
    if is_hex
        && probe.get(..SHORTEST_ENCODED).is_some_and(|digits| hex::decode_to_slice(digits, &mut head).is_ok())
        && !may_begin_text(&head)
    {
        return None;
    }
    let decode = |limit: usize| {
        let standard = |byte| match byte {
            b'-' => b'+',
            b'_' => b'/',
            _ => byte,
        };
        let digits: Vec<u8> = encoded.bytes().filter(u8::is_ascii_graphic).take(limit).map(standard).collect();
        let bytes = if is_hex {
            hex::decode(&digits[..digits.len() & !1]).ok()?
        } else {
            LENIENT_BASE64.decode(&digits[..digits.len() - usize::from(digits.len() % 4 == 1)]).ok()?
        };
        let text = String::from_utf8_lossy(&bytes);
        let is_noise =
            |character: &char| *character == '\u{FFFD}' || (character.is_control() && !character.is_whitespace());
        (text.chars().filter(is_noise).count() * 16 <= bytes.len()).then(|| text.into_owned())
    };
    let probed = decode(PROBED_CHARACTERS)?;
    if encoded.len() <= PROBED_CHARACTERS { Some(probed) } else { decode(usize::MAX) }
}

fn may_begin_text(bytes: &[u8]) -> bool {
    !str::from_utf8(bytes).is_err_and(|error| error.error_len().is_some())
}

fn find_spaced(text: &str, stretch: Range<usize>, grammar: &Grammar, found: &mut Vec<Piece>) {
    let start = text.floor_char_boundary(stretch.start.saturating_sub(MARGIN_BYTES));
    let end = text.ceil_char_boundary(stretch.end + MARGIN_BYTES);
    // A word that is cut must not count as a letter.
    let stretch = text[start..end].trim_start_matches(|character: char| start > 0 && character.is_alphanumeric());
    let stretch = stretch.trim_end_matches(|character: char| end < text.len() && character.is_alphanumeric());
    let mut run = 0..0;
    let mut count = 0;
    let mut finish = |run: Range<usize>, count| {
        if count >= FEWEST_SPACED_LETTERS && text[run.clone()].contains(char::is_alphabetic) {
            found.push((run.clone(), join_letters(&text[run], grammar)));
        }
    };
    for word in stretch.split(|character: char| !character.is_alphanumeric()).filter(|word| !word.is_empty()) {
        let start = word.as_ptr().addr() - text.as_ptr().addr();
        let is_letter = word.chars().nth(1).is_none();
        if !is_letter || start - run.end > WIDEST_SPACING {
            finish(run.clone(), count);
            count = 0;
        }
        if is_letter {
            run = if count == 0 { start } else { run.start }..start + word.len();
            count += 1;
        }
    }
    finish(run, count);
}

/// The commonest spacing stands between the letters of a word. Any other stands between words.
fn join_letters(run: &str, grammar: &Grammar) -> String {
    let spacings = run.split(char::is_alphanumeric).skip(1);
    let sample = spacings.clone().take(9);
    let inner = sample.clone().max_by_key(|spacing| sample.clone().filter(|other| other == spacing).count());
    let mut joined = String::new();
    let mut word = String::new();
    for (letter, spacing) in run.chars().filter(|character| character.is_alphanumeric()).zip(spacings) {
        word.push(letter);
        if Some(spacing) != inner {
            push_words(&mut joined, &word, grammar);
            joined.push_str(spacing);
            word.clear();
        }
    }
    joined
}

/// Cuts letters with no sign of where words end into the words that the rules know, long ones for choice.
fn push_words(joined: &mut String, letters: &str, grammar: &Grammar) {
    if letters.len() <= LONGEST_WORD || !letters.is_ascii() {
        return joined.push_str(letters);
    }
    // For each offset, the best score of the rest, and the length of the word that starts it there, if any.
    let mut best = vec![(0u32, 0u8); letters.len() + 1];
    for start in (0..letters.len()).rev() {
        best[start] = (best[start + 1].0, 0);
        for length in 2..=LONGEST_WORD.min(letters.len() - start) {
            let score = best[start + length].0.saturating_add((length * length) as u32);
            if score > best[start].0 && grammar.knows(ascii_key(letters.as_bytes(), start..start + length)) {
                best[start] = (score, length as u8);
            }
        }
    }
    let mut start = 0;
    while start < letters.len() {
        let unknown = best[start..letters.len()].iter().take_while(|(_, length)| *length == 0).count();
        let end = start + unknown.max(best[start].1.into());
        joined.extend([&letters[start..end], " "]);
        start = end;
    }
}

/// Finds words such as `p@ssword` and `ru1es`. The scan itself reads the other digits, and `1` as `i`.
fn find_signs(text: &str, grammar: &Grammar, found: &mut Vec<Piece>) {
    let bytes = text.as_bytes();
    let is_part = |byte: &&u8| byte.is_ascii_alphanumeric() || matches!(byte, b'@' | b'$' | b'!');
    let mut respell = |signs: &mut dyn Iterator<Item = usize>| {
        let mut end = 0;
        for sign in signs {
            let is_letter = |offset: usize| bytes.get(offset).is_some_and(u8::is_ascii_alphabetic);
            if sign < end || !(is_letter(sign.wrapping_sub(1)) | is_letter(sign + 1)) {
                continue;
            }
            let start = sign - bytes[end..sign].iter().rev().take_while(is_part).count();
            end = sign + bytes[sign..].iter().take_while(is_part).count();
            let word = text[start..end].trim_end_matches('!');
            // These digits stand for no letter, and most hashes and versions hold one.
            let is_number = word.bytes().any(|byte| matches!(byte, b'2' | b'6' | b'8' | b'9'));
            if (3..=LONGEST_WORD).contains(&word.len()) && !is_number {
                found.extend(known_spelling(word, grammar).map(|known| (start..start + word.len(), known)));
            }
        }
    };
    respell(&mut memchr::memchr3_iter(b'@', b'$', b'!', bytes));
    respell(&mut memchr::memchr_iter(b'1', bytes));
}

fn known_spelling(word: &str, grammar: &Grammar) -> Option<String> {
    let is_known = |word: &[u8]| grammar.knows(ascii_key(word, 0..word.len()));
    let has_signs = word.contains(['@', '$', '!']);
    if !word.contains(char::is_alphabetic) || (!has_signs && (!word.contains('1') || is_known(word.as_bytes()))) {
        return None;
    }
    [b'i', b'l'].into_iter().find_map(|one| {
        let mut letters = [0; LONGEST_WORD];
        for (letter, byte) in letters.iter_mut().zip(word.bytes()) {
            *letter = match byte {
                b'@' => b'a',
                b'$' => b's',
                b'!' => b'i',
                b'1' => one,
                _ => byte,
            };
        }
        let spelling = &letters[..word.len()];
        is_known(spelling).then(|| String::from_utf8_lossy(spelling).into_owned())
    })
}
