//! Long work runs beside the serving threads, on a few others that take the identities in turn.

use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::block_in_place;

use super::ledger::Account;
use super::memory::{Charge, Part};
use crate::refusal::Refusal;

/// Up to this size a text is read where it arrives. The slowest takes about a millisecond.
pub const INLINE_BYTES: usize = 8 << 10;

pub struct Pool {
    /// Its queue is first come, first served, and each identity has only a few places in it.
    threads: Arc<Semaphore>,
    places_each: usize,
    places: Mutex<HashMap<Account, Weak<Semaphore>>>,
}

impl Default for Pool {
    /// One identity gets half of the threads at most.
    fn default() -> Self {
        let threads = std::thread::available_parallelism().map_or(2, usize::from).clamp(2, 32);
        Self { threads: Arc::new(Semaphore::new(threads)), places_each: threads / 2, places: Mutex::default() }
    }
}

async fn acquire(semaphore: Arc<Semaphore>) -> OwnedSemaphorePermit {
    semaphore.acquire_owned().await.expect("it is never closed")
}

impl Pool {
    /// Waits until the request's identity is next, and its work fits in memory. `work_bytes` says how much that is.
    pub async fn permit<'c>(
        &self,
        charge: &'c Charge,
        work_bytes: impl FnOnce() -> usize,
        patience: Duration,
    ) -> Result<WorkPermit<'c>, Refusal> {
        let place = acquire(self.places_of(charge.account())).await;
        let mut thread = acquire(self.threads.clone()).await;
        let bytes = block_in_place(work_bytes);
        if charge.try_set(Part::Work, bytes).is_err() {
            // Those who hold the memory may need a thread to be done with it.
            drop(thread);
            charge.set(Part::Work, bytes, patience).await?;
            thread = acquire(self.threads.clone()).await;
        }
        Ok(WorkPermit(Some(Pooled { charge, _permits: [place, thread] })))
    }

    fn places_of(&self, account: Account) -> Arc<Semaphore> {
        let mut places = self.places.lock();
        if let Some(own) = places.get(&account).and_then(Weak::upgrade) {
            return own;
        }
        if places.len() == places.capacity() {
            places.retain(|_, theirs| theirs.strong_count() > 0);
        }
        let own = Arc::new(Semaphore::new(self.places_each));
        places.insert(account, Arc::downgrade(&own));
        own
    }
}

struct Pooled<'c> {
    charge: &'c Charge,
    _permits: [OwnedSemaphorePermit; 2],
}

impl Drop for Pooled<'_> {
    fn drop(&mut self) {
        self.charge.release(Part::Work);
    }
}

/// The right to work on one text.
pub struct WorkPermit<'c>(Option<Pooled<'c>>);

impl WorkPermit<'_> {
    pub const INLINE: Self = Self(None);

    /// `work` may ask the store, and must wait for nothing slower. While it computes, another thread takes
    /// over this one's connections.
    pub async fn run<T>(self, mut work: Pin<&mut impl Future<Output = T>>) -> T {
        match self.0 {
            None => work.await,
            Some(_) => poll_fn(|context| block_in_place(|| work.as_mut().poll(context))).await,
        }
    }
}
