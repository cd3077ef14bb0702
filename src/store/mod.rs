//! What the checks remember between requests.

mod embedded;
mod records;
mod shared;
#[cfg(test)]
mod tests;
mod window;

use std::sync::Arc;

use async_trait::async_trait;

use crate::check::Allowance;
use crate::config::Config;
use crate::refusal::{Reason, Refusal};

/// A shared store that is down is no error here: the guard starts, and is not ready.
pub fn open(config: &Config) -> Result<Box<dyn Store>, String> {
    Ok(match &config.settings.store.url {
        Some(url) => Box::new(shared::Shared::open(url, &config.settings)?),
        None => Box::new(embedded::Embedded::open(config)?),
    })
}

/// What is counted in a window of 60 seconds. Each has its own table, so one cannot crowd out another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meter {
    Calls,
    PublicCalls,
    WrongTokens,
}

/// Names a record. It is a digest, so a record's size does not depend on a caller's text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key([u8; 16]);

impl Key {
    pub fn task_owner(task: &str) -> Self {
        Self::new(b't', task)
    }

    pub fn context_owner(context: &str) -> Self {
        Self::new(b'c', &essence(context))
    }

    pub fn context_of_task(task: &str) -> Self {
        Self::new(b'l', task)
    }

    pub fn turns(context: &str) -> Self {
        Self::new(b'n', &essence(context))
    }

    fn new(kind: u8, id: &str) -> Self {
        let mut hash = aws_lc_rs::digest::Context::new(&aws_lc_rs::digest::SHA256);
        hash.update(&[kind]);
        hash.update(id.as_bytes());
        let mut key = [0; 16];
        key.copy_from_slice(&hash.finish().as_ref()[..16]);
        Self(key)
    }
}

/// Hermes ignores most punctuation in a context id, so `X.` would open another peer's `X`. Short ids stay
/// as they are, since honest ones would meet.
fn essence(context: &str) -> String {
    let essence: String = context.chars().filter(char::is_ascii_alphanumeric).collect();
    if essence.len() >= 16 { essence } else { context.to_owned() }
}

/// The cause, for the operator's log.
#[derive(Clone, Debug)]
pub struct Unavailable(pub String);

impl From<Unavailable> for Refusal {
    fn from(Unavailable(cause): Unavailable) -> Self {
        Self::from(Reason::StoreUnavailable).about(cause)
    }
}

#[async_trait]
pub trait Store: Send + Sync {
    /// Counts one for `who`, unless `limit` were counted in the last 60 seconds.
    async fn take(&self, meter: Meter, who: &str, limit: u32) -> Result<Allowance, Unavailable>;

    /// What `take` would answer.
    async fn peek(&self, meter: Meter, who: &str, limit: u32) -> Result<Allowance, Unavailable>;

    /// With no keys, tells whether the store is up. That costs nothing while no call has failed.
    async fn lookup(&self, keys: &[Key]) -> Result<Vec<Option<Arc<str>>>, Unavailable>;

    /// Stores each value whose key is free, and renews each that is there already. Gives what the
    /// keys hold now. The records outlive the process once this returns.
    async fn claim(&self, records: &[(Key, Arc<str>)]) -> Result<Vec<Arc<str>>, Unavailable>;

    /// Counts one turn, unless `limit` are counted.
    async fn take_turn(&self, key: Key, limit: u32) -> Result<bool, Unavailable>;

    async fn ping(&self) -> Result<(), Unavailable>;
}
