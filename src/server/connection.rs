//! One caller's connection, from one request to the next.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::select;
use tokio::time::{Instant, sleep_until};

use super::{handshake, streams};
use crate::capacity::Slot;
use crate::check::Remote;
use crate::http::{CallerConnection, Inbound};
use crate::observe::{GaugeGuard, Stop};
use crate::pipeline::{self, Exchange, Guard};
use crate::refusal::{Reason, Refusal};

/// At shutdown, a caller that was active this recently may have a request on its way.
const LAST_CALL: Duration = Duration::from_millis(250);
/// After a hand-over, a connection gets this long to bring one more request, whose reply then closes it.
const LAST_CALL_AFTER_HAND_OVER: Duration = Duration::from_secs(2);

/// When a guard that takes no more requests closes a connection that has been idle since `idle_since`.
pub async fn last_call(guard: &Guard, idle_since: Instant) {
    guard.draining.cancelled().await;
    let has_successor = guard.has_successor.load(Relaxed);
    sleep_until(if has_successor { Instant::now() + LAST_CALL_AFTER_HAND_OVER } else { idle_since + LAST_CALL }).await;
}

pub async fn serve(guard: Arc<Guard>, socket: TcpStream, mut remote: Remote, mut slot: Slot, accepted: Instant) {
    let _open = GaugeGuard::new(&guard.observer.metrics.open_connections);
    let acceptor = guard.policy.borrow().tls_on(remote.listener).map(|tls| tls.acceptor.clone());
    let connection = match acceptor {
        Some(acceptor) => Box::pin(handshake::accept(&guard, socket, acceptor, &mut remote, &slot, accepted)).await,
        None => Some(CallerConnection::new(socket, guard.current_policy().limits().send_time())),
    };
    let Some(connection) = connection else { return };
    let http2 = select! {
        biased;
        () = slot.gone() => None,
        http2 = serve_requests(&guard, connection, &remote, &mut slot, accepted) => http2,
    };
    if let Some(connection) = http2 {
        Box::pin(streams::serve(&guard, connection, &remote, &slot)).await;
    }
}

/// Gives the connection back if it turns out to be HTTP/2.
async fn serve_requests(
    guard: &Guard,
    mut connection: CallerConnection,
    remote: &Remote,
    slot: &mut Slot,
    accepted: Instant,
) -> Option<CallerConnection> {
    let mut policies = guard.policy.subscribe();
    let mut policy = policies.borrow_and_update().clone();
    let memory = Arc::new(guard.budget.charge(slot.ender()));
    let mut first_deadline = Some(accepted + policy.limits().head_time());
    loop {
        let is_first = first_deadline.is_some();
        let idle_deadline = first_deadline.unwrap_or_else(|| Instant::now() + policy.limits().idle_time());
        let refusal = match wait_for_request(guard, &mut connection, slot, idle_deadline, is_first).await? {
            Start::Http1 => None,
            Start::Http2 => return Some(connection),
            Start::Refused(refusal) => Some(refusal),
        };
        // A connection that has been served is owed no reason.
        if refusal.is_some() && !is_first {
            return None;
        }
        if policies.has_changed().ok()? {
            policy = policies.borrow_and_update().clone();
        }
        let limits = policy.limits();
        memory.begin(limits.buffered_bytes.get() as usize);
        let mut inbound = connection.into_request(limits.head_bytes.get() as usize, memory.clone());
        let head_deadline = first_deadline.take().unwrap_or_else(|| Instant::now() + limits.head_time());
        let head = match refusal {
            Some(refusal) => Err(refusal.into()),
            None => select! {
                biased;
                head = inbound.read_head() => head,
                refusal = slot.evicted() => Err(refusal.into()),
                () = sleep_until(head_deadline) => Err(Reason::RequestTimeout.into()),
            },
        };
        if matches!(head, Err(Stop::CallerLeft)) {
            return None;
        }
        let caller = Inbound::Http1(&mut inbound);
        pipeline::serve(head, Exchange::new(guard, &policy, policies.clone(), caller, remote, slot, &memory)).await;
        connection = inbound.into_connection(limits.body_time(), slot.evicted()).await?;
    }
}

enum Start {
    Http1,
    Http2,
    Refused(Refusal),
}

/// `None` if the connection is over.
async fn wait_for_request(
    guard: &Guard,
    connection: &mut CallerConnection,
    slot: &Slot,
    deadline: Instant,
    is_first: bool,
) -> Option<Start> {
    let draining = last_call(guard, Instant::now());
    let start = async {
        if !connection.has_request().await {
            return None;
        }
        Some(if is_first && connection.is_http2().await { Start::Http2 } else { Start::Http1 })
    };
    select! {
        biased;
        start = start => start,
        refusal = slot.evicted() => Some(Start::Refused(refusal)),
        () = sleep_until(deadline) => Some(Start::Refused(Reason::RequestTimeout.into())),
        () = draining => None,
    }
}
