//! A caller that hangs up on a blocking send keeps its task.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::harness::*;

/// An agent that goes on working when its caller hangs up. Like the SDKs, it lists a history only when asked.
struct Slow {
    agent: Agent,
    tasks: Arc<Mutex<Vec<Value>>>,
    answer: Gate,
}

fn task(id: &str, context: &str, message: &str, changed: jiff::Timestamp) -> Value {
    let status = json!({"state": "TASK_STATE_WORKING", "timestamp": changed.to_string()});
    json!({"id": id, "contextId": context, "status": status, "history": [{"messageId": message}]})
}

fn slow_agent() -> Slow {
    let (tasks, answer) = (Arc::<Mutex<Vec<Value>>>::default(), Gate::default());
    let (kept, gate) = (tasks.clone(), answer.clone());
    let agent = Agent::answering(move |request| {
        let call = request.json();
        if call["method"] == "SendMessage" {
            let context = call["params"]["message"]["contextId"].as_str().unwrap_or("given");
            let new = task("new", context, "m1", jiff::Timestamp::now());
            kept.lock().push(new.clone());
            gate.pass();
            return Response::to(request, json!({"task": new}));
        }
        let mut tasks = kept.lock().clone();
        if call["params"]["historyLength"].as_u64().unwrap_or(0) == 0 {
            tasks.iter_mut().for_each(|task| task["history"] = json!([]));
        }
        Response::to(request, if call["method"] == "ListTasks" { json!({"tasks": tasks}) } else { json!({}) })
    });
    Slow { agent, tasks, answer }
}

impl Slow {
    fn guard(&self, settings: &str) -> Guard {
        Setup::before(&self.agent).peers(&["alice", "bob"]).unhurried().toml(settings).start()
    }

    fn give_up_on(&self, guard: &Guard, send: Request) {
        let mut wire = guard.connect();
        wire.write(send.bytes()).unwrap();
        wait_until("the agent to begin", || self.tasks.lock().iter().any(|task| task["id"] == "new"));
    }
}

fn list(guard: &Guard, peer: &str) -> Vec<String> {
    let page = guard.send(Request::rpc("ListTasks", json!({})).by(peer)).assert_served().json();
    page["result"]["tasks"].as_array().unwrap().iter().map(|task| task["id"].as_str().unwrap().to_owned()).collect()
}

fn cancels(guard: &Guard, peer: &str, task: &str) -> bool {
    guard.send(Request::rpc("CancelTask", json!({"id": task})).by(peer)).verdict() == SERVED
}

#[test]
fn in_its_own_context_it_finds_and_cancels_the_task_at_once_and_gets_no_older_one() {
    let slow = slow_agent();
    let guard = slow.guard("");
    let (before, later) = ("2020-01-01T00:00:00Z".parse().unwrap(), "2999-01-01T00:00:00Z".parse().unwrap());
    slow.tasks.lock().extend([
        task("same message, older", "hers", "m1", before),
        task("another message, still working", "hers", "m0", later),
        task("another context", "elsewhere", "m1", later),
    ]);
    slow.give_up_on(&guard, Request::say_with("contextId", json!("hers")).by("alice"));

    assert!(list(&guard, "bob").is_empty() && !cancels(&guard, "bob", "new"));
    wait_until("her list to show the task", || !list(&guard, "alice").is_empty());
    assert_eq!(list(&guard, "alice"), ["new"]);
    assert!(cancels(&guard, "alice", "new") && !cancels(&guard, "bob", "new"));
    assert!(!cancels(&guard, "alice", "same message, older"));
    slow.answer.open_once();
}

#[test]
fn without_a_context_the_task_is_its_callers_once_the_agent_answers() {
    let slow = slow_agent();
    let guard = slow.guard("");
    slow.give_up_on(&guard, Request::say("hello").by("alice"));
    assert!(list(&guard, "alice").is_empty() && !cancels(&guard, "alice", "new"));

    slow.answer.open_once();
    let is_the_send = |record: &Value| record["operation"] == "send_message";
    let record = wait_for("the send's record", || guard.setup.audit().into_iter().find(is_the_send));
    assert_eq!((&record["verdict"], &record["reached_agent"]), (&json!("caller_left"), &json!(true)));
    assert!(cancels(&guard, "alice", "new") && !cancels(&guard, "bob", "new"));
}

#[test]
fn the_wait_counts_as_an_open_call_but_for_lists_and_cancels_and_ends_at_the_agents_timeout() {
    let slow = slow_agent();
    let guard = slow.guard("limits.open_calls = 1\nagent.timeout_seconds = 4");
    slow.give_up_on(&guard, Request::say("hello").by("alice"));
    let poll = || guard.send(Request::rpc("GetExtendedAgentCard", json!({})).by("alice"));
    wait_until("a list to pass", || guard.send(Request::rpc("ListTasks", json!({})).by("alice")).verdict() == SERVED);
    poll().assert_refused(429, "too_many_streams");
    wait_until("the wait to end", || poll().verdict() == SERVED);
    guard.wait_for_metric(r#"a2a_guard_upstream_errors_total{kind="timeout"}"#, 1.0);
    slow.answer.open_once();
}
