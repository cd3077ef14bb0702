//! Which addresses the agent listens on.

use std::io;
use std::net::SocketAddr;

use crate::config::{Settings, is_loopback};
use crate::server::platform;

pub fn outside_listeners(port: u16, settings: &Settings) -> io::Result<Vec<SocketAddr>> {
    Ok(listeners_on(port, settings)?.into_iter().filter(|address| !is_loopback(address.ip())).collect())
}

/// The addresses on which something other than the guard has this port.
pub fn listeners_on(port: u16, settings: &Settings) -> io::Result<Vec<SocketAddr>> {
    let mut all = platform::listeners(port)?;
    all.retain(|&address| settings.listen.iter().all(|own| own != address));
    all.sort();
    all.dedup();
    Ok(all)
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
        let near_address = near.local_addr().unwrap();
        assert!(platform::listeners(near_address.port()).unwrap().contains(&near_address));
        assert_eq!(found(&near, ""), []);
        assert_eq!(found(&wide, ""), [address]);
        assert_eq!(found(&wide, &format!("listen = '{address}'\n[peers]")), []);
    }
}
