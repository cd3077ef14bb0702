//! Tells a random-looking value from words, names and placeholders.

use super::examples;
use crate::config::redaction::Check;

/// For each letter, the letters that often follow it in English words and in the names that programs use.
#[rustfmt::skip]
const OFTEN_FOLLOWED_BY: [&[u8]; 26] = [
    b"bcdfgiklmnprstuvwxy", b"aeijlorsuy", b"acehiklortuy", b"abdeilorsuy", b"abcdefgilmnopqrstvwxy", b"aefilortuy",
    b"aeghilnorsu", b"aeiorstuy", b"abcdefglmnoprstvxz", b"aeosu", b"aeins", b"adefilostuvy", b"abeilmopsuy",
    b"acdefgiklnopstuvy", b"abcdfgijklmnoprstuvwxy", b"adehiloprstuy", b"lu", b"acdegiklmnorstuvy", b"acehiklmopqstuwy",
    b"acehilmoprstuwy", b"abcdefgilmnprst", b"aeio", b"aehinors", b"aceipt", b"eimnopst", b"aeio",
];

/// A value made only of these words stands for a credential, and is none.
#[rustfmt::skip]
const PLACEHOLDER_WORDS: &[&str] = &[
    "my", "the", "some", "an", "actual", "real", "valid", "new", "here", "goes", "value", "string", "db", "database",
    "user", "username", "proxy", "password", "passwd", "pass", "pwd", "pw", "secret", "token", "key", "api", "apikey",
    "access", "auth", "bearer", "jwt", "oauth", "credentials", "mypassword", "a", "test", "fake", "dummy", "mock",
    "sample", "foo", "bar", "abc", "xyz", "passphrase", "tiger", "opensesame", "testing", "foobar",
];
/// One of these words makes a placeholder of any value that is not random.
const TELLING_WORDS: [&str; 8] = ["your", "example", "placeholder", "changeme", "redacted", "insert", "replace", "xxx"];

/// So many digits of base64 in a row are taken for a file. PEM's lines are this long.
const ENCODED_RUN: usize = 64;
/// Fewer characters of a secret than this tell nobody much.
pub const TELLING_LENGTH: usize = 8;

/// `after` is the text that follows the match.
pub fn passes(check: Check, value: &[u8], after: &[u8]) -> bool {
    match check {
        Check::Anything => true,
        Check::NoFiller => !is_filler(value),
        // The tag of `image:tag@sha256:…` stands where a URL has its password.
        Check::NoPlaceholder => {
            let is_tag = after.starts_with(b"@sha256:") || after.starts_with(b"@sha512:");
            !(is_tag || is_placeholder(value) || describes_a_token(value) || value.starts_with(b"realm="))
        }
        Check::Password => is_password(value),
        Check::Random => !is_filler(value) && is_random(value),
    }
}

/// How many neighbours among a value's letters and digits would be unusual in a word, and how many were judged.
fn surprises(value: &[u8]) -> (usize, usize) {
    let is_usual = |first: u8, second: u8| {
        OFTEN_FOLLOWED_BY[usize::from(first.to_ascii_lowercase() - b'a')].contains(&second.to_ascii_lowercase())
    };
    let (mut surprises, mut pairs) = (0, 0);
    // The beginning says enough, and a long value then costs no more than a short one.
    for (index, &[first, second]) in value.array_windows().enumerate().take(256) {
        let is_surprise = match (first, second) {
            (b'a'..=b'z', b'A'..=b'Z') => {
                value.get(index + 2).is_some_and(|&third| !(third.is_ascii_lowercase() && is_usual(second, third)))
            }
            (b'a'..=b'z' | b'A'..=b'Z', b'a'..=b'z' | b'A'..=b'Z') => !is_usual(first, second),
            (b'a'..=b'z' | b'A'..=b'Z', b'0'..=b'9') | (b'0'..=b'9', b'a'..=b'z' | b'A'..=b'Z') => true,
            _ => continue,
        };
        surprises += usize::from(is_surprise);
        pairs += 1;
    }
    (surprises, pairs)
}

