//! What the checks remember between requests.

mod embedded;
mod key;
mod shared;
#[cfg(test)]
mod tests;
mod window;

use std::sync::Arc;

use async_trait::async_trait;
pub use key::Key;
pub use shared::Retention;
pub use window::Meters;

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
    Reads,
    /// Cancels by a caller whose allowance is used up.
    Cancels,
    PublicCalls,
    WrongTokens,
}

impl Meter {
    const COUNT: usize = Self::WrongTokens as usize + 1;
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

    async fn lookup(&self, keys: &[Key]) -> Result<Vec<Option<Arc<str>>>, Unavailable>;

    /// Stores each value whose key is free, and renews each that is there already. Gives what the
    /// keys hold now. The records outlive the process once this returns. All of them count against the
    /// share of the first value, so an owner's record comes first.
    async fn claim(&self, records: &[(Key, Arc<str>)]) -> Result<Vec<Arc<str>>, Unavailable>;

    /// Counts one turn, unless `limit` are counted.
    async fn take_turn(&self, key: Key, limit: u32) -> Result<bool, Unavailable>;

    /// Whether a new record of `owner`'s could be stored now. It is cheap while the answer is yes.
    async fn check_room(&self, owner: &str) -> Result<(), Unavailable>;

    /// Whether the store answers, and has room for someone.
    async fn ping(&self) -> Result<(), Unavailable>;

    /// The allowances that only this process knows.
    fn meters(&self) -> Option<&Meters>;

    /// Takes up reloaded settings.
    fn configure(&self, _: &Config) {}

    /// For a stop: puts the records where a backup looks for them.
    async fn close(&self) -> Result<(), Unavailable> {
        Ok(())
    }
}
