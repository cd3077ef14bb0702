//! The listeners take HTTP/2, with every check and a bound for each stream.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::harness::*;

#[test]
fn json_rpc_rest_cards_and_streams_work_on_one_connection() {
    let agent = Agent::start();
    let guard = Setup::before(&agent).peers(&["alice"]).start();
    let connection = Http2::to(guard.address);
    let large = "1 2 3 4 5.".repeat(100_000);
    for request in [
        Request::say("hello"),
        Request::say(&large),
        Request::say("no length").without("Content-Length"),
        Request::stream("one by one"),
    ] {
        assert!(connection.send(&request.clone().by("alice")).assert_served().text().contains(&request.said()));
        assert_eq!(agent.last().body, request.body);
    }
    connection
        .send(&Request::fetch("/tasks/t1").by("alice").also("Cookie", "a=1").also("Cookie", "b=2"))
        .assert_served();
    assert_eq!(agent.last().get_all("Cookie"), ["a=1; b=2"]);
    let card = connection.send(&Request::card().header("Host", "localhost:7"));
    assert_eq!(card.json()["supportedInterfaces"][0]["url"], "http://localhost:7/");
    assert!(connection.send(&Request::new("HEAD", "/.well-known/agent-card.json")).assert_served().body.is_empty());
    connection.send(&Request::say(&large)).assert_refused(401, "token_missing");
}

#[test]
fn the_doors_judge_the_authority_and_the_limits_each_stream() {
    let agent = Agent::start();
    let guard = Setup::before(&agent).toml("limits = { body_bytes = 1000, head_bytes = 2000 }").start();
    let connection = Http2::to(guard.address);
    let (hello, long) = (Request::say("hello"), Request::say(&"a".repeat(1000)));
    let malformed = refused(400, "malformed_request");
    for (name, request, want) in [
        ("a foreign authority", hello.clone().header("Host", "evil.example"), refused(403, "host_not_allowed")),
        ("a Host that differs", hello.clone().also("Host", "evil.example"), malformed),
        ("an origin", hello.clone().header("Origin", "http://localhost"), refused(403, "browser_origin")),
        ("a large head", hello.clone().header("X-Pad", "a".repeat(2000)), malformed),
        ("a large body", long.clone(), refused(413, "body_too_large")),
        ("a large body with no length", long.without("Content-Length"), refused(413, "body_too_large")),
        ("a GET with a body", Request::card().with_body("{}").without("Content-Length"), malformed),
        ("the same Host", hello.also("Host", "LOCALHOST"), SERVED),
    ] {
        assert_eq!(connection.send(&request).verdict(), want, "{name}");
    }
    assert_eq!(agent.seen().len(), 1);
}

#[test]
fn a_cancel_closes_the_agents_stream_and_a_broken_stream_is_reset() {
    let agent = Agent::scripted(|request, wire| match &*request.said() {
        "break" => wire.start_events().and_then(|()| hang_up()),
        _ => holds_streams(request, wire),
    });
    let guard = Setup::before(&agent).toml("limits.open_calls = 1").start();
    let connection = Http2::to(guard.address);
    let open = connection.start(&Request::stream("hello")).response();
    connection.send(&Request::say("hello")).assert_refused(429, "too_many_streams");
    drop(open);
    wait_until("the agent's connection to close", || agent.open_connections() == 0);

    let mut broken = connection.start(&Request::stream("break")).response();
    assert!(broken.finish().is_err() && broken.so_far.text().starts_with("event: error"));
}

#[test]
fn a_stop_lets_an_open_stream_finish() {
    let answer = Gate::default();
    let gate = answer.clone();
    let agent = Agent::scripted(move |request, wire| {
        gate.pass();
        stock(request, wire)
    });
    let mut guard = Setup::before(&agent).start();
    let connection = Http2::to(guard.address);
    let call = connection.start(&Request::say("hello"));
    wait_until("the call to arrive", || agent.seen().len() == 1);
    guard.signal(Signal::TERM);
    guard.wait_for_log("stopping");
    answer.open_once();
    call.response().finish().unwrap().assert_served();
    assert!(guard.process.wait().success());
}

fn raw_frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// `GET http://localhost/`, in HPACK.
const GET_ROOT: &[u8] = b"\x82\x86\x84\x01\x09localhost";

