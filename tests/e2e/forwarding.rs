//! What passes, passes faithfully.

use std::thread::sleep;
use std::time::Duration;

use crate::harness::*;

#[test]
fn ordinary_bodies_and_headers_pass_untouched_both_ways() {
    const CALL: &str = r#" { "id":1.50, "method":"SendMessage","jsonrpc":"2.0","x":[1e3,-0,123456789012345678901234567890],
        "params":{"message":{"parts":[{"text":"caf\u00e9 é \/ \ud83d\ude00"}]},"future":null}} "#;
    const REPLY: &str = r#"{ "result" : {"task":{"id":"t1","n":1.0E+2,"text":"\u00e9"}}, "id":1.50 }"#;
    let agent = Agent::answering(|_| {
        Response::new(201, "application/a2a+json", REPLY)
            .header("A2A-Extensions", "urn:x")
            .also("Set-Cookie", "a=1")
            .also("Set-Cookie", "b=2")
    });
    let passing =
        [("A2A-Version", "1.0"), ("A2A-Extensions", "urn:x"), ("X-A2A-Extensions", "urn:y"), ("Traceparent", "00-1")];
    for setup in [Setup::before(&agent), Setup::before(&agent).peers(&["alice"])] {
        let request = passing
            .iter()
            .fold(Request::post("/rpc?a=%2F+b", CALL), |request, (name, value)| request.header(name, value));
        let response = setup.start().send(request.by("alice"));
        let seen = agent.last();
        assert_eq!((&*seen.target, &*seen.text()), ("/rpc?a=%2F+b", CALL));
        passing.iter().for_each(|(name, value)| assert_eq!(seen.get(name), Some(*value)));
        assert_eq!((response.status, &*response.text()), (201, REPLY));
        assert_eq!(response.get("Content-Type"), Some("application/a2a+json"));
        assert_eq!(
            (response.get("A2A-Extensions"), response.get_all("Set-Cookie")),
            (Some("urn:x"), vec!["a=1", "b=2"])
        );
    }
}

#[test]
fn headers_that_speak_for_the_guard_come_from_the_guard() {
    let agent = Agent::answering(|_| {
        Response::ok("{}").header("A2A-Guard-Refusal", "forged").header("A2A-Guard-Request-Id", "forged")
    });
    let guard = Setup::before(&agent).peers(&["alice"]).start();
    let forged = [
        "Forwarded",
        "X-Forwarded-For",
        "X-Forwarded-Host",
        "X_Forwarded_For",
        "A2A-Guard-Peer",
        "A2A_Guard_Peer",
        "A2A-Guard-Request-Id",
        "Origin",
        "Sec-Fetch-Site",
        "Proxy-Authorization",
        "Keep-Alive",
        "TE",
        "X-Hop",
        "X-HTTP-Method-Override",
        "Host",
    ];
    let request = forged.iter().fold(Request::say("hello"), |request, name| request.header(name, "forged"));
    let response = guard.send(request.by("alice").header("Connection", "X-Hop, A2A-Guard-Peer"));
    let seen = agent.last();
    assert!(!format!("{seen:?} {:?}", response.assert_served()).contains("forged"), "{seen:?} {response:?}");
    assert_eq!(seen.get("Host"), Some(&*agent.address().to_string()));
    assert_eq!(seen.get_all("A2A-Guard-Peer"), ["alice"]);
}

#[test]
fn large_messages_arrive_whole_with_a_length() {
    let agent = Agent::start();
    let guard = Setup::before(&agent).start();
    for kibibytes in [60, 70, 500] {
        let text = "plain words here".repeat(kibibytes * 64);
        let request = Request::say(&text);
        for sent in [request.clone(), request.clone().chunked(4099)] {
            let response = guard.send(sent);
            assert!(response.assert_served().text().contains(&text));
            let seen = agent.last();
            assert!(seen.body == request.body, "{kibibytes} KiB");
            assert_eq!(
                (seen.get("Content-Length"), seen.get("Transfer-Encoding")),
                (request.get("Content-Length"), None)
            );
        }
    }
}

