//! Sees everything that the agent says to a caller: whole replies and events alike.

use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, StatusCode};

use super::card;
use super::events::Events;
use super::inspected::{Inspected, Piece};
use super::inspection::{Inspection, Owners};
use super::receive::{self, BufferedReply};
use crate::a2a::Operation;
use crate::a2a::reply;
use crate::a2a::sse::Event;
use crate::capacity::{INLINE_BYTES, Part, WorkPermit};
use crate::http::has_no_body;
use crate::observe::{AgentFault, Interruption, Stop};
use crate::pipeline::agent::AgentResponse;
use crate::pipeline::exchange::Exchange;
use crate::pipeline::ownership::Recorder;
use crate::pipeline::relay::configs::OwnWebhooks;
use crate::pipeline::request::{Admitted, Call};
use crate::pipeline::task_list;
use crate::rewrite::headers;
use crate::rewrite::mask::Masker;
use crate::rewrite::mask_stream::StreamMasker;

/// What is left of the agent's reply. Only the inspector can look into it.
pub struct Reply(Rest);

enum Rest {
    Head(StatusCode, HeaderMap, Option<Bytes>),
    Whole(BufferedReply),
    StreamHead(AgentResponse),
    Events(Box<Events>),
    /// The stream broke off, and the caller has been given the error event.
    Failure(Stop),
    Nothing,
}

impl Reply {
    pub async fn to(admitted: Admitted, exchange: &mut Exchange<'_>) -> Result<Self, Interruption> {
        if admitted.listing().is_some() {
            return Ok(Self(Rest::Whole(Box::pin(task_list::read(&admitted, exchange)).await?)));
        }
        let (call, method) = (admitted.call().clone(), admitted.method());
        let response = receive::send(admitted, exchange).await?;
        exchange.memory.release(Part::Body);
        let status = response.head().status;
        let is_stream = headers::is_event_stream(&response.head().headers) && !has_no_body(status);
        Ok(Self(if call.operation == Operation::Health && call.caller.is_none() {
            // A stranger learns only the status.
            Rest::Head(status, HeaderMap::new(), Some(Bytes::new()))
        } else if method == Method::HEAD {
            // The response is dropped unread, since it would wait for a body.
            Rest::Head(status, receive::headers_for_caller(&response, &call, &exchange.policy.config), None)
        } else if is_stream && !call.operation.returns_card() {
            Rest::StreamHead(response)
        } else {
            Rest::Whole(receive::read_whole(response, &call, exchange).await?)
        }))
    }
}

pub struct Inspector {
    call: Arc<Call>,
    inspection: Inspection,
}

fn owners<'x>(exchange: &Exchange<'x>) -> Owners<'x> {
    let sees_all_tasks = exchange.rights.as_ref().is_some_and(|rights| rights.sees_all_tasks);
    Owners { store: &*exchange.guard.store, sees_all_tasks }
}

impl Inspector {
    pub fn new(admitted: &Admitted, exchange: &Exchange<'_>) -> Self {
        let (call, policy) = (admitted.call().clone(), exchange.policy);
        let recorder = Recorder::new(admitted, &policy.config);
        Self { inspection: Inspection::new(recorder, call.caller.as_ref(), policy), call }
    }

    /// The next piece that may go to the caller.
    pub async fn next(&mut self, reply: &mut Reply, exchange: &mut Exchange<'_>) -> Result<Option<Inspected>, Stop> {
        let piece = match std::mem::replace(&mut reply.0, Rest::Nothing) {
            Rest::Nothing => return Ok(None),
            Rest::Failure(stop) => return Err(stop),
            Rest::Head(status, headers, body) => Piece::Whole { status, headers, body },
            Rest::Whole(whole) => {
                let permit = exchange.permit(&whole.body).await.map_err(Interruption::from)?;
                permit.run(pin!(self.whole(whole, exchange))).await?
            }
            Rest::StreamHead(response) => {
                let head = self.stream_head(&response, exchange);
                reply.0 = Rest::Events(Box::new(Events::new(response, exchange)));
                head
            }
            Rest::Events(mut events) => match Box::pin(self.events(&mut events, exchange)).await {
                Ok(()) if events.has_ended() => {
                    events.recycle(exchange).await;
                    Piece::LastEvents(Box::pin(self.finish_stream(StreamMasker::finish, exchange)).await)
                }
                Ok(()) => {
                    reply.0 = Rest::Events(events);
                    Piece::Events(self.take_ready(exchange))
                }
                Err(interruption) => {
                    let stop = Stop::from(interruption);
                    let mut last = Box::pin(self.finish_stream(StreamMasker::break_off, exchange)).await;
                    let Some(fault) = stop.fault() else { return Err(stop) };
                    // With an error event and without the last chunk, a broken stream cannot pass for a finished one.
                    last.extend_from_slice(fault.event(&exchange.outcome.findings.envelope).as_bytes());
                    reply.0 = Rest::Failure(stop);
                    Piece::Events(last)
                }
            },
        };
        Ok(Some(Inspected(piece)))
    }

