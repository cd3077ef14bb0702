//! The order of the checks.

mod body;
mod head;

pub use body::{Admitted, Call};
pub use head::{Head, Identified, Limited, enter};

use crate::refusal::{Reason, Refusal};

/// A count's answer.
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
