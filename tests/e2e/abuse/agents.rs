//! Agents that are down, slow, broken or endless. No call is sent twice.

use std::net::SocketAddr;

use socket2::{Domain, SockRef, Socket, Type};

use super::*;

const LIMITS: &str = "limits.reply_bytes = 1000000\nagent.timeout_seconds = 4";
const JSON: &str = "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n";

fn errors(guard: &Guard, kind: &str) -> f64 {
    guard.metric(&format!("a2a_guard_upstream_errors_total{{kind={kind:?}}}"))
}

/// Bounded, and far past every limit.
fn repeat(wire: &mut Wire, bytes: &[u8]) -> std::io::Result<()> {
    (0..(512 << 20) / bytes.len()).try_for_each(|_| wire.write(bytes))
}

#[test]
fn an_agent_that_is_down_costs_nothing_and_is_found_again() {
    // A port that is bound and does not listen refuses connections, and no other test can take it.
    let port = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    port.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let upstream = format!("http://{}", port.local_addr().unwrap().as_socket().unwrap());
    let guard = capped(&Agent::start(), "").flag("--upstream", upstream).start();
    let before = descriptors(&guard);
    assert!((0..200).all(|_| guard.send(Request::say("hello").by("rogue")).verdict() == (502, None)));
    assert_eq!(errors(&guard, "connect"), 200.0);
    wait_until("the descriptors to be closed", || descriptors(&guard) <= before);

    port.listen(128).unwrap();
    let agent = Agent::on_listener(port.into(), Wire::over, stock);
    endure(&guard, |_| assert!(rogues_calls(&agent).is_empty()));
}

