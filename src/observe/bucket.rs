//! A token bucket, to keep a flood of requests from becoming a flood of lines.

use std::time::{Duration, Instant};

#[derive(Clone, Copy)]
pub struct Rate {
    pub burst: u32,
    pub then_every: Duration,
}

#[derive(Default)]
pub struct Bucket {
    /// When the bucket is full again.
    full_at: Option<Instant>,
}

impl Bucket {
    pub fn take(&mut self, rate: Rate, now: Instant) -> bool {
        let full_at = self.full_at.map_or(now, |time| time.max(now)) + rate.then_every;
        let has_room = full_at <= now + rate.then_every * rate.burst;
        if has_room {
            self.full_at = Some(full_at);
        }
        has_room
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_passes_and_then_a_trickle() {
        let (mut bucket, start) = (Bucket::default(), Instant::now());
        let rate = Rate { burst: 3, then_every: Duration::from_secs(2) };
        let mut passed = |seconds| (0..10).filter(|_| bucket.take(rate, start + Duration::from_secs(seconds))).count();
        assert_eq!([passed(0), passed(1), passed(2), passed(100)], [3, 0, 1, 3]);
    }
}
