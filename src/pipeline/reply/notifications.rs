//! Inspects the notifications for one webhook as the events of one stream.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, StatusCode, header};

use super::inspected::{Inspected, Piece};
use super::inspection::{Inspection, Owners};
use crate::a2a::json::Document;
use crate::a2a::sse::{Event, Splitter, write_event};
use crate::check::{Caller, Policy};
use crate::observe::{AgentFault, Interruption};
use crate::pipeline::ownership::Recorder;
use crate::rewrite::mask_stream::StreamMasker;
use crate::rewrite::redact::Tally;

pub struct NotificationInspector {
    inspection: Inspection,
    /// Of the notifications that have not been taken out yet.
    media_types: VecDeque<HeaderValue>,
}

impl NotificationInspector {
    pub fn new(recorder: Option<Recorder>, caller: &Caller, policy: &Policy) -> Self {
        let mut inspection = Inspection::new(recorder, Some(caller), policy);
        inspection.begin_events();
        Self { inspection, media_types: VecDeque::new() }
    }

    /// Each notification that this accepts comes out of `take_ready` once, in its order.
    pub async fn push(
        &mut self,
        body: &[u8],
        media_type: HeaderValue,
        owners: Owners<'_>,
        note: impl FnOnce(&Document<'_>),
    ) -> Result<(), Interruption> {
        let json = str::from_utf8(body).ok().map(|text| text.trim_start_matches('\u{feff}'));
        let json = json.filter(|json| json.trim_ascii_start().starts_with('{')).ok_or(AgentFault::Unreadable)?;
        let mut block = Vec::with_capacity(body.len() + 8);
        // In JSON a carriage return is only space, and in an event it would end a line.
        write_event(&[], &json.replace('\r', " "), &mut block);
        self.inspection.event(&block.into(), owners, note).await?;
        self.media_types.push_back(media_type);
        Ok(())
    }

    pub fn step(&mut self, step: fn(&mut StreamMasker)) {
        self.inspection.masker.as_deref_mut().map(step);
    }

    pub fn patience(&self) -> Option<Duration> {
        self.inspection.patience()
    }

    pub fn held_bytes(&self) -> usize {
        self.inspection.held_bytes()
    }

    pub fn holds_much(&self) -> bool {
        self.inspection.holds_much()
    }

    /// Each with its size, and what was masked in all of them.
    pub fn take_ready(&mut self) -> (Vec<(Inspected, usize)>, Tally) {
        let mut splitter = Splitter::default();
        splitter.push(&self.inspection.take_ready());
        let blocks = std::iter::from_fn(|| splitter.next_block());
        let ready = blocks.zip(std::iter::from_fn(|| self.media_types.pop_front())).map(|(block, media_type)| {
            let body = Bytes::copy_from_slice(Event::read(&String::from_utf8_lossy(&block)).data.as_bytes());
            let (headers, size) = (HeaderMap::from_iter([(header::CONTENT_TYPE, media_type)]), body.len());
            (Inspected(Piece::Whole { status: StatusCode::OK, headers, body: Some(body) }), size)
        });
        (ready.collect(), self.inspection.masker.as_deref_mut().map(StreamMasker::take_tally).unwrap_or_default())
    }
}
