//! The limits on one request, and on all of them together.

use crate::harness::*;

const TOO_LARGE: Verdict = refused(413, "body_too_large");

#[test]
fn a_request_may_reach_each_default_limit_and_not_pass_it() {
    let agent = Agent::start();
    let guard = Setup::before(&agent).start();
    let body_of = |bytes: usize| {
        let mut body = Request::say("hello").body.clone();
        body.resize(bytes, b' ');
        Request::say("").with_body(body)
    };
    let head_of = |bytes: usize| {
        let bare = Request::say("hello").header("X-Pad", "");
        bare.clone().header("X-Pad", "a".repeat(bytes - bare.head_bytes().len()))
    };
    let nested = |depth: usize| {
        Request::rpc("GetTask", json!({"id": "t1", "metadata": (2..depth).fold(json!(1), |inner, _| json!([inner]))}))
    };
    assert_rows(
        &guard,
        &agent,
        [
            ("a body of 16 MiB", body_of(16 << 20), SERVED),
            ("one byte more", body_of((16 << 20) + 1), TOO_LARGE),
            ("16 MiB in chunks", body_of(16 << 20).chunked(9999), SERVED),
            ("one byte more in chunks", body_of((16 << 20) + 1).chunked(9999), TOO_LARGE),
            ("a length with no body yet", Request::say("").header("Content-Length", "99999999999"), TOO_LARGE),
            ("a head of 64 KiB", head_of(64 << 10), SERVED),
            ("one byte more of head", head_of((64 << 10) + 1), refused(400, "malformed_request")),
            ("64 levels", nested(64), SERVED),
            ("65 levels", nested(65), refused(200, "invalid_call")),
        ],
    );
}

#[test]
fn a_deadline_covers_a_whole_head_or_body_however_steadily_it_drips() {
    let agent = Agent::start();
    let guard = Setup::before(&agent).toml("limits = { head_seconds = 1, body_seconds = 1 }").start();
    guard.send_raw("").assert_refused(408, "request_timeout");
    for start in
        [b"GET /health HTTP/1.1\r\nX-Slow: ".to_vec(), Request::say("").header("Content-Length", "9999").head_bytes()]
    {
        let socket = dial(guard.address).unwrap();
        let (mut writer, mut reader) = (Wire::over(socket.try_clone().unwrap()), Wire::over(socket));
        writer.write(start).unwrap();
        let drip = std::thread::spawn(move || wait_until("the guard to close", || writer.write("a").is_err()));
        reader.response().unwrap().assert_refused(408, "request_timeout");
        drip.join().unwrap();
    }
    assert!(agent.seen().is_empty());
}

#[test]
fn an_idle_connection_is_closed_without_a_refusal() {
    let agent = Agent::start();
    let guard = Setup::before(&agent).toml("limits.idle_seconds = 1").start();
    let mut wire = guard.connect();
    wire.send(&Request::say("hello")).assert_served();
    assert!(wire.is_closed());
    assert_eq!(guard.metric("a2a_guard_refusals_total"), 0.0);
}

#[test]
fn when_every_connection_has_a_call_the_next_is_overloaded() {
    let agent = Agent::scripted(holds_streams);
    let guard = Setup::before(&agent).toml("limits.connections = 2").start();
    let mut oldest = guard.connect();
    let streams = [(); 2].map(|()| guard.open(Request::stream("hold")));
    oldest.response().unwrap().assert_refused(503, "overloaded");
    let refusal = guard.send(Request::say("hello"));
    assert_eq!(refusal.assert_refused(503, "overloaded").json()["error"]["code"], -32603);
    drop(streams);
    wait_until("room", || guard.send(Request::say("hello")).verdict() == SERVED);
}

#[test]
fn large_bodies_share_one_budget_and_do_not_crowd_out_small_ones() {
    let agent = Agent::answering(|_| Response::ok("{}"));
    let guard = Setup::before(&agent).toml("limits = { body_bytes = 200000, buffered_bytes = 200000 }").start();
    let large = Request::say(&"word ".repeat(30_000));
    let mut unfinished = guard.connect();
    unfinished.write(large.bytes().split_last().unwrap().1).unwrap();
    wait_until("the body to be held", || guard.metric("a2a_guard_buffered_bytes") >= 150_000.0);
    guard.send(large.clone()).assert_refused(503, "overloaded");
    guard.send(Request::say("hello")).assert_served();
    drop(unfinished);
    guard.wait_for_metric("a2a_guard_buffered_bytes", 0.0);
    guard.send(large).assert_served();
}
