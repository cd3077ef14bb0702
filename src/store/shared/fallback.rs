//! This guard's own count, which stands in for the server's while that does not answer.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::Ask;
use crate::check::Allowance;
use crate::store::{Meter, Meters};

const UPKEEP_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Fallback(pub Meters);

impl Fallback {
    pub fn start() -> Arc<Self> {
        let fallback = Arc::default();
        tokio::spawn(forget_idle(Arc::downgrade(&fallback)));
        fallback
    }

    /// The server's answer, if there is one. What it grants counts here too, so that an outage
    /// renews nobody's allowance.
    pub fn decide(&self, answer: Option<Allowance>, ask: Ask, meter: Meter, who: &str, limit: u32) -> Allowance {
        let (mut windows, now) = (self.0.of(meter), Instant::now());
        match (answer, ask) {
            (Some(Allowance::Granted), Ask::Take) => windows.take(who, u32::MAX, now),
            (Some(allowance), _) => allowance,
            (None, Ask::Take) => windows.take(who, limit, now),
            (None, Ask::Peek) => windows.peek(who, limit, now),
        }
    }
}

async fn forget_idle(fallback: Weak<Fallback>) {
    loop {
        tokio::time::sleep(UPKEEP_INTERVAL).await;
        let Some(fallback) = fallback.upgrade() else { return };
        fallback.0.forget_idle(Instant::now());
    }
}
