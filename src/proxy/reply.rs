//! Sends an admitted call to the agent, and passes its reply on once it has been inspected.

use std::sync::atomic::Ordering;

use bytes::Bytes;
use http::{HeaderMap, Method, Request, StatusCode, header};

use super::agent::AgentReply;
use super::budget::Charge;
use super::exchange::Exchange;
use super::ledger::Learner;
use crate::a2a::reply::{self, Payload};
use crate::a2a::{Binding, Dialect, Operation, Version};
use crate::check::Admitted;
use crate::observe::{AgentFault, Verdict};
use crate::refusal::{Reason, Refusal};
use crate::rewrite::mask::Masker;
use crate::rewrite::{card, headers};

/// A reply that has been read whole.
pub struct Whole {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    pub charge: Charge,
}

impl Whole {
    pub fn replace_body(&mut self, body: String) {
        headers::forget_body(&mut self.headers);
        self.body = body.into_bytes();
    }
}

impl Exchange<'_> {
    pub(super) async fn forward(&mut self, mut admitted: Admitted, charge: Charge) -> Result<(), Verdict> {
        let body = admitted.take_body();
        let whole = if let Some(listing) = admitted.listing() {
            drop(body);
            Box::pin(self.list_tasks(&admitted, listing)).await?
        } else {
            let reply = self.send(&admitted, admitted.target(), body).await?;
            drop(charge);
            let (operation, is_head) = (admitted.operation(), admitted.agent_method() == Method::HEAD);
            if operation == Operation::Health && admitted.caller().is_none() {
                return self.reply(reply.head().status, HeaderMap::new(), Some(b"")).await;
            }
            if is_head {
                return self.reply(reply.head().status, self.reply_headers(&admitted, &reply), None).await;
            }
            if headers::is_event_stream(&reply.head().headers) && !operation.returns_card() {
                return Box::pin(self.relay_stream(&admitted, reply)).await;
            }
            self.read_whole(&admitted, reply).await?
        };
        self.inspect_and_reply(&admitted, whole).await
    }

    pub(super) async fn send(&mut self, admitted: &Admitted, target: &str, body: Bytes) -> Result<AgentReply, Verdict> {
        let proxy = self.proxy;
        let mut headers = admitted.agent_headers(body.len(), &self.policy.config);
        headers.append(header::VIA, proxy.via.clone());
        headers.insert(headers::REQUEST_ID, self.outcome.id.header());
        let mut request = Request::new(body);
        *request.uri_mut() = target.try_into().map_err(|_| Refusal::from(Reason::MalformedRequest))?;
        (*request.method_mut(), *request.headers_mut()) = (admitted.agent_method(), headers);

        let reply = self.await_agent(proxy.agent.send(request)).await?;
        let head = reply.head();
        if head.status == StatusCode::UNAUTHORIZED && self.policy.config.credentials.token_mode {
            proxy.observer.log.say("agent_401", |skipped| {
                let fix = "a caller's token stops at the guard; give the agent its own with agent.token or peers.NAME.agent_token";
                tracing::warn!(fix, skipped, "the agent answered 401");
            });
        }
        if !headers::is_plain(&head.headers) {
            return Err(AgentFault::Unreadable.into());
        }
        Ok(reply)
    }

    pub(super) fn reply_headers(&self, admitted: &Admitted, reply: &AgentReply) -> HeaderMap {
        let head = reply.head();
        let mut headers = headers::from_agent(&head.headers);
        // In a loop the agent is this guard, and the caller should learn its reason.
        if let Some(reason) = head.headers.get(headers::REFUSAL).filter(|reason| *reason == Reason::ProxyLoop.label()) {
            headers.insert(headers::REFUSAL, reason.clone());
        }
        for name in [header::LOCATION, header::CONTENT_LOCATION] {
            let link =
                headers.get(&name).and_then(|link| admitted.front(&self.policy.config).link(link.to_str().ok()?));
            if let Some(link) = link.and_then(|link| link.try_into().ok()) {
                headers.insert(name, link);
            }
        }
        headers
    }

    pub(super) async fn read_whole(&mut self, admitted: &Admitted, mut reply: AgentReply) -> Result<Whole, Verdict> {
        let (limits, headers) = (self.policy.limits(), self.reply_headers(admitted, &reply));
        let mut whole =
            Whole { status: reply.head().status, headers, body: Vec::new(), charge: self.proxy.budget.charge(limits) };
        while !reply.is_done() {
            let Some(chunk) = self.await_agent(reply.next_chunk()).await? else { break };
            if whole.body.len() + chunk.len() > limits.reply_bytes.get() as usize {
                return Err(AgentFault::TooLarge.into());
            }
            whole.charge.set(whole.body.len() + chunk.len())?;
            whole.body.extend_from_slice(chunk);
        }
        self.proxy.agent.recycle(reply).await;
        Ok(whole)
    }

    pub(super) fn redacts_for(&self, admitted: &Admitted) -> bool {
        let is_exempt = admitted.caller().is_some_and(|caller| caller.peer.settings.sees_secrets);
        self.policy.config.settings.redaction.enabled && !is_exempt
    }

    async fn inspect_and_reply(&mut self, admitted: &Admitted, mut whole: Whole) -> Result<(), Verdict> {
        let learner = Learner::new(&*self.proxy.store, admitted, self.policy);
        let redacts = self.redacts_for(admitted);
        let mut masked = None;
        if redacts || learner.is_some() {
            let document = reply::parse(&whole.body).map_err(|_| AgentFault::Unreadable)?;
            if let Some((mut learner, document)) = learner.zip(document.as_ref()) {
                learner.learn(Payload::of(document.root()).ids()).await?;
            }
            let mut masker = Masker::new(self.policy.redactor.clone());
            masked = match document {
                _ if !redacts => None,
                Some(document) => masker.reply(&document),
                None => masker.text(&String::from_utf8_lossy(&whole.body)),
            };
            self.outcome.redactions = masker.tally().clone();
        }
        let was_masked = masked.map(|masked| whole.replace_body(masked)).is_some();
        if admitted.operation().returns_card() && whole.status.is_success() {
            self.rewrite_card(admitted, &mut whole, was_masked);
        }
        self.reply(whole.status, whole.headers, Some(&whole.body)).await
    }

    fn rewrite_card(&self, admitted: &Admitted, whole: &mut Whole, was_masked: bool) {
        let config = &self.policy.config;
        let is_old_rest = admitted.operation() == Operation::ExtendedCard
            && self.outcome.findings.envelope.dialect == Dialect { binding: Binding::Rest, version: Version::V03 };
        let circumstances = card::Circumstances { was_redacted: was_masked, is_old_rest };
        if let Some(card) = card::rewrite(&whole.body, circumstances, admitted.front(config), config) {
            whole.replace_body(card.text);
            whole.headers.extend(headers::etag_of(&whole.body).map(|etag| (header::ETAG, etag)));
            if card.lost_signatures && !self.proxy.warned_of_signatures.swap(true, Ordering::Relaxed) {
                self.proxy.observer.log.say("signatures", |_| {
                    let fix = "have the agent sign a card that already names the guard's URL and its bearer scheme";
                    tracing::warn!(fix, "the card had to be changed, so its signatures are removed");
                });
            }
        }
        if self.downstream.head().method != Method::POST
            && headers::is_cached(admitted.caller_headers(), &whole.headers)
        {
            whole.status = StatusCode::NOT_MODIFIED;
        }
    }
}
