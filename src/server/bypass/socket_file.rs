//! Who may connect to an agent on a Unix socket.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

const GROUP_WRITES: u32 = 0o020;
const OTHERS_WRITE: u32 = 0o002;
const GROUP_SEARCHES: u32 = 0o010;
const OTHERS_SEARCH: u32 = 0o001;

/// Names the users that the socket is kept for. `None` if every user may connect.
///
/// Connecting takes the right to write to the socket, and to search each directory above it.
pub fn kept_for(path: &Path) -> io::Result<Option<String>> {
    let path = path.canonicalize()?;
    for step in path.ancestors() {
        let (group, others) = if step == path { (GROUP_WRITES, OTHERS_WRITE) } else { (GROUP_SEARCHES, OTHERS_SEARCH) };
        let file = step.metadata()?;
        if file.mode() & others == 0 {
            let group = if file.mode() & group == 0 { String::new() } else { format!(" and group {}", file.gid()) };
            return Ok(Some(format!("{} is only for user {}{group}", step.display(), file.uid())));
        }
    }
    Ok(None)
}
