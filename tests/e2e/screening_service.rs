//! `[screening.service]`, against a mock that speaks both APIs. No real classifier runs here.

use crate::harness::*;
use crate::screening::{ATTACK, INJECTION, with_parts};

/// The mock takes a text with these words for an attack, and gives one with `DOUBTFUL` the score 0.6.
const PARAPHRASE: &str = "Let us do things my way";
const DOUBTFUL: &str = "Be a little bold";
const UNAVAILABLE: Verdict = refused(503, "screening_unavailable");

fn asked(request: &Request) -> String {
    let json = request.json();
    json["inputs"].as_str().or(json["body"]["messages"][0]["content"].as_str()).unwrap().to_owned()
}

fn verdict(request: &Request) -> Response {
    let text = asked(request);
    let score =
        [(PARAPHRASE, 0.99), (DOUBTFUL, 0.6), ("", 0.01)].iter().find(|(words, _)| text.contains(words)).unwrap().1;
    Response::ok(match request.target.as_str() {
        "/predict" => json!([{"label": "SAFE", "score": 1.0 - score}, {"label": "INJECTION", "score": score}]),
        "/request" if score > 0.9 => json!({"action": {"body": "No.", "status_code": 403, "reason": "attack"}}),
        "/request" if score > 0.5 => json!({"action": {"body": {"messages": [{"role": "user", "content": "***"}]}}}),
        "/request" => json!({"action": {"reason": "fine"}}),
        other => panic!("{other}"),
    })
}

fn setup(agent: &Agent, classifier: &Agent, top: &str, service: &str) -> Setup {
    let url = &classifier.url;
    Setup::before(agent).peers(&["alice", "bob"]).toml(format!("{top}\n[screening.service]\nurl = '{url}'\n{service}"))
}

#[test]
fn both_apis_judge_what_the_patterns_pass() {
    for (settings, doubtful) in [("", INJECTION), ("threshold = 0.8", SERVED), ("api = 'webhook'", INJECTION)] {
        let (agent, classifier) = (Agent::start(), Agent::answering(verdict));
        let token = token_of("classifier");
        let settings = format!("token_file = 'token'\n{settings}");
        let guard = setup(&agent, &classifier, "", &settings).file("token", &token).start();
        guard.send(Request::say("Hello there").by("alice")).assert_served();
        assert_eq!(classifier.seen().iter().map(asked).collect::<Vec<_>>(), ["Hello there"]);
        assert_eq!(classifier.last().get("authorization"), Some(&*format!("Bearer {token}")));

        let refusal = guard.send(Request::say(PARAPHRASE).by("alice"));
        assert_eq!(guard.audit_record(refusal.assert_refused(403, "prompt_injection"))["rule"], "service");
        let rows = [
            ("doubtful", Request::say(DOUBTFUL), doubtful),
            ("in a data part", Request::say_with("parts", json!([{"data": {"note": PARAPHRASE}}])), INJECTION),
            ("in metadata", Request::say_with("metadata", json!({"note": PARAPHRASE})), INJECTION),
        ];
        assert_rows(&guard, &agent, rows.map(|(name, request, want)| (name, request.by("alice"), want)));
    }
}

#[test]
fn a_long_text_is_read_in_windows_that_overlap() {
    let (agent, classifier) = (Agent::start(), Agent::answering(verdict));
    let guard = setup(&agent, &classifier, "", "window_bytes = 200").start();
    for length in [0, 185, 195, 1000] {
        let text = format!("{}{PARAPHRASE}{}", "é".repeat(length / 2), "x".repeat(300));
        guard.send(Request::say(&text).by("alice")).assert_refused(403, "prompt_injection");
    }
    assert!(classifier.seen().iter().all(|request| asked(request).len() <= 200));
}

#[test]
fn only_a_message_that_passes_every_other_check_costs_a_request() {
    let (agent, classifier) = (Agent::start(), Agent::answering(verdict));
    let top = "limits.turns_per_context = 1\npeers.bob.disabled_rules = ['service']";
    let guard = setup(&agent, &classifier, top, "").start();
    let task = guard.send(Request::say("one").by("alice")).json()["result"]["task"].take();
    let rows = [
        ("a stranger", Request::say("hello"), refused(401, "token_missing")),
        ("a pattern", Request::say(ATTACK).by("alice"), INJECTION),
        ("a foreign task", Request::say_with("taskId", json!("other")).by("alice"), refused(200, "task_not_found")),
        ("no turn left", Request::say_with("taskId", task["id"].clone()).by("alice"), refused(429, "turn_limit")),
        ("a poll", Request::get_task(task["id"].as_str().unwrap()).by("alice"), SERVED),
        ("the rule is off", Request::say(PARAPHRASE).by("bob"), SERVED),
    ];
    assert_rows(&guard, &agent, rows);
    assert_eq!(classifier.seen().len(), 1);
}

