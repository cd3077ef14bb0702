//! After a hand-over, two processes extend one chain. They take turns.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// It lasts until it is dropped.
pub struct Turn {
    _file: File,
}

impl Turn {
    /// Waits for the other process's write.
    pub fn take(directory: &Path) -> io::Result<Self> {
        let file = OpenOptions::new().create(true).append(true).mode(0o600).open(directory.join("audit.lock"))?;
        file.lock()?;
        Ok(Self { _file: file })
    }
}
