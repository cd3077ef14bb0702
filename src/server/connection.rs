//! One caller's connection, from one request to the next.

use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::select;
use tokio::time::{Instant, sleep_until};

use super::handshake;
use crate::capacity::Slot;
use crate::check::Remote;
use crate::http::CallerConnection;
use crate::observe::{GaugeGuard, Stop};
use crate::pipeline::{self, Exchange, Guard};
use crate::refusal::{Reason, Refusal};

/// At shutdown, a caller that was active this recently may have a request on its way.
const LAST_CALL: Duration = Duration::from_millis(250);

pub async fn serve(guard: Arc<Guard>, socket: TcpStream, mut remote: Remote, mut slot: Slot, accepted: Instant) {
    let _open = GaugeGuard::new(&guard.observer.metrics.open_connections);
    let acceptor = guard.policy.borrow().tls.as_ref().map(|tls| tls.acceptor.clone());
    let connection = match acceptor {
        Some(acceptor) => Box::pin(handshake::accept(&guard, socket, acceptor, &mut remote, &slot, accepted)).await,
        None => Some(CallerConnection::new(socket, guard.current_policy().limits().send_time())),
    };
    let Some(connection) = connection else { return };
    select! {
        biased;
        () = slot.gone() => {}
        _ = serve_requests(&guard, connection, &remote, &mut slot, accepted) => {}
    }
}

async fn serve_requests(
    guard: &Guard,
    mut connection: CallerConnection,
    remote: &Remote,
    slot: &mut Slot,
    accepted: Instant,
) -> Option<()> {
    let mut policies = guard.policy.subscribe();
    let mut policy = policies.borrow_and_update().clone();
    let memory = Arc::new(guard.budget.charge(slot.ender()));
    let mut first_deadline = Some(accepted + policy.limits().head_time());
    loop {
        let deadline = first_deadline.unwrap_or_else(|| Instant::now() + policy.limits().idle_time());
        let refusal = wait_for_request(guard, &mut connection, slot, deadline).await?.err();
        // A connection that has been served is owed no reason.
        if refusal.is_some() && first_deadline.is_none() {
            return None;
        }
        if policies.has_changed().ok()? {
            policy = policies.borrow_and_update().clone();
        }
        let limits = policy.limits();
        memory.begin(limits.buffered_bytes.get() as usize);
        let mut inbound = connection.into_request(limits.head_bytes.get() as usize, memory.clone());
        let deadline = first_deadline.take().unwrap_or_else(|| Instant::now() + limits.head_time());
        let head = match refusal {
            Some(refusal) => Err(refusal.into()),
            None => select! {
                biased;
                head = inbound.read_head() => head,
                refusal = slot.evicted() => Err(refusal.into()),
                () = sleep_until(deadline) => Err(Reason::RequestTimeout.into()),
            },
        };
        if matches!(head, Err(Stop::CallerLeft)) {
            return None;
        }
        pipeline::serve(head, Exchange::new(guard, &policy, policies.clone(), &mut inbound, remote, slot, &memory))
            .await;
        connection = inbound.into_connection(limits.body_time(), slot.evicted()).await?;
    }
}

/// `None` if the connection is over.
async fn wait_for_request(
    guard: &Guard,
    connection: &mut CallerConnection,
    slot: &Slot,
    deadline: Instant,
) -> Option<Result<(), Refusal>> {
    let idle_since = Instant::now();
    let draining = async {
        guard.draining.cancelled().await;
        sleep_until(idle_since + LAST_CALL).await;
    };
    select! {
        biased;
        has_request = connection.has_request() => has_request.then_some(Ok(())),
        refusal = slot.evicted() => Some(Err(refusal)),
        () = sleep_until(deadline) => Some(Err(Reason::RequestTimeout.into())),
        () = draining => None,
    }
}
