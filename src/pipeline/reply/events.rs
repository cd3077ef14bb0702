//! Reads an event stream block by block. Nothing more is read while the caller has not taken the last.

use bytes::Bytes;

use crate::a2a::sse::Splitter;
use crate::http::AgentResponse;
use crate::observe::{AgentFault, GaugeGuard, Interruption};
use crate::pipeline::exchange::Exchange;

pub struct Events {
    response: AgentResponse,
    has_ended: bool,
    splitter: Splitter,
    _open: GaugeGuard,
}

impl Events {
    pub fn new(response: AgentResponse, exchange: &Exchange<'_>) -> Self {
        let open = GaugeGuard::new(&exchange.guard.observer.metrics.open_streams);
        Self { response, has_ended: false, splitter: Splitter::default(), _open: open }
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    pub fn pending_bytes(&self) -> usize {
        self.splitter.pending_bytes()
    }

    /// Waits for more of the stream, or for its end.
    pub async fn read(&mut self, exchange: &mut Exchange<'_>) -> Result<(), Interruption> {
        match exchange.await_agent(self.response.next_chunk()).await? {
            Some(chunk) => self.splitter.push(chunk),
            None => self.has_ended = true,
        }
        Ok(())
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
        if block.is_some() || !self.has_ended() || self.pending_bytes() == 0 {
            return Ok(block);
        }
        // An agent that ends a stream by closing may leave out the last blank line.
        Ok(Some([&self.splitter.take_rest()[..], b"\n\n"].concat().into()))
    }
}
