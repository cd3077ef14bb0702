//! The start of a connection to a guard that serves TLS.

use std::io;
use std::sync::Arc;

use pingora_core::protocols::Stream;
use tokio::net::TcpStream;
use tokio::select;
use tokio::time::{Instant, sleep_until};
use tokio_rustls::TlsAcceptor;

use super::wire::Wire;
use super::{Proxy, Seat};
use crate::check::{Presented, Remote};
use crate::observe::Outcome;
use crate::refusal::{Reason, Refusal};

/// The first byte of every ClientHello.
const HANDSHAKE_RECORD: u8 = 0x16;

impl Proxy {
    /// `None` if the connection is over. Plain HTTP gets a stream, so that it can be told to use TLS.
    pub(super) async fn shake_hands(
        &self,
        socket: TcpStream,
        acceptor: TlsAcceptor,
        remote: &mut Remote,
        seat: &Seat,
        accepted: Instant,
    ) -> Option<Stream> {
        let policy = self.current_policy();
        let (send_time, deadline) = (policy.limits().send_time(), accepted + policy.limits().head_time());
        let handshake = async {
            let mut first = [0];
            self.draining.run_until_cancelled(socket.peek(&mut first)).await.ok_or(io::ErrorKind::Interrupted)??;
            if first != [HANDSHAKE_RECORD] {
                return Ok(Wire::stream(socket, send_time));
            }
            let stream = acceptor.accept(socket).await?;
            remote.is_tls = true;
            remote.certificate = stream.get_ref().1.peer_certificates().map(|all| Arc::new(Presented::new(all.into())));
            Ok::<_, io::Error>(Wire::stream(stream, send_time))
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
            refusal = seat.evicted() => refusal,
            () = sleep_until(deadline) => Reason::RequestTimeout.into(),
        };
        Outcome::new(&self.observer, remote.address).record(refusal.into());
        None
    }
}
