//! Replacing the settings file in one step, so that only its text changes.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{XattrFlags, fgetxattr, fsetxattr};
use tempfile::NamedTempFile;

use crate::cli::Failure;

const BOM: &str = "\u{feff}";
const ACCESS_LIST: &str = "system.posix_acl_access";
const MAX_LINKS: usize = 40;
const PATIENCE: Duration = Duration::from_secs(30);

/// `change` gets the text with plain line ends, or `None` if there is no file yet. It is called again
/// if someone else changes the file meanwhile.
pub fn edit<T>(path: &Path, change: impl Fn(Option<&str>) -> Result<(String, T), Failure>) -> Result<T, Failure> {
    let failed = |error: io::Error| {
        let fix = match error.kind() {
            ErrorKind::PermissionDenied => ". Run this as root, or as the owner of the file and its directory",
            ErrorKind::InvalidData => ". Save it as UTF-8",
            _ => "",
        };
        Failure::Runtime(format!("cannot edit {}: {error}{fix}", path.display()))
    };
    let (target, deadline) = (follow_links(path).map_err(failed)?, Instant::now() + PATIENCE);
    while Instant::now() < deadline {
        let old = match Original::lock(&target) {
            Ok(old) => Some(old),
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                std::thread::sleep(Duration::from_millis(10));
                continue;
            }
            Err(error) => return Err(failed(error)),
        };
        let (text, result) = change(old.as_ref().map(Original::plain_text).as_deref())?;
        let is_saved = match &old {
            Some(old) => old.replace(&target, &text),
            None => create(&target, &text),
        };
        if is_saved.map_err(failed)? {
            // The edit has happened, so its token must be shown whatever comes of this.
            let _ = File::open(directory_of(&target)).and_then(|directory| directory.sync_all());
            return Ok(result);
        }
    }
    Err(failed(io::Error::other("another program is editing it. Try again when that has finished")))
}

/// Unlike `canonicalize`, this follows a link to a file that is yet to be made.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..MAX_LINKS {
        let Ok(link) = fs::read_link(&path) else { break };
        path = directory_of(&path).join(link);
    }
    Ok(path)
}

fn directory_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// Mode 0600, beside `target`.
fn draft(target: &Path, text: &str) -> io::Result<NamedTempFile> {
    let mut draft = tempfile::Builder::new().prefix(".a2a-guard-").tempfile_in(directory_of(target))?;
    draft.write_all(text.as_bytes())?;
    draft.as_file().sync_all()?;
    Ok(draft)
}

/// `false` if someone else was first.
fn create(target: &Path, text: &str) -> io::Result<bool> {
    fs::create_dir_all(directory_of(target))?;
    match draft(target, text)?.persist_noclobber(target) {
        Ok(_) => Ok(true),
        Err(failure) if failure.error.kind() == ErrorKind::AlreadyExists => Ok(false),
        Err(failure) => Err(failure.error),
    }
}

struct Original {
    file: File,
    text: String,
}

impl Original {
    fn lock(path: &Path) -> io::Result<Self> {
        if !fs::metadata(path)?.is_file() {
            return Err(io::Error::other("it is not a regular file. Give the settings file"));
        }
        let file = File::open(path)?;
        file.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => ErrorKind::WouldBlock.into(),
            TryLockError::Error(error) => error,
        })?;
        Ok(Self { text: io::read_to_string(&file)?, file })
    }

    fn plain_text(&self) -> String {
        self.text.trim_start_matches(BOM).replace("\r\n", "\n")
    }

    /// `false` if the file is no longer the one that was read.
    fn replace(&self, path: &Path, plain_text: &str) -> io::Result<bool> {
        let bom = if self.text.starts_with(BOM) { BOM } else { "" };
        let has_crlf = self.text.split_once('\n').is_some_and(|(line, _)| line.ends_with('\r'));
        let draft = draft(path, &format!("{bom}{}", plain_text.replace('\n', if has_crlf { "\r\n" } else { "\n" })))?;

        let metadata = self.file.metadata()?;
        fchown(draft.as_file(), Some(metadata.uid()), Some(metadata.gid()))?;
        draft.as_file().set_permissions(metadata.permissions())?;
        let mut access_list = vec![0; 1 << 16];
        if let Ok(length) = fgetxattr(&self.file, ACCESS_LIST, &mut access_list[..]) {
            fsetxattr(draft.as_file(), ACCESS_LIST, &access_list[..length], XattrFlags::empty())?;
        }

        // The lock counts only on the file that has the name now, and a text editor takes no lock.
        if fs::metadata(path)?.ino() != metadata.ino() || fs::read(path)? != self.text.as_bytes() {
            return Ok(false);
        }
        draft.persist(path)?;
        Ok(true)
    }
}
