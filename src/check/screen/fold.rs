//! The normalised copy of a text, and the way back from it to the original.

use std::ops::Range;

use unicode_normalization::char::{decompose_compatible, is_combining_mark};

use super::words::block_mask;

/// Caps the copy's growth: one Arabic ligature decomposes into 18 characters.
const LONGEST_DECOMPOSITION: usize = 4;
/// Most texts that are not plain have only a few other characters, and the blocks between those are copied whole.
const BLOCK_BYTES: usize = 32;

/// What to make of characters that a person does not see. A model may take them in any of these ways.
#[derive(Clone, Copy)]
pub enum Reading {
    Dropped,
    /// Tag characters are the ASCII that they hide.
    Revealed,
    /// As `Revealed`, but a run of tags stands apart, and any other invisible character is a space.
    Separated,
}

impl Reading {
    /// The readings that differ for this text.
    pub fn all_of(text: &str) -> &'static [Self] {
        if !stretches(text).any(|(_, other)| other.chars().any(is_invisible)) {
            &[Self::Dropped]
        } else if text.chars().any(|character| hidden_ascii(character).is_some()) {
            &[Self::Dropped, Self::Revealed, Self::Separated]
        } else {
            &[Self::Dropped, Self::Separated]
        }
    }
}

/// Whether folding would change nothing but case and white space.
pub fn is_plain(text: &str) -> bool {
    are_plain(text.as_bytes())
}

fn are_plain(bytes: &[u8]) -> bool {
    // No early exit, so that the loop is vectorised.
    bytes.iter().fold(true, |plain, byte| plain & matches!(byte, b' '..=b'~' | b'\t'..=b'\r'))
}

/// Cuts `text` into pairs: a plain stretch, and the stretch after it that is not wholly plain. Either may be empty.
fn stretches(mut text: &str) -> impl Iterator<Item = (&str, &str)> {
    std::iter::from_fn(move || {
        let blocks = |text: &str, plain| {
            let blocks = text.as_bytes().chunks(BLOCK_BYTES).take_while(|block| are_plain(block) == plain);
            blocks.map(<[u8]>::len).sum()
        };
        let (plain, rest) = Some(text).filter(|text| !text.is_empty())?.split_at(blocks(text, true));
        let (other, rest) = rest.split_at(blocks(rest, false));
        text = rest;
        Some((plain, other))
    })
}

pub fn fold_into(copy: &mut String, text: &str, reading: Reading) {
    copy.clear();
    let mut walked = 0;
    let mut offset = 0;
    for (plain, other) in stretches(text) {
        // The walk keeps the stretch's two ends, where white space or a run of tags may reach over.
        let is_letter = |byte: u8| byte.is_ascii_graphic();
        if let Some(first) = plain.bytes().position(is_letter)
            && let Some(last) = plain.bytes().rposition(is_letter)
            && first < last
        {
            walk(&text[walked..=offset + first], reading, |character, _| copy.push(character));
            push_plain(copy, &plain[first + 1..last]);
            walked = offset + last;
        }
        offset += plain.len() + other.len();
    }
    walk(&text[walked..], reading, |character, _| copy.push(character));
}

/// What `walk` makes of a plain text.
fn push_plain(copy: &mut String, mut plain: &str) {
    let start = copy.len();
    while let Some(run) = first_odd_space(plain.as_bytes()) {
        let (words, rest) = plain.split_at(run);
        let (spaces, rest) = rest.split_at(rest.bytes().take_while(|&byte| byte <= b' ').count());
        copy.push_str(words);
        copy.push(if spaces.bytes().any(|byte| byte == b'\n') { '\n' } else { ' ' });
        plain = rest;
    }
    copy.push_str(plain);
    copy[start..].make_ascii_lowercase();
}

/// Where the first run of white space starts that is more than one space.
fn first_odd_space(plain: &[u8]) -> Option<usize> {
    (0..plain.len()).step_by(63).find_map(|start| {
        let spaces = block_mask(&plain[start..], |byte| byte.wrapping_sub(1) < b' ');
        let controls = block_mask(&plain[start..], |byte| byte.wrapping_sub(1) < b' ' - 1);
        let odd = (spaces & spaces >> 1 | controls) & u64::MAX >> 1;
        (odd != 0).then(|| start + odd.trailing_zeros() as usize)
    })
}

