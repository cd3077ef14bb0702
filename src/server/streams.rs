//! One caller's HTTP/2 connection. Each stream is served, and counted against the limits, as a connection of its own.

use std::sync::Arc;
use std::time::Duration;

use http::request;
use tokio::select;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

use crate::capacity::{Charge, Slot};
use crate::check::Remote;
use crate::http::{CallerConnection, Inbound, h2};
use crate::observe::Outcome;
use crate::pipeline::{self, Exchange, Guard};

/// Time for a closing connection's last frames to leave.
const LAST_WORDS: Duration = Duration::from_millis(250);
/// Time for a caller to hear that the connection closes. One that goes on opening streams must not keep it.
const NOTICE: Duration = Duration::from_secs(1);

/// What a stream leaves behind.
struct Finished {
    has_stalled: bool,
    _slot: Slot,
    _memory: Arc<Charge>,
}

pub async fn serve(guard: &Arc<Guard>, connection: CallerConnection, remote: &Remote, slot: &Slot) {
    let policy = guard.current_policy();
    let limits = policy.limits();
    let memory = Arc::new(guard.budget.charge(slot.ender()));
    memory.begin(limits.buffered_bytes.get() as usize);
    let Ok(Some(mut connection)) = timeout(limits.head_time(), connection.into_http2(memory, limits)).await else {
        return;
    };
    let mut streams = JoinSet::new();
    let mut idle_until = Instant::now() + limits.head_time();
    let mut takes_streams_until = None;
    loop {
        let is_closing = takes_streams_until.is_some();
        let should_close = select! {
            biased;
            next = connection.next_request() => match next {
                Ok(Some((_, inbound))) if takes_streams_until.is_some_and(|last| Instant::now() > last) => {
                    inbound.refuse();
                    if streams.is_empty() { break } else { false }
                }
                Ok(Some((head, inbound))) => {
                    // Spawning would copy so large a future several times.
                    streams.spawn(Box::pin(serve_stream(guard.clone(), head, inbound, remote.clone(), slot.another())));
                    false
                }
                Ok(None) => break,
                Err(refusal) => break Outcome::new(&guard.observer, &guard.current_policy().redactor, remote.address).record(Err(refusal.into())),
            },
            Some(finished) = streams.join_next() => {
                idle_until = Instant::now() + if is_closing { LAST_WORDS } else { limits.idle_time() };
                let has_stalled = finished.as_ref().is_ok_and(|finished| finished.has_stalled);
                connection.keep_until_sent(finished);
                has_stalled
            }
            () = sleep_until(idle_until), if streams.is_empty() => if is_closing { break } else { true },
            // The streams that are open have slots of their own, and go on.
            _ = slot.evicted(), if !is_closing => true,
            () = guard.draining.cancelled(), if !is_closing => true,
        };
        if should_close && !is_closing {
            takes_streams_until = Some(Instant::now() + NOTICE);
            idle_until = Instant::now() + LAST_WORDS;
            connection.close_when_done();
        }
    }
    // Each stream sees for itself that its caller is gone. A blocking send waits for its answer even so.
    streams.detach_all();
}

async fn serve_stream(
    guard: Arc<Guard>,
    head: request::Parts,
    mut inbound: h2::Inbound,
    remote: Remote,
    mut slot: Slot,
) -> Finished {
    let mut policies = guard.policy.subscribe();
    let policy = policies.borrow_and_update().clone();
    let memory = Arc::new(guard.budget.charge(slot.ender()));
    memory.begin(policy.limits().buffered_bytes.get() as usize);
    let head = inbound.read_head(head, &memory, policy.limits());
    select! {
        biased;
        () = slot.gone() => {}
        () = async {
            let caller = Inbound::Http2(&mut inbound);
            pipeline::serve(head, Exchange::new(&guard, &policy, policies, caller, &remote, &mut slot, &memory)).await;
        } => {}
    }
    Finished { has_stalled: inbound.close().await, _slot: slot, _memory: memory }
}
