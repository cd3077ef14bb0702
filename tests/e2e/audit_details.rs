//! What a record says of the task, the token and the cause, and the ways to see records.

use crate::harness::*;

fn parse(lines: &str) -> Vec<Value> {
    lines
        .split_inclusive('\n')
        .filter(|line| line.ends_with('\n'))
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn digest_of(peer: &str) -> String {
    sha256(token_of(peer))[..8].into()
}

#[test]
fn a_record_says_what_was_asked_and_the_filters_find_it() {
    let agent = Agent::start();
    let mut guard = Setup::before(&agent).peers(&["alice", "bob"]).start();
    let first = guard.send(Request::say_with("contextId", json!("talk")).by("alice"));
    let (task, long_id) = (first.task_id(), "ü\u{202e}".repeat(100));
    let want = json!({"method": "POST", "path": "/", "task": task, "context": "talk", "task_state": "completed"});
    let rows = [
        ("a new task", None, want),
        ("its token", None, json!({"credential": digest_of("alice"), "cause": null, "agent_error": null})),
        (
            "a foreign task",
            Some(Request::get_task(&task).by("bob")),
            json!({"task": task, "credential": digest_of("bob")}),
        ),
        (
            "a reference to it",
            Some(Request::say_with("referenceTaskIds", json!([task, "another"])).by("bob")),
            json!({"task": task}),
        ),
        (
            "a stranger, over REST",
            Some(Request::fetch(&format!("/tasks/{task}?key=private"))),
            json!({"method": "GET", "path": format!("/tasks/{task}"), "task": task, "credential": null}),
        ),
        ("a long id", Some(Request::get_task(&long_id).by("bob")), json!({"task": long_id[..127]})),
        ("a cause", Some(Request::rpc("Nothing", json!({})).by("bob")), json!({"cause": "Nothing"})),
        ("a secret", Some(Request::fetch(&format!("/{}", fake_key())).by("bob")), json!({"method": "GET"})),
    ];
    for (name, request, want) in rows {
        let record = guard.audit_record(request.map(|request| guard.send(request)).as_ref().unwrap_or(&first));
        want.as_object().unwrap().iter().for_each(|(key, value)| assert_eq!(&record[key], value, "{name}: {key}"));
    }
    guard.stop();
    let setup = &guard.setup;
    let file = setup.read("state/audit.jsonl");
    assert!(!file.contains(&fake_key()) && !file.contains('\u{202e}'), "{file}");
    setup.run(&["audit", "verify"]).assert_exit(0);

    for (filter, want) in [
        (&["--task", &task][..], &[1, 2, 3, 4][..]),
        (&["--task", &long_id], &[5]),
        (&["--context", "talk"], &[1]),
        (&["--operation", "send_message"], &[1, 3]),
        (&["--verdict", "forwarded"], &[1]),
        (&["--task", &task, "--peer", "bob", "--verdict", "refused", "--operation", "get_task"], &[2]),
    ] {
        let shown = parse(&setup.run(&[&["audit", "show", "--json"], filter].concat()).assert_exit(0).stdout);
        assert_eq!(shown.iter().map(|record| record["seq"].as_u64().unwrap()).collect::<Vec<_>>(), want, "{filter:?}");
    }
    let table = setup.run(&["audit", "show"]);
    table.assert_says(&format!("task={task} context=talk state=completed"));
    assert_eq!((table.stdout.lines().count(), table.says("\u{202e}")), (8, false));
    setup.run(&["audit", "show", "--verdict", "denied"]).assert_exit(2).assert_says("refused");
}

#[test]
fn following_and_standard_output_give_each_record_once_across_rotations_and_a_restart() {
    let agent = Agent::start();
    let setup = Setup::before(&agent).unhurried().toml("audit = { file_bytes = 4000, files = 100, stdout = true }");
    let (mut follower, mut copies) = (None, Vec::new());
    for _ in 0..2 {
        let mut guard = setup.start();
        for _ in 0..4 {
            (0..10).for_each(|_| drop(guard.send(Request::say("hello"))));
            follower.get_or_insert_with(|| Process::spawn(setup.command(&["audit", "show", "--json", "--follow"])));
            std::thread::sleep(std::time::Duration::from_millis(150));
        }
        guard.stop();
        copies.extend(parse(&guard.process.stdout()));
    }
    let (follower, all) = (follower.unwrap(), parse(&setup.run(&["audit", "show", "--json"]).stdout));
    wait_until("the last record", || parse(&follower.stdout()).len() >= 80);
    assert_eq!((all.len(), &copies, &parse(&follower.stdout())), (80, &all, &all));

    let guard = setup.start();
    std::fs::remove_file(setup.path("state/audit.jsonl")).unwrap();
    guard.send(Request::say("hello"));
    wait_until("a record in a new file", || parse(&follower.stdout()).len() > 80);
    assert_eq!(parse(&follower.stdout())[80]["seq"], 81);
}

#[test]
fn the_log_says_whose_a_revoked_token_was_also_after_a_restart() {
    let agent = Agent::start();
    let peers = |names: &[&str]| -> String {
        names.iter().map(|name| format!("peers.{name}.token = '{}'\n", token_of(name))).collect()
    };
    let setup = Setup::before(&agent).toml(peers(&["alice", "bob"]));
    let assert_named = |guard: &Guard, peer: &str| {
        let response = guard.send(Request::say("hello").by(peer));
        assert!(!response.assert_refused(401, "token_invalid").text().contains(peer));
        let line = guard.wait_for_log(&format!("token of {peer} has been revoked"));
        assert!(!line["fix"].as_str().unwrap().contains("add"));
        let record = guard.audit_record(&response);
        assert_eq!((&record["cause"], &record["credential"]), (&line["subject"], &json!(digest_of(peer))));
    };
    let mut guard = setup.start();
    guard.reload_with(&peers(&["alice", "carol"]));
    assert_named(&guard, "bob");
    wait_until("carol's digest to be kept", || setup.read("state/token-holders.json").contains(&digest_of("carol")));
    guard.stop();

    let guard = setup.toml(peers(&["alice"])).start();
    assert_named(&guard, "bob");
    assert_named(&guard, "carol");
    guard.send(Request::say("hello").by("nobody"));
    guard.wait_for_log("add the caller's token");
}

#[test]
fn a_refusal_names_the_foreign_task_and_is_found_under_any_spelling() {
    let agent = Agent::start();
    let mut guard = Setup::before(&agent).peers(&["alice", "bob"]).start();
    let (own, foreign) =
        (guard.send(Request::say("hello").by("bob")).task_id(), "123E4567-E89B-42D3-A456-426614174000");
    guard.send(Request::say_with("referenceTaskIds", json!([own, foreign])).by("bob"));
    guard.stop();
    let shown = parse(&guard.setup.run(&["audit", "show", "--json", "--task", &foreign.to_lowercase()]).stdout);
    assert_eq!(shown.iter().map(|record| &record["task"]).collect::<Vec<_>>(), [foreign]);
}
