//! The log's files: `audit.jsonl`, and before it the full ones, each named after its last record.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::chain::{Claim, Link};

/// Far more than one record takes.
pub const LONGEST_LINE: u64 = 1 << 20;

pub fn current_path(directory: &Path) -> PathBuf {
    directory.join("audit.jsonl")
}

pub fn full_path(directory: &Path, last_seq: u64) -> PathBuf {
    directory.join(format!("audit.{last_seq:012}.jsonl"))
}

/// The last `seq` of each full file, oldest first.
pub fn full_files(directory: &Path) -> io::Result<Vec<u64>> {
    let mut numbers = Vec::new();
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        let digits = path.file_stem().and_then(|stem| stem.to_str()?.strip_prefix("audit."));
        numbers.extend(digits.and_then(|digits| digits.parse().ok()).filter(|&seq| full_path(directory, seq) == path));
    }
    numbers.sort_unstable();
    Ok(numbers)
}

/// Where the line that reaches to `end` starts.
fn line_start(file: &File, mut end: u64) -> io::Result<u64> {
    let mut block = [0; 4096];
    while end > 0 {
        let start = end.saturating_sub(block.len() as u64);
        let block = &mut block[..(end - start) as usize];
        file.read_exact_at(block, start)?;
        if let Some(index) = memchr::memrchr(b'\n', block) {
            return Ok(start + index as u64 + 1);
        }
        end = start;
    }
    Ok(0)
}

fn link_between(file: &File, start: u64, end: u64) -> io::Result<Option<Link>> {
    let mut line = vec![0; (end - start).min(LONGEST_LINE) as usize];
    file.read_exact_at(&mut line, start)?;
    Ok(Claim::read(&line).map(|claim| claim.link))
}

/// How a file ends.
pub struct Tail {
    /// The file's length without a torn last line.
    pub whole_length: u64,
    pub is_torn: bool,
    /// The last record is whole but for its line end.
    pub lacks_line_end: bool,
}

impl Tail {
    pub fn of(file: &File) -> io::Result<Self> {
        let length = file.metadata()?.len();
        let start = line_start(file, length)?;
        let lacks_line_end = link_between(file, start, length)?.is_some();
        let whole_length = if lacks_line_end { length } else { start };
        Ok(Self { whole_length, is_torn: whole_length < length, lacks_line_end })
    }
}

pub fn last_link(file: &File) -> io::Result<Option<Link>> {
    let mut end = file.metadata()?.len();
    loop {
        let start = line_start(file, end)?;
        match link_between(file, start, end)? {
            None if start > 0 => end = start - 1,
            link => return Ok(link),
        }
    }
}
