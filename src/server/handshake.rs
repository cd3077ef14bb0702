//! The start of a connection to a guard that serves TLS.

use std::io;
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio::select;
use tokio::time::{Instant, sleep_until};
use tokio_rustls::TlsAcceptor;

use super::connection::last_call;
use crate::capacity::Slot;
use crate::check::{Presented, Remote};
use crate::http::CallerConnection;
use crate::observe::Outcome;
use crate::pipeline::Guard;
use crate::refusal::{Reason, Refusal};

/// The first byte of every ClientHello.
const HANDSHAKE_RECORD: u8 = 0x16;

/// `None` if the connection is over. Plain HTTP gets a connection, so that it can be told to use TLS.
pub async fn accept(
    guard: &Guard,
    socket: TcpStream,
    acceptor: TlsAcceptor,
    remote: &mut Remote,
    slot: &Slot,
    accepted: Instant,
) -> Option<CallerConnection> {
    let policy = guard.current_policy();
    let (send_time, deadline) = (policy.limits().send_time(), accepted + policy.limits().head_time());
    let handshake = async {
        let mut first = [0];
        select! {
            peeked = socket.peek(&mut first) => peeked?,
            () = last_call(guard, accepted) => return Err(io::ErrorKind::Interrupted.into()),
        };
        if first != [HANDSHAKE_RECORD] {
            return Ok(CallerConnection::new(socket, send_time));
        }
        let stream = acceptor.accept(socket).await?;
        remote.is_tls = true;
        remote.certificate = stream.get_ref().1.peer_certificates().map(|all| Arc::new(Presented::new(all.into())));
        Ok::<_, io::Error>(CallerConnection::new(stream, send_time))
    };
    let refusal = select! {
        biased;
        result = handshake => match result {
            Ok(stream) => return Some(stream),
            Err(error) if error.kind() != io::ErrorKind::InvalidData => return None,
            Err(error) => Refusal::from(Reason::MalformedRequest)
                .about(format!("TLS: {error}"))
                .fixed_by("the caller must speak TLS 1.2 or 1.3, and trust tls.certificate"),
        },
        refusal = slot.evicted() => refusal,
        () = sleep_until(deadline) => Reason::RequestTimeout.into(),
    };
    Outcome::new(&guard.observer, &guard.current_policy().redactor, remote.address).record(Err(refusal.into()));
    None
}
