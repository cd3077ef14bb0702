//! What the checks have learned about a request, whether or not it is admitted.

use std::net::IpAddr;

use http::HeaderValue;

use super::{Caller, Policy};
use crate::a2a::call::Envelope;
use crate::refusal::{Refusal, RuleId};

pub struct Findings {
    /// The caller's, also behind a listed proxy.
    pub address: IpAddr,
    pub caller: Option<Caller>,
    pub envelope: Envelope,
    pub observed: Vec<Refusal>,
    /// The request's origin, if the operator allows it.
    pub origin: Option<HeaderValue>,
    /// The screening rule that matched.
    pub rule: Option<RuleId>,
    /// How many text parts were left out, because they had been refused before.
    pub removed_parts: usize,
}

impl Findings {
    pub fn new(address: IpAddr) -> Self {
        Self {
            address,
            caller: None,
            envelope: Envelope::default(),
            observed: Vec::new(),
            origin: None,
            rule: None,
            removed_parts: 0,
        }
    }

    pub fn observe(&mut self, refusal: Refusal) {
        if self.observed.iter().all(|noted| noted.reason != refusal.reason) {
            self.observed.push(refusal);
        }
    }

    /// Lets a refusal through, and notes it, if its reason is under observation.
    pub fn judge(&mut self, verdict: Result<(), Refusal>, policy: &Policy) -> Result<(), Refusal> {
        match verdict {
            Err(refusal) if policy.observes(refusal.reason) => {
                self.observe(refusal);
                Ok(())
            }
            verdict => verdict,
        }
    }
}
