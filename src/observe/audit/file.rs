//! The files that the chain grows in.

use std::fs::{self, File, Metadata, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::Record;
use super::chain::Link;
use super::layout::{Tail, current_path, full_files, full_path, last_link};
use super::strangers::{OldFile, StrangersBytes, is_strangers};
use crate::observe::outlet::Outlet;

#[derive(Clone, Copy)]
pub struct Bounds {
    pub file_bytes: u64,
    /// The current file included.
    pub files: u64,
}

struct Current {
    file: File,
    inode: u64,
    length: u64,
    /// Anything else, such as a link to a device, is never rotated.
    is_regular: bool,
}

impl Current {
    fn is(&self, metadata: &Metadata) -> bool {
        metadata.ino() == self.inode && (!self.is_regular || metadata.len() == self.length)
    }
}

pub struct AuditFiles {
    directory: PathBuf,
    bounds: Bounds,
    /// `None` until it can be opened.
    current: Option<Current>,
    head: Link,
    may_have_surplus: bool,
    lines: Vec<u8>,
    strangers: StrangersBytes,
    /// Gets each line that has been written.
    pub copy: Option<Outlet>,
}

impl AuditFiles {
    /// Goes on from the last whole record. Also says whether a torn one was cut off.
    pub fn open(directory: &Path, bounds: Bounds) -> io::Result<(Self, bool)> {
        let (directory, head) = (directory.to_owned(), Link::START);
        let mut files = Self {
            directory,
            bounds,
            current: None,
            head,
            may_have_surplus: true,
            lines: Vec::new(),
            strangers: StrangersBytes::default(),
            copy: None,
        };
        let full = full_files(&files.directory)?;
        files.follow_full_files()?;
        let was_torn = match files.reopen() {
            // The guard starts on a full disk, as it goes on with one.
            Err(error) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => false,
            result => result?,
        };
        let old_file = |last_seq| OldFile { path: full_path(&files.directory, last_seq), last_seq };
        let mut old_files: Vec<OldFile> = full.into_iter().map(old_file).collect();
        if files.current.as_ref().is_some_and(|current| current.is_regular) {
            old_files.push(OldFile { path: current_path(&files.directory), last_seq: files.head.seq });
        }
        files.strangers = StrangersBytes::in_files(old_files);
        Ok((files, was_torn))
    }

    /// What is left of the strangers' tenth of the log's space.
    pub fn strangers_room(&mut self) -> u64 {
        self.strangers.read_on();
        (self.bounds.file_bytes * self.bounds.files / 10).saturating_sub(self.strangers.total())
    }

    pub fn head(&self) -> Link {
        self.head
    }

    fn follow_full_files(&mut self) -> io::Result<()> {
        if let Some(seq) = full_files(&self.directory)?.pop().filter(|&seq| seq > self.head.seq) {
            // If a power cut has emptied the file, its name still tells how far the chain had come.
            self.head.seq = seq;
            self.head = last_link(&File::open(full_path(&self.directory, seq))?)?.unwrap_or(self.head);
        }
        Ok(())
    }

    fn reopen(&mut self) -> io::Result<bool> {
        self.current = None;
        let path = current_path(&self.directory);
        let mut file = OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(path)?;
        let is_regular = file.metadata()?.is_file();
        if is_regular {
            file.set_permissions(Permissions::from_mode(0o600))?;
        }
        let tail = Tail::of(&file)?;
        if tail.is_torn {
            file.set_len(tail.whole_length)?;
        }
        // The head never moves back: records that someone took away must show as a gap.
        self.head = last_link(&file)?.filter(|link| link.seq > self.head.seq).unwrap_or(self.head);
        if tail.lacks_line_end {
            file.write_all(b"\n")?;
        }
        let metadata = file.metadata()?;
        self.current = Some(Current { file, inode: metadata.ino(), length: metadata.len(), is_regular });
        Ok(tail.is_torn)
    }

    /// Leaves in `records` those that were not written.
    pub fn append(&mut self, records: &mut &[Record]) -> io::Result<()> {
        let named = fs::metadata(current_path(&self.directory));
        // If the file was moved or deleted, records would go where nobody looks. Another process may have added some.
        if self.current.take_if(|current| !named.is_ok_and(|named| current.is(&named))).is_some() {
            self.follow_full_files()?;
        }
        while !records.is_empty() {
            if self.current.is_none() {
                self.reopen()?;
            }
            let before = self.head.seq;
            match self.append_what_fits(records) {
                Ok(0) => self.rotate()?,
                Ok(count) => *records = &records[count..],
                Err(error) => {
                    // Whole lines stay, since a reader may have seen them.
                    let _ = self.reopen();
                    *records = records.get((self.head.seq - before) as usize..).unwrap_or_default();
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    fn append_what_fits(&mut self, records: &[Record]) -> io::Result<usize> {
        let surplus = if self.may_have_surplus { self.surplus()? } else { Vec::new() };
        let current = self.current.as_mut().ok_or(ErrorKind::NotFound)?;
        let (mut head, mut count, mut pruned_through) = (self.head, 0, surplus.last().copied());
        let mut strangers_bytes = 0;
        self.lines.clear();
        for record in records {
            let start = self.lines.len();
            let next = head.extend(record, pruned_through.take(), &mut self.lines)?;
            let is_first_in_file = current.length == 0 && count == 0;
            if current.is_regular
                && !is_first_in_file
                && current.length + self.lines.len() as u64 > self.bounds.file_bytes
            {
                self.lines.truncate(start);
                break;
            }
            (head, count) = (next, count + 1);
            if record.peer.is_none() && is_strangers(&self.lines[start..]) {
                strangers_bytes += (self.lines.len() - start) as u64;
            }
        }
        if count > 0 {
            current.file.write_all(&self.lines)?;
            current.length += self.lines.len() as u64;
            self.head = head;
            self.strangers.add(strangers_bytes);
            if let Some(copy) = &self.copy {
                self.lines.split_inclusive(|&byte| byte == b'\n').for_each(|line| copy.send(line.to_vec()));
            }
            // Only now that the chain itself says so, or `verify` would take the files for stolen.
            for seq in surplus {
                fs::remove_file(full_path(&self.directory, seq))?;
                self.strangers.pruned(seq);
            }
            self.may_have_surplus = false;
        }
        Ok(count)
    }

    /// One rename, so that a crash or a reader finds every record under some name.
    fn rotate(&mut self) -> io::Result<()> {
        let unused = full_files(&self.directory)?.last().map_or(0, |seq| seq.saturating_add(1));
        let last_seq = self.head.seq.max(unused);
        fs::rename(current_path(&self.directory), full_path(&self.directory, last_seq))?;
        self.strangers.rotated(last_seq);
        (self.current, self.may_have_surplus) = (None, true);
        Ok(())
    }

    /// The full files beyond the bounds, oldest first. Sizes count too, since `file_bytes` may have been lowered.
    fn surplus(&self) -> io::Result<Vec<u64>> {
        let mut files = full_files(&self.directory)?;
        let places = self.bounds.files.saturating_sub(1);
        let mut room = places * self.bounds.file_bytes;
        for _ in 0..places {
            let Some(&newest) = files.last() else { break };
            let Some(rest) = room.checked_sub(fs::metadata(full_path(&self.directory, newest))?.len()) else { break };
            room = rest;
            files.pop();
        }
        Ok(files)
    }

    pub fn sync(&self) -> io::Result<()> {
        self.current.as_ref().map_or(Ok(()), |current| current.file.sync_data())
    }
}
