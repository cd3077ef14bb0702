//! Linux.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};

use prometheus::core::Collector;
use prometheus::process_collector::ProcessCollector;
use rustix::fs::{MemfdFlags, memfd_create};

/// The seal is made of nftables rules.
pub const HAS_SEAL: bool = true;
/// Only the hard limit bounds them.
pub const MAX_OPEN_FILES: Option<u64> = None;

pub fn process_metrics() -> Option<Box<dyn Collector>> {
    Some(Box::new(ProcessCollector::for_self()))
}

/// The allocator gives memory back only while it is being used.
pub fn release_free_memory() {
    mimalloc::collect(false);
}

/// A file with no name. It needs no writable directory.
pub fn scratch_file() -> io::Result<File> {
    Ok(memfd_create("scratch", MemfdFlags::CLOEXEC)?.into())
}

/// A service manager that takes the end of this process for the end of the service.
pub fn rigid_supervisor() -> Option<&'static str> {
    None
}

/// The addresses on which something listens on `port`.
pub fn listeners(port: u16) -> io::Result<Vec<SocketAddr>> {
    // `/proc/net` is hidden by systemd's `ProcSubset=pid`. This is not.
    let mut all = listeners_in("/proc/self/net/tcp")?;
    match listeners_in("/proc/self/net/tcp6") {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        found => all.extend(found?),
    }
    all.retain(|address| address.port() == port);
    Ok(all)
}

/// Listeners come first, so the connections, which may be many, are never read.
fn listeners_in(table: &str) -> io::Result<Vec<SocketAddr>> {
    let lines = BufReader::new(File::open(table)?).lines().skip(1);
    lines.map_while(|line| line.map(|line| listener(&line)).transpose()).collect()
}

fn listener(line: &str) -> Option<SocketAddr> {
    let [_, local, _, "0A", ..] = line.split_whitespace().collect::<Vec<_>>()[..] else { return None };
    let (address, port) = local.split_once(':')?;
    // The address is printed as 32-bit words in the machine's byte order.
    let words = hex::decode(address).ok()?;
    let bytes: Vec<u8> = words.as_chunks().0.iter().flat_map(|&word| u32::from_be_bytes(word).to_ne_bytes()).collect();
    let v4 = <[u8; 4]>::try_from(&bytes[..]).map(IpAddr::from);
    let address = v4.or_else(|_| <[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from)).ok()?;
    Some((address, u16::from_str_radix(port, 16).ok()?).into())
}
