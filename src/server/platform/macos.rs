//! macOS.

use std::fs::File;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use prometheus::core::Collector;
use socket2::{Domain, Socket, Type};

pub const HAS_SEAL: bool = false;
/// `OPEN_MAX`. The hard limit reads as unlimited, and asking for that fails.
pub const MAX_OPEN_FILES: Option<u64> = Some(10_240);

/// The collector reads `/proc`.
pub fn process_metrics() -> Option<Box<dyn Collector>> {
    None
}

pub fn release_free_memory() {}

pub fn scratch_file() -> io::Result<File> {
    tempfile::tempfile()
}

/// launchd is the parent of its jobs, and gives each its label.
pub fn rigid_supervisor() -> Option<&'static str> {
    let has_label = std::env::var("XPC_SERVICE_NAME").is_ok_and(|label| label != "0");
    (has_label && std::os::unix::process::parent_id() == 1).then_some("launchd")
}

/// There is no table to read, so each usual address is bound for a moment.
pub fn listeners(port: u16) -> io::Result<Vec<SocketAddr>> {
    let is_taken = |address: &SocketAddr| {
        let bind = || {
            let socket = Socket::new(Domain::for_address(*address), Type::STREAM, None)?;
            // With this, only a socket on the very same address is in the way.
            socket.set_reuse_address(true)?;
            socket.bind(&(*address).into())
        };
        bind().is_err_and(|error| error.kind() == io::ErrorKind::AddrInUse)
    };
    let usual: [IpAddr; 4] = [
        Ipv4Addr::LOCALHOST.into(),
        Ipv6Addr::LOCALHOST.into(),
        Ipv4Addr::UNSPECIFIED.into(),
        Ipv6Addr::UNSPECIFIED.into(),
    ];
    Ok(usual.into_iter().map(|address| SocketAddr::new(address, port)).filter(is_taken).collect())
}
