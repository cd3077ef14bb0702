//! The Host door and the browser door.

use crate::harness::*;

const WRONG_HOST: Verdict = refused(403, "host_not_allowed");
const ORIGIN: Verdict = refused(403, "browser_origin");
const FETCH_SITE: Verdict = refused(403, "browser_fetch_site");
const WRONG_TYPE: Verdict = refused(403, "content_type");

fn hello() -> Request {
    Request::say("hello")
}

fn preflight(origin: &str) -> Request {
    Request::new("OPTIONS", "/")
        .header("Origin", origin)
        .header("Access-Control-Request-Method", "POST")
        .header("Access-Control-Request-Headers", "content-type, a2a-version")
}

#[test]
fn only_local_and_listed_hosts_are_served_on_any_route() {
    let agent = Agent::start();
    let setup = Setup::before(&agent).toml(r#"doors.hosts = ["BUILDBOX", "lower"]"#);
    let guard = setup.env("A2A_PUBLIC_URL", "https://agent.example").start();
    let served = [
        "localhost",
        "LOCALHOST:1",
        "localhost.",
        "127.0.0.1:9900",
        "127.9.8.7",
        "[::1]",
        "[::1]:9900",
        "buildbox:9900",
        "LOWER:9900",
        "lower.",
        "agent.example",
        "Agent.Example:8443",
    ];
    let others = [
        "notes-agent:9900",
        "",
        "[::1",
        "127.0.0.1:notaport",
        "127.0.0.1, other.example",
        "127.0.0.1.other.example",
        "0.0.0.0",
        "[::]",
        "[::ffff:127.0.0.1]",
        "localhost.other.example",
        "a.localhost",
        "a.agent.example",
        "2130706433",
        "127.1",
        "localhost:99999",
    ];
    for request in [hello(), Request::card(), Request::fetch("/health")] {
        let row = |host, want| (host, request.clone().header("Host", host), want);
        assert_rows(&guard, &agent, served.map(|host| row(host, SERVED)));
        assert_rows(&guard, &agent, others.map(|host| row(host, WRONG_HOST)));
    }
    let elsewhere = || hello().header("Host", "other.example");
    assert_rows(
        &guard,
        &agent,
        [
            ("no Host", hello().without("Host"), WRONG_HOST),
            ("a forwarded host", elsewhere().header("X-Forwarded-Host", "localhost"), WRONG_HOST),
            ("an unknown route", elsewhere().at("/admin"), WRONG_HOST),
            ("before the browser door", elsewhere().header("Origin", "null"), WRONG_HOST),
            ("a user name", hello().header("Host", "user@127.0.0.1"), refused(400, "malformed_request")),
            ("two Hosts", hello().also("Host", "localhost"), refused(400, "malformed_request")),
        ],
    );
}

#[test]
fn the_log_names_a_refused_host_and_the_setting_that_allows_it() {
    let guard = Setup::new().start();
    guard.send(hello().header("Host", "notes-agent:9900")).assert_refused(403, "host_not_allowed");
    let line = guard.wait_for_log("host_not_allowed").to_string();
    assert!(line.contains("notes-agent") && line.contains("doors.hosts"), "{line}");
}

#[test]
fn what_a_browser_marks_is_refused() {
    let agent = Agent::start();
    let guard = Setup::before(&agent).start();
    let navigation = |request: Request| request.header("Sec-Fetch-Site", "none").header("Sec-Fetch-Mode", "navigate");
    assert_rows(
        &guard,
        &agent,
        [
            ("Node's fetch", hello().header("Sec-Fetch-Mode", "cors"), SERVED),
            ("a preflight", preflight("https://page.example"), refused(403, "browser_preflight")),
            ("an origin", hello().header("Origin", "https://page.example"), ORIGIN),
            ("a null origin", hello().header("Origin", "null"), ORIGIN),
            ("an empty origin", hello().header("Origin", ""), ORIGIN),
            ("its own origin", hello().header("Origin", "http://localhost"), ORIGIN),
            ("an origin on the card", Request::card().header("Origin", "https://page.example"), ORIGIN),
            ("cross-site", Request::card().header("Sec-Fetch-Site", "cross-site"), FETCH_SITE),
            ("same-site", hello().header("Sec-Fetch-Site", "same-site"), FETCH_SITE),
            ("same-origin", hello().header("Sec-Fetch-Site", "same-origin"), SERVED),
            ("the card, typed into the address bar", navigation(Request::card()), SERVED),
            ("a task, typed into the address bar", navigation(Request::fetch("/tasks/t1")), FETCH_SITE),
            ("a prefetch", Request::card().header("Sec-Purpose", "prefetch"), refused(403, "browser_prefetch")),
        ],
    );
}

#[test]
fn a_post_must_be_typed_as_json() {
    let agent = Agent::start();
    let guard = Setup::before(&agent).start();
    let typed = [
        ("application/json", SERVED),
        ("Application/JSON ; charset=UTF-8", SERVED),
        ("application/json; charset=\"utf-8\"", SERVED),
        ("application/a2a+json", SERVED),
        ("text/plain", WRONG_TYPE),
        ("text/plain; application/json", WRONG_TYPE),
        ("text/plain; x=application/json", WRONG_TYPE),
        ("application/json, text/plain", WRONG_TYPE),
        ("application/jsonx", WRONG_TYPE),
        ("application/x-www-form-urlencoded", WRONG_TYPE),
        ("multipart/form-data; boundary=x", WRONG_TYPE),
        ("application/json; charset=utf-7", refused(415, "content_type")),
    ];
    assert_rows(&guard, &agent, typed.map(|(kind, want)| (kind, hello().header("Content-Type", kind), want)));
    let empty = |target| Request::new("POST", target).with_body("");
    assert_rows(
        &guard,
        &agent,
        [
            ("no type", hello().without("Content-Type"), WRONG_TYPE),
            ("gzip", hello().header("Content-Encoding", "gzip"), refused(415, "content_type")),
            ("an empty cancel", empty("/tasks/t1:cancel"), SERVED),
            ("an empty cancel with no length", Request::new("POST", "/tasks/t1:cancel"), SERVED),
            ("an empty subscribe", empty("/v1/tasks/t1:subscribe"), SERVED),
            ("an empty send", empty("/message:send"), WRONG_TYPE),
            ("a cancel with an untyped body", empty("/tasks/t1:cancel").with_body("{}"), WRONG_TYPE),
        ],
    );
}

#[test]
fn an_allowed_origin_gets_its_preflight_answered_and_cors_headers() {
    const APP: &str = "app://notes.example";
    let agent = Agent::answering(|_| Response::ok("{}").header("Access-Control-Allow-Origin", "*"));
    let post = |origin| hello().header("Origin", origin).header("Sec-Fetch-Site", "cross-site");
    Setup::before(&agent).start().send(post(APP)).assert_refused(403, "browser_origin");

    let guard = Setup::before(&agent).toml(format!("doors.origins = [{APP:?}]")).start();
    let answer = guard.send(preflight(APP));
    assert_eq!((answer.verdict(), answer.get("Access-Control-Allow-Origin")), ((204, None), Some(APP)));
    assert!(answer.get("Access-Control-Allow-Methods").unwrap().contains("POST"));
    assert!(answer.get("Access-Control-Allow-Headers").unwrap().contains("a2a-version"));
    assert!(agent.seen().is_empty());

    let served = guard.send(post(APP));
    assert_eq!(served.assert_served().get_all("Access-Control-Allow-Origin"), [APP]);
    assert_eq!(served.get("Vary"), Some("Origin"));
    let refusal = guard.send(post(APP).header("Content-Type", "text/plain"));
    assert_eq!(refusal.assert_refused(403, "content_type").get("Access-Control-Allow-Origin"), Some(APP));
    assert_eq!(guard.send(hello()).get("Access-Control-Allow-Origin"), None, "the agent's own CORS header");
    let near_misses = ["app://notes.example.other", "app://notes.example:1", "https://notes.example"];
    assert_rows(&guard, &agent, near_misses.map(|origin| (origin, post(origin), ORIGIN)));
}

#[test]
fn with_tokens_the_doors_are_off_unless_turned_on() {
    let agent = Agent::start();
    for (settings, want) in [
        ("", [SERVED, SERVED, refused(415, "content_type")]),
        ("doors.with_tokens = true", [WRONG_HOST, ORIGIN, WRONG_TYPE]),
    ] {
        let guard = Setup::before(&agent).peers(&["alice"]).toml(settings).start();
        assert_rows(
            &guard,
            &agent,
            [
                ("a host", hello().by("alice").header("Host", "other.example"), want[0]),
                ("an origin", hello().by("alice").header("Origin", "https://page.example"), want[1]),
                ("plain text", hello().by("alice").header("Content-Type", "text/plain"), want[2]),
            ],
        );
    }
}

#[test]
fn an_observed_door_counts_warns_and_leaves_the_later_checks_on() {
    let agent = Agent::start();
    let guard = Setup::before(&agent).toml(r#"observe = ["host_not_allowed"]"#).start();
    assert_eq!(guard.wait_for_log("only observed")["level"], "WARN");
    let elsewhere = hello().header("Host", "other.example");
    let served = guard.send(elsewhere.clone());
    assert_eq!(guard.audit_record(served.assert_served())["observed"], json!(["host_not_allowed"]));
    guard.send(elsewhere.header("Origin", "null")).assert_refused(403, "browser_origin");
    guard.wait_for_metric(r#"a2a_guard_observed_total{reason="host_not_allowed"}"#, 2.0);
    assert_eq!(guard.metric(r#"a2a_guard_refusals_total{reason="host_not_allowed"}"#), 0.0);
}