/// Random letters and digits surprise at about seven pairs in ten, and names at about one.
pub fn is_random(value: &[u8]) -> bool {
    let (surprises, pairs) = surprises(value);
    has_long_hex(value) || (surprises >= 4 && 3 * surprises >= pairs && !is_compound_name(value))
}

/// Random, or put together as a password policy asks.
pub fn is_password(value: &[u8]) -> bool {
    let has = |test: fn(&u8) -> bool| value.iter().any(test);
    let has_symbol = has(|byte| b"!#$%&*?@^".contains(byte));
    let (surprises, pairs) = surprises(value);
    let is_mixed = has(u8::is_ascii_digit) && has(u8::is_ascii_lowercase) && has(u8::is_ascii_uppercase);
    let is_odd = surprises >= 3 && 5 * surprises >= 2 * pairs && !is_compound_name(value);
    value.len() >= 8 && (is_random(value) || is_odd || (is_mixed && has_symbol)) && !is_placeholder(value)
}

/// Whether the beginning of a value reads as words or a small number.
pub fn is_plain(value: &[u8]) -> bool {
    let (surprises, pairs) = surprises(value);
    6 * surprises <= pairs && !value.split(|byte| !byte.is_ascii_hexdigit()).any(|run| run.len() >= 8)
}

/// Whether the beginning of a value is random enough to mask, though the rest is unknown.
pub fn begins_randomly(value: &[u8]) -> bool {
    let (surprises, pairs) = surprises(value);
    let is_odd = if value.len() < TELLING_LENGTH {
        surprises >= 3 && 4 * surprises >= 3 * pairs
    } else {
        (surprises >= 3 && 5 * surprises >= 2 * pairs && !is_compound_name(value)) || is_hex(value) || is_random(value)
    };
    is_odd && !is_placeholder(value)
}

/// Whether the end of a text reads as words, or is too short to give a secret away.
pub fn is_prose(tail: &[u8]) -> bool {
    let has_only_words =
        tail.iter().all(|byte| byte.is_ascii_alphabetic() || b" .,:!?'\"()*".contains(byte) || *byte > 127);
    !is_random(tail) && (tail.len() < TELLING_LENGTH || has_only_words)
}

/// A variable, a format string, or words that tell the reader what to put there.
pub fn is_placeholder(value: &[u8]) -> bool {
    let is_name = |name: &[u8]| name.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let is_capitals = |name: &[u8]| is_name(name) && !name.iter().any(u8::is_ascii_lowercase) && !is_random(name);
    let is_variable = match value {
        [b'$', b'{' | b'(', ..] | [b'%', b'(', ..] | [b'{', b'{', ..] | [b'#', b'{', ..] => true,
        // `<` in HTML.
        [b'&', b'l', b't', b';', ..] | [b'&', b'#', b'x', b'3', b'C', b';', ..] => true,
        [b'{', types @ ..] if types.contains(&b'|') => types.split(|byte| b"|}".contains(byte)).all(is_name),
        [b'<' | b'{' | b'[', name @ ..] => !is_random(name),
        [b'$' | b':', name @ ..] => is_capitals(name) || is_plain(name),
        [b'%', name @ .., b'%'] => is_name(name),
        [b'%', b's' | b'v' | b'd' | b'q' | b'r'] => true,
        _ => is_capitals(value) && value.contains(&b'_') && !value.iter().any(u8::is_ascii_digit),
    };
    let is_one_character = str::from_utf8(value).is_ok_and(|text| text.chars().take(2).count() == 1);
    is_variable
        || is_one_character
        || is_filler(value)
        || has_only_placeholder_words(value)
        || examples::is_published(value)
}

pub fn has_only_placeholder_words(value: &[u8]) -> bool {
    let is_known = |word: &[u8]| PLACEHOLDER_WORDS.iter().any(|known| word.eq_ignore_ascii_case(known.as_bytes()));
    value.split(|&byte| byte == b'%').enumerate().all(|(index, piece)| match piece {
        // An escaped space or symbol parts words too.
        [b'2' | b'3', digit, rest @ ..] if index > 0 && digit.is_ascii_hexdigit() => segments(rest).all(is_known),
        _ => segments(piece).all(is_known),
    })
}

