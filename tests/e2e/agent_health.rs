//! What the metrics and `/readyz` say of an agent that fails or is frozen.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::harness::*;

fn rpc_error(code: i64) -> Value {
    json!({"jsonrpc": "2.0", "id": 1, "error": {"code": code, "message": "no"}})
}

fn failed_task(id: &str) -> Value {
    json!({"id": id, "contextId": "c", "status": {"state": "TASK_STATE_FAILED"}})
}

fn misbehaves(request: &Request, wire: &mut Wire) -> std::io::Result<()> {
    let call: Value = serde_json::from_slice(&request.body).unwrap_or_default();
    if let Some(id) = call["params"]["id"].as_str() {
        return wire.reply(Response::to(request, failed_task(id)));
    }
    match call["params"]["message"]["parts"][0]["text"].as_str().unwrap_or_default() {
        "500" => wire.reply(Response::new(500, "text/plain", "oops")),
        "404" => wire.reply(Response::new(404, "text/plain", "where?")),
        "internal" => wire.reply(Response::ok(rpc_error(-32603))),
        "both" => wire.reply(Response::new(500, "application/json", rpc_error(-32603).to_string())),
        "bad call" => wire.reply(Response::ok(rpc_error(-32602))),
        "fail" => wire.reply(Response::to(request, json!({"task": failed_task("t1")}))),
        "hang up" => hang_up(),
        text @ ("late error" | "late failure") => {
            wire.start_events()?;
            let update =
                |state| json!({"statusUpdate": {"taskId": text, "contextId": "c", "status": {"state": state}}});
            wire.send_event(in_binding_of(request, update("TASK_STATE_WORKING")))?;
            let failure = in_binding_of(request, update("TASK_STATE_FAILED"));
            wire.send_event(if text == "late error" { rpc_error(-32603) } else { failure })?;
            wire.end_events()
        }
        _ => stock(request, wire),
    }
}

#[test]
fn errors_and_failed_tasks_are_counted_apart_and_once() {
    let series = [
        r#"a2a_guard_agent_errors_total{kind="server"}"#,
        r#"a2a_guard_agent_errors_total{kind="request"}"#,
        "a2a_guard_tasks_failed_total",
        r#"a2a_guard_agent_calls_total{result="ok"}"#,
        r#"a2a_guard_agent_calls_total{result="failed"}"#,
    ];
    for settings in ["", "redaction.enabled = false"] {
        let agent = Agent::scripted(misbehaves);
        let guard = Setup::before(&agent).toml(settings).start();
        for (name, request, want, code, state) in [
            ("a good call", Request::say("hello"), [0, 0, 0, 1, 0], None, Some("completed")),
            ("a status", Request::say("500"), [1, 0, 0, 0, 0], None, None),
            ("a caller's status", Request::say("404"), [0, 1, 0, 0, 0], None, None),
            ("a code", Request::say("internal"), [1, 0, 0, 0, 0], Some(-32603), None),
            ("both", Request::say("both"), [1, 0, 0, 0, 0], Some(-32603), None),
            ("a caller's code", Request::say("bad call"), [0, 1, 0, 0, 0], Some(-32602), None),
            ("a code in a stream", Request::stream("late error"), [1, 0, 0, 0, 0], Some(-32603), Some("working")),
            ("a failed task", Request::say("fail"), [0, 0, 1, 1, 0], None, Some("failed")),
            ("the same again", Request::get_task("t1"), [0, 0, 0, 1, 0], None, Some("failed")),
            ("one that polling finds", Request::get_task("t2"), [0, 0, 1, 1, 0], None, Some("failed")),
            ("one in a stream", Request::stream("late failure"), [0, 0, 1, 1, 0], None, Some("failed")),
            ("no answer", Request::say("hang up"), [0, 0, 0, 0, 1], None, None),
            ("a refusal", Request::fetch("/admin"), [0, 0, 0, 0, 0], None, None),
        ] {
            let before = series.map(|name| guard.metric(name));
            let record = guard.audit_record(&guard.send(request));
            let grown: [i32; 5] = std::array::from_fn(|index| (guard.metric(series[index]) - before[index]) as i32);
            let got = (grown, record["agent_error"].as_i64(), record["task_state"].as_str());
            assert_eq!(got, (want, code, state), "{name} {settings}");
        }
    }
}

/// While the flag is set, it reads requests and answers none.
fn freezing_agent() -> (Agent, Arc<AtomicBool>) {
    let is_frozen = Arc::new(AtomicBool::new(false));
    let flag = is_frozen.clone();
    let agent = Agent::scripted(move |request, wire| if flag.load(SeqCst) { Ok(()) } else { stock(request, wire) });
    (agent, is_frozen)
}

#[test]
fn a_frozen_agent_is_not_ready_until_it_answers_again() {
    let (agent, is_frozen) = freezing_agent();
    let guard = Setup::before(&agent).start();
    let state = || (guard.status_of("/readyz"), guard.metric("a2a_guard_agent_up"), guard.status_of("/livez"));
    assert_eq!(state(), (200, 1.0, 200));
    is_frozen.store(true, SeqCst);
    assert_eq!(state(), (503, 0.0, 200));
    is_frozen.store(false, SeqCst);
    assert_eq!(state(), (200, 1.0, 200));
    assert!(agent.seen().is_empty() && agent.card_lookups().len() >= 3);
    assert_eq!(guard.try_metric("a2a_guard_requests_total"), None);
}

#[test]
fn the_gauge_finds_a_frozen_agent_whose_callers_give_up_and_a_dead_one_with_none() {
    let (agent, is_frozen) = freezing_agent();
    let guard = Setup::before(&agent).start();
    guard.wait_for_metric("a2a_guard_agent_up", 1.0);
    is_frozen.store(true, SeqCst);
    let mut wire = guard.connect();
    wire.write(Request::say("hello").bytes()).unwrap();
    wait_until("the call", || !agent.seen().is_empty());
    drop(wire);
    guard.wait_for_metric("a2a_guard_agent_up", 0.0);

    is_frozen.store(false, SeqCst);
    guard.wait_for_metric("a2a_guard_agent_up", 1.0);
    drop(agent);
    guard.wait_for_metric("a2a_guard_agent_up", 0.0);
}

#[test]
#[ignore = "takes a minute; .ci/wide runs it"]
fn the_gauge_finds_a_frozen_agent_that_nobody_calls() {
    let (agent, is_frozen) = freezing_agent();
    let guard = Setup::before(&agent).start();
    guard.wait_for_metric("a2a_guard_agent_up", 1.0);
    is_frozen.store(true, SeqCst);
    std::thread::sleep(std::time::Duration::from_secs(55));
    guard.wait_for_metric("a2a_guard_agent_up", 0.0);
}
