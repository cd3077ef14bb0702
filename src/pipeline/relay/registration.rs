//! What the store keeps for one relay URL, and whether it may still be delivered to.
//!
//! No record ever changes, so guards of a fleet cannot overwrite one another. A delete adds a numbered tombstone to
//! the configuration's name, and a registration is bound to the tombstone that will end it.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::a2a::Operation;
use crate::a2a::json::quote;
use crate::a2a::push::Webhook;
use crate::check::{Caller, Policy, StoredCaller};
use crate::config::{Config, Origin};
use crate::pipeline::ownership::standard_id;
use crate::refusal::{Reason, Refusal};
use crate::rewrite::relay_secret::RelaySecret;
use crate::store::{Key, Store, Unavailable};

/// Stands before each sealed record.
const FORMAT_VERSION: &str = "1:";
/// How often one id of one task can be deleted and set again.
const TOMBSTONES: usize = 64;
const TOMBSTONE: &str = "deleted";
const LOOKUPS_AT_ONCE: usize = 256;

/// A stored format.
#[derive(Serialize, Deserialize)]
pub struct Sealed {
    caller: StoredCaller,
    owner: Arc<str>,
    /// The label of the call that gave the webhook.
    operation: String,
    webhook: Webhook,
    /// The configuration's id, if the caller chose it.
    id: Option<String>,
    /// The call named no task, so the agent began one.
    awaits_task: bool,
}

/// Who says what a configuration is called.
#[derive(Clone, Copy)]
pub enum Source {
    Caller,
    /// It may make up an id.
    Agent,
}

/// A configuration's task and id, as a digest.
pub struct ConfigName(String);

impl ConfigName {
    /// Python and Java give a configuration with no id that of its task.
    pub fn new(task: &str, id: Option<&str>) -> Self {
        let name = format!("{}{}", quote(&standard_id(task)), quote(&standard_id(id.unwrap_or(task))));
        Self(hex::encode(&aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, name.as_bytes()).as_ref()[..16]))
    }

    fn tombstone(&self, number: usize) -> String {
        format!("{} {number}", self.0)
    }

    /// `None` if all are used.
    async fn next_tombstone(&self, store: &dyn Store) -> Result<Option<String>, Unavailable> {
        let keys: Vec<Key> = (0..TOMBSTONES).map(|number| Key::push_tombstone(&self.tombstone(number))).collect();
        let next = store.lookup(&keys).await?.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        Ok((next < TOMBSTONES).then(|| self.tombstone(next)))
    }

    /// Ends every registration that has this name now.
    pub async fn delete(&self, owner: &Arc<str>, store: &dyn Store) -> Result<(), Unavailable> {
        let Some(next) = self.next_tombstone(store).await? else { return Ok(()) };
        claim_for(owner, vec![(Key::push_tombstone(&next), TOMBSTONE.into())], store).await
    }
}

/// The first record says whose share of the store the others take.
async fn claim_for(owner: &Arc<str>, mut records: Vec<(Key, Arc<str>)>, store: &dyn Store) -> Result<(), Unavailable> {
    records.insert(0, (Key::push_owner(owner), owner.clone()));
    store.claim(&records).await.map(drop)
}

pub fn gone(cause: &'static str) -> Refusal {
    Refusal::from(Reason::RouteUnknown)
        .saying("This push configuration is unknown, deleted or expired. Send no more to it.")
        .fixed_by("none, unless the peer wants notifications; then it must set the configuration again")
        .about(cause)
}

pub struct Registration {
    pub name: String,
    pub caller: Caller,
    pub operation: Operation,
    pub url: Url,
    pub origin: Arc<str>,
    sealed: Sealed,
    record: Arc<str>,
}

impl Registration {
    pub fn new(
        secret: &RelaySecret,
        caller: &Caller,
        operation: Operation,
        webhook: Webhook,
        id: Option<String>,
        awaits_task: bool,
    ) -> Option<Self> {
        let (stored, owner) = (StoredCaller::of(caller), caller.owner().clone());
        let sealed = Sealed { caller: stored, owner, operation: operation.label().into(), webhook, id, awaits_task };
        let record = format!("{FORMAT_VERSION}{}", secret.seal(serde_json::to_vec(&sealed).ok()?)?);
        Self::of(secret, caller.clone(), sealed, record.into())
    }

    fn of(secret: &RelaySecret, caller: Caller, sealed: Sealed, record: Arc<str>) -> Option<Self> {
        let operation = Operation::ALL.into_iter().find(|operation| operation.label() == sealed.operation)?;
        let url = Url::parse(&sealed.webhook.url).ok()?;
        Some(Self { name: secret.name(), caller, operation, origin: Origin::of(&url).0.into(), url, sealed, record })
    }

    /// One answer for each secret.
    pub async fn load(
        secrets: &[RelaySecret],
        store: &dyn Store,
        config: &Config,
    ) -> Result<Vec<Option<Self>>, Unavailable> {
        let open = |secret: &RelaySecret, record: Arc<str>| {
            let sealed: Sealed = serde_json::from_slice(&secret.open(record.strip_prefix(FORMAT_VERSION)?)?).ok()?;
            Self::of(secret, sealed.caller.restore(config)?, sealed, record)
        };
        let mut all = Vec::new();
        for secrets in secrets.chunks(LOOKUPS_AT_ONCE) {
            let keys: Vec<Key> = secrets.iter().map(|secret| Key::push_registration(&secret.name())).collect();
            let records = store.lookup(&keys).await?;
            all.extend(secrets.iter().zip(records).map(|(secret, record)| open(secret, record?)));
        }
        Ok(all)
    }

