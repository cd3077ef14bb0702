//! Sends an admitted call, and reads the agent's reply within the limits.

use http::{HeaderMap, StatusCode, header};

use crate::capacity::Part;
use crate::check::framing::declared_length;
use crate::config::Config;
use crate::http::Pace;
use crate::observe::{AgentFault, Interruption};
use crate::pipeline::agent::AgentResponse;
use crate::pipeline::exchange::Exchange;
use crate::pipeline::request::{Admitted, Call};
use crate::refusal::Reason;
use crate::rewrite::headers;

/// A reply that has been read whole.
pub struct BufferedReply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl BufferedReply {
    pub fn replace_body(&mut self, body: String) {
        headers::forget_body(&mut self.headers);
        self.body = body.into_bytes();
    }
}

/// Gives the agent's response once its head has come.
pub async fn send(call: Admitted, exchange: &mut Exchange<'_>) -> Result<AgentResponse, Interruption> {
    let (guard, config) = (exchange.guard, &exchange.policy.config);
    let response = guard.agent.send(call, exchange).await?;
    let head = response.head();
    exchange.outcome.note_status(head.status);
    if head.status == StatusCode::UNAUTHORIZED && config.credentials.token_mode {
        guard.observer.log.say("agent_401", |skipped| {
            let fix =
                "a caller's token stops at the guard; give the agent its own with agent.token, or set agent.forward_token";
            tracing::warn!(fix, skipped, "the agent answered 401");
        });
    }
    if !headers::is_searchable(&head.headers) {
        return Err(AgentFault::Unreadable.into());
    }
    Ok(response)
}

pub fn headers_for_caller(response: &AgentResponse, call: &Call, config: &Config) -> HeaderMap {
    let head = response.head();
    let mut headers = headers::from_agent(&head.headers);
    // In a loop the agent is this guard, and the caller should learn its reason.
    if let Some(reason) = head.headers.get(headers::REFUSAL).filter(|reason| *reason == Reason::ProxyLoop.label()) {
        headers.insert(headers::REFUSAL, reason.clone());
    }
    for name in [header::LOCATION, header::CONTENT_LOCATION] {
        let Some(link) = headers.remove(&name) else { continue };
        let keeps_prefix = !config.settings.strip_public_path;
        let moved = call.links(config).location(&String::from_utf8_lossy(link.as_bytes()), keeps_prefix);
        headers.extend(moved.map_or(Some(link), |moved| moved.try_into().ok()).map(|link| (name, link)));
    }
    headers
}

/// Takes a reply's body as it comes.
pub trait Gather {
    fn push(&mut self, chunk: &[u8]) -> Result<(), AgentFault>;
    /// The memory that it needs to take `more` bytes.
    fn bytes_with(&self, more: usize) -> usize;
    fn into_body(self) -> Vec<u8>;
}

struct Whole {
    body: Vec<u8>,
    expected: usize,
    max_bytes: usize,
}

impl Gather for Whole {
    fn push(&mut self, chunk: &[u8]) -> Result<(), AgentFault> {
        if self.body.len() + chunk.len() > self.max_bytes {
            return Err(AgentFault::TooLarge);
        }
        self.body.reserve_exact(self.expected.saturating_sub(self.body.len()));
        self.body.extend_from_slice(chunk);
        Ok(())
    }

    /// With all its room taken at once, no reply holds a part and waits for the rest.
    fn bytes_with(&self, more: usize) -> usize {
        self.expected.max(self.body.len() + more)
    }

    fn into_body(self) -> Vec<u8> {
        self.body
    }
}

pub async fn read_whole(
    mut response: AgentResponse,
    call: &Call,
    exchange: &mut Exchange<'_>,
) -> Result<BufferedReply, Interruption> {
    let max_bytes = exchange.policy.limits().reply_bytes.get() as usize;
    let expected = if response.is_done() { 0 } else { declared_length(&response.head().headers).unwrap_or(0) };
    if expected > max_bytes as u64 {
        return Err(AgentFault::TooLarge.into());
    }
    read_into(Whole { body: Vec::new(), expected: expected as usize, max_bytes }, response, call, exchange).await
}

pub async fn read_into(
    mut body: impl Gather,
    mut response: AgentResponse,
    call: &Call,
    exchange: &mut Exchange<'_>,
) -> Result<BufferedReply, Interruption> {
    let (status, headers) = (response.head().status, headers_for_caller(&response, call, &exchange.policy.config));
    let mut pace = Pace::default();
    while !response.is_done() {
        let Some(chunk) = exchange.await_agent(response.next_chunk()).await? else { break };
        exchange.reserve(Part::Reply, body.bytes_with(chunk.len())).await?;
        body.push(chunk)?;
        pace.after(chunk.len()).await;
    }
    exchange.guard.agent.recycle(response).await;
    Ok(BufferedReply { status, headers, body: body.into_body() })
}
