//! The time by which records expire. A wall clock that jumps must not delete them.

use std::time::{Duration, Instant};

/// A step of the wall clock is believed once it has lasted this long.
const PROBATION: Duration = Duration::from_secs(3600);
/// Two clocks cannot be read at the same moment.
const JITTER_SECONDS: f64 = 2.0;

/// The wall clock and the believed time, in seconds since 1970. They differ only after a step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Now {
    /// Records expire by this one.
    pub earliest: i64,
    /// A use is noted with this one.
    pub latest: i64,
}

pub struct Clock {
    start: Instant,
    believed_start: f64,
    /// The time of the start by the wall clock, and since when it has said so.
    claimed_start: f64,
    claimed_since: Instant,
}

pub fn wall_seconds() -> f64 {
    jiff::Timestamp::now().as_duration().as_secs_f64()
}

impl Clock {
    /// A long gap since `last_known` may be a pause or a wrong clock, so it counts as a step.
    pub fn new(last_known: Option<i64>, wall: f64, start: Instant) -> Self {
        let distant = last_known.map(|time| time as f64).filter(|time| (wall - time).abs() > PROBATION.as_secs_f64());
        Self { start, believed_start: distant.unwrap_or(wall), claimed_start: wall, claimed_since: start }
    }

    pub fn now(&mut self) -> Now {
        self.at(wall_seconds(), Instant::now())
    }

    fn at(&mut self, wall: f64, instant: Instant) -> Now {
        let uptime = (instant - self.start).as_secs_f64();
        if (wall - uptime - self.claimed_start).abs() > JITTER_SECONDS {
            self.claimed_start = wall - uptime;
            self.claimed_since = instant;
        } else if instant - self.claimed_since >= PROBATION {
            self.believed_start = self.claimed_start;
        }
        let believed = self.believed_start + uptime;
        Now { earliest: wall.min(believed) as i64, latest: wall.max(believed) as i64 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STEP: i64 = 40 * 86_400;

    #[test]
    fn a_step_counts_only_once_it_has_lasted() {
        let start = Instant::now();
        let mut clock = Clock::new(None, 0.0, start);
        for (name, uptime, offset, want) in [
            ("no step", 10, 0, (0, 0)),
            ("ahead", 20, STEP, (0, STEP)),
            ("back again", 27, 0, (0, 0)),
            ("behind", 5000, -STEP, (-STEP, 0)),
            ("ahead once more", 9000, STEP, (0, STEP)),
            ("for almost an hour", 12_599, STEP, (0, STEP)),
            ("for an hour", 12_600, STEP, (STEP, STEP)),
        ] {
            let now = clock.at((uptime + offset) as f64, start + Duration::from_secs(uptime as u64));
            assert_eq!((now.earliest - uptime, now.latest - uptime), want, "{name}");
        }
    }

    #[test]
    fn a_long_gap_before_the_start_is_a_step() {
        let start = Instant::now();
        for (name, last_known, want) in
            [("a new store", None, STEP), ("a restart", Some(STEP - 60), STEP), ("a long gap", Some(0), 0)]
        {
            let mut clock = Clock::new(last_known, STEP as f64, start);
            assert_eq!(clock.at(STEP as f64, start), Now { earliest: want, latest: STEP }, "{name}");
            assert_eq!(clock.at((STEP + 3600) as f64, start + PROBATION).earliest, STEP + 3600, "{name}");
        }
    }
}
