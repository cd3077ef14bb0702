//! A task and its context belong to the peer that created them.

use crate::harness::*;

fn two_peers(agent: &Agent) -> Setup {
    Setup::before(agent).peers(&["alice", "bob"]).unhurried()
}

/// The ids of a new task and its context.
fn new_task(guard: &Guard, peer: &str) -> (String, String) {
    let reply = guard.send(Request::say("hello").by(peer));
    (reply.task_id(), reply.json()["result"]["task"]["contextId"].as_str().unwrap().to_owned())
}

fn reaches(guard: &Guard, peer: &str, task: &str) -> bool {
    let response = guard.send(Request::get_task(task).by(peer));
    assert!([SERVED, refused(200, "task_not_found")].contains(&response.verdict()), "{response:?}");
    response.refusal().is_none()
}

fn ways_to_name(task: &str) -> Vec<Request> {
    let by_id = "GetTask CancelTask SubscribeToTask tasks/get tasks/cancel tasks/resubscribe tasks/subscribe \
                 tasks/pushNotificationConfig/get tasks/pushNotificationConfig/list tasks/pushNotificationConfig/delete";
    let by_task_id = "GetTask CreateTaskPushNotificationConfig GetTaskPushNotificationConfig ListTaskPushNotificationConfigs \
                      DeleteTaskPushNotificationConfig tasks/pushNotificationConfig/set tasks/pushNotification/set";
    let mut ways: Vec<Request> = by_id.split(' ').map(|method| Request::rpc(method, json!({"id": task}))).collect();
    ways.extend(by_task_id.split(' ').map(|method| Request::rpc(method, json!({"taskId": task}))));
    for (field, value) in [
        ("taskId", json!(task)),
        ("task_id", json!(task)),
        ("referenceTaskIds", json!([task])),
        ("reference_task_ids", json!([task])),
    ] {
        let message = message_with(field, value);
        ways.extend(["SendMessage", "message/stream"].map(|method| Request::rpc(method, json!({"message": message}))));
        ways.push(Request::post("/message:send", json!({"message": message})));
        ways.push(Request::post("/v1/message:stream", json!({"request": message})));
    }
    let escaped: String = task.bytes().map(|byte| format!("%{byte:02x}")).collect();
    for path in [format!("/tasks/{task}"), format!("/a2a/rest/v1/tasks/{escaped}")] {
        let ends = [
            ("GET", ""),
            ("GET", ":subscribe"),
            ("POST", ":subscribe"),
            ("POST", ":cancel"),
            ("GET", "/pushNotificationConfigs"),
            ("GET", "/pushNotificationConfigs/c"),
            ("DELETE", "/pushNotificationConfigs/c"),
        ];
        ways.extend(ends.map(|(method, end)| Request::new(method, &format!("{path}{end}"))));
        ways.push(Request::post(&format!("{path}/pushNotificationConfigs"), "{}"));
    }
    ways
}

#[test]
fn a_running_task_is_its_owners_and_looks_unknown_to_others_however_it_is_named() {
    let agent = Agent::scripted(|request, wire| {
        if !request.text().contains("keep running") {
            return stock(request, wire);
        }
        wire.start_events()?;
        wire.send_event(artifact_chunk(request, "working."))?;
        wire.is_closed();
        hang_up()
    });
    let guard = two_peers(&agent).start();
    let mut running = guard.open(Request::stream("keep running").by("alice"));
    assert!(running.event().unwrap().unwrap().contains("t1"));

    let shape = |request: Request| {
        let response = guard.send(request.by("bob")).without("A2A-Guard-Request-Id").without("Date");
        assert_eq!(response.refusal(), Some("task_not_found"), "{response:?}");
        response.bytes()
    };
    for (foreign, unknown) in ways_to_name("t1").into_iter().zip(ways_to_name("t2")) {
        assert_eq!(shape(foreign), shape(unknown));
    }
    assert_eq!(agent.seen().len(), 1);
    assert_rows(
        &guard,
        &agent,
        ways_to_name("t1").into_iter().map(|way| (format!("{way:?}"), way.by("alice"), SERVED)),
    );
}

