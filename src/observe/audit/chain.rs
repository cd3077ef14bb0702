//! A line of the log: `{"version":1,"seq":N,…,"prev":"…","hash":"…"}`.
//!
//! `hash` is the SHA-256 of the line's bytes before `,"hash"`, and `prev` is the `hash` before it.

use std::io::Write;

use serde::{Deserialize, Serialize};

use super::Record;

const FORMAT_VERSION: u32 = 1;

#[derive(Serialize)]
struct Line<'l> {
    version: u32,
    seq: u64,
    #[serde(flatten)]
    record: &'l Record,
    prev: &'l str,
}

/// The last record's place in the chain.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Link {
    pub seq: u64,
    pub hash: String,
}

impl Default for Link {
    fn default() -> Self {
        Self { seq: 0, hash: "0".repeat(64) }
    }
}

impl Link {
    pub fn read(line: &[u8]) -> Option<Self> {
        serde_json::from_slice(line).ok()
    }

    /// Adds `record`'s line to `lines`, and moves on to it.
    pub fn extend(&mut self, record: &Record, lines: &mut Vec<u8>) -> std::io::Result<()> {
        let (start, seq) = (lines.len(), self.seq.saturating_add(1));
        serde_json::to_writer(&mut *lines, &Line { version: FORMAT_VERSION, seq, record, prev: &self.hash })?;
        lines.pop();
        *self = Self { seq, hash: hex::encode(ring::digest::digest(&ring::digest::SHA256, &lines[start..])) };
        writeln!(lines, r#","hash":"{}"}}"#, self.hash)
    }
}
