//! How many calls and streams each identity has open.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::refusal::{Reason, Refusal};

#[derive(Clone, Copy, Default)]
struct Counts {
    all: u32,
    /// Those whose caller has hung up.
    abandoned: u32,
}

#[derive(Default)]
pub struct OpenCalls(Mutex<HashMap<Arc<str>, Counts>>);

fn check(others: u32, limit: u32) -> Result<(), Refusal> {
    if others < limit { Ok(()) } else { Err(Refusal::from(Reason::TooManyStreams).retry_after(1)) }
}

impl OpenCalls {
    /// Abandoned calls are left out here, and in `open`.
    pub fn check_room(&self, account: &str, limit: u32) -> Result<(), Refusal> {
        check(self.0.lock().get(account).map_or(0, |counts| counts.all - counts.abandoned), limit)
    }

    /// Counts the call also if there is no room, since that refusal may only be observed.
    pub fn open(&self, account: Arc<str>, limit: u32) -> (OpenCall<'_>, Result<(), Refusal>) {
        let mut all_counts = self.0.lock();
        let counts = all_counts.entry(account.clone()).or_default();
        let before = *counts;
        counts.all += 1;
        let call = OpenCall { calls: self, account, others: before.all, is_abandoned: false };
        (call, check(before.all - before.abandoned, limit))
    }
}

pub struct OpenCall<'c> {
    calls: &'c OpenCalls,
    account: Arc<str>,
    /// How many were open when it began.
    others: u32,
    is_abandoned: bool,
}

impl OpenCall<'_> {
    pub fn check_with_abandoned(&self, limit: u32) -> Result<(), Refusal> {
        check(self.others, limit)
    }

    pub fn abandon(&mut self) {
        if let Some(counts) = self.calls.0.lock().get_mut(&self.account) {
            counts.abandoned += u32::from(!self.is_abandoned);
        }
        self.is_abandoned = true;
    }
}

impl Drop for OpenCall<'_> {
    fn drop(&mut self) {
        let mut all_counts = self.calls.0.lock();
        match all_counts.get_mut(&self.account) {
            Some(counts) if counts.all > 1 => {
                counts.all -= 1;
                counts.abandoned -= u32::from(self.is_abandoned);
            }
            _ => drop(all_counts.remove(&self.account)),
        }
    }
}
