//! How many calls and streams each identity has open.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::refusal::{Reason, Refusal};

#[derive(Default)]
pub struct OpenCalls(Mutex<HashMap<Arc<str>, u32>>);

fn check(open: u32, limit: u32) -> Result<(), Refusal> {
    if open < limit { Ok(()) } else { Err(Refusal::from(Reason::TooManyStreams).retry_after(1)) }
}

impl OpenCalls {
    pub fn check_room(&self, account: &str, limit: u32) -> Result<(), Refusal> {
        check(self.0.lock().get(account).copied().unwrap_or(0), limit)
    }

    /// Counts the call also if there is no room, since that refusal may only be observed.
    pub fn open(&self, account: Arc<str>, limit: u32) -> (OpenCall<'_>, Result<(), Refusal>) {
        let mut counts = self.0.lock();
        let count = counts.entry(account.clone()).or_default();
        *count += 1;
        (OpenCall { calls: self, account }, check(*count - 1, limit))
    }
}

pub struct OpenCall<'c> {
    calls: &'c OpenCalls,
    account: Arc<str>,
}

impl Drop for OpenCall<'_> {
    fn drop(&mut self) {
        let mut counts = self.calls.0.lock();
        match counts.get_mut(&self.account) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(counts.remove(&self.account)),
        }
    }
}
