//! The state directory belongs to one guard at a time.

use std::fs::{DirBuilder, File, TryLockError};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;

/// Two guards would mix their audit logs and their owners. The lock lasts as long as the returned file.
pub fn claim(path: &Path, inherited: Option<File>) -> Result<File, String> {
    if let Some(lock) = inherited {
        let identity = |file: std::io::Result<std::fs::Metadata>| file.ok().map(|file| (file.dev(), file.ino()));
        let is_same = identity(lock.metadata()) == identity(path.metadata());
        return is_same
            .then_some(lock)
            .ok_or_else(|| "the state directory has changed. Restart the guard instead".into());
    }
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
