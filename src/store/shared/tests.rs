//! The window on the server, against the embedded one. The test sets the time of both.

use std::time::{Duration, Instant};

use super::*;
use crate::config::Config;
use crate::store::tests::shared_table;
use crate::store::window::Windows;

const SECOND: u64 = 1_000_000;
/// A time of day as large as a real one, in microseconds.
const START: u64 = 2_000_000_000 * SECOND;

struct Clocked {
    store: Shared,
    script: Script,
}

impl Clocked {
    fn new() -> Self {
        let settings = Config::from_toml(&shared_table()).settings;
        let store = Shared::open(settings.store.url.as_ref().unwrap(), &settings).unwrap();
        let source = include_str!("window.lua").replace("redis.call('TIME')", "{ARGV[4], ARGV[5]}");
        Self { store, script: Script::new(&source) }
    }

    async fn ask(&self, ask: Ask, who: &str, limit: u32, time: u64) -> Allowance {
        let mut call = self.store.names.window(&self.script, "calls", who, limit, ask);
        call.arguments.extend([time / SECOND, time % SECOND].map(|part| part.to_string()));
        allowance_after(self.store.link.run(&call).await.unwrap())
    }
}

#[tokio::test]
#[ignore = "needs a server: tests/real/run.sh -k fleet"]
async fn the_window_answers_as_the_embedded_one() {
    let (server, mut random) = (Clocked::new(), fastrand::Rng::with_seed(1));
    let mut refused = 0;
    for round in 0..30 {
        let (mut windows, start, mut elapsed) = (Windows::default(), Instant::now(), 0);
        let (who, usual_limit) = (round.to_string(), [1, 3, 8, 40, 90][round % 5]);
        for step in 0..200 {
            // Whole and half seconds meet the edges of a burst and of the window exactly.
            elapsed += match random.u8(..40) {
                0 => random.u64(50..=61) * SECOND,
                1..4 if round % 2 == 0 => random.u64(..2 * SECOND),
                _ => random.u64(..4) * SECOND / 2,
            };
            let limit = if random.u8(..10) == 0 { random.u32(1..=usual_limit) } else { usual_limit };
            let now = start + Duration::from_micros(elapsed);
            let (ask, want) = match random.u8(..5) {
                0 => (Ask::Peek, windows.peek(&who, limit, now)),
                _ => (Ask::Take, windows.take(&who, limit, now)),
            };
            assert_eq!(server.ask(ask, &who, limit, START + elapsed).await, want, "round {round}, step {step}");
            refused += usize::from(want != Allowance::Granted);
        }
    }
    assert!((1000..5000).contains(&refused), "{refused} of 6000 were refused, so one answer is hardly tested");
}

#[tokio::test]
#[ignore = "needs a server: tests/real/run.sh -k fleet"]
async fn a_clock_that_is_set_back_locks_nobody_out() {
    let server = Clocked::new();
    for (name, seconds_back, want) in [
        ("the first call", 0, Allowance::Granted),
        ("a small step renews nothing", 5, Allowance::RetryAfter(60)),
        ("a large step starts anew", 3600, Allowance::Granted),
        ("and counts from there", 3590, Allowance::RetryAfter(50)),
    ] {
        assert_eq!(server.ask(Ask::Take, "a", 1, START - seconds_back * SECOND).await, want, "{name}");
    }
}