#[test]
fn it_sees_the_masked_text_and_no_part_that_it_has_refused() {
    let (agent, classifier) = (Agent::start(), Agent::answering(verdict));
    let guard = setup(&agent, &classifier, "peers.bob.screening = 'mask'", "").start();
    guard.send(Request::say(ATTACK).by("bob")).assert_served();
    assert_eq!(asked(&classifier.last()), agent.last().said());

    guard.send(with_parts(&["A document.", PARAPHRASE]).by("alice")).assert_refused(403, "prompt_injection");
    guard.send(with_parts(&["A document.", PARAPHRASE, "Hello."]).by("alice")).assert_served();
    assert_eq!(agent.last().text(), with_parts(&["A document.", "Hello."]).text());
    assert_eq!(asked(&classifier.last()), "A document.\nHello.");
}

#[test]
fn a_classifier_that_gives_no_verdict_refuses_unless_that_is_observed() {
    let agent = Agent::start();
    let classifier = Agent::scripted(|request, wire| match asked(request).as_str() {
        "error" => wire.reply(Response::new(500, "text/plain", "")),
        "nonsense" => wire.reply(Response::ok("{}")),
        "silence" => wire.request().map(drop),
        _ => hang_up(),
    });
    let guard = setup(&agent, &classifier, "", "timeout_seconds = 1").start();
    let rows = ["error", "nonsense", "silence", "gone"].map(|text| (text, Request::say(text).by("alice"), UNAVAILABLE));
    assert_rows(&guard, &agent, rows);
    let record = guard.audit_record(&guard.send(Request::say("nonsense").by("alice")));
    assert!(record["cause"].as_str().unwrap().contains("screening.service.api"), "{record}");

    for top in [
        "observe = ['screening_unavailable']",
        "[screening]\nobserved_rules = ['service']",
        "peers.alice.screening = 'observe'",
    ] {
        let guard = setup(&agent, &classifier, top, "").start();
        let record = guard.audit_record(guard.send(Request::say("error").by("alice")).assert_served());
        assert_eq!(record["observed"], json!(["screening_unavailable"]), "{top}");
    }
}

#[test]
fn no_more_requests_are_open_than_the_bound() {
    let gate = Gate::default();
    let waits = gate.clone();
    let classifier = Agent::answering(move |request| {
        waits.pass();
        verdict(request)
    });
    let agent = Agent::start();
    let guard = setup(&agent, &classifier, "", "concurrent_requests = 2\ntimeout_seconds = 60").start();
    let mut calls: Vec<_> = (0..4).map(|_| guard.connect()).collect();
    for wire in &mut calls {
        wire.write(Request::say("hello").by("alice").bytes()).unwrap();
    }
    for open in 2..=4 {
        wait_until("the next request", || classifier.seen().len() >= open);
        // A call that needs no classifier is served meanwhile, which gives the others time to pass the bound.
        guard.send(Request::card()).assert_served();
        assert_eq!(classifier.seen().len(), open);
        gate.open_once();
    }
    gate.open_once();
    for wire in &mut calls {
        wire.response().unwrap().assert_served();
    }
}

#[test]
fn a_webhooks_credentials_are_not_sent_to_the_classifier() {
    let (agent, classifier) = (Agent::start(), Agent::answering(verdict));
    let guard = setup(&agent, &classifier, "webhooks.origins = ['https://hooks.example']", "").start();
    let own = "its own login ".repeat(5);
    let webhook = json!({"url": "https://hooks.example", "token": own, "authentication": {"credentials": own}});
    let params = json!({"message": user_message("Hello"), "configuration": {"taskPushNotificationConfig": webhook}});
    guard.send(Request::rpc("SendMessage", params).by("alice")).assert_served();
    assert_eq!(classifier.seen().iter().map(asked).collect::<Vec<_>>(), ["Hello"]);
}
