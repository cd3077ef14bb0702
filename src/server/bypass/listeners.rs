//! Which addresses the agent listens on, from the kernel's tables.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};

use crate::config::{Settings, is_loopback};

pub fn outside_listeners(port: u16, settings: &Settings) -> io::Result<Vec<SocketAddr>> {
    Ok(listeners_on(port, settings)?.into_iter().filter(|address| !is_loopback(address.ip())).collect())
}

/// The addresses on which something other than the guard has this port.
pub fn listeners_on(port: u16, settings: &Settings) -> io::Result<Vec<SocketAddr>> {
    // `/proc/net` is hidden by systemd's `ProcSubset=pid`. This is not.
    let mut all = listeners_in("/proc/self/net/tcp")?;
    match listeners_in("/proc/self/net/tcp6") {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        found => all.extend(found?),
    }
    let is_the_guard = |address: SocketAddr| settings.listen.iter().any(|own| own == address);
    all.retain(|&address| address.port() == port && !is_the_guard(address));
    all.sort();
    all.dedup();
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

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;
    use crate::config::Config;

    #[test]
    fn only_a_wide_listener_that_is_not_the_guard_counts() {
        let found = |listener: &TcpListener, settings: &str| {
            outside_listeners(listener.local_addr().unwrap().port(), &Config::from_toml(settings).settings).unwrap()
        };
        let (near, wide) = (TcpListener::bind("127.0.0.1:0").unwrap(), TcpListener::bind("0.0.0.0:0").unwrap());
        let address = wide.local_addr().unwrap();
        assert!(listeners_in("/proc/self/net/tcp").unwrap().contains(&near.local_addr().unwrap()));
        assert_eq!(found(&near, ""), []);
        assert_eq!(found(&wide, ""), [address]);
        assert_eq!(found(&wide, &format!("listen = '{address}'\n[peers]")), []);
    }
}
