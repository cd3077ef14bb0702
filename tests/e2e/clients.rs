//! The bytes that each official client needs.

use crate::harness::*;

fn two_peers(agent: &Agent) -> Setup {
    Setup::before(agent).peers(&["alice", "bob"])
}

#[test]
fn a_refused_stream_call_is_an_event_only_for_clients_that_need_one() {
    let agent = Agent::start();
    let guard = two_peers(&agent).start();
    let subscribe = Request::rpc("SubscribeToTask", json!({"id": "t1"})).header("Accept", "text/event-stream");
    for (client, user_agent, want) in [
        ("Go", Some("Go-http-client/1.1"), "text/event-stream"),
        (".NET", None, "text/event-stream"),
        ("JavaScript", Some("node"), "application/json"),
        ("Python", Some("python-httpx/0.28.1"), "application/json"),
    ] {
        let request =
            user_agent.into_iter().fold(subscribe.clone(), |request, name| request.header("User-Agent", name));
        let response = guard.send(request.clone().by("alice"));
        assert_eq!(response.assert_refused(200, "task_not_found").get("Content-Type"), Some(want), "{client}");
        let error = if want == "application/json" { response.json() } else { data_of(&response.text()) };
        assert_eq!((&error["id"], &error["error"]["code"]), (&json!(1), &json!(-32001)), "{client}");

        let stranger = guard.send(request);
        assert_eq!(stranger.assert_refused(401, "token_missing").get("Content-Type"), Some("application/json"));
    }
}

#[test]
fn push_calls_pass_as_clients_spell_them_and_keep_their_ownership_check() {
    let agent = Agent::start();
    let guard = two_peers(&agent).toml("webhooks.origins = ['https://hooks.example']").start();
    let [hers, his] = ["alice", "bob"].map(|peer| guard.send(Request::say("hello").by(peer)).task_id());
    let list = |task: &str| Request::rpc("ListTaskPushNotificationConfig", json!({"taskId": task})).by("bob");
    let create = |task: &str, id: &str| {
        let config = json!({"task_id": task, "id": id, "url": "https://hooks.example/"});
        Request::rpc("CreateTaskPushNotificationConfig", config).by("bob")
    };
    let not_found = refused(200, "task_not_found");
    let rows = [
        ("the singular", list(&his), SERVED),
        ("the singular, for her task", list(&hers), not_found),
        ("task_id beside id", create(&his, "config"), SERVED),
        ("her task", create(&hers, "config"), not_found),
        ("her task where Hermes would look", create(&his, &hers), not_found),
    ];
    assert_rows(&guard, &agent, rows);
}

#[test]
fn an_upgrade_is_declined_and_a_websocket_is_refused() {
    let agent = Agent::start();
    let guard = Setup::before(&agent).start();
    let offer = |request: Request, protocol| request.header("Connection", "Upgrade").header("Upgrade", protocol);
    let malformed = refused(400, "malformed_request");
    let rows = [
        ("a WebSocket", offer(Request::card(), "WebSocket"), malformed),
        ("a WebSocket among others", offer(Request::card(), "h2c, websocket"), malformed),
        ("TLS", offer(Request::card(), "TLS/1.2"), SERVED),
        ("TLS, with a body", offer(Request::say("hello"), "TLS/1.2"), SERVED),
    ];
    assert_rows(&guard, &agent, rows);
    assert_eq!((agent.last().get("Upgrade"), agent.last().said().as_str()), (None, "hello"));
}

#[test]
fn a_quiet_stream_is_pinged_without_putting_off_the_agents_timeout() {
    let agent = Agent::scripted(|_, wire| {
        wire.start_events()?;
        wire.write(chunk(b": the agent's own\n\n"))?;
        wire.is_closed();
        hang_up()
    });
    let guard = Setup::before(&agent).toml("limits.stream_ping_seconds = 1\nagent.timeout_seconds = 4").start();
    let mut stream = guard.open(Request::stream("hello"));
    let events: Vec<String> = std::iter::from_fn(|| stream.event().ok().flatten()).take(6).collect();
    let [first, pings @ .., last] = &events[..] else { panic!("{events:?}") };
    assert_eq!(first, ": the agent's own");
    assert!(!pings.is_empty() && pings.iter().all(|ping| ping == ": ping"), "{events:?}");
    assert!(last.contains("silent for too long"), "{events:?}");
}

#[test]
fn a_large_file_is_served_by_default_and_a_413_gives_the_limit() {
    let agent = Agent::answering(|request| {
        Response::to(request, json!({"task": {"id": "t1", "history": [request.json()["params"]["message"]]}}))
    });
    let guard = Setup::before(&agent).start();
    let file = "/9j/".repeat(3_400_000);
    let response = guard.send(Request::say_with("parts", json!([{"raw": file, "mediaType": "application/pdf"}])));
    assert!(response.assert_served().json()["result"]["task"]["history"][0]["parts"][0]["raw"] == file);

    let too_large = Request::say("hello").header("Content-Length", "16777217");
    assert!(guard.send(too_large).assert_refused(413, "body_too_large").text().contains("16777216 bytes"));
}
