//! A line of the log: `{"version":1,"seq":N,…,"prev":"…","hash":"…"}`.
//!
//! `hash` is the SHA-256 of the line's bytes before `,"hash"`, and `prev` is the `hash` before it.

use std::str::FromStr;
use std::{fmt, io};

use serde::{Deserialize, Serialize};

use super::Record;

pub const FORMAT_VERSION: u32 = 1;
const BEFORE_HASH: &[u8] = br#","hash":""#;
const AFTER_HASH: &[u8] = br#""}"#;

/// A SHA-256 in hex digits.
type Hash = [u8; 64];

fn hash_of(bytes: &[u8]) -> Hash {
    let mut digits = [0; 64];
    let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes);
    hex::encode_to_slice(digest, &mut digits).expect("32 bytes make 64 digits");
    digits
}

fn parse_hash(text: &str) -> Option<Hash> {
    text.as_bytes().try_into().ok().filter(|hash: &Hash| hash.iter().all(u8::is_ascii_hexdigit))
}

#[derive(Serialize)]
struct Line<'l> {
    version: u32,
    seq: u64,
    #[serde(flatten)]
    record: &'l Record,
    #[serde(skip_serializing_if = "Option::is_none")]
    pruned_through: Option<u64>,
}

/// JSON lets C1 controls and direction marks stand unescaped, and a line may be shown in a terminal.
struct PlainText;

impl serde_json::ser::Formatter for PlainText {
    fn write_string_fragment<W: io::Write + ?Sized>(&mut self, writer: &mut W, text: &str) -> io::Result<()> {
        if text.is_ascii() && !text.contains('\x7f') {
            return writer.write_all(text.as_bytes());
        }
        text.chars().try_for_each(|character| match character {
            ' '..='~' => write!(writer, "{character}"),
            _ if character.is_alphanumeric() => write!(writer, "{character}"),
            _ => character.encode_utf16(&mut [0; 2]).iter().try_for_each(|unit| write!(writer, "\\u{unit:04x}")),
        })
    }
}

/// A record's place in the chain. It is written as `SEQ:HASH`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    pub seq: u64,
    hash: Hash,
}

impl Link {
    /// What the first record follows.
    pub const START: Self = Self { seq: 0, hash: [b'0'; 64] };

    /// Adds `record`'s line to `lines`, and gives its link.
    pub(super) fn extend(self, record: &Record, pruned_through: Option<u64>, lines: &mut Vec<u8>) -> io::Result<Self> {
        let (start, seq) = (lines.len(), self.seq.saturating_add(1));
        let line = Line { version: FORMAT_VERSION, seq, record, pruned_through };
        line.serialize(&mut serde_json::Serializer::with_formatter(&mut *lines, PlainText))?;
        lines.pop();
        [br#","prev":""#.as_slice(), &self.hash, b"\""].iter().for_each(|piece| lines.extend_from_slice(piece));
        let hash = hash_of(&lines[start..]);
        [BEFORE_HASH, &hash, AFTER_HASH, b"\n"].iter().for_each(|piece| lines.extend_from_slice(piece));
        Ok(Self { seq, hash })
    }
}

impl fmt::Display for Link {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.seq, self.hash.escape_ascii())
    }
}

impl FromStr for Link {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let read = |(seq, hash): (&str, &str)| Some(Self { seq: seq.parse().ok()?, hash: parse_hash(hash)? });
        let link = text.trim().split_once(':').and_then(read).filter(|link| link.seq > 0);
        link.ok_or("write the head as the operator's log has it: a number, a colon and 64 hex digits")
    }
}

/// What a line says of its place in the chain.
pub struct Claim {
    pub version: u32,
    pub link: Link,
    pub previous: Link,
    pub pruned_through: Option<u64>,
}

impl Claim {
    pub fn read(line: &[u8]) -> Option<Self> {
        #[derive(Deserialize)]
        struct Fields<'l> {
            version: u32,
            seq: u64,
            pruned_through: Option<u64>,
            prev: &'l str,
            hash: &'l str,
        }
        let Fields { version, seq, pruned_through, prev, hash } = serde_json::from_slice(line).ok()?;
        let previous = Link { seq: seq.checked_sub(1)?, hash: parse_hash(prev)? };
        Some(Self { version, link: Link { seq, hash: parse_hash(hash)? }, previous, pruned_through })
    }

    /// Whether the line is as it was when it was hashed.
    pub fn fits(&self, line: &[u8]) -> bool {
        let hashed =
            [AFTER_HASH, &self.link.hash, BEFORE_HASH].iter().try_fold(line, |rest, end| rest.strip_suffix(*end));
        hashed.is_some_and(|bytes| hash_of(bytes) == self.link.hash)
    }
}
