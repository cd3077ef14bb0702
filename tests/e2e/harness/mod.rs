//! What the tests share. Start with `use crate::harness::*`, and see `smoke.rs` for a tour.

#![allow(dead_code, reason = "a toolbox: a test may need only one half of a pair")]

mod agent;
mod guard;
mod http2;
mod message;
mod setup;
mod table;
mod wire;

use std::time::{Duration, Instant};

#[allow(unused_imports)]
pub use {
    agent::*,
    guard::*,
    http2::*,
    message::*,
    rustix::process::Signal,
    serde_json::{Value, json},
    setup::*,
    table::*,
    wire::*,
};

/// How long any one thing may take. It is generous, since only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// Polls until `attempt` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(Instant::now() < deadline, "waited in vain for: {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// The token that `Setup::peers` gives to `name`. It is too long to guess.
pub fn token_of(name: &str) -> String {
    sha256(name)[..40].to_owned()
}

/// Looks like an OpenAI key.
pub fn fake_key() -> String {
    format!("{}-Zq{}Xw", "sk", &sha256("key")[..44])
}

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes.as_ref()))
}
