//! One caller's connection, from one request to the next.

use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use pingora_core::protocols::Stream;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::select;
use tokio::time::{Instant, sleep_until};

use super::downstream::Downstream;
use super::exchange::Exchange;
use super::wire::Wire;
use super::{Proxy, Seat};
use crate::check::Remote;
use crate::observe::{Raised, Verdict};
use crate::refusal::{Reason, Refusal};

const FIRST_READ_BYTES: usize = 2048;
/// At shutdown, a caller that was active this recently may have a request on its way.
const LAST_CALL: Duration = Duration::from_millis(250);

impl Proxy {
    pub async fn serve(self: Arc<Self>, socket: TcpStream, mut remote: Remote, mut seat: Seat, accepted: Instant) {
        let _open = Raised::new(&self.observer.metrics.open_connections);
        let acceptor = self.policy.borrow().tls.as_ref().map(|tls| tls.acceptor.clone());
        let stream = match acceptor {
            Some(acceptor) => Box::pin(self.shake_hands(socket, acceptor, &mut remote, &seat, accepted)).await,
            None => Some(Wire::stream(socket, self.current_policy().limits().send_time())),
        };
        let Some(stream) = stream else { return };
        select! {
            biased;
            () = seat.gone() => {}
            _ = self.serve_requests(stream, &remote, &mut seat, accepted) => {}
        }
    }

    async fn serve_requests(
        &self,
        mut stream: Stream,
        remote: &Remote,
        seat: &mut Seat,
        accepted: Instant,
    ) -> Option<()> {
        let mut policies = self.policy.subscribe();
        let mut policy = policies.borrow_and_update().clone();
        let mut start = BytesMut::new();
        let mut first_deadline = Some(accepted + policy.limits().head_time());
        loop {
            let mut refusal = None;
            if start.is_empty() {
                let deadline = first_deadline.unwrap_or_else(|| Instant::now() + policy.limits().idle_time());
                refusal = self.wait_for_request(&mut stream, &mut start, seat, deadline).await?.err();
                // A connection that has been served is owed no reason.
                if refusal.is_some() && first_deadline.is_none() {
                    return None;
                }
            }
            if policies.has_changed().ok()? {
                policy = policies.borrow_and_update().clone();
            }
            let limits = policy.limits();
            let charge = Some(self.budget.charge_for_head(limits));
            let mut downstream = Downstream::new(stream, start, limits.head_bytes.get() as usize, charge);
            let deadline = first_deadline.take().unwrap_or_else(|| Instant::now() + limits.head_time());
            let head = match refusal {
                Some(refusal) => Err(refusal.into()),
                None => select! {
                    biased;
                    head = downstream.read_head() => head,
                    refusal = seat.evicted() => Err(refusal.into()),
                    () = sleep_until(deadline) => Err(Reason::RequestTimeout.into()),
                },
            };
            if matches!(head, Err(Verdict::CallerLeft)) {
                return None;
            }
            Exchange::new(self, &policy, policies.clone(), &mut downstream, remote).run(head, seat).await;
            let next = downstream.into_next(limits.body_time()).await?;
            (stream, start) = (next.0, next.1.unwrap_or_default());
        }
    }

    /// Reads a request's first bytes. `None` if the connection is over.
    async fn wait_for_request(
        &self,
        stream: &mut Stream,
        start: &mut BytesMut,
        seat: &Seat,
        deadline: Instant,
    ) -> Option<Result<(), Refusal>> {
        let idle_since = Instant::now();
        let draining = async {
            self.draining.cancelled().await;
            sleep_until(idle_since + LAST_CALL).await;
        };
        start.reserve(FIRST_READ_BYTES);
        select! {
            biased;
            read = stream.read_buf(start) => read.ok().filter(|&count| count > 0).map(|_| Ok(())),
            refusal = seat.evicted() => Some(Err(refusal)),
            () = sleep_until(deadline) => Some(Err(Reason::RequestTimeout.into())),
            () = draining => None,
        }
    }
}