#[test]
fn expect_continue_is_answered_only_for_a_call_that_may_pass() {
    let agent = Agent::start();
    let guard = Setup::before(&agent).peers(&["alice"]).start();
    let request = Request::say("hello").header("Expect", "100-continue");
    guard.send_raw(request.head_bytes()).assert_refused(401, "token_missing");
    let mut wire = guard.connect();
    wire.write(request.clone().by("alice").head_bytes()).unwrap();
    assert_eq!(wire.response().unwrap().status, 100);
    assert!(agent.seen().is_empty());
    wire.write(&request.body).unwrap();
    wire.response().unwrap().assert_served();
}

#[test]
fn connections_are_kept_on_both_sides_across_refusals_and_empty_replies() {
    let agent = Agent::scripted(|request, wire| match &*request.method {
        "DELETE" => wire.write("HTTP/1.1 204 No Content\r\n\r\n"),
        _ => stock(request, wire),
    });
    let guard = Setup::before(&agent).start();
    let mut wire = guard.connect();
    for _ in 0..5 {
        wire.send(&Request::say("hello")).assert_served();
        wire.send(&Request::say("hello").header("Origin", "null")).assert_refused(403, "browser_origin");
        wire.send(&Request::stream("hello")).assert_served();
        wire.send(&Request::new("HEAD", "/tasks/t1")).assert_served();
        wire.send(&Request::new("HEAD", "/.well-known/agent-card.json")).assert_served();
        wire.send(&Request::new("HEAD", "/admin")).assert_refused(404, "route_unknown");
        assert_eq!(wire.send(&Request::new("DELETE", "/tasks/t1/pushNotificationConfigs/c")).status, 204);
    }
    assert!(agent.connections() < 15, "{} connections for 25 calls", agent.connections());
}

