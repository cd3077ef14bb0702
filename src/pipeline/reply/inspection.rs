//! The checks on what the agent says: ownership and redaction. They are the same for a caller and for a webhook.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use crate::a2a::json::{Document, Value};
use crate::a2a::sse::Event;
use crate::a2a::{Operation, reply};
use crate::capacity::INLINE_BYTES;
use crate::check::{Caller, Policy};
use crate::observe::{AgentFault, Interruption};
use crate::pipeline::ownership::Recorder;
use crate::refusal::Refusal;
use crate::rewrite::mask_stream::StreamMasker;
use crate::rewrite::redact::Redactor;
use crate::rewrite::relay_secret;
use crate::store::Store;

/// What ownership is judged by. A reload can change it in the middle of a stream.
#[derive(Clone, Copy)]
pub struct Owners<'s> {
    pub store: &'s dyn Store,
    pub sees_all_tasks: bool,
}

pub(super) struct Inspection {
    recorder: Option<Recorder>,
    /// `None` if this caller sees secrets.
    pub redactor: Option<Arc<Redactor>>,
    /// Set once events begin.
    pub masker: Option<Box<StreamMasker>>,
    /// Events that need no masking, and are ready.
    passed: Vec<u8>,
    /// No peer is exempt from this.
    hides_relay_secrets: bool,
}

impl Inspection {
    pub fn new(recorder: Option<Recorder>, caller: Option<&Caller>, policy: &Policy) -> Self {
        Self {
            recorder,
            redactor: policy.redactor_for(policy.permissions_of(caller)).cloned(),
            masker: None,
            passed: Vec::new(),
            hides_relay_secrets: policy.config.settings.webhooks.relay,
        }
    }

    pub fn reads_content(&self) -> bool {
        self.recorder.is_some() || self.redactor.is_some()
    }

    pub async fn record(&mut self, root: Value<'_>, owners: Owners<'_>) -> Result<(), Refusal> {
        match &mut self.recorder {
            Some(recorder) => recorder.record(root, owners.sees_all_tasks, owners.store).await,
            None => Ok(()),
        }
    }

    /// Says whether `reply` has changed. The agent keeps its configurations when the relay is turned off.
    pub fn hide_relay_secrets(&self, reply: &mut [u8], operation: Operation) -> bool {
        (self.hides_relay_secrets || operation.is_push_config()) && relay_secret::hide(reply)
    }

    pub fn begin_events(&mut self) {
        self.masker = self.redactor.clone().map(|redactor| Box::new(StreamMasker::new(redactor)));
    }

    /// `note` is shown the event's JSON before it is judged.
    pub async fn event(
        &mut self,
        block: &Bytes,
        owners: Owners<'_>,
        note: impl FnOnce(&Document<'_>),
    ) -> Result<(), Interruption> {
        let event = Event::read(str::from_utf8(block).map_err(|_| AgentFault::Unreadable)?);
        let document = reply::parse(event.data.as_bytes()).map_err(|_| AgentFault::Unreadable)?;
        if let Some(document) = &document {
            note(document);
            self.record(document.root(), owners).await?;
        }
        match &mut self.masker {
            Some(masker) => masker.push(block, &event, document.as_ref()),
            None => self.pass(block),
        }
        Ok(())
    }

    /// For an event that no check reads.
    pub fn pass(&mut self, block: &[u8]) {
        self.passed.extend_from_slice(block);
    }

    /// How long after the last event the short wait ends, if that could release something.
    pub fn patience(&self) -> Option<Duration> {
        self.masker.as_ref()?.patience()
    }

    pub fn held_bytes(&self) -> usize {
        self.passed.len() + self.masker.as_ref().map_or(0, |masker| masker.held_bytes())
    }

    /// A small event, or none, can release many that are held.
    pub fn holds_much(&self) -> bool {
        self.masker.as_ref().is_some_and(|masker| masker.held_event_bytes() > 4 * INLINE_BYTES)
    }

    pub fn take_ready(&mut self) -> Vec<u8> {
        let mut ready = match &mut self.masker {
            Some(masker) => masker.take_ready(),
            None => std::mem::take(&mut self.passed),
        };
        if self.hides_relay_secrets {
            relay_secret::hide(&mut ready);
        }
        ready
    }
}
