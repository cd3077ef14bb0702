//! Relays an event stream, event by event. Nothing more is read while the caller has not taken the last.

use std::time::Instant;

use http::HeaderValue;

use super::agent::AgentReply;
use super::exchange::Exchange;
use super::ledger::Learner;
use crate::a2a::reply::{self, Payload};
use crate::a2a::sse::{Event, Splitter, write_event};
use crate::check::Admitted;
use crate::observe::{AgentFault, Raised, Verdict};
use crate::rewrite::headers;
use crate::rewrite::mask::Masker;
use crate::rewrite::redact::Tally;

struct Inspector<'i> {
    learner: Option<Learner<'i>>,
    masker: Option<Masker<'i>>,
    /// Inspected, and ready for the caller.
    passed: Vec<u8>,
}

impl Inspector<'_> {
    async fn inspect(&mut self, block: &[u8]) -> Result<(), Verdict> {
        if self.learner.is_none() && self.masker.is_none() {
            self.passed.extend_from_slice(block);
            return Ok(());
        }
        let event = Event::read(str::from_utf8(block).map_err(|_| AgentFault::Unreadable)?);
        let document = reply::parse(event.data.as_bytes()).map_err(|_| AgentFault::Unreadable)?;
        if let Some((learner, document)) = self.learner.as_mut().zip(document.as_ref()) {
            learner.learn(Payload::of(document.root()).ids()).await?;
        }
        let (mut data, mut other_lines) = (None, None);
        if let Some(masker) = &mut self.masker {
            data = match &document {
                Some(document) => masker.event(document),
                None => masker.text(&event.data),
            };
            other_lines = masker.text(&event.other_lines.join("\n"));
        }
        self.pass_released();
        if data.is_none() && other_lines.is_none() {
            self.passed.extend_from_slice(block);
        } else {
            let other_lines = other_lines.as_ref().map_or(event.other_lines, |lines| lines.lines().collect());
            write_event(&other_lines, data.as_deref().unwrap_or(&event.data), &mut self.passed);
        }
        Ok(())
    }

    fn pass_released(&mut self) {
        for data in self.masker.iter_mut().flat_map(Masker::take_released) {
            write_event(&[], &data, &mut self.passed);
        }
    }

    fn release_all(&mut self) {
        self.masker.iter_mut().for_each(Masker::release_all);
        self.pass_released();
    }
}

impl Exchange<'_> {
    pub(super) async fn relay_stream(&mut self, admitted: &Admitted, mut reply: AgentReply) -> Result<(), Verdict> {
        let (proxy, policy) = (self.proxy, self.policy);
        let _open = Raised::new(&proxy.observer.metrics.open_streams);
        let (status, mut headers) = (reply.head().status, self.reply_headers(admitted, &reply));
        headers::forget_body(&mut headers);
        // Tells an nginx in front not to gather the events.
        headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
        self.stamp(status, &mut headers);
        self.downstream.start_stream(status, headers).await?;

        let mut tally = Tally::default();
        let masker = self.redacts_for(admitted).then(|| Masker::new(&policy.redactor, &mut tally));
        let mut inspector =
            Inspector { learner: Learner::new(&*proxy.store, admitted, policy), masker, passed: Vec::new() };
        let ending = self.relay_events(&mut reply, &mut inspector).await;
        inspector.release_all();
        let mut last = inspector.passed;
        self.outcome.redactions = tally;

        if let Err(verdict) = ending {
            drop(reply);
            // With an error event and without the last chunk, a broken stream cannot pass for a finished one.
            if let Some(fault) = verdict.fault() {
                last.extend_from_slice(fault.event(&self.outcome.findings.envelope).as_bytes());
                let _ = self.downstream.write(&last).await;
            }
            return Err(verdict);
        }
        proxy.agent.recycle(reply).await;
        self.downstream.write(&last).await?;
        self.downstream.finish().await
    }

    async fn relay_events(&mut self, reply: &mut AgentReply, inspector: &mut Inspector<'_>) -> Result<(), Verdict> {
        let limits = self.policy.limits();
        let (mut splitter, mut charge) = (Splitter::default(), self.proxy.budget.charge(limits));
        while let Some(chunk) = self.await_agent(reply.next_chunk()).await? {
            splitter.push(chunk);
            let held = splitter.pending_bytes() + inspector.masker.as_ref().map_or(0, Masker::held_bytes);
            charge.set(held)?;
            while let Some(block) = splitter.next_block() {
                if block.len() > limits.reply_bytes.get() as usize {
                    return Err(AgentFault::TooLarge.into());
                }
                inspector.inspect(&block).await?;
            }
            if splitter.pending_bytes() > limits.reply_bytes.get() as usize {
                return Err(AgentFault::TooLarge.into());
            }
            let since = Instant::now();
            self.downstream.write(&std::mem::take(&mut inspector.passed)).await?;
            self.outcome.waited_since(since);
            charge.set(splitter.pending_bytes() + inspector.masker.as_ref().map_or(0, Masker::held_bytes))?;
        }
        // An agent that ends a stream by closing may leave out the last blank line. Half an event is a break.
        let rest = splitter.take_rest();
        if !rest.is_empty() {
            inspector.inspect(&[&rest[..], b"\n\n"].concat()).await.map_err(|verdict| match verdict {
                Verdict::AgentFailed(_) => AgentFault::Broken.into(),
                verdict => verdict,
            })?;
        }
        Ok(())
    }
}
