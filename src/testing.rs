//! What the unit tests share.

use std::cell::Cell;

use proptest::test_runner::{Config, RngSeed};

/// Property tests run the same cases every time.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(9900), failure_persistence: None, ..Config::default() }
}

/// Headers from lines such as `host: localhost`.
pub fn headers(lines: &[&str]) -> http::HeaderMap {
    let header =
        |line: &&str| line.split_once(": ").map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
    lines.iter().map(|line| header(line).unwrap()).collect()
}

thread_local!(static STEPS: Cell<usize> = const { Cell::new(0) });

/// Walks over JSON report each value that they pass, and each byte of text that they take.
pub fn count_steps(steps: usize) {
    STEPS.set(STEPS.get() + steps);
}

pub fn steps_of(work: impl FnOnce()) -> usize {
    STEPS.set(0);
    work();
    STEPS.get()
}