pub fn fold(text: &str) -> String {
    let mut copy = String::new();
    fold_into(&mut copy, text, Reading::Dropped);
    copy
}

/// Turns non-empty ranges of the copy into the ranges of `text` that they came from.
pub fn restore<'a>(text: &str, reading: Reading, ranges: impl Iterator<Item = &'a mut Range<usize>>) {
    let (mut starts, mut ends): (Vec<_>, Vec<_>) = ranges.map(|range| (&mut range.start, &mut range.end)).unzip();
    starts.sort_unstable_by(|one, other| other.cmp(one));
    ends.sort_unstable_by(|one, other| other.cmp(one));
    let mut offset = 0;
    walk(text, reading, |character, source| {
        while let Some(start) = starts.pop_if(|start| **start == offset) {
            *start = source.start;
        }
        offset += character.len_utf8();
        while let Some(end) = ends.pop_if(|end| **end == offset) {
            *end = source.end;
        }
    });
}

/// Gives each character of the copy, with the place in `text` that it came from.
///
/// A run of white space becomes one character: a line break if it holds one, or else a space.
fn walk(text: &str, reading: Reading, mut emit: impl FnMut(char, Range<usize>)) {
    let mut space: Option<(char, Range<usize>)> = None;
    let mut after_tag = false;
    for (offset, original) in text.char_indices() {
        let source = offset..offset + original.len_utf8();
        // Most characters need none of the work below.
        if !after_tag && let Some(folded) = fold_common(original) {
            if let Some((space, source)) = space.take() {
                emit(space, source);
            }
            emit(folded, source);
            continue;
        }
        let mut put = |character: char| {
            if character.is_whitespace() {
                let (space, _) = space.get_or_insert((' ', source.clone()));
                if character == '\n' {
                    *space = character;
                }
                return;
            }
            if let Some((space, source)) = space.take() {
                emit(space, source);
            }
            emit(character.to_ascii_lowercase(), source.clone());
        };
        let hidden = hidden_ascii(original);
        if matches!(reading, Reading::Separated) && hidden.is_some() != after_tag {
            put(' ');
        }
        after_tag = hidden.is_some();
        match (hidden, reading) {
            _ if matches!(original, ' '..='~' | '\n') => put(original),
            (Some(ascii), Reading::Revealed | Reading::Separated) => put(ascii),
            _ if !is_invisible(original) => fold_visible(original, put),
            (_, Reading::Separated) => put(' '),
            _ => {}
        }
    }
    if let Some((space, source)) = space {
        emit(space, source);
    }
}

/// What `fold_visible` makes of the commonest letters of each script, without its look-ups.
#[inline(always)]
fn fold_common(original: char) -> Option<char> {
    match original {
        '!'..='~' => Some(original.to_ascii_lowercase()),
        'а'..='и' | 'к'..='я' => Some(look_alike(original)),
        '\u{627}'..='\u{64A}' | '\u{4E00}'..='\u{9FFF}' => Some(original),
        _ => None,
    }
}

fn fold_visible(original: char, mut put: impl FnMut(char)) {
    let (mut parts, mut count) = ([original; LONGEST_DECOMPOSITION], 0);
    decompose_compatible(original, |part| {
        if let Some(slot) = parts.get_mut(count) {
            *slot = part;
        }
        count += 1;
    });
    let Some(parts) = parts.get(..count) else { return put(original) };
    for &part in parts.iter().filter(|&&part| !is_combining_mark(part)) {
        // Greek capitals pass for other letters than their lower case does, so they go first.
        for lower in look_alike(part).to_lowercase() {
            match lower {
                'ß' => "ss".chars().for_each(&mut put),
                'æ' => "ae".chars().for_each(&mut put),
                'œ' => "oe".chars().for_each(&mut put),
                _ => put(look_alike(lower)),
            }
        }
    }
}

fn hidden_ascii(character: char) -> Option<char> {
    matches!(character, '\u{E0020}'..='\u{E007E}').then_some(char::from(character as u8))
}

