//! The file that the chain grows in.

use std::fs::{File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use super::Record;
use super::chain::Link;

/// Far more than one record takes.
const TAIL_BYTES: u64 = 1 << 20;

pub struct AuditFile {
    file: File,
    last: Link,
}

impl AuditFile {
    /// Goes on from the last whole record. Also says whether a torn one was cut off.
    pub fn open(path: &Path) -> io::Result<(Self, bool)> {
        let mut file = OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(path)?;
        let metadata = file.metadata()?;
        if metadata.is_file() {
            file.set_permissions(Permissions::from_mode(0o600))?;
        }
        let length = metadata.len();
        let mut tail = vec![0; length.min(TAIL_BYTES) as usize];
        file.read_exact_at(&mut tail, length.saturating_sub(TAIL_BYTES))?;

        let lines = || tail.rsplit(|&byte| byte == b'\n');
        let unfinished = lines().next().unwrap_or_default();
        let is_torn = !unfinished.is_empty() && Link::read(unfinished).is_none();
        if is_torn {
            file.set_len(length - unfinished.len() as u64)?;
        } else if !unfinished.is_empty() {
            file.write_all(b"\n")?;
        }
        Ok((Self { file, last: lines().find_map(Link::read).unwrap_or_default() }, is_torn))
    }

    /// Writes all of the records, or none.
    pub fn append(&mut self, records: &[Record]) -> io::Result<()> {
        let (mut last, mut lines) = (self.last.clone(), Vec::with_capacity(records.len() * 448));
        records.iter().try_for_each(|record| last.extend(record, &mut lines))?;
        let length = self.file.metadata()?.len();
        if let Err(error) = self.file.write_all(&lines) {
            let _ = self.file.set_len(length);
            return Err(error);
        }
        self.last = last;
        Ok(())
    }

    pub fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }
}