/// Such as `manual-token`.
fn describes_a_token(value: &[u8]) -> bool {
    let is_word = |word: &[u8]| word.iter().all(u8::is_ascii_lowercase) && is_plain(word);
    (value.ends_with(b"-token") || value.ends_with(b"_token"))
        && segments(value).count() <= 3
        && segments(value).all(is_word)
}

/// Whether what follows `text` is part of a labelled digest, as in a wheel's record.
pub fn ends_in_digest(text: &[u8]) -> bool {
    const DIGEST_LENGTH: usize = 43;
    let length = text.iter().rev().take_while(|byte| byte.is_ascii_alphanumeric() || b"+/-_".contains(byte)).count();
    length < DIGEST_LENGTH && text[..text.len() - length].ends_with(b"sha256=")
}

/// A key's form, filled with `xxxx` or with words such as "your key here".
pub fn is_filler(value: &[u8]) -> bool {
    let longest_run = value.split(|byte| !b"xX*".contains(byte)).map(<[u8]>::len).max().unwrap_or(0);
    let is_telling =
        |word: &str| value.windows(word.len()).take(64).any(|run| run.eq_ignore_ascii_case(word.as_bytes()));
    longest_run >= 12 || (!is_random(value) && TELLING_WORDS.into_iter().any(is_telling))
}

/// Whether what follows `text` stands in the middle of base64, where any prefix occurs by chance. Its lines may be wrapped.
pub fn ends_in_encoded_file(text: &[u8]) -> bool {
    let is_digit = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/-_".contains(byte);
    let (earlier, line) = text.split_at(text.iter().rposition(|byte| !is_digit(byte)).map_or(0, |last| last + 1));
    let earlier = earlier.strip_suffix(b"\n").map_or(earlier, |earlier| earlier.strip_suffix(b"\r").unwrap_or(earlier));
    let run = &earlier[earlier.len().saturating_sub(ENCODED_RUN.saturating_sub(line.len()))..];
    run.len() + line.len() >= ENCODED_RUN && run.iter().all(is_digit) && {
        let run = &text[text.len() - ENCODED_RUN..];
        run.iter().filter(|byte| byte.is_ascii_uppercase()).count() >= 8 && is_random(run)
    }
}

/// Hexadecimal digits, as in a hash, or a UUID.
pub fn is_hex(value: &[u8]) -> bool {
    value.strip_prefix(b"0x").unwrap_or(value).iter().all(|&byte| byte.is_ascii_hexdigit() || byte == b'-')
}

pub fn ends_with_ignoring_case(text: &[u8], ending: &str) -> bool {
    let start = text.len().checked_sub(ending.len());
    start.is_some_and(|start| text[start..].eq_ignore_ascii_case(ending.as_bytes()))
}

fn has_long_hex(value: &[u8]) -> bool {
    value.split(|&byte| !byte.is_ascii_hexdigit() && byte != b'-').any(|run| {
        let count = |test: fn(&u8) -> bool| run.iter().filter(|byte| test(byte)).count();
        run.len() >= 16 && count(u8::is_ascii_digit) >= 4 && count(u8::is_ascii_alphabetic) >= 3
    })
}

/// Such as `TLS_AES_256_GCM_SHA384`, whose abbreviations are no words.
fn is_compound_name(value: &[u8]) -> bool {
    let is_term = |segment: &[u8]| {
        let letters = segment.iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
        let (word, number) = segment.split_at(letters);
        let has_one_case = word.iter().skip(1).all(u8::is_ascii_lowercase) || word.iter().all(u8::is_ascii_uppercase);
        has_one_case && number.iter().all(u8::is_ascii_digit) && (word.len() <= 6 || is_plain(word))
    };
    value.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_-./:".contains(byte)) && segments(value).all(is_term)
}

fn segments(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    value.split(|byte| byte.is_ascii_punctuation()).filter(|segment| !segment.is_empty())
}