#[test]
fn a_flood_a_slow_head_or_a_closed_window_ends_only_that_connection() {
    let agent = Agent::start();
    let guard = Setup::before(&agent)
        .unhurried()
        .toml("limits = { head_seconds = 3, send_seconds = 1, idle_seconds = 600 }")
        .start();
    let many = |make: &dyn Fn(u32) -> Vec<u8>| (1..2000).flat_map(|count| make(2 * count + 1)).collect::<Vec<u8>>();
    let open_head = raw_frame(1, 0, 3, GET_ROOT);
    let no_window = raw_frame(4, 0, 0, b"\x00\x04\x00\x00\x00\x00");
    let reset = |id| [raw_frame(1, 5, id, GET_ROOT), raw_frame(3, 0, id, &[0, 0, 0, 8])].concat();
    let bystander = Http2::to(guard.address);
    for (name, frames) in [
        ("pings", many(&|_| raw_frame(6, 0, 0, &[0; 8]))),
        ("settings", many(&|_| raw_frame(4, 0, 0, &[]))),
        ("priorities", many(&|id| raw_frame(2, 0, id, &[0, 0, 0, 0, 1]))),
        ("resets", many(&reset)),
        ("continuations", [open_head.clone(), many(&|_| raw_frame(9, 0, 3, &[]))].concat()),
        ("trailers", [raw_frame(1, 4, 3, GET_ROOT), raw_frame(1, 5, 3, b"\x00\x01a\x01b")].concat()),
        ("a head that never ends", open_head),
        ("a window that never opens", [no_window, raw_frame(1, 5, 3, GET_ROOT)].concat()),
    ] {
        bystander.send(&Request::say("hello")).assert_served();
        let mut socket: TcpStream = dial(guard.address).unwrap();
        // A first request is served, so that only the idle time would end an honest connection.
        let start =
            [b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(), raw_frame(4, 0, 0, &[]), raw_frame(1, 5, 1, GET_ROOT)];
        socket.write_all(&start.concat()).unwrap();
        let mut seen = Vec::new();
        while !seen.ends_with(b"{}") {
            let mut byte = [0];
            socket.read_exact(&mut byte).unwrap();
            seen.extend(byte);
        }
        let _ = socket.write_all(&frames);
        let end = socket.read_to_end(&mut seen).map_err(|error| error.kind());
        assert!(matches!(end, Ok(_) | Err(std::io::ErrorKind::ConnectionReset)), "{name}: {end:?}");
    }
    drop(bystander);
    for gauge in ["open_connections", "buffered_bytes"] {
        guard.wait_for_metric(&format!("a2a_guard_{gauge}"), 0.0);
    }
}

fn raw_connection(guard: &Guard, frames: &[u8]) -> TcpStream {
    let mut socket = dial(guard.address).unwrap();
    socket.write_all(&[b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", &raw_frame(4, 0, 0, &[])[..], frames].concat()).unwrap();
    socket
}

#[test]
fn an_evicted_connection_ends_although_its_caller_goes_on_asking() {
    let agent = Agent::start();
    let guard = Setup::before(&agent)
        .peers(&["alice"])
        .toml("limits = { connections = 2, idle_seconds = 600, head_seconds = 600 }")
        .start();
    let mut stranger = raw_connection(&guard, &[]);
    guard.wait_for_metric("a2a_guard_open_connections", 1.0);
    let _newcomers = [guard.connect(), guard.connect()];
    let mut streams = (1..).step_by(2);
    wait_until("the connection to end", || {
        stranger.write_all(&raw_frame(1, 5, streams.next().unwrap(), GET_ROOT)).is_err()
    });
}

#[test]
fn a_strangers_streams_do_not_evict_a_peers_upload() {
    let agent = Agent::start();
    let guard = Setup::before(&agent).peers(&["alice"]).toml("limits.connections = 50").start();
    let (call, mut upload) = (Request::say("hello").by("alice").header("Expect", "100-continue"), guard.connect());
    upload.write(call.head_bytes()).unwrap();
    assert_eq!(upload.response_head().unwrap().status, 100);
    let streams = (0..200).flat_map(|count| raw_frame(1, 5, 2 * count + 1, GET_ROOT));
    let _stranger =
        raw_connection(&guard, &[raw_frame(4, 0, 0, b"\x00\x04\x00\x00\x00\x00"), streams.collect()].concat());
    wait_until("the streams to be answered", || guard.metric("a2a_guard_refusals_total") >= 100.0);
    upload.write(&call.body).unwrap();
    upload.response().unwrap().assert_served();
}
