//! Calls in a minute, and calls at once.

use std::thread::sleep;
use std::time::Duration;

use crate::harness::*;

const LIMITED: Verdict = refused(429, "rate_limited");

fn hello() -> Request {
    Request::say("hello")
}

#[test]
fn sixty_calls_may_come_at_once_and_no_more() {
    let agent = Agent::start();
    let guard = Setup::before(&agent).start();
    let statuses: Vec<u16> = std::thread::scope(|scope| {
        let calls: Vec<_> = (0..70).map(|_| scope.spawn(|| guard.send(hello()).status)).collect();
        calls.into_iter().map(|call| call.join().unwrap()).collect()
    });
    assert_eq!(statuses.iter().filter(|&&status| status == 429).count(), 10);
    assert_eq!(agent.seen().len(), 60);
}

#[test]
fn each_peer_has_its_own_allowance() {
    let agent = Agent::start();
    let setup = Setup::before(&agent).peers(&["alice", "bob", "carol"]).env("A2A_RATE_LIMIT", "3");
    let guard = setup.toml("peers.carol.calls_per_minute = 1").start();
    let rows = [
        ("alice", SERVED),
        ("alice", SERVED),
        ("alice", SERVED),
        ("alice", LIMITED),
        ("bob", SERVED),
        ("carol", SERVED),
        ("carol", LIMITED),
    ];
    assert_rows(&guard, &agent, rows.map(|(peer, want)| (peer, hello().by(peer), want)));
    assert_eq!(guard.send(hello().by("alice")).json()["error"]["code"], -32051);
}

#[test]
fn a_caller_that_waits_for_retry_after_is_served_and_gets_no_double_burst() {
    let agent = Agent::start();
    let guard = Setup::before(&agent).env("A2A_RATE_LIMIT", "2").start();
    guard.send(hello()).assert_served();
    sleep(Duration::from_secs(20));
    guard.send(hello()).assert_served();
    let refusal = guard.send(hello());
    let seconds: u64 = refusal.assert_refused(429, "rate_limited").get("Retry-After").unwrap().parse().unwrap();
    assert!((1..=41).contains(&seconds), "{seconds}");
    sleep(Duration::from_secs(seconds));
    guard.send(hello()).assert_served();
    guard.send(hello()).assert_refused(429, "rate_limited");
}

#[test]
fn pages_and_public_routes_use_up_no_allowance_of_a_client() {
    let agent = Agent::start();
    let guard = Setup::before(&agent).env("A2A_RATE_LIMIT", "1").toml("limits.public_calls_per_minute = 2").start();
    let page = || Request::card().header("Sec-Fetch-Site", "same-origin");
    assert_rows(
        &guard,
        &agent,
        [
            ("a page's call", hello().header("Origin", "null"), refused(403, "browser_origin")),
            ("a rebound call", hello().header("Host", "other.example"), refused(403, "host_not_allowed")),
            ("a page's first card", page(), SERVED),
            ("its second", page(), SERVED),
            ("its third", page(), LIMITED),
            ("a client's first card", Request::card(), SERVED),
            ("its second", Request::card(), SERVED),
            ("its third", Request::card(), LIMITED),
            ("its first call", hello(), SERVED),
            ("its second", hello(), LIMITED),
        ],
    );
}

#[test]
fn a_peer_has_a_hundred_streams_and_gets_a_place_back_when_one_ends() {
    let agent = Agent::scripted(holds_streams);
    let guard = Setup::before(&agent).peers(&["alice", "bob"]).unhurried().start();
    let mut streams: Vec<Wire> = (0..100).map(|_| guard.open(Request::stream("hold").by("alice"))).collect();
    guard.wait_for_metric("a2a_guard_open_streams", 100.0);
    let refusal = guard.send(hello().by("alice"));
    assert!(refusal.assert_refused(429, "too_many_streams").get("Retry-After").is_some());
    guard.send(hello().by("bob")).assert_served();
    streams.pop();
    wait_until("a place to be free", || guard.send(hello().by("alice")).verdict() == SERVED);
}

#[test]
fn observed_limits_count_and_let_the_call_through() {
    let agent = Agent::scripted(holds_streams);
    let settings = "observe = ['rate_limited', 'too_many_streams']\nlimits = { calls_per_minute = 1, open_calls = 1 }";
    let guard = Setup::before(&agent).toml(settings).start();
    let _stream = guard.open(Request::stream("hold"));
    guard.send(hello()).assert_served();
    for reason in ["rate_limited", "too_many_streams"] {
        guard.wait_for_metric(&format!("a2a_guard_observed_total{{reason={reason:?}}}"), 1.0);
    }
}

/// How many of `count` such requests are served.
fn served(guard: &Guard, count: usize, request: Request) -> usize {
    (0..count).filter(|_| guard.send(request.clone().by("alice")).verdict() == SERVED).count()
}

#[test]
fn reads_have_their_own_allowance_unless_only_the_one_for_calls_is_set() {
    let agent = Agent::start();
    for (settings, want) in [
        ("", (60, 70)),
        ("limits.reads_per_minute = 3", (60, 3)),
        ("limits = { calls_per_minute = 2, reads_per_minute = 3 }", (2, 3)),
        ("limits.calls_per_minute = 65", (65, 0)),
        ("peers.alice.calls_per_minute = 2", (2, 0)),
        ("peers.alice.calls_per_minute = 2\nlimits.reads_per_minute = 3", (2, 3)),
    ] {
        let guard = Setup::before(&agent).peers(&["alice"]).toml(settings).start();
        let sends = served(&guard, 70, Request::say("hello"));
        let reads = served(&guard, 35, Request::get_task("t1")) + served(&guard, 35, Request::fetch("/tasks/t1"));
        assert_eq!((sends, reads), want, "{settings}");
    }
}

#[test]
fn a_peer_with_no_allowance_left_can_cancel_and_send_nothing_large() {
    let agent = Agent::start();
    for settings in ["limits.calls_per_minute = 1", "limits = { calls_per_minute = 1, reads_per_minute = 1 }"] {
        let guard = Setup::before(&agent).peers(&["alice", "bob"]).toml(settings).start();
        let [hers, his] = ["alice", "bob"].map(|peer| guard.send(Request::say("hello").by(peer)).task_id());
        served(&guard, 1, Request::get_task(&hers));

        let cancel = |task: &str| Request::rpc("CancelTask", json!({"id": task}));
        let large =
            Request::rpc("CancelTask", json!({"id": hers, "metadata": {"note": "x".repeat(17 << 10)}})).by("alice");
        guard.send_raw(large.head_bytes()).assert_refused(429, "rate_limited");
        guard.send(large.chunked(1000)).assert_refused(429, "rate_limited");
        guard.send(Request::post("/", "{").by("alice")).assert_refused(429, "rate_limited");
        guard.send(cancel(&his).by("alice")).assert_refused(200, "task_not_found");
        let over_rest = Request::new("POST", &format!("/tasks/{hers}:cancel"));
        assert_eq!(served(&guard, 30, cancel(&hers)) + served(&guard, 40, over_rest), 59, "{settings}");
    }
}
