//! What a peer may do: operations, turns and webhooks.

use crate::harness::*;

const NO_WEBHOOK: Verdict = refused(403, "webhook_not_allowed");
const NO_TURN: Verdict = refused(429, "turn_limit");

#[test]
fn a_read_only_peer_reads_and_no_more() {
    let agent = Agent::start();
    let guard = Setup::before(&agent).peers(&["reader"]).toml("peers.reader.operations = ['get_task']").start();
    let denied = refused(403, "operation_not_allowed");
    let rows = [
        ("get", Request::get_task("t1"), SERVED),
        ("get over REST", Request::fetch("/v1/tasks/t1"), SERVED),
        ("health", Request::fetch("/health"), SERVED),
        ("send", Request::say("hello"), denied),
        ("cancel in 0.3", Request::rpc("tasks/cancel", json!({"id": "t1"})), denied),
        ("cancel over REST", Request::new("POST", "/tasks/t1:cancel"), denied),
    ];
    assert_rows(&guard, &agent, rows.map(|(name, request, want)| (name, request.by("reader"), want)));
}

#[test]
fn a_context_has_its_turns_however_it_is_continued() {
    let agent = Agent::start();
    for setup in [Setup::before(&agent), Setup::before(&agent).peers(&["alice", "bob"])] {
        let guard = setup.env("A2A_MAX_PINGPONG_TURNS", "3").start();
        let task = guard.send(Request::say("one").by("alice")).json()["result"]["task"].take();
        let (by_task, by_context) = (
            Request::say_with("taskId", task["id"].clone()),
            Request::say_with("contextId", task["contextId"].clone()),
        );
        let rows = [
            ("two", by_context.clone(), SERVED),
            ("a look is no turn", Request::get_task(task["id"].as_str().unwrap()), SERVED),
            ("three", by_task.clone(), SERVED),
            ("four", by_context, NO_TURN),
            ("four, by task", by_task, NO_TURN),
            ("a new context", Request::say("one"), SERVED),
        ];
        assert_rows(&guard, &agent, rows.map(|(name, request, want)| (name, request.by("alice"), want)));
    }
}

#[test]
fn turns_are_unlimited_unless_set_and_can_be_observed() {
    let agent = Agent::start();
    for (settings, observed) in [("", 0.0), ("observe = ['turn_limit']\nlimits.turns_per_context = 2", 6.0)] {
        let guard = Setup::before(&agent).toml(settings).start();
        assert_rows(&guard, &agent, [(); 8].map(|()| (settings, Request::say_with("contextId", json!("c1")), SERVED)));
        guard.wait_for_metric(r#"a2a_guard_observed_total{reason="turn_limit"}"#, observed);
    }
}

fn webhook_calls(url: &str) -> [Request; 10] {
    let hook = json!({"url": url});
    let sent = |configuration| json!({"message": user_message("hello"), "configuration": configuration});
    [
        Request::rpc("SendMessage", sent(json!({"taskPushNotificationConfig": hook}))),
        Request::rpc("SendMessage", sent(json!({"task_push_notification_config": hook}))),
        Request::rpc("SendMessage", sent(json!({"taskPushNotificationConfig": {"pushNotificationConfig": hook}}))),
        Request::rpc("message/stream", sent(json!({"pushNotificationConfig": hook}))),
        Request::post("/v1/message:send", sent(json!({"pushNotification": hook}))),
        Request::rpc("CreateTaskPushNotificationConfig", json!({"taskId": "t1", "url": url})),
        Request::rpc("tasks/pushNotificationConfig/set", json!({"taskId": "t1", "pushNotificationConfig": hook})),
        Request::rpc("tasks/pushNotification/set", json!({"taskId": "t1", "config": hook})),
        Request::post("/tasks/t1/pushNotificationConfigs", &hook),
        Request::post("/v1/tasks/t1/pushNotificationConfigs", json!({"config": {"pushNotificationConfig": hook}})),
    ]
}

#[test]
fn a_webhook_needs_a_listed_origin_wherever_it_sits() {
    let agent = Agent::start();
    let loopback = format!("{}/hook", agent.url);
    for (setup, on_loopback) in [(Setup::before(&agent), SERVED), (Setup::before(&agent).peers(&["alice"]), NO_WEBHOOK)]
    {
        let guard = setup.unhurried().toml("webhooks.origins = ['https://hooks.example']").start();
        for (url, want) in [
            ("https://hooks.example/a?b=c", SERVED),
            ("https://HOOKS.example:443", SERVED),
            (&loopback, on_loopback),
            ("http://hooks.example/", NO_WEBHOOK),
            ("https://hooks.example:8443/", NO_WEBHOOK),
            ("https://hooks.example.other.example/", NO_WEBHOOK),
            ("https://hooks.example@other.example/", NO_WEBHOOK),
            ("https://hooks.example\\@other.example/", NO_WEBHOOK),
            ("https://hooks%2eexample/", NO_WEBHOOK),
            ("https://hooks.exa\tmple/", NO_WEBHOOK),
            ("https:hooks.example", NO_WEBHOOK),
            ("ftp://hooks.example/", NO_WEBHOOK),
        ] {
            assert_rows(&guard, &agent, webhook_calls(url).map(|call| (call.text(), call.by("alice"), want)));
        }
    }
}
