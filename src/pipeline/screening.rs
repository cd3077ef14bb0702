//! The screening stage: parts that were refused before, then the patterns, and last the classifier.

use super::classifier::Verdict as Answer;
use super::exchange::Exchange;
use super::request::Call;
use crate::a2a::Operation;
use crate::a2a::request::Body;
use crate::capacity::Part;
use crate::check::classifier::Texts;
use crate::check::injection::{self, Verdict};
use crate::check::refused_parts::Digest;
use crate::check::screen::Standing;
use crate::config::classifier::SERVICE_RULE;
use crate::config::screening::Mode;
use crate::refusal::{Reason, Refusal, RuleId};

/// Only computes. Gives the texts that the classifier has yet to pass.
pub fn apply_rules(call: &Call, body: &mut Body, exchange: &mut Exchange<'_>) -> Result<Option<Box<Texts>>, Refusal> {
    let policy = exchange.policy;
    let permissions = policy.permissions_of(call.caller.as_ref());
    if permissions.screening == Mode::Off {
        return Ok(None);
    }
    if permissions.screening != Mode::Observe && call.operation.sends_message() {
        remove_refused_parts(call, body, exchange);
    }
    // A stranger costs no request, and neither does a poll.
    let is_classified = policy.config.settings.screening.service.is_some()
        && call.caller.is_some()
        && (call.operation.sends_message() || call.operation == Operation::Extra)
        && standing(SERVICE_RULE, call, exchange) != Standing::Off;
    let mut texts = is_classified.then(Box::<Texts>::default);
    match injection::screen(body, &policy.screen, permissions, texts.as_deref_mut()) {
        Verdict::Clean => {}
        Verdict::Noted(rule) => judge(rule, Vec::new(), call, exchange)?,
        Verdict::Found(rule, at_fault) => return judge(rule, at_fault, call, exchange).map(|()| None),
        Verdict::Masked(rule, masked) => {
            exchange.findings().rule = Some(rule);
            *body = masked;
        }
    }
    Ok(texts)
}

/// `body_bytes` is what the call holds beside its texts while it waits.
pub async fn classify(
    texts: &Texts,
    body_bytes: usize,
    call: &Call,
    exchange: &mut Exchange<'_>,
) -> Result<(), Refusal> {
    let config = &exchange.policy.config;
    let Some(service) = &config.settings.screening.service else { return Ok(()) };
    exchange.memory.keep(Part::Body, body_bytes + texts.bytes())?;
    let started = std::time::Instant::now();
    let answer = exchange.guard.classifier.judge(texts, service, config).await;
    exchange.outcome.waited_since(started);
    match answer {
        Ok(Answer::Passed) => Ok(()),
        Ok(Answer::Attack(at_fault)) => judge(SERVICE_RULE.into(), at_fault, call, exchange),
        Err(fault) => {
            let refusal = Refusal::from(Reason::ScreeningUnavailable).about(fault.to_string()).retry_after(1);
            if standing(SERVICE_RULE, call, exchange) == Standing::Enforced {
                return exchange.judge(Err(refusal));
            }
            // A classifier whose verdict refuses nothing does not refuse by its silence.
            exchange.findings().observe(refusal);
            Ok(())
        }
    }
}

fn standing(rule: &str, call: &Call, exchange: &Exchange<'_>) -> Standing {
    let permissions = exchange.policy.permissions_of(call.caller.as_ref());
    let at_most = if permissions.screening == Mode::Observe { Standing::Observed } else { Standing::Enforced };
    exchange.policy.screen.standing(rule, &permissions.disabled_rules).max(at_most)
}

/// Refuses the call for a match, unless the rule or the caller is only observed.
fn judge(rule: RuleId, at_fault: Vec<Digest>, call: &Call, exchange: &mut Exchange<'_>) -> Result<(), Refusal> {
    let refusal = Refusal::from(Reason::PromptInjection).about(&*rule);
    if standing(&rule, call, exchange) != Standing::Enforced {
        exchange.findings().rule.get_or_insert(rule);
        exchange.findings().observe(refusal);
        return Ok(());
    }
    if let Some(caller) = &call.caller {
        exchange.guard.refused_parts.remember(caller.account(), at_fault, &rule);
    }
    exchange.findings().rule = Some(rule);
    Err(refusal)
}

/// Without this, a client that repeats its unanswered turns would have every later turn refused.
fn remove_refused_parts(call: &Call, body: &mut Body, exchange: &mut Exchange<'_>) {
    let refused = &exchange.guard.refused_parts;
    let Some(peer) = call.caller.as_ref().map(|caller| caller.account()).filter(|peer| refused.knows(peer)) else {
        return;
    };
    let screening = &exchange.policy.config.settings.screening;
    // A reload may have cured a false alarm.
    let still_refuses =
        |rule: RuleId| screening.has_rule(&rule) && standing(&rule, call, exchange) == Standing::Enforced;
    if let Some((rest, count)) = body.without_parts(|text| refused.rule_of(&peer, text).is_some_and(still_refuses)) {
        *body = rest;
        exchange.findings().removed_parts = count;
    }
}
