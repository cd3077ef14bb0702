//! The answer of a count over 60 seconds.

use crate::refusal::{Reason, Refusal};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Allowance {
    Granted,
    /// In whole seconds.
    RetryAfter(u32),
}

impl Allowance {
    pub fn or_refuse(self, reason: Reason) -> Result<(), Refusal> {
        match self {
            Self::Granted => Ok(()),
            Self::RetryAfter(seconds) => Err(Refusal::from(reason).retry_after(seconds)),
        }
    }
}
