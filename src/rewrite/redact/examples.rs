//! Tells the made-up values of manuals and tests from secrets, though they look random.

use base64::prelude::*;

use super::looks;

/// How the credentials begin that the OAuth and OpenID Connect specifications print, and that their libraries quote.
#[rustfmt::skip]
const PUBLISHED: [&[u8; 10]; 16] = [
    b"dpf43f3p2l", b"hh5s93j4hd", b"9djdj82h48", b"kkk9d7dh3k", b"0685bd9184", b"ad180jjd73", b"czZCaGRSa3", b"2YotnFZFEj",
    b"tGzv3JOkF0", b"mF_9.B5f-4", b"h480djs93h", b"SlAV32hkKG", b"hdhd0244k9", b"nnch734d00", b"pfkkdhi9sl", b"45ghiukldj",
];
/// No placeholder is longer than this in base64.
const LONGEST_ENCODED: usize = 64;

pub fn is_published(value: &[u8]) -> bool {
    value.first_chunk().is_some_and(|beginning| PUBLISHED.contains(&beginning))
}

/// For a value that only its name marks. An issuer's form is masked whatever fills it, since people try a guard with such keys.
pub fn is_made_up(value: &[u8]) -> bool {
    value.windows(7).take(256).any(|run| run == b"EXAMPLE") || counts_up(value) || encodes_a_placeholder(value)
}

/// As `abcdef123456` does.
fn counts_up(value: &[u8]) -> bool {
    let value = &value[..value.len().min(256)];
    let steps = value.array_windows().filter(|[first, second]| second.checked_sub(*first) == Some(1)).count();
    3 * steps >= 2 * value.len()
}

/// As `username:password` does in base64.
fn encodes_a_placeholder(value: &[u8]) -> bool {
    let mut buffer = [0; LONGEST_ENCODED];
    value.len() <= LONGEST_ENCODED
        && BASE64_STANDARD.decode_slice(value, &mut buffer).is_ok_and(|length| {
            let text = buffer[..length].trim_ascii_end();
            text.iter().all(u8::is_ascii_graphic) && looks::has_only_placeholder_words(text)
        })
}
