//! Abuse and faults. Each runs under a memory cap while a bystander is served, and must leave nothing behind.

mod agents;
mod callers;
mod life;
mod logs;
mod shares;
mod store;

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::harness::*;

const MEMORY_CAP: &str = "-d 262144";
/// What the allocator and the caches may keep.
const SPARE_KIBIBYTES: u64 = 16 << 10;

/// The callers are `bystander` and `rogue`. `settings` may go on with more limits.
fn capped(agent: &Agent, settings: &str) -> Setup {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let setup = Setup::before(agent).peers(&["bystander", "rogue"]).unhurried().ulimit(MEMORY_CAP);
    setup.toml(format!("limits.buffered_bytes = {}\n{settings}", 32 << 20))
}

/// An agent that follows `script` for `rogue` only.
fn agent_for_rogue(script: impl Script) -> Agent {
    Agent::scripted(move |request, wire| if is_rogues(request) { script(request, wire) } else { stock(request, wire) })
}

fn is_rogues(request: &Request) -> bool {
    request.get("A2A-Guard-Peer") == Some("rogue")
}

fn rogues_calls(agent: &Agent) -> Vec<Request> {
    agent.seen().into_iter().filter(is_rogues).collect()
}

fn descriptors(guard: &Guard) -> usize {
    std::fs::read_dir(format!("/proc/{}/fd", guard.pid())).unwrap().count()
}

fn kibibytes(guard: &Guard) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", guard.pid())).unwrap();
    status.split("RssAnon:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
}

struct Bystander<'g> {
    guard: &'g Guard,
    /// Held during each call.
    turn: Mutex<()>,
}

impl Bystander<'_> {
    #[track_caller]
    fn is_served(&self) {
        let _turn = self.turn.lock();
        assert!(
            self.guard.send(Request::say("still here").by("bystander")).assert_served().text().contains("still here")
        );
    }
}

/// Runs `work`, and `background` over and over until it is done.
fn meanwhile<T>(background: impl Fn() + Sync, work: impl FnOnce() -> T) -> T {
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(SeqCst) {
                background();
                std::thread::sleep(Duration::from_millis(20));
            }
        });
        let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        is_over.store(true, SeqCst);
        result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn endure(guard: &Guard, abuse: impl FnOnce(&Bystander<'_>)) {
    let (bystander, descriptors_before) = (Bystander { guard, turn: Mutex::new(()) }, descriptors(guard));
    bystander.is_served();
    let memory_before = kibibytes(guard);
    meanwhile(|| bystander.is_served(), || abuse(&bystander));
    bystander.is_served();

    for gauge in ["open_connections", "open_streams", "buffered_bytes"] {
        guard.wait_for_metric(&format!("a2a_guard_{gauge}"), 0.0);
    }
    wait_until("the descriptors to be closed", || descriptors(guard) <= descriptors_before);
    let what = format!("memory to fall from {} KiB to about {memory_before} KiB", kibibytes(guard));
    wait_until(&what, || kibibytes(guard) <= memory_before + SPARE_KIBIBYTES);
    assert!(!guard.log().contains("panicked"));
}