    pub fn webhook(&self) -> &Webhook {
        &self.sealed.webhook
    }

    pub fn owner(&self) -> &Arc<str> {
        &self.sealed.owner
    }

    /// About the memory that it holds.
    pub fn bytes(&self) -> usize {
        3 * self.record.len()
    }

    /// With the permissions that `config` gives it.
    pub fn caller_under(&self, config: &Config) -> Caller {
        self.sealed.caller.restore(config).unwrap_or_else(|| self.caller.clone())
    }

    pub async fn save(&self, task: Option<&str>, store: &dyn Store) -> Result<(), Refusal> {
        store.check_room(self.owner()).await?;
        let mut records = vec![(Key::push_registration(&self.name), self.record.clone())];
        if let Some(task) = task {
            let tombstone = self.own_name(task).next_tombstone(store).await?.ok_or_else(|| {
                Refusal::invalid_params("This push configuration was deleted too often. Give it another id.")
            })?;
            records.push((self.binding(Source::Caller), tombstone.into()));
        }
        Ok(claim_for(self.owner(), records, store).await?)
    }

    fn own_name(&self, task: &str) -> ConfigName {
        ConfigName::new(task, self.sealed.id.as_deref())
    }

    /// The same for each registration of one configuration with one webhook.
    pub fn destination(&self, task: &str) -> String {
        let destination = format!("{} {} {}", self.own_name(task).0, self.url, self.owner());
        hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, destination.as_bytes()))
    }

    fn binding(&self, source: Source) -> Key {
        Key::push_binding(&format!("{} {}", self.name, source as u8))
    }

    /// For the task in a first notification. It is as old as this registration, so any delete came later.
    pub async fn learn_task(&self, task: &str, store: &dyn Store) -> Result<(), Unavailable> {
        if !self.sealed.awaits_task {
            return Ok(());
        }
        let record = (self.binding(Source::Caller), self.own_name(task).tombstone(0).into());
        claim_for(self.owner(), vec![record], store).await
    }

    /// For the id in a reply of the agent's.
    pub async fn learn_id(&self, task: &str, id: Option<&str>, store: &dyn Store) -> Result<(), Unavailable> {
        let (name, binding) = (ConfigName::new(task, id), self.binding(Source::Agent));
        if name.0 == self.own_name(task).0 || store.lookup(&[binding]).await?.iter().any(Option::is_some) {
            return Ok(());
        }
        let tombstone = name.next_tombstone(store).await?.unwrap_or_else(|| name.tombstone(0));
        claim_for(self.owner(), vec![(binding, tombstone.into())], store).await
    }

    async fn bindings(&self, store: &dyn Store) -> Result<Vec<(Key, Arc<str>)>, Unavailable> {
        let keys = [Source::Caller, Source::Agent].map(|source| self.binding(source));
        Ok(keys.into_iter().zip(store.lookup(&keys).await?).filter_map(|(key, value)| Some((key, value?))).collect())
    }

    /// Keeps the records of a configuration that is in use from expiring.
    pub async fn renew(&self, store: &dyn Store) -> Result<(), Unavailable> {
        let mut records = self.bindings(store).await?;
        // Without the tombstone before its own, a delete would count from an earlier one.
        let earlier = |tombstone: &str| {
            let (name, number) = tombstone.split_once(' ')?;
            Some(ConfigName(name.into()).tombstone(number.parse::<usize>().ok()?.checked_sub(1)?))
        };
        let earlier: Vec<String> = records.iter().filter_map(|(_, tombstone)| earlier(tombstone)).collect();
        records.extend(earlier.iter().map(|tombstone| (Key::push_tombstone(tombstone), TOMBSTONE.into())));
        records.push((Key::push_registration(&self.name), self.record.clone()));
        claim_for(self.owner(), records, store).await
    }

    /// Refuses unless the configuration still stands, and its peer could set it now.
    pub async fn check(&self, policy: &Policy, store: &dyn Store) -> Result<(), Refusal> {
        if !policy.config.settings.webhooks.relay {
            return Err(gone("the relay is off").fixed_by("set webhooks.relay = true"));
        }
        self.caller.recheck(policy, Timestamp::now())?;
        if self.caller.owner() != self.owner() {
            return Err(gone("peers.NAME.owner has changed"));
        }
        if !self.caller.permissions_under(&policy.config).allows(self.operation) {
            return Err(Reason::OperationNotAllowed.into());
        }
        let bindings = self.bindings(store).await?;
        let tombstones: Vec<Key> = bindings.iter().map(|(_, tombstone)| Key::push_tombstone(tombstone)).collect();
        if store.lookup(&tombstones).await?.iter().any(Option::is_some) {
            return Err(gone("the push configuration is deleted"));
        }
        Ok(())
    }
}

/// Whether a refusal says only that the guard cannot tell yet.
pub fn is_undecided(refusal: &Refusal) -> bool {
    matches!(refusal.reason, Reason::StoreUnavailable | Reason::KeysUnavailable)
}