#[test]
fn an_agent_on_a_unix_socket_may_start_after_the_guard() {
    let guard = Setup::new().start();
    let ready = || Wire::to(guard.metrics_address).send(&Request::fetch("/readyz")).status;
    let down = guard.send(Request::say("hello"));
    assert_eq!(
        (down.verdict(), &down.json()["id"], &down.json()["error"]["code"]),
        ((502, None), &json!(1), &json!(-32603))
    );
    assert_eq!(guard.send(Request::fetch("/tasks/t1")).json()["error"]["code"], 502);
    assert_eq!(guard.metric(r#"a2a_guard_upstream_errors_total{kind="connect"}"#), 2.0);
    assert_eq!((guard.metric("a2a_guard_refusals_total"), ready()), (0.0, 503));

    let _agent = Agent::on_unix_socket(&guard.setup.path("agent.sock"), stock);
    assert!(guard.send(Request::stream("over a socket")).assert_served().text().contains("over a socket"));
    let card = guard.send(Request::card().header("Host", "localhost:7")).json();
    assert_eq!((&card["supportedInterfaces"][0]["url"], ready()), (&json!("http://localhost:7/"), 200));
}

#[test]
fn an_http_1_0_agent_ends_its_replies_by_closing() {
    const EVENTS: &str = ": keepalive\n\ndata: {\"result\":{}}\n\n: done\n\n";
    let agent = Agent::scripted(|request, wire| {
        let (kind, body) =
            if request.said() == "stream" { ("text/event-stream", EVENTS) } else { ("application/json", "{}") };
        wire.write(format!("HTTP/1.0 200 OK\r\nContent-Type: {kind}\r\n\r\n{body}"))?;
        hang_up()
    });
    let guard = Setup::before(&agent).start();
    let mut wire = guard.connect();
    for _ in 0..3 {
        assert_eq!(wire.send(&Request::say("hello").chunked(7)).assert_served().text(), "{}");
        assert_eq!(wire.send(&Request::stream("stream")).assert_served().text(), EVENTS);
    }
}

#[test]
fn an_http_1_0_caller_gets_no_chunks() {
    let agent = Agent::start();
    let guard = Setup::before(&agent).start();
    let request = String::from_utf8(Request::stream("old").bytes()).unwrap().replace("HTTP/1.1", "HTTP/1.0");
    for request in [request.clone(), request.replacen("\r\n", "\r\nConnection: keep-alive\r\n", 1)] {
        let response = guard.send_raw(request);
        assert_eq!(response.assert_served().get("Transfer-Encoding"), None);
        assert!(data_of(&response.text()).to_string().contains("old"));
    }
}

#[test]
fn a_streams_head_and_each_event_arrive_before_the_agent_says_more() {
    const EVENTS: [&str; 3] =
        [": ping\r\n\r\n", "id: 7\r\ndata: {\r\ndata:  \"a\": 1.0}\r\n\r\n", "event: note\ndata: plain\n\n"];
    let gate = Gate::default();
    let turn = gate.clone();
    let agent = Agent::scripted(move |_, wire| {
        wire.start_events()?;
        for event in EVENTS {
            turn.pass();
            event.bytes().try_for_each(|byte| wire.write(chunk(&[byte])))?;
        }
        wire.end_events()
    });
    let guard = Setup::before(&agent).peers(&["alice"]).start();
    let mut stream = guard.open(Request::stream("hello").by("alice"));
    for event in EVENTS {
        gate.open_once();
        assert_eq!(stream.event().unwrap().unwrap().trim(), event.replace('\r', "").trim());
    }
    assert_eq!(stream.event().unwrap(), None);
}

#[test]
fn a_caller_that_hangs_up_closes_the_agents_connection() {
    let agent = Agent::scripted(|request, wire| {
        if request.said() == "stream" {
            wire.start_events()?;
        }
        wire.is_closed();
        hang_up()
    });
    let guard = Setup::before(&agent).start();
    let (stream, mut blocking) = (guard.open(Request::stream("stream")), guard.connect());
    blocking.write(Request::say("wait").bytes()).unwrap();
    wait_until("both calls to arrive", || agent.open_connections() == 2);
    drop((stream, blocking));
    wait_until("both connections to close", || agent.open_connections() == 0);
    wait_until("both records", || {
        guard.setup.audit().iter().filter(|record| record["verdict"] == "caller_left").count() == 2
    });
}

fn assert_delivered_after_silence(settings: &str, silence: Duration) {
    let agent = Agent::scripted(move |request, wire| {
        sleep(silence);
        stock(request, wire)
    });
    let guard = Setup::before(&agent).toml(settings).start();
    let socket = dial(guard.address).unwrap();
    socket.set_read_timeout(Some(silence + PATIENCE)).unwrap();
    assert!(Wire::over(socket).send(&Request::say("at last")).assert_served().text().contains("at last"));
    assert_eq!(agent.seen().len(), 1);
}

#[test]
fn a_silent_agent_outlasts_every_deadline_but_its_own() {
    let settings = "limits = { head_seconds = 2, body_seconds = 2, idle_seconds = 2, send_seconds = 2 }";
    assert_delivered_after_silence(settings, Duration::from_secs(4));
}

#[test]
#[ignore = "takes 150 seconds; .ci/wide runs it"]
fn a_reply_after_150_seconds_of_silence_is_delivered() {
    assert_delivered_after_silence("", Duration::from_secs(150));
}

#[test]
fn every_listen_address_serves_with_one_allowance() {
    let agent = Agent::start();
    let setup = Setup::before(&agent).without_flag("--listen").toml("listen = ['127.0.0.1:0', '127.0.0.2:0']");
    let guard = setup.env("A2A_RATE_LIMIT", "2").start();
    let send = |address: &_| Wire::to(*address).send(&Request::say("hello")).status;
    assert_eq!(guard.addresses.iter().cycle().take(3).map(send).collect::<Vec<_>>(), [200, 200, 429]);
    assert_ne!(guard.addresses[0].ip(), guard.addresses[1].ip());
}

#[test]
fn nothing_follows_a_status_without_a_body_that_calls_itself_a_stream() {
    for status in [204, 304] {
        let agent = Agent::answering(move |_| Response::new(status, "text/event-stream", "data: {}\n\n"));
        let guard = Setup::before(&agent).start();
        let (mut wire, connection) = (guard.connect(), Http2::to(guard.address));
        let request = Request::stream("hello");
        for response in [wire.send(&request), wire.send(&request), connection.send(&request)] {
            assert_eq!((response.status, response.get("Transfer-Encoding"), &*response.text()), (status, None, ""));
        }
    }
}