#[test]
fn a_faulty_reply_is_an_error_and_never_a_second_call() {
    let agent = agent_for_rogue(|request, wire| {
        match &*request.said() {
            "silence" => _ = wire.is_closed(),
            "silence in the body" => {
                wire.write(format!("{JSON}Content-Length: 9\r\n\r\n{{"))?;
                wire.is_closed();
            }
            "endless interim replies" => repeat(wire, &b"HTTP/1.1 102 Processing\r\n\r\n".repeat(100))?,
            "no reply" => {}
            "half a head" => wire.write(JSON)?,
            "a length too long" => wire.write(format!("{JSON}Content-Length: 9\r\n\r\n{{}}"))?,
            "no last chunk" => wire.write(format!("{JSON}Transfer-Encoding: chunked\r\n\r\n2\r\n{{}}\r\n"))?,
            "a length too short" => wire.write(format!("{JSON}Content-Length: 3\r\n\r\n{{\"a\":1}}"))?,
            "two lengths" => wire.write(format!("{JSON}Content-Length: 2\r\nContent-Length: 3\r\n\r\n{{}} "))?,
            "half a body, then the end" => wire.write(format!("{JSON}\r\n{{\"result\":"))?,
            "not HTTP" => wire.write("SSH-2.0-agent\r\n\r\n")?,
            "an upgrade" => wire.write("HTTP/1.1 101 Switching Protocols\r\nUpgrade: x\r\n\r\n")?,
            "not UTF-8" => wire.reply(Response::ok("").with_body(*b"{\"a\":\"\xff\"}"))?,
            "deep JSON" => wire.reply(Response::ok(r#"{"a":"#.repeat(100_000)))?,
            "an endless head" => wire.write(format!("{JSON}A: ")).and_then(|()| repeat(wire, &[b'a'; 4096]))?,
            _ => wire.write(format!("{JSON}\r\n")).and_then(|()| repeat(wire, &[b' '; 4096]))?,
        }
        hang_up()
    });
    let rows = [
        ("silence", 504, "timeout"),
        ("silence in the body", 504, "timeout"),
        ("endless interim replies", 504, "timeout"),
        ("no reply", 502, "broken"),
        ("half a head", 502, "broken"),
        ("a length too long", 502, "broken"),
        ("no last chunk", 502, "broken"),
        ("a length too short", 502, "unreadable"),
        ("two lengths", 502, "unreadable"),
        ("half a body, then the end", 502, "unreadable"),
        ("not HTTP", 502, "unreadable"),
        ("an upgrade", 502, "unreadable"),
        ("not UTF-8", 502, "unreadable"),
        ("deep JSON", 502, "unreadable"),
        ("an endless head", 502, "unreadable"),
        ("an endless body", 502, "too_large"),
    ];
    let guard = capped(&agent, LIMITS).start();
    endure(&guard, |_| {
        let mut wire = guard.connect();
        for (fault, status, kind) in rows {
            let earlier = errors(&guard, kind);
            let response = wire.send(&Request::say(fault).by("rogue"));
            assert_eq!((response.verdict(), &response.json()["id"]), ((status, None), &json!(1)), "{fault}");
            assert_eq!(errors(&guard, kind), earlier + 1.0, "{fault}: {response:?}");
        }
    });
    assert_eq!(rogues_calls(&agent).len(), rows.len());
}

#[test]
fn a_broken_stream_never_passes_for_a_finished_one() {
    let agent = agent_for_rogue(|request, wire| {
        let fault = request.said();
        if fault == "half an event over HTTP/1.0" {
            wire.write("HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")?;
            wire.write(format!("data: {}\n\ndata: {{\"result\"", artifact_chunk(request, "first.")))?;
            return hang_up();
        }
        wire.start_events()?;
        wire.send_event(artifact_chunk(request, "first."))?;
        match &*fault {
            "no last chunk" => return hang_up(),
            "silence" => _ = wire.is_closed(),
            "half an event" => wire.write(chunk(b"data: {\"result\""))?,
            "not JSON" => wire.send_event("{ not JSON")?,
            "not UTF-8" => wire.write(chunk(b"data: \xff\n\n"))?,
            "a bad chunk" => wire.write("zz\r\n")?,
            "an endless line" => repeat(wire, &chunk(&[b'a'; 4096]))?,
            _ => repeat(wire, &chunk(&b"data: a\n".repeat(512)))?,
        }
        wire.end_events()?;
        wire.is_closed();
        hang_up()
    });
    let faults = [
        "no last chunk",
        "silence",
        "half an event",
        "half an event over HTTP/1.0",
        "not JSON",
        "not UTF-8",
        "a bad chunk",
        "an endless line",
        "an endless event",
    ];
    let guard = capped(&agent, LIMITS).start();
    endure(&guard, |_| {
        for fault in faults {
            let mut stream = guard.open(Request::stream(fault).by("rogue"));
            assert_eq!(chunk_text(&stream.event().unwrap().unwrap()), "first.", "{fault}");
            assert_eq!(data_of(&stream.event().unwrap().expect(fault))["error"]["code"], -32603, "{fault}");
            assert!(stream.event().is_err(), "{fault}");
        }
    });
    assert_eq!(rogues_calls(&agent).len(), faults.len());
}

#[test]
fn a_reset_is_no_end_even_where_closing_would_be() {
    let resetting = |socket| {
        SockRef::from(&socket).set_linger(Some(Duration::ZERO)).unwrap();
        Wire::over(socket)
    };
    let gate = Gate::default();
    let turn = gate.clone();
    let agent = Agent::wrapped(resetting, move |request, wire| {
        if !is_rogues(request) {
            return stock(request, wire);
        }
        wire.write(format!("HTTP/1.0 200 OK\r\nContent-Type: {}\r\n\r\n: so far\n\n", request.said()))?;
        turn.pass();
        hang_up()
    });
    let guard = capped(&agent, "").start();
    endure(&guard, |_| {
        gate.open_once();
        assert_eq!(guard.send(Request::say("text/plain").by("rogue")).verdict(), (502, None));
        let mut stream = guard.open(Request::stream("text/event-stream").by("rogue"));
        gate.open_once();
        assert!(stream.body().is_err());
    });
    assert_eq!(rogues_calls(&agent).len(), 2);
}

#[test]
fn a_pooled_connection_that_the_agent_closed_or_spoiled_is_not_used() {
    let gate = Gate::default();
    let turn = gate.clone();
    let agent = Agent::scripted(move |request, wire| match &*request.said() {
        "close" => stock(request, wire).map(|()| turn.pass()).and_then(|()| hang_up()),
        "answer twice" => wire.write([Response::ok("{}").bytes(), Response::ok(r#"{"stale":1}"#).bytes()].concat()),
        _ => stock(request, wire),
    });
    let guard = capped(&agent, "").start();
    let say = |text| guard.send(Request::say(text).by("rogue")).assert_served().text();
    for _ in 0..10 {
        say("close");
        gate.open_once();
        wait_until("the agent to close", || agent.open_connections() == 0);
        // The guard hears of the close before it hears of this request.
        guard.scrape();
        assert!(say("fresh").contains("fresh"));
        say("answer twice");
        assert!(say("fresh").contains("fresh"));
    }
    assert_eq!(agent.seen().len(), 40);
}
