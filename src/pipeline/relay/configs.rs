//! Push configurations on their way: to the agent with the relay's URL, and back with the caller's own.

use http::HeaderValue;

use super::registration::{ConfigName, Registration};
use crate::a2a::json::{Edits, Members};
use crate::a2a::push::{self, Webhook};
use crate::a2a::request::Body;
use crate::a2a::{Operation, reply};
use crate::pipeline::exchange::Exchange;
use crate::pipeline::request::Call;
use crate::refusal::{Reason, Refusal};
use crate::rewrite::redact::{Redactor, Tally};
use crate::rewrite::relay_secret::RelaySecret;
use crate::store::Store;

/// Of the URL, the id, the token and the credentials together. The store keeps them.
const MAX_WEBHOOK_BYTES: usize = 8 << 10;

/// What a call changes in the store, if it is admitted.
pub enum Change {
    Register(Box<Registration>),
    Delete(ConfigName),
}

impl Change {
    /// A delete holds even if the agent then fails it: the caller wants no more notifications.
    pub async fn apply(&self, call: &Call, store: &dyn Store) -> Result<(), Refusal> {
        match (self, &call.caller) {
            (Self::Register(registration), _) => registration.save(call.references.task.as_deref(), store).await,
            (Self::Delete(name), Some(caller)) => Ok(name.delete(caller.owner(), store).await?),
            (Self::Delete(_), None) => Ok(()),
        }
    }
}

/// Puts a relay URL in the place of the webhook in `body`.
pub fn divert(call: &Call, body: &mut Body, exchange: &Exchange<'_>) -> Result<Option<Change>, Refusal> {
    let (relay, settings) = (&exchange.guard.relay, &exchange.policy.config.settings);
    let is_delete = call.operation == Operation::DeletePushConfig;
    if !settings.webhooks.relay || (call.references.webhooks.is_empty() && !is_delete) {
        return Ok(None);
    }
    let document = reply::parse(body.bytes()).ok().flatten();
    let params = document.as_ref().and_then(|document| push::params(document.root(), call.dialect.binding));
    if let Some(task) = call.references.task.as_ref().filter(|_| is_delete && call.references.webhooks.is_empty()) {
        let id = push::named_config(&call.head.target, params);
        return Ok(Some(Change::Delete(ConfigName::new(task, id.as_deref()))));
    }

    let one_webhook = || Refusal::invalid_params("Give one webhook, in a message or in a new push configuration.");
    let (document, params) = document.as_ref().zip(params).filter(|_| !is_delete).ok_or_else(one_webhook)?;
    let configs = push::configs(params);
    let config = configs.first().ok_or_else(one_webhook)?;
    if call.references.webhooks.iter().any(|url| *url != config.url) {
        return Err(one_webhook());
    }
    let (webhook, id) = (config.webhook(), config.id.as_deref().map(str::to_owned));
    check_sendable(&webhook, id.as_deref())?;
    let (secret, awaits_task) = (RelaySecret::random(), call.references.task.is_none());
    let caller = call.caller.as_ref().ok_or(Reason::WebhookNotAllowed)?;
    let registration = Registration::new(&secret, caller, call.operation, webhook, id, awaits_task);
    let registration = registration.ok_or(Reason::WebhookNotAllowed)?;
    relay.started().targets.check(&registration.url)?;

    let mut edits = Edits::default();
    edits.replace(params, push::with_webhook(params, &Webhook::at(secret.url(&relay.base_url(settings)))));
    *body = document.edited(edits).ok_or_else(one_webhook)?.into();
    Ok(Some(Change::Register(Box::new(registration))))
}

fn check_sendable(webhook: &Webhook, id: Option<&str>) -> Result<(), Refusal> {
    let texts = [&webhook.url, &webhook.token, &webhook.credentials].into_iter().chain(&webhook.schemes);
    if texts.map(|text| text.len() + 3).sum::<usize>() + id.map_or(0, str::len) > MAX_WEBHOOK_BYTES {
        return Err(Refusal::invalid_params("The webhook's URL, id, token and credentials are over 8 KiB together."));
    }
    let is_header = |text: &str| text.is_ascii() && HeaderValue::from_str(text).is_ok();
    if !is_header(&webhook.token) || !webhook.authorization().is_none_or(|value| is_header(&value)) {
        return Err(Refusal::invalid_params("A webhook's token and credentials go in headers. Use printable ASCII."));
    }
    Ok(())
}

/// The webhooks that a reply's relay URLs stand for, in the order of its configurations.
pub struct OwnWebhooks(Vec<(usize, Webhook)>);

impl OwnWebhooks {
    /// It also works with the relay off, since the agent keeps the URLs that it was given.
    pub async fn of(
        body: &[u8],
        call: &Call,
        redactor: Option<&Redactor>,
        exchange: &Exchange<'_>,
    ) -> Result<Self, Refusal> {
        let (store, mut webhooks) = (&*exchange.guard.store, Vec::new());
        let Ok(Some(document)) = reply::parse(body) else { return Ok(Self(webhooks)) };
        let configs = push::configs_in_reply(document.root());
        let relayed = configs.iter().enumerate().filter_map(|(at, config)| Some((at, RelaySecret::find(&config.url)?)));
        let (places, secrets): (Vec<usize>, Vec<RelaySecret>) = relayed.unzip();
        let registrations = Registration::load(&secrets, store, &exchange.policy.config).await?;
        for (place, registration) in places.into_iter().zip(registrations) {
            let Some(registration) = registration else { continue };
            if let Some(task) = &call.references.task {
                registration.learn_id(task, configs[place].id.as_deref(), store).await?;
            }
            let own = registration.webhook();
            let is_owner = call.caller.as_ref().is_some_and(|caller| caller.owner() == registration.owner());
            // A peer that may see another's task has no claim to that peer's credentials.
            let shown = match redactor {
                _ if is_owner => own.clone(),
                Some(redactor) => Webhook::at(redactor.redact(&own.url, &mut Tally::default()).into_owned()),
                None => Webhook::at(own.url.clone()),
            };
            webhooks.push((place, shown));
        }
        Ok(Self(webhooks))
    }

    /// For the same reply after redaction, which must not mask what is the caller's own.
    pub fn restore(&self, body: &[u8], call: &Call) -> Option<String> {
        let document = reply::parse(body).ok()??;
        let (configs, mut edits) = (push::configs_in_reply(document.root()), Edits::default());
        for (place, webhook) in &self.0 {
            let holder = configs.get(*place)?.holder;
            let mut members = Members::of(Some(holder));
            webhook.write(&mut members, call.dialect.version);
            edits.replace(holder, members.to_json());
        }
        document.edited(edits)
    }
}
