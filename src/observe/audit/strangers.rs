//! How much of the log is taken by the records of callers with no identity.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Take};
use std::path::PathBuf;

use memchr::memmem;

use super::layout::LONGEST_LINE;

/// Files from before the start are read in steps of this size, so that new records do not wait long.
const STEP_BYTES: usize = 4 << 20;

/// A file from before the start.
pub struct OldFile {
    pub path: PathBuf,
    pub last_seq: u64,
}

#[derive(Default)]
pub struct StrangersBytes {
    /// By a `seq` in each file that is no longer written to, or not by this process.
    by_file: BTreeMap<u64, u64>,
    in_current_file: u64,
    reading: Option<(u64, BufReader<Take<File>>)>,
    unread: Vec<OldFile>,
}

/// Within a string, a quote is escaped. So only the fields themselves can match.
pub fn is_strangers(line: &[u8]) -> bool {
    memmem::find(line, br#","peer":null,"#).is_some() && memmem::find(line, br#","verdict":"lost","#).is_none()
}

impl StrangersBytes {
    /// The last file is opened here, before it can grow or be renamed.
    pub fn in_files(unread: Vec<OldFile>) -> Self {
        let mut bytes = Self { unread, ..Self::default() };
        bytes.read_on();
        bytes
    }

    pub fn total(&self) -> u64 {
        self.in_current_file + self.by_file.values().sum::<u64>()
    }

    pub fn add(&mut self, bytes: u64) {
        self.in_current_file += bytes;
    }

    pub fn rotated(&mut self, last_seq: u64) {
        *self.by_file.entry(last_seq).or_default() += std::mem::take(&mut self.in_current_file);
    }

    pub fn pruned(&mut self, through: u64) {
        self.by_file.retain(|&seq, _| seq > through);
        self.reading.take_if(|(seq, _)| *seq <= through);
    }

    /// A file that cannot be read counts as holding none.
    pub fn read_on(&mut self) {
        let (mut read, mut line) = (0, Vec::new());
        while read < STEP_BYTES {
            let Some((seq, reader)) = &mut self.reading else {
                let Some(file) = self.unread.pop() else { return };
                self.reading = open(&file).ok().map(|reader| (file.last_seq, reader));
                continue;
            };
            line.clear();
            match reader.take(LONGEST_LINE).read_until(b'\n', &mut line) {
                Ok(0) | Err(_) => self.reading = None,
                Ok(length) if is_strangers(&line) => *self.by_file.entry(*seq).or_default() += length as u64,
                Ok(_) => {}
            }
            read += line.len();
        }
    }
}

fn open(old: &OldFile) -> io::Result<BufReader<Take<File>>> {
    let file = File::open(&old.path)?;
    let length = file.metadata()?.len();
    Ok(BufReader::new(file.take(length)))
}
