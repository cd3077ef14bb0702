//! Connects to the agent as a stranger would, and sends nothing.
//!
//! The seal lets the guard's user through, except with the marks below. It rejects a marked
//! connection instead of redirecting it, so a probe never arrives at the guard, and gives the same
//! answer to every user, whatever sockets the guard has and whether or not they speak TLS.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use socket2::SockRef;
use tokio::net::{TcpSocket, lookup_host};
use tokio::time::timeout;
use url::Url;

use crate::server::platform::HAS_SEAL;

pub const PROBE_SOURCE: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 99);
/// IPv6 has only one loopback address, so there the mark is the hop limit.
pub const PROBE_HOP_LIMIT: u32 = 1;
const PROBE_TIME: Duration = Duration::from_secs(3);

pub async fn connects(url: &Url) -> io::Result<bool> {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    // A name that does not resolve leads nobody to the agent.
    let found = timeout(PROBE_TIME, lookup_host((host, url.port_or_known_default().unwrap_or_default()))).await;
    for address in found.into_iter().flatten().flatten() {
        let address = SocketAddr::new(address.ip().to_canonical(), address.port());
        let socket = match marked_socket(address) {
            Err(error) if error.raw_os_error() == Some(rustix::io::Errno::AFNOSUPPORT.raw_os_error()) => continue,
            socket => socket?,
        };
        if matches!(timeout(PROBE_TIME, socket.connect(address)).await, Ok(Ok(_))) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn marked_socket(to: SocketAddr) -> io::Result<TcpSocket> {
    let socket = if to.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    match to {
        _ if !HAS_SEAL || !to.ip().is_loopback() => {}
        SocketAddr::V4(_) => socket.bind((PROBE_SOURCE, 0).into())?,
        SocketAddr::V6(_) => SockRef::from(&socket).set_unicast_hops_v6(PROBE_HOP_LIMIT)?,
    }
    Ok(socket)
}
