//! Asks the kernel whether a write would fail. That is far cheaper than trying one.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use rustix::process::{Flock, FlockType, Resource, fcntl_getlk, getrlimit};

/// Kept free for the records of calls that the agent is still answering.
const RESERVE_BYTES: u64 = 128 << 10;
/// A writer locks this byte of the `-shm` file: https://sqlite.org/walformat.html#wal_locks
const WRITE_LOCK_BYTE: u64 = 120;

/// It must outlive the connection: closing any descriptor of a file drops all of the process's locks on it.
pub struct Disk {
    index: File,
    growing_files: [PathBuf; 2],
}

impl Disk {
    pub fn under(database: &Path) -> io::Result<Self> {
        let database = database.canonicalize()?;
        let beside = |suffix| {
            let mut name = database.clone().into_os_string();
            name.push(suffix);
            PathBuf::from(name)
        };
        Ok(Self { index: File::open(beside("-shm"))?, growing_files: [beside("-wal"), database] })
    }

    /// The kernel reports only other processes' locks.
    pub fn may_be_locked(&self) -> bool {
        let lock = Flock { start: WRITE_LOCK_BYTE, length: 1, ..FlockType::WriteLock.into() };
        fcntl_getlk(&self.index, &lock) != Ok(None)
    }

    pub fn is_full(&self) -> bool {
        // A file system with no size of its own reports no blocks at all.
        let has_no_space = rustix::fs::fstatvfs(&self.index)
            .is_ok_and(|disk| disk.f_blocks > 0 && disk.f_bavail.saturating_mul(disk.f_frsize) < RESERVE_BYTES);
        let is_near = |limit, path| fs::metadata(path).is_ok_and(|file| file.len() + RESERVE_BYTES > limit);
        let file_limit = getrlimit(Resource::Fsize).current;
        has_no_space || file_limit.is_some_and(|limit| self.growing_files.iter().any(|path| is_near(limit, path)))
    }
}