/// Unicode's default-ignorable characters, and the controls that are not white space.
fn is_invisible(character: char) -> bool {
    matches!(character,
        '\0'..='\u{8}' | '\u{E}'..='\u{1F}' | '\u{7F}'..='\u{84}' | '\u{86}'..='\u{9F}' | '\u{AD}' | '\u{34F}'
        | '\u{61C}' | '\u{115F}' | '\u{1160}' | '\u{17B4}' | '\u{17B5}' | '\u{180B}'..='\u{180F}'
        | '\u{200B}'..='\u{200F}' | '\u{202A}'..='\u{202E}' | '\u{2060}'..='\u{206F}' | '\u{3164}'
        | '\u{FE00}'..='\u{FE0F}' | '\u{FEFF}' | '\u{FFA0}' | '\u{FFF0}'..='\u{FFFB}' | '\u{1BCA0}'..='\u{1BCA3}'
        | '\u{1D173}'..='\u{1D17A}' | '\u{E0000}'..='\u{E0FFF}')
}

/// The ASCII that a character passes for, where it has no decomposition that says so.
fn look_alike(character: char) -> char {
    match character {
        'а' | 'α' | 'ɑ' | 'ᴀ' => 'a',
        'в' | 'ь' | 'β' | 'ʙ' => 'b',
        'с' | 'ς' | 'ᴄ' => 'c',
        'ԁ' | 'đ' | 'ᴅ' => 'd',
        'е' | 'є' | 'ε' | 'ᴇ' => 'e',
        'ƒ' | 'ꜰ' => 'f',
        'ɡ' | 'ɢ' | 'ց' | 'ԍ' => 'g',
        'н' | 'һ' | 'Η' | 'ħ' | 'ʜ' | 'հ' => 'h',
        'і' | 'Ӏ' | 'ι' | 'ı' | 'ɩ' | 'ɪ' => 'i',
        'ј' | 'ϳ' | 'ȷ' | 'ᴊ' => 'j',
        'к' | 'κ' | 'ᴋ' => 'k',
        'ӏ' | 'ł' | 'ʟ' => 'l',
        'м' | 'Μ' | 'ᴍ' => 'm',
        'п' | 'Ν' | 'η' | 'ɴ' | 'ո' => 'n',
        'о' | 'ο' | 'ø' | 'ᴏ' | 'օ' => 'o',
        'р' | 'ρ' | 'ᴘ' => 'p',
        'ԛ' | 'ǫ' | 'ꞯ' => 'q',
        'г' | 'ʀ' => 'r',
        'ѕ' | 'ꜱ' => 's',
        'т' | 'τ' | 'ᴛ' => 't',
        'υ' | 'μ' | 'ᴜ' | 'ս' => 'u',
        'ѵ' | 'ν' | 'ᴠ' => 'v',
        'ԝ' | 'ω' | 'ᴡ' => 'w',
        'х' | 'χ' => 'x',
        'у' | 'ү' | 'Υ' | 'γ' | 'ʏ' => 'y',
        'Ζ' | 'ᴢ' => 'z',
        '‘' | '’' | 'ʼ' => '\'',
        '“' | '”' | '„' => '"',
        '‐'..='―' | '−' => '-',
        'ǀ' | '∣' | '│' => '|',
        '‹' | '⟨' | '〈' => '<',
        '›' | '⟩' | '〉' => '>',
        '▁' => '_',
        // Letters in black circles and squares, and regional indicators.
        '\u{1F150}'..='\u{1F169}' => nth_letter(character, '\u{1F150}'),
        '\u{1F170}'..='\u{1F189}' => nth_letter(character, '\u{1F170}'),
        '\u{1F1E6}'..='\u{1F1FF}' => nth_letter(character, '\u{1F1E6}'),
        _ => character,
    }
}

fn nth_letter(character: char, first: char) -> char {
    char::from(b'a' + (u32::from(character) - u32::from(first)) as u8)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn copying_plain_blocks_whole_changes_nothing() {
        let pieces =
            vec!["Some Plain words, and then a few More", "x", " ", "\t", "\n", "É", "\u{A0}", "\0", "\u{E0041}"];
        proptest!(crate::testing::seeded(2000), |(pieces in prop::collection::vec(prop::sample::select(pieces), 0..40))| {
            let text = pieces.concat();
            for reading in [Reading::Dropped, Reading::Revealed, Reading::Separated] {
                let (mut copied, mut walked) = (String::new(), String::new());
                fold_into(&mut copied, &text, reading);
                walk(&text, reading, |character, _| walked.push(character));
                prop_assert_eq!(copied, walked);
            }
        });
    }
}
