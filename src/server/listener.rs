//! A listening socket, bound here or inherited.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsFd, BorrowedFd};

use socket2::{Domain, Socket, Type};

const BACKLOG: i32 = 4096;

pub struct Listener {
    /// As the settings have it, where port 0 picks one.
    pub configured: SocketAddr,
    pub bound: SocketAddr,
    socket: TcpListener,
}

impl Listener {
    /// `flag` is how the operator changes the address.
    pub fn bind(address: SocketAddr, flag: &str) -> Result<Self, String> {
        let listen = || {
            let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
            socket.set_reuse_address(true)?;
            socket.bind(&address.into())?;
            socket.listen(BACKLOG)?;
            Self::adopt(socket.into(), Some(address))
        };
        listen().map_err(|error| match error.kind() {
            io::ErrorKind::AddrInUse => {
                format!("cannot listen on {address}: the address is in use. Move what listens there, or give another with {flag}")
            }
            _ => format!("cannot listen on {address}: {error}. Give another address with {flag}"),
        })
    }

    pub fn adopt(socket: TcpListener, configured: Option<SocketAddr>) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        let bound = socket.local_addr()?;
        Ok(Self { configured: configured.unwrap_or(bound), bound, socket })
    }

    /// Takes the inherited listener for this address, or else binds one.
    pub fn reuse_or_bind(inherited: &mut Vec<Self>, address: SocketAddr, flag: &str) -> Result<Self, String> {
        match inherited.iter().position(|listener| listener.configured == address) {
            Some(index) => Ok(inherited.remove(index)),
            None => Self::bind(address, flag),
        }
    }

    /// A second handle, for the task that accepts. The port closes once both are dropped.
    pub fn for_accepting(&self) -> Result<tokio::net::TcpListener, String> {
        let handle = self.socket.try_clone().and_then(tokio::net::TcpListener::from_std);
        handle.map_err(|error| format!("cannot accept connections on {}: {error}", self.bound))
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