    async fn whole(&mut self, mut reply: BufferedReply, exchange: &mut Exchange<'_>) -> Result<Piece, Interruption> {
        let is_card = card::recognise(&mut reply, &self.call, exchange)?;
        let mut masked = None;
        if self.inspection.reads_content() {
            let document = reply::parse(&reply.body).map_err(|_| AgentFault::Unreadable)?;
            if let Some(document) = &document {
                exchange.outcome.note_reply(document.root());
                self.inspection.record(document.root(), owners(exchange)).await?;
            }
            if let Some(redactor) = self.inspection.redactor.clone() {
                let mut masker = Masker::new(redactor);
                masked = match document {
                    Some(document) => masker.reply(&document),
                    None => masker.text(&String::from_utf8_lossy(&reply.body)),
                };
                exchange.outcome.redactions = masker.tally().clone();
            }
        } else {
            exchange.outcome.note_unread_reply(&reply.body);
        }
        if self.call.operation.is_push_config() {
            let redactor = self.inspection.redactor.as_deref();
            let webhooks = Box::pin(OwnWebhooks::of(&reply.body, &self.call, redactor, exchange)).await?;
            masked = webhooks.restore(masked.as_ref().map_or(&reply.body, String::as_bytes), &self.call).or(masked);
        }
        let was_redacted = masked.map(|masked| reply.replace_body(masked)).is_some();
        if self.inspection.hide_relay_secrets(&mut reply.body, self.call.operation) {
            headers::forget_body(&mut reply.headers);
        }
        if is_card {
            card::rewrite(&mut reply, was_redacted, &self.call, exchange);
        }
        exchange.memory.release(Part::Work);
        exchange.memory.keep(Part::Reply, reply.body.len())?;
        Ok(Piece::Whole { status: reply.status, headers: reply.headers, body: Some(reply.body.into()) })
    }

    fn stream_head(&mut self, response: &AgentResponse, exchange: &Exchange<'_>) -> Piece {
        self.inspection.begin_events();
        let mut headers = receive::headers_for_caller(response, &self.call, &exchange.policy.config);
        headers::forget_body(&mut headers);
        // Tells an nginx in front not to gather the events.
        headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
        Piece::StreamHead { status: response.head().status, headers }
    }

    /// Waits for more of the stream, and inspects the events that are whole then.
    async fn events(&mut self, events: &mut Events, exchange: &mut Exchange<'_>) -> Result<(), Interruption> {
        exchange.reserve(Part::Reply, self.held_bytes(events)).await?;
        if !events.read(self.inspection.patience(), exchange).await? {
            self.step_masker(StreamMasker::wait_is_over, exchange).await?;
        }
        exchange.reserve(Part::Reply, self.held_bytes(events)).await?;
        let mut inline_bytes = 0;
        while let Some(block) = events.next_block(exchange.policy.limits().reply_bytes.get() as usize)? {
            let permit = self.permit(&block, exchange).await?;
            match permit.run(pin!(self.event(&block, exchange))).await {
                // Half an event at the end is a break.
                Err(Interruption::AgentFailed(_)) if events.has_ended() => return Err(AgentFault::Broken.into()),
                result => result?,
            }
            // Many small events in a row take as long as one large one.
            inline_bytes += block.len();
            if inline_bytes > INLINE_BYTES {
                inline_bytes = 0;
                tokio::task::yield_now().await;
            }
        }
        Ok(exchange.memory.keep(Part::Reply, self.held_bytes(events))?)
    }

    fn held_bytes(&self, events: &Events) -> usize {
        events.pending_bytes() + self.inspection.held_bytes()
    }

    async fn permit<'x>(&self, block: &[u8], exchange: &mut Exchange<'x>) -> Result<WorkPermit<'x>, Interruption> {
        Ok(exchange.guard.permit(block, self.inspection.holds_much(), exchange.memory, exchange.policy).await?)
    }

    async fn step_masker(
        &mut self,
        step: fn(&mut StreamMasker),
        exchange: &mut Exchange<'_>,
    ) -> Result<(), Interruption> {
        let permit = self.permit(&[], exchange).await?;
        permit.run(pin!(async { self.inspection.masker.as_deref_mut().map(step) })).await;
        Ok(())
    }

    async fn event(&mut self, block: &Bytes, exchange: &mut Exchange<'_>) -> Result<(), Interruption> {
        if self.inspection.reads_content() {
            let owners = owners(exchange);
            return self.inspection.event(block, owners, |document| exchange.outcome.note_reply(document.root())).await;
        }
        if let Ok(text) = str::from_utf8(block) {
            exchange.outcome.note_unread_reply(Event::read(text).data.as_bytes());
        }
        self.inspection.pass(block);
        Ok(())
    }

    fn take_ready(&mut self, exchange: &mut Exchange<'_>) -> Vec<u8> {
        if let Some(masker) = &self.inspection.masker {
            exchange.outcome.redactions.clone_from(masker.tally());
        }
        self.inspection.take_ready()
    }

    async fn finish_stream(&mut self, finish: fn(&mut StreamMasker), exchange: &mut Exchange<'_>) -> Vec<u8> {
        self.step_masker(finish, exchange).await.expect("a permit for no text needs no memory");
        self.take_ready(exchange)
    }
}