#[test]
fn an_own_id_is_no_cover_for_anothers() {
    let agent = Agent::start();
    let guard = two_peers(&agent).start();
    let ((theirs, their_context), (mine, _)) = (new_task(&guard, "alice"), new_task(&guard, "bob"));
    let resource = json!({"name": format!("tasks/{theirs}/pushNotificationConfigs/c")});
    for request in [
        Request::rpc("GetTask", json!({"id": mine, "taskId": theirs})),
        Request::rpc("CancelTask", json!({"id": theirs, "task_id": mine})),
        Request::rpc("SendMessage", json!({"message": user_message("hello"), "contextId": their_context})),
        Request::rpc(
            "SendMessage",
            json!({"message": message_with("taskId", json!(mine)), "contextId": their_context}),
        ),
        Request::say_with("contextId", json!(their_context)),
        Request::say_with("context_id", json!(their_context)),
        Request::say_with("referenceTaskIds", json!([mine, theirs])),
        Request::fetch(&format!("/tasks/{mine}?id={theirs}")),
        Request::post(&format!("/v1/tasks/{mine}/pushNotificationConfigs"), resource),
    ] {
        assert!(guard.send(request.clone().by("bob")).refusal().is_some(), "{request:?}");
    }
    assert_eq!(agent.seen().len(), 2);
}

