//! A request from the agent to a relay URL. The URL's secret is its only credential.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Instant;

use http::Method;
use percent_encoding::percent_decode_str;

use super::queue::{self, Arrival};
use super::registration::{Registration, gone, is_undecided};
use crate::a2a::Dialect;
use crate::check::{Head, MediaType, framing};
use crate::observe::{Delivery, Notification, Served, Stop};
use crate::pipeline::exchange::Exchange;
use crate::pipeline::reply::Inspected;
use crate::refusal::{Reason, Refusal};
use crate::rewrite::relay_secret::{self, MARK, RelaySecret};

/// Such a request must not reach the stages that log a path, whatever else is wrong with it.
pub fn is_for_the_relay(head: &Head) -> bool {
    relay_secret::shows_in(&Cow::from(percent_decode_str(&head.target)))
}

/// Answers once the notification is inspected. No agent waits for the webhook.
pub async fn notification(head: Head, exchange: &mut Exchange<'_>) -> Result<Served, Stop> {
    exchange.findings().envelope.dialect = Dialect::REST;
    exchange.outcome.note_request(&head, &format!("/{MARK}*"));
    check_head(&head, exchange)?;
    let registration = find(&head, exchange).await?;
    exchange.memory.assign(registration.caller.account());
    // From here on the notification has records of its own.
    exchange.outcome.discard();
    let id = exchange.outcome.id;
    let notification = || Notification {
        id,
        arrived: Instant::now(),
        peer: registration.caller.identity.clone(),
        origin: registration.origin.clone(),
        details: Default::default(),
        redactions: Default::default(),
    };
    let arrival = read(&head, &registration, notification(), exchange).await.inspect_err(|stop| {
        let delivery = Delivery::Dropped(stop.clone().into());
        notification().record(&delivery, &exchange.guard.observer, &exchange.policy.redactor);
    })?;
    queue::hand_in(exchange.guard, registration, arrival).await?;
    exchange.write(Inspected::accepted()).await?;
    Ok(Served::Answered)
}

fn check_head(head: &Head, exchange: &Exchange<'_>) -> Result<(), Refusal> {
    let remote = exchange.remote;
    framing::check(head)?;
    framing::check_loop(&head.headers, exchange.guard.agent.via())?;
    // An agent on this machine has no reason to trust the listener's certificate, and no need to.
    let is_local = remote.address.is_loopback() || remote.address == remote.local.ip().to_canonical();
    if exchange.policy.tls.is_some() && !remote.is_tls && !is_local {
        return Err(
            Refusal::malformed("This port speaks TLS. Use https://.").fixed_by("use https:// in webhooks.relay_url")
        );
    }
    if head.method != Method::POST {
        return Err(Refusal::from(Reason::RouteUnknown).fixed_by("the agent must POST its notifications"));
    }
    Ok(())
}

async fn find(head: &Head, exchange: &Exchange<'_>) -> Result<Arc<Registration>, Refusal> {
    let unknown = || gone("no push configuration has this relay URL");
    let secret = RelaySecret::find(&head.target).ok_or_else(unknown)?;
    if let Some(registration) = queue::registration(exchange.guard, &secret.name()) {
        return Ok(registration);
    }
    let mut loaded = Registration::load(&[secret], &*exchange.guard.store, &exchange.policy.config).await?;
    loaded.pop().flatten().map(Arc::new).ok_or_else(unknown)
}

async fn read(
    head: &Head,
    registration: &Registration,
    notification: Notification,
    exchange: &mut Exchange<'_>,
) -> Result<Arrival, Stop> {
    // The agent will not send it again, and the delivery checks once more.
    if let Err(refusal) = registration.check(exchange.policy, &*exchange.guard.store).await
        && !is_undecided(&refusal)
    {
        return Err(refusal.into());
    }
    let media_type = MediaType::of(&head.headers);
    media_type.check_encoding(&head.headers)?;
    let body = exchange.read_body(exchange.policy.limits().reply_bytes.get() as usize, true).await;
    let body = body.map_err(|stop| match stop {
        Stop::Refused(refusal) if refusal.reason == Reason::BodyTooLarge => {
            refusal.fixed_by("raise limits.reply_bytes").into()
        }
        stop => stop,
    })?;
    Ok(Arrival { body, media_type: media_type.for_agent(true).ok_or(Reason::ContentType)?, notification })
}
