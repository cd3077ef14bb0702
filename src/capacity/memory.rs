//! The bound on all bytes that are held in memory for requests and replies.

use prometheus::IntGauge;

use crate::config::Limits;
use crate::refusal::{Reason, Refusal};

/// This much always fits, so that large bodies cannot crowd out ordinary calls. The limit on
/// connections bounds the sum.
const ALWAYS_GRANTED: usize = 16 << 10;

pub struct Budget(IntGauge);

impl Budget {
    pub fn new(used: IntGauge) -> Self {
        Self(used)
    }

    pub fn charge(&self, limits: &Limits) -> Charge {
        Charge { used: self.0.clone(), limit: limits.buffered_bytes.get().into(), bytes: 0 }
    }

    /// Anyone can send a head, so most of the budget is kept from heads.
    pub fn charge_for_head(&self, limits: &Limits) -> Charge {
        let mut charge = self.charge(limits);
        charge.limit /= 4;
        charge
    }
}

/// A share of the budget, given back when dropped.
pub struct Charge {
    used: IntGauge,
    limit: i64,
    bytes: usize,
}

impl Charge {
    pub fn set(&mut self, bytes: usize) -> Result<(), Refusal> {
        let more = bytes as i64 - self.bytes as i64;
        if more > 0 && bytes > ALWAYS_GRANTED && self.used.get() + more > self.limit {
            return Err(Refusal::from(Reason::Overloaded).fixed_by("raise limits.buffered_bytes"));
        }
        self.used.add(more);
        self.bytes = bytes;
        Ok(())
    }

    pub fn release(&mut self) {
        self.used.sub(std::mem::take(&mut self.bytes) as i64);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.release();
    }
}