#[test]
fn ids_are_learned_from_every_shape_of_reply() {
    // The agent answers with the JSON that it is told.
    let agent = Agent::answering(|request| match request.json()["params"]["metadata"]["reply"].as_str() {
        Some(event) if event.starts_with("data:") => Response::new(200, "text/event-stream", event),
        reply => Response::ok(reply.unwrap_or("{}")),
    });
    let guard = two_peers(&agent).start();
    let shapes = [
        r#"{"task":{"id":"T","contextId":"C"}}"#,
        r#"{"task":{"id":"T","context_id":"C"}}"#,
        r#"{"message":{"messageId":"m","taskId":"T","contextId":"C"}}"#,
        r#"{"statusUpdate":{"taskId":"T","contextId":"C"}}"#,
        r#"{"artifactUpdate":{"taskId":"T","contextId":"C"}}"#,
        r#"{"kind":"task","id":"T","contextId":"C","status":{"state":"working"}}"#,
        r#"{"kind":"message","messageId":"m","taskId":"T","contextId":"C"}"#,
        r#"{"kind":"status-update","taskId":"T","contextId":"C"}"#,
    ];
    let enveloped = |shape| format!(r#"{{"jsonrpc":"2.0","id":1,"result":{shape}}}"#);
    let replies = shapes.into_iter().flat_map(|shape| [shape.to_owned(), enveloped(shape)]);
    for (index, reply) in replies.flat_map(|reply| [format!("data: {reply}\r\n\r\n"), reply]).enumerate() {
        let (task, context) = (format!("t{index}"), format!("c{index}"));
        let reply = reply.replace("\"T\"", &format!("{task:?}")).replace("\"C\"", &format!("{context:?}"));
        let params = json!({"message": user_message("hello"), "metadata": {"reply": reply}});
        guard.send(Request::rpc("SendMessage", params).by("alice")).assert_served();
        assert!(reaches(&guard, "alice", &task) && !reaches(&guard, "bob", &task), "{reply}");
        assert_eq!(
            guard.send(Request::say_with("contextId", json!(context)).by("bob")).refusal(),
            Some("task_not_found"),
            "{reply}"
        );
    }
}

#[test]
fn a_made_up_context_goes_to_the_first_caller_unless_that_is_turned_off() {
    let agent = Agent::start();
    let made_up = |peer| Request::say_with("contextId", json!("made-up")).by(peer);
    let guard = two_peers(&agent).start();
    let not_found = refused(200, "task_not_found");
    assert_rows(
        &guard,
        &agent,
        [("first", made_up("bob"), SERVED), ("second", made_up("alice"), not_found), ("again", made_up("bob"), SERVED)],
    );

    let guard = two_peers(&agent).toml("ownership.callers_choose_context_ids = false").start();
    let given = Request::say_with("contextId", json!(new_task(&guard, "bob").1)).by("bob");
    assert_rows(&guard, &agent, [("made up", made_up("bob"), not_found), ("the agent's", given, SERVED)]);
}

#[test]
fn every_spelling_of_a_uuid_is_one_id() {
    let spellings = |id: &str| {
        [
            id.to_owned(),
            id.to_uppercase(),
            format!("urn:uuid:{id}"),
            format!("{{{id}}}"),
            id.replace('-', ""),
            id[1..].into(),
        ]
    };
    let agent = Agent::answering(|request| {
        let context = &request.json()["params"]["message"]["contextId"];
        Response::to(request, json!({"task": {"id": context, "contextId": context}}))
    });
    let guard = two_peers(&agent).start();
    for first in 0..6 {
        let all = spellings(&format!("0fa1b2c{first}-04d5-4e6f-8a7b-0c1d2e3f4a5b"));
        let say = |id: &str, peer| Request::say_with("contextId", json!(id)).by(peer);
        guard.send(say(&all[first], "alice")).assert_served();
        for id in &all {
            guard.send(say(id, "bob")).assert_refused(200, "task_not_found");
            assert!(!reaches(&guard, "bob", id) && reaches(&guard, "alice", id), "{} as {id}", all[first]);
            guard.send(say(id, "alice")).assert_served();
        }
    }
}

#[test]
fn a_reply_that_holds_anothers_task_is_withheld() {
    // The agent answers with the result that it is told, as one that has seen the message before would.
    let agent = Agent::scripted(|request, wire| {
        let result = request.json()["params"]["result"].clone();
        if !request.text().contains("Streaming") {
            return wire.reply(Response::to(request, result));
        }
        wire.start_events()?;
        wire.send_event(in_binding_of(request, result))?;
        wire.end_events()
    });
    let settings = "routes.methods = ['notes/search']\npeers.root = { token = 'root', sees_all_tasks = true }";
    let guard = two_peers(&agent).toml(settings).start();
    let hers = json!({"id": "hers", "contextId": "c1", "status": {}, "metadata": {"note": "private"}});
    let call =
        |method, result: &Value| Request::rpc(method, json!({"message": user_message("hello"), "result": result}));
    guard.send(call("SendMessage", &json!({"task": hers})).by("alice")).assert_served();

    for (method, result) in [
        ("SendMessage", json!({"task": hers})),
        ("message/send", hers.clone()),
        ("SendMessage", json!({"message": {"taskId": "hers", "parts": [{"text": "private"}]}})),
        ("notes/search", json!({"tasks": [hers]})),
        ("SendStreamingMessage", json!({"task": hers})),
    ] {
        let mut wire = guard.connect();
        wire.write(call(method, &result).by("bob").bytes()).unwrap();
        let head = wire.response_head().unwrap();
        let text = match method {
            "SendStreamingMessage" => wire.event().unwrap().unwrap(),
            _ => String::from_utf8(wire.body().unwrap()).unwrap(),
        };
        assert!(text.contains("-32001") && !text.contains("private"), "{method}: {text}");
        assert_eq!(guard.audit_record(&head)["reached_agent"], true);
        for token in [token_of("alice"), "root".into()] {
            assert!(guard.send(call(method, &result).token(&token)).text().contains("private"), "{method}");
        }
    }
    assert_eq!(guard.audit_record(&guard.send(Request::get_task("hers").by("bob")))["reached_agent"], false);
}

#[test]
fn a_task_with_no_owner_is_nobodys_unless_the_settings_say_otherwise() {
    let agent = Agent::start();
    let shared = || Setup::before(&agent).env("A2A_BEARER_TOKEN", token_of("alice"));
    for (name, setup, want) in [
        ("two peers", two_peers(&agent), false),
        ("one peer", Setup::before(&agent).peers(&["alice"]), true),
        ("the shared token alone", shared(), true),
        ("the shared token beside a peer", shared().peers(&["bob"]), false),
        ("an overseer", two_peers(&agent).toml("peers.alice.sees_all_tasks = true"), true),
        ("ownership off", two_peers(&agent).toml("ownership.enabled = false"), true),
    ] {
        assert_eq!(reaches(&setup.start(), "alice", "older-than-the-guard"), want, "{name}");
    }
}

#[test]
fn callers_of_the_shared_token_are_one_owner_and_an_overseer_takes_nothing_over() {
    let agent = Agent::start();
    let setup = two_peers(&agent).env("A2A_BEARER_TOKEN", token_of("shared")).env("A2A_ALLOW_ALL_USERS", "true");
    let guard = setup.toml("trusted_proxies = ['127.0.0.1']\npeers.alice.sees_all_tasks = true").start();
    let (task, _) = new_task(&guard, "shared");
    guard.send(Request::say_with("taskId", json!(task)).by("alice")).assert_served();
    guard.send(Request::get_task(&task).by("shared").header("X-Forwarded-For", "192.0.2.1")).assert_served();
    assert!(!reaches(&guard, "bob", &task));
}

#[test]
fn an_owner_is_forgotten_after_its_time_unused() {
    let agent = Agent::start();
    let guard = two_peers(&agent).toml("ownership.expire_seconds = 5").start();
    let ((used, _), (unused, _)) = (new_task(&guard, "alice"), new_task(&guard, "alice"));
    for _ in 0..14 {
        guard.send(Request::say_with("taskId", json!(used)).by("alice")).assert_served();
        std::thread::sleep(std::time::Duration::from_millis(500));
    }
    assert!(reaches(&guard, "alice", &used) && !reaches(&guard, "alice", &unused));
}

#[test]
fn a_store_from_a_later_release_is_left_alone() {
    let setup = Setup::new().peers(&["alice"]);
    setup.start().stop();
    rusqlite::Connection::open(setup.path("state/store.sqlite"))
        .unwrap()
        .pragma_update(None, "user_version", 99)
        .unwrap();
    setup.run(&["run"]).assert_exit(1).assert_says("version 99");
}
