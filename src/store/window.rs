//! Counts in a sliding window of 60 seconds.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use crate::check::Allowance;

const WINDOW: Duration = Duration::from_secs(60);
const MAX_KEYS: usize = 50_000;

/// The calls of up to one second. They all count until the last of them is 60 seconds old, so the
/// window is never too short and at most a second too long.
struct Burst {
    first: Instant,
    last: Instant,
    calls: u32,
}

#[derive(Default)]
struct Window {
    bursts: VecDeque<Burst>,
    calls: u32,
}

impl Window {
    fn allowance(&mut self, limit: u32, now: Instant) -> Allowance {
        while let Some(old) = self.bursts.pop_front_if(|burst| burst.last + WINDOW <= now) {
            self.calls -= old.calls;
        }
        // After a reload has lowered the limit, more than one burst may have to pass.
        let mut left = self.calls;
        let mut free_at = None;
        for burst in &self.bursts {
            if left < limit {
                break;
            }
            left -= burst.calls;
            free_at = Some(burst.last + WINDOW);
        }
        free_at.map_or(Allowance::Granted, |time| Allowance::RetryAfter((time - now).as_secs_f64().ceil() as u32))
    }

    fn count(&mut self, now: Instant) {
        self.calls += 1;
        match self.bursts.back_mut().filter(|burst| now < burst.first + Duration::from_secs(1)) {
            Some(burst) => (burst.last, burst.calls) = (now, burst.calls + 1),
            None => {
                self.bursts.reserve_exact(1);
                self.bursts.push_back(Burst { first: now, last: now, calls: 1 });
            }
        }
    }
}

#[derive(Default)]
pub struct Windows {
    by_key: HashMap<Box<str>, Window>,
    /// Shared by the newcomers while the table is full: forgetting a key would renew its allowance.
    overflow: Window,
}

impl Windows {
    pub fn take(&mut self, key: &str, limit: u32, now: Instant) -> Allowance {
        if self.by_key.len() < MAX_KEYS && !self.by_key.contains_key(key) {
            self.by_key.insert(key.into(), Window::default());
        }
        let window = self.by_key.get_mut(key).unwrap_or(&mut self.overflow);
        let allowance = window.allowance(limit, now);
        if allowance == Allowance::Granted {
            window.count(now);
        }
        allowance
    }

    pub fn peek(&mut self, key: &str, limit: u32, now: Instant) -> Allowance {
        let is_full = self.by_key.len() == MAX_KEYS;
        match self.by_key.get_mut(key) {
            Some(window) => window.allowance(limit, now),
            None if is_full => self.overflow.allowance(limit, now),
            None => Allowance::Granted,
        }
    }

    pub fn forget_idle(&mut self, now: Instant) {
        self.by_key.retain(|_, window| window.bursts.back().is_some_and(|burst| now < burst.last + WINDOW));
        self.by_key.shrink_to(self.by_key.len() * 2);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded(256))]

        #[test]
        fn no_minute_holds_more_than_the_limit_and_retry_after_is_true(
            limit in 1..8_u32,
            pauses in prop::collection::vec(prop_oneof![0..1500_u64, 0..40_000_u64], 1..120),
        ) {
            let mut windows = Windows::default();
            let mut now = Instant::now();
            let mut granted: Vec<Instant> = Vec::new();
            for pause in pauses {
                now += Duration::from_millis(pause);
                let within = |seconds| granted.iter().filter(|&&time| now - time < Duration::from_secs(seconds)).count();
                match windows.take("a", limit, now) {
                    Allowance::Granted => prop_assert!(within(60) < limit as usize),
                    Allowance::RetryAfter(seconds) => {
                        prop_assert!(within(61) >= limit as usize && (1..=60).contains(&seconds));
                        now += Duration::from_secs(seconds.into());
                        prop_assert_eq!(windows.take("a", limit, now), Allowance::Granted);
                    }
                }
                granted.push(now);
            }
        }
    }

    #[test]
    fn memory_does_not_grow_with_the_limit() {
        let (mut windows, start) = (Windows::default(), Instant::now());
        for call in 0..200_000 {
            assert_eq!(windows.take("a", u32::MAX, start + Duration::from_millis(call)), Allowance::Granted);
        }
        assert!(windows.by_key["a"].bursts.capacity() <= 62);
    }

    #[test]
    fn a_full_table_forgets_nobody_and_empties_again() {
        let (mut windows, now) = (Windows::default(), Instant::now());
        for key in 0..MAX_KEYS + 10 {
            windows.take(&key.to_string(), 1, now);
        }
        assert_eq!(windows.by_key.len(), MAX_KEYS);
        assert_eq!(windows.take("0", 1, now), Allowance::RetryAfter(60));
        assert_eq!(windows.peek("newcomer", 1, now), Allowance::RetryAfter(60));
        windows.forget_idle(now + WINDOW);
        assert!(windows.by_key.is_empty());
    }
}
