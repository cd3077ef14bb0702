//! The only way to a webhook. It takes an `Inspected`, and tries until the webhook has it or time is up.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Request, header};
use tokio::time::sleep;

use super::backlog::Room;
use super::order::Place;
use super::registration::{Registration, gone, is_undecided};
use crate::check::{Policy, webhook};
use crate::observe::{Delivery, Notification, Stop, Undelivered};
use crate::pipeline::guard::Guard;
use crate::pipeline::reply::{Inspected, Piece};
use crate::pipeline::rights::{self, Unmasked};
use crate::refusal::Reason;
use crate::rewrite::headers;

const TOKEN: HeaderName = HeaderName::from_static("x-a2a-notification-token");
const FIRST_WAIT: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(60);

pub struct Exemptions {
    pub unmasked: Unmasked,
    pub sees_all_tasks: bool,
}

impl Exemptions {
    fn have_lapsed(&self, registration: &Registration, policy: &Policy) -> bool {
        let permissions = registration.caller.permissions_under(&policy.config);
        self.unmasked.has_lapsed(permissions, policy)
            || (self.sees_all_tasks && !rights::sees_all_tasks(permissions, &policy.config))
    }
}

pub struct Queued {
    pub inspected: Inspected,
    pub notification: Notification,
    /// Those under which it was inspected.
    pub exemptions: Exemptions,
    pub room: Room,
    pub place: Place,
}

pub async fn deliver(guard: Arc<Guard>, registration: Arc<Registration>, queued: Queued) {
    let Queued { inspected, mut notification, exemptions, room, place } = queued;
    let Piece::Whole { mut headers, body: Some(body), .. } = inspected.into_piece() else { return };
    add_credentials(&mut headers, &registration);
    headers.insert(headers::REQUEST_ID, notification.id.header());
    // By this the guard knows its own delivery, should a proxy lead it back.
    headers.extend(guard.agent.via().try_into().ok().map(|via| (header::VIA, via)));

    let mut wait = FIRST_WAIT;
    loop {
        let once = async {
            place.turn().await;
            let _connection = room.backlog.deliveries.acquire().await;
            attempt(&guard, &registration, &exemptions, &headers, &body).await
        };
        let result = guard.stopped.run_until_cancelled(once).await.unwrap_or(Err(Stop::GuardStopped.into()));
        let policy = guard.current_policy();
        let has_time = notification.arrived.elapsed() + wait <= policy.config.settings.webhooks.retry_time();
        let delivery = match result {
            Ok(status) => Delivery::Delivered(status),
            Err(cause) if has_time && may_pass(&cause) => Delivery::Failed(cause),
            Err(cause) => Delivery::Dropped(cause),
        };
        notification.record(&delivery, &guard.observer, &policy.redactor);
        if !matches!(delivery, Delivery::Failed(_)) {
            return;
        }
        guard.stopped.run_until_cancelled(sleep(wait)).await;
        wait = LONGEST_WAIT.min(2 * wait);
    }
}

fn add_credentials(headers: &mut HeaderMap, registration: &Registration) {
    let webhook = registration.webhook();
    let token = Some(webhook.token.clone()).filter(|token| !token.is_empty());
    for (name, value) in [(TOKEN, token), (header::AUTHORIZATION, webhook.authorization())] {
        if let Some(mut value) = value.and_then(|value| HeaderValue::try_from(value).ok()) {
            value.set_sensitive(true);
            headers.insert(name, value);
        }
    }
}

/// Everything is judged by the settings of this moment.
async fn attempt(
    guard: &Guard,
    registration: &Registration,
    exemptions: &Exemptions,
    headers: &HeaderMap,
    body: &Bytes,
) -> Result<u16, Undelivered> {
    let policy = guard.current_policy();
    registration.check(&policy, &*guard.store).await?;
    webhook::check(&registration.webhook().url, registration.caller.needs_no_token(&policy.config), &policy.config)?;
    if exemptions.have_lapsed(registration, &policy) {
        return Err(gone("the peer has lost an exemption that this notification rests on").into());
    }
    let request = Request::post(registration.url.as_str()).body(body.clone());
    let mut request = request.map_err(|_| Reason::WebhookNotAllowed)?;
    *request.headers_mut() = headers.clone();
    let status = guard.relay.started().targets.send(&registration.url, request).await?;
    if status.is_success() { Ok(status.as_u16()) } else { Err(Undelivered::Status(status.as_u16())) }
}

/// Whether a later attempt could fare better. A redirect, a loop or a refusal of the request would not.
fn may_pass(cause: &Undelivered) -> bool {
    match cause {
        Undelivered::Stop(stop) => stop.refusal().is_some_and(is_undecided),
        Undelivered::Status(status) => matches!(status, 408 | 425 | 429 | 500..=507 | 509..),
        Undelivered::NoAnswer(_) => true,
    }
}
