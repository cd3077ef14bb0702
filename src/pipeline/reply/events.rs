//! Reads an event stream block by block. Nothing more is read while the caller has not taken the last.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, timeout_at};

use crate::a2a::sse::{self, Splitter};
use crate::observe::{AgentFault, GaugeGuard, Interruption};
use crate::pipeline::agent::AgentResponse;
use crate::pipeline::exchange::Exchange;

pub struct Events {
    response: AgentResponse,
    has_ended: bool,
    splitter: Splitter,
    last_event: Instant,
    _open: GaugeGuard,
}

impl Events {
    pub fn new(response: AgentResponse, exchange: &Exchange<'_>) -> Self {
        let open = GaugeGuard::new(&exchange.guard.observer.metrics.open_streams);
        Self { response, has_ended: false, splitter: Splitter::default(), last_event: Instant::now(), _open: open }
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    pub fn pending_bytes(&self) -> usize {
        self.splitter.pending_bytes()
    }

    /// Waits for more of the stream, or for its end. False if `patience` has passed since the last event.
    pub async fn read(
        &mut self,
        patience: Option<Duration>,
        exchange: &mut Exchange<'_>,
    ) -> Result<bool, Interruption> {
        let chunk = async {
            match patience {
                Some(patience) => {
                    timeout_at(self.last_event + patience, self.response.next_chunk()).await.ok().transpose()
                }
                None => self.response.next_chunk().await.map(Some),
            }
        };
        match exchange.await_agent(chunk).await? {
            Some(Some(chunk)) => self.splitter.push(chunk),
            Some(None) => self.has_ended = true,
            None => return Ok(false),
        }
        Ok(true)
    }

    /// For a stream that has ended well.
    pub async fn recycle(self, exchange: &Exchange<'_>) {
        exchange.guard.agent.recycle(self.response).await;
    }

    /// The next block that has come whole.
    pub fn next_block(&mut self, max_bytes: usize) -> Result<Option<Bytes>, AgentFault> {
        let block = self.splitter.next_block();
        if block.as_ref().map_or(self.pending_bytes(), Bytes::len) > max_bytes {
            return Err(AgentFault::TooLarge);
        }
        if block.as_ref().is_some_and(|block| !sse::is_comment(block)) {
            self.last_event = Instant::now();
        }
        if block.is_some() || !self.has_ended() || self.pending_bytes() == 0 {
            return Ok(block);
        }
        // An agent that ends a stream by closing may leave out the last blank line.
        Ok(Some([&self.splitter.take_rest()[..], b"\n\n"].concat().into()))
    }
}
