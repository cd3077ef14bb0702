//! The UUIDs that an id stands for. An agent that parses ids takes many spellings for one.

use std::borrow::Cow;
use std::fmt;
use std::sync::LazyLock;

use regex_syntax::hir::{Class, HirKind};

/// The most that a call's id may hold.
const LONGEST_SPELLING: usize = 1024;
const GROUP_BITS: [u32; 5] = [32, 16, 16, 16, 48];
const STRUCT_BITS: [u32; 11] = [32, 16, 16, 8, 8, 8, 8, 8, 8, 8, 8];

/// Python and Java read the decimal digits of every script. Each of these ranges begins at a zero.
static DECIMAL_DIGITS: LazyLock<Vec<(char, char)>> =
    LazyLock::new(|| match regex_syntax::parse(r"\d").map(|hir| hir.into_kind()) {
        Ok(HirKind::Class(Class::Unicode(class))) => class.iter().map(|range| (range.start(), range.end())).collect(),
        _ => unreachable!("this pattern is a class"),
    });

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Uuid(u128);

/// The standard spelling: lower case, with hyphens.
impl fmt::Display for Uuid {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all = format!("{:032x}", self.0);
        write!(formatter, "{}-{}-{}-{}-{}", &all[..8], &all[8..12], &all[12..16], &all[16..20], &all[20..])
    }
}

pub fn is_standard(id: &str) -> bool {
    let fits = |(place, byte)| match place {
        8 | 13 | 18 | 23 => byte == b'-',
        _ => matches!(byte, b'0'..=b'9' | b'a'..=b'f'),
    };
    id.len() == 36 && id.bytes().enumerate().all(fits)
}

/// Each value that a common parser reads from `id`. They differ only for contrived spellings.
pub fn readings(id: &str) -> Vec<Uuid> {
    if id.len() > LONGEST_SPELLING {
        return Vec::new();
    }
    let id = id.to_ascii_lowercase();
    let mut values = Vec::new();
    for value in [as_digits(&id), as_groups(&id), as_wrapped(&id), as_struct(&id)].into_iter().flatten().map(Uuid) {
        if !values.contains(&value) {
            values.push(value);
        }
    }
    values
}

fn digit(letter: char) -> Option<u32> {
    match letter {
        _ if letter.is_ascii() => letter.to_digit(16),
        '\u{ff21}'..='\u{ff26}' => Some(letter as u32 - 0xff21 + 10),
        '\u{ff41}'..='\u{ff46}' => Some(letter as u32 - 0xff41 + 10),
        _ => {
            let (zero, _) = DECIMAL_DIGITS.iter().find(|(first, last)| (*first..=*last).contains(&letter))?;
            Some((letter as u32 - *zero as u32) % 10)
        }
    }
}

/// A hexadecimal number, with all that the parsers' own number readers let pass.
fn number(text: &str) -> Option<u128> {
    let text = text.trim().trim_start_matches('+');
    let digits = match text.split_once('x') {
        Some((zero, digits)) if zero.chars().map(digit).eq([Some(0)]) => digits,
        _ => text,
    };
    let mut digits = digits.chars().filter(|&letter| letter != '_').map(digit);
    let first = digits.next()??;
    digits.try_fold(u128::from(first), |value, digit| Some(value.checked_mul(16)? + u128::from(digit?)))
}

/// Java keeps only the low bits of a group that is too long.
fn join<'t>(mut groups: impl Iterator<Item = &'t str>, widths: &[u32]) -> Option<u128> {
    let add = |value: u128, bits: &u32| Some(value << bits | number(groups.next()?)? & ((1 << bits) - 1));
    let value = widths.iter().try_fold(0, add)?;
    groups.next().is_none().then_some(value)
}

fn unwrapped(id: &str) -> &str {
    id.trim().trim_matches(['{', '}', '(', ')'])
}

/// Python and PostgreSQL: 32 characters, wherever the hyphens stand.
fn as_digits(id: &str) -> Option<u128> {
    // Each new task's ids come this way, and a search for a word is slow to set up.
    let bare: Cow<'_, str> =
        if id.contains(':') { id.replace("urn:", "").replace("uuid:", "").into() } else { id.into() };
    // To Python a space is one of the 32. The others trim it first.
    [bare.trim_matches(['{', '}']), unwrapped(&bare)].into_iter().find_map(|text| {
        let has_32 = text.chars().filter(|&letter| letter != '-').count() == 32;
        if has_32 { number(&text.replace('-', "")) } else { None }
    })
}

/// Java and .NET: five numbers, which may be short.
fn as_groups(id: &str) -> Option<u128> {
    let groups = unwrapped(id);
    if groups.contains('-') && groups.chars().count() <= 36 { join(groups.split('-'), &GROUP_BITS) } else { None }
}

/// Go does not look at the two characters where it expects braces.
fn as_wrapped(id: &str) -> Option<u128> {
    let inner = id.get(1..37).filter(|inner| id.len() == 38 && is_standard(inner))?;
    join(inner.split('-'), &GROUP_BITS)
}

/// .NET's `{0x…,0x…,0x…,{0x…,…}}`, with white space anywhere.
fn as_struct(id: &str) -> Option<u128> {
    if !id.trim_start().starts_with('{') {
        return None;
    }
    let fields: String = id.chars().filter(|letter| !letter.is_whitespace() && !"{}".contains(*letter)).collect();
    join(fields.split(','), &STRUCT_BITS)
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "00a1b2c3-04d5-4e6f-8a7b-0c1d2e3f4a5b";

    #[test]
    fn every_parsers_spellings_give_the_value() {
        let digits = ID.replace('-', "");
        for (name, spelling) in [
            ("standard", ID.to_owned()),
            ("upper case", ID.to_uppercase()),
            ("a URN", format!("URN:uuid:{ID}")),
            ("a URN's words inside", format!("{}urn:{}", &digits[..5], &digits[5..])),
            ("braces", format!("{{{ID}}}")),
            ("parentheses and spaces", format!(" ({ID}) ")),
            ("no hyphens", digits.clone()),
            ("other hyphens", format!("{}-{}", &digits[..4], &digits[4..])),
            ("a sign", format!("+{}", &digits[1..])),
            ("a space for a zero", format!(" {}", &digits[1..])),
            ("a radix", format!("0X{}", &digits[2..])),
            ("an underscore", format!("{}_{}", &digits[1..9], &digits[9..])),
            ("Arabic digits", ID.replace('4', "\u{664}")),
            ("wide letters", ID.replace('a', "\u{ff21}")),
            ("short groups", "a1b2c3-4d5-4e6f-8a7b-c1d2e3f4a5b".into()),
            ("a group that overflows", "a1b2c3-f04d5-4e6f-8a7b-c1d2e3f4a5b".into()),
            ("any two characters around it", format!("x{ID}y")),
            ("a struct", "{0xa1b2c3, 0x4d5, 0x4e6f, {0x8a,0x7b,0xc,0x1d,0x2e,0x3f,0x4a,0x5b}}".into()),
        ] {
            assert!(readings(&spelling).iter().any(|value| value.to_string() == ID), "{name}");
        }
    }

    #[test]
    fn other_ids_have_no_reading() {
        for id in ["", "t1", "a-b-c", "----", "x-b-c-d-e", &ID[..20], &format!("task-{ID}"), &format!("{ID}:{ID}")] {
            assert_eq!(readings(id), [], "{id}");
        }
    }
}
