//! Runs `nft`.

use std::io::{self, Seek, Write};
use std::process::{Command, Stdio};

use crate::server::platform;

pub fn inet_tables() -> Result<Vec<String>, String> {
    let listing = nft(&["list", "tables", "inet"], Stdio::null())?;
    Ok(listing.lines().filter_map(|line| line.strip_prefix("table inet ")).map(str::to_owned).collect())
}

/// The kernel takes all of a script or none of it.
pub fn load(script: &str) -> Result<(), String> {
    // A pipe could end early, if this process were killed, and leave nft only the script's deletions.
    let write = || -> io::Result<_> {
        let mut file = platform::scratch_file()?;
        file.write_all(script.as_bytes())?;
        file.rewind().map(|()| file)
    };
    let file = write().map_err(|error| format!("cannot hand the rules to nft: {error}"))?;
    nft(&["-f", "-"], file.into()).map(drop)
}

fn nft(arguments: &[&str], input: Stdio) -> Result<String, String> {
    let output = Command::new("nft").args(arguments).stdin(input).output();
    let output = output.map_err(|error| format!("cannot run nft: {error}. Install nftables, and run this as root"))?;
    if !output.status.success() {
        let cause = String::from_utf8_lossy(&output.stderr);
        return Err(format!(
            "nft failed, and no rule has changed. It needs root, and a kernel with NAT:\n{}",
            cause.trim()
        ));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
