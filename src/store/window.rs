//! Counts in a sliding window of 60 seconds.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Meter;
use crate::check::Allowance;

const WINDOW: Duration = Duration::from_secs(60);
const MAX_KEYS: usize = 50_000;

/// The calls of up to one second. They all count until the last of them is 60 seconds old, so the
/// window is never too short and at most a second too long.
struct Burst {
    first: Instant,
    last: Instant,
    calls: u32,
    /// How many of them a successor has been told of.
    exported: u32,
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
                self.bursts.push_back(Burst { first: now, last: now, calls: 1, exported: 0 });
            }
        }
    }
}

#[derive(Default)]
pub struct Windows {
    has_unexported: bool,
    by_key: HashMap<Box<str>, Window>,
    /// Shared by the newcomers while the table is full: forgetting a key would renew its allowance.
    overflow: Window,
}

impl Windows {
    fn window(&mut self, key: &str) -> &mut Window {
        self.has_unexported = true;
        if self.by_key.len() < MAX_KEYS && !self.by_key.contains_key(key) {
            self.by_key.insert(key.into(), Window::default());
        }
        self.by_key.get_mut(key).unwrap_or(&mut self.overflow)
    }

    pub fn take(&mut self, key: &str, limit: u32, now: Instant) -> Allowance {
        let window = self.window(key);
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

/// Calls that one process has counted, on their way to the next.
#[derive(Serialize, Deserialize)]
pub struct Counted {
    meter: usize,
    /// `None` for the shared window of a full table.
    who: Option<Box<str>>,
    calls: u32,
    age: Duration,
}

/// One table for each meter.
#[derive(Default)]
pub struct Meters([Mutex<Windows>; Meter::COUNT]);

impl Meters {
    pub fn of(&self, meter: Meter) -> parking_lot::MutexGuard<'_, Windows> {
        self.0[meter as usize].lock()
    }

    pub fn forget_idle(&self, now: Instant) {
        self.0.iter().for_each(|windows| windows.lock().forget_idle(now));
    }

    /// What has been counted since the last export.
    pub fn export(&self, now: Instant) -> Vec<Counted> {
        let mut all = Vec::new();
        for (meter, windows) in self.0.iter().enumerate() {
            let Windows { has_unexported, by_key, overflow } = &mut *windows.lock();
            if !std::mem::take(has_unexported) {
                continue;
            }
            for (who, window) in by_key.iter_mut().map(|(who, window)| (Some(who), window)).chain([(None, overflow)]) {
                for burst in window.bursts.iter_mut().filter(|burst| burst.calls > burst.exported) {
                    let calls = burst.calls - std::mem::replace(&mut burst.exported, burst.calls);
                    all.push(Counted {
                        meter,
                        who: who.cloned(),
                        calls,
                        age: now.saturating_duration_since(burst.last),
                    });
                }
            }
        }
        all
    }

    pub fn import(&self, counts: Vec<Counted>, now: Instant) {
        for Counted { meter, who, calls, age } in counts {
            let (Some(windows), Some(last)) = (self.0.get(meter), now.checked_sub(age)) else { continue };
            let windows = &mut *windows.lock();
            let window = match &who {
                Some(who) => windows.window(who),
                None => &mut windows.overflow,
            };
            let place = window.bursts.partition_point(|burst| burst.last <= last);
            window.bursts.insert(place, Burst { first: last, last, calls, exported: 0 });
            window.calls += calls;
        }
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
    fn a_successor_is_told_of_each_call_once_and_with_its_age() {
        let (old, new, start) = (Meters::default(), Meters::default(), Instant::now());
        for seconds in [0, 0, 30] {
            let now = start + Duration::from_secs(seconds);
            old.of(Meter::Calls).take("a", 9, now);
            new.import(old.export(now), now);
        }
        let now = start + Duration::from_secs(40);
        let answers = [1, 3, 4].map(|limit| new.of(Meter::Calls).peek("a", limit, now));
        assert_eq!(answers, [Allowance::RetryAfter(50), Allowance::RetryAfter(20), Allowance::Granted]);
        assert_eq!(new.of(Meter::Reads).peek("a", 1, now), Allowance::Granted);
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
