//! Relays an event stream, event by event. Nothing more is read while the caller has not taken the last.

use std::time::Instant;

use http::HeaderValue;

use super::agent::AgentReply;
use super::exchange::Exchange;
use super::ledger::Learner;
use crate::a2a::reply::{self, Payload};
use crate::a2a::sse::{Event, Splitter};
use crate::check::Admitted;
use crate::observe::{AgentFault, Raised, Verdict};
use crate::rewrite::headers;
use crate::rewrite::mask_stream::StreamMasker;

struct Inspector<'i> {
    learner: Option<Learner<'i>>,
    masker: Option<StreamMasker>,
    /// Inspected, and ready for the caller.
    passed: Vec<u8>,
}

impl Inspector<'_> {
    async fn inspect(&mut self, block: &bytes::Bytes) -> Result<(), Verdict> {
        if self.learner.is_none() && self.masker.is_none() {
            self.passed.extend_from_slice(block);
            return Ok(());
        }
        let event = Event::read(str::from_utf8(block).map_err(|_| AgentFault::Unreadable)?);
        let document = reply::parse(event.data.as_bytes()).map_err(|_| AgentFault::Unreadable)?;
        if let Some((learner, document)) = self.learner.as_mut().zip(document.as_ref()) {
            learner.learn(Payload::of(document.root()).ids()).await?;
        }
        match &mut self.masker {
            Some(masker) => {
                masker.push(block, &event, document.as_ref());
                self.passed.append(&mut masker.take_ready());
            }
            None => self.passed.extend_from_slice(block),
        }
        Ok(())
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

        let masker = self.redacts_for(admitted).then(|| StreamMasker::new(policy.redactor.clone()));
        let mut inspector =
            Inspector { learner: Learner::new(&*proxy.store, admitted, policy), masker, passed: Vec::new() };
        let ending = self.relay_events(&mut reply, &mut inspector).await;
        let mut last = inspector.passed;
        if let Some(mut masker) = inspector.masker {
            masker.finish();
            last.append(&mut masker.take_ready());
            self.outcome.redactions = masker.tally().clone();
        }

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
            let held = splitter.pending_bytes() + inspector.masker.as_ref().map_or(0, StreamMasker::held_bytes);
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
            charge.set(splitter.pending_bytes() + inspector.masker.as_ref().map_or(0, StreamMasker::held_bytes))?;
        }
        // An agent that ends a stream by closing may leave out the last blank line. Half an event is a break.
        let rest = splitter.take_rest();
        if !rest.is_empty() {
            inspector.inspect(&[&rest[..], b"\n\n"].concat().into()).await.map_err(|verdict| match verdict {
                Verdict::AgentFailed(_) => AgentFault::Broken.into(),
                verdict => verdict,
            })?;
        }
        Ok(())
    }
}
