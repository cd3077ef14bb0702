//! The state directory belongs to one guard at a time.

use std::fs::{DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

/// Two guards would break each other's audit chain. The lock lasts as long as the returned file.
pub fn claim(path: &Path) -> Result<File, String> {
    let failed = |cause: &dyn std::fmt::Display| {
        format!("cannot use the state directory {}: {cause}. Give another with --state-dir", path.display())
    };
    let created = DirBuilder::new().recursive(true).mode(0o700).create(path);
    let directory = created.and_then(|()| File::open(path)).map_err(|error| failed(&error))?;
    match directory.try_lock() {
        Ok(()) => Ok(directory),
        Err(TryLockError::WouldBlock) => Err(failed(&"another guard is using it")),
        Err(TryLockError::Error(error)) => Err(failed(&error)),
    }
}
