//! Reading the log as it was at one moment, while the guard goes on writing and rotating it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom, Take};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::layout::{LONGEST_LINE, Tail, current_path, full_files, full_path};

const PATIENCE: Duration = Duration::from_secs(10);

/// The files are held open, so rotation cannot take them away.
pub struct Snapshot {
    /// Oldest first.
    pub parts: Vec<Part>,
    /// The last line is being written, or a crash tore it. It is left out.
    pub ends_unfinished: bool,
}

impl Snapshot {
    pub fn take(directory: &Path) -> io::Result<Self> {
        let max_files = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: max_files, maximum: max_files });
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            let listed = full_files(directory)?;
            let snapshot = Self::open(directory, &listed);
            // The writer cuts a torn line off, maybe while its end is being read.
            let has_shrunk = snapshot.as_ref().is_err_and(|error| error.kind() == ErrorKind::UnexpectedEof);
            if !has_shrunk && full_files(directory)? == listed {
                return snapshot;
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        Err(io::Error::other("its files rotate faster than they can be opened. Raise audit.file_bytes"))
    }

    /// Leaves out what a reader has seen who came to `position`, and to the record `last_seq`.
    pub fn skip(&mut self, position: &Position, last_seq: u64) -> io::Result<()> {
        let inode = position.file.metadata()?.ino();
        let is_same = |part: &Part| {
            let file = part.reader.get_ref().get_ref().metadata();
            file.is_ok_and(|file| file.ino() == inode && file.len() >= position.offset)
        };
        let Some(index) = self.parts.iter().position(is_same) else {
            // That file has been deleted or emptied.
            self.parts.retain(|part| part.last_seq > last_seq);
            return Ok(());
        };
        self.parts.drain(..index);
        self.parts[0].number = position.number;
        let rest = self.parts[0].reader.get_mut();
        rest.get_mut().seek(SeekFrom::Start(position.offset))?;
        rest.set_limit(rest.limit().saturating_sub(position.offset));
        Ok(())
    }

    fn open(directory: &Path, full_files: &[u64]) -> io::Result<Self> {
        let parts = full_files.iter().map(|&seq| {
            let path = full_path(directory, seq);
            Ok(Part { last_seq: seq, ..Part::new(File::open(&path)?, path, u64::MAX) })
        });
        let mut snapshot = Self { parts: parts.collect::<io::Result<_>>()?, ends_unfinished: false };
        let path = current_path(directory);
        match File::open(&path) {
            Ok(file) => {
                let tail = Tail::of(&file)?;
                snapshot.ends_unfinished = tail.is_torn;
                snapshot.parts.push(Part::new(file, path, tail.whole_length));
            }
            // A rotation is half done.
            Err(error) if error.kind() == ErrorKind::NotFound && !full_files.is_empty() => {}
            Err(error) => return Err(error),
        }
        Ok(snapshot)
    }
}

/// How far a file has been read. It is held open, so that no other file gets its inode.
pub struct Position {
    file: File,
    offset: u64,
    number: u64,
}

pub struct Part {
    pub path: PathBuf,
    /// By its name. The current file has no end yet.
    last_seq: u64,
    reader: BufReader<Take<File>>,
    number: u64,
    line: Vec<u8>,
}

impl Part {
    fn new(file: File, path: PathBuf, length: u64) -> Self {
        Self { path, last_seq: u64::MAX, reader: BufReader::new(file.take(length)), number: 0, line: Vec::new() }
    }

    /// For a part that has been read to its end.
    pub fn into_position(self) -> io::Result<Position> {
        let mut file = self.reader.into_inner().into_inner();
        Ok(Position { offset: file.stream_position()?, file, number: self.number })
    }

    /// The next line that is not blank, with its number. A line that is too long for a record is cut short.
    pub fn next_line(&mut self) -> io::Result<Option<(u64, &[u8])>> {
        loop {
            self.line.clear();
            if self.reader.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut self.line)? == 0 {
                return Ok(None);
            }
            if !self.line.ends_with(b"\n") {
                self.reader.skip_until(b'\n')?;
            }
            self.number += 1;
            if !content(&self.line).is_empty() {
                return Ok(Some((self.number, content(&self.line))));
            }
        }
    }
}

/// Without what an editor or a copy to another system adds.
fn content(line: &[u8]) -> &[u8] {
    line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii()
}
