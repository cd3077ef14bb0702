//! The embedded store. tests/real/test_released.py adds owners with a JWT or a certificate, and the shared store.

use super::{fixture, text, with_state};
use crate::harness::*;
use crate::relay::{Scene, status};

const OWNERS: [&str; 3] = ["alice", "bob", "(shared token)"];
const TURNS: u64 = 4;
const NOT_FOUND: Verdict = refused(200, "task_not_found");

fn conversations() -> Vec<Value> {
    let mut all: Vec<Value> = serde_json::from_str(&fixture("conversations.json")).unwrap();
    all.retain(|conversation| OWNERS.contains(&text(&conversation["owner"])));
    assert_eq!(all.len(), 20);
    all
}

/// Answers with the task of the conversation that a call names.
fn agent_that_remembers() -> Agent {
    let conversations = conversations();
    Agent::scripted(move |request, wire| {
        let is_named = |id: &Value| request.text().contains(&id.to_string());
        let Some(known) = conversations.iter().find(|known| is_named(&known["task"]) || is_named(&known["context"]))
        else {
            return stock(request, wire);
        };
        let status = json!({"state": "TASK_STATE_INPUT_REQUIRED"});
        let task = json!({"id": known["task"], "contextId": known["context"], "status": status});
        let result = if request.json()["method"] == "GetTask" { task } else { json!({"task": task}) };
        wire.reply(Response::to(request, result))
    })
}

fn on_released_store(agent: &Agent) -> Setup {
    // The records hold the time of their last use, so they get the longest life.
    let settings = format!("ownership.expire_seconds = {}\nlimits.turns_per_context = {TURNS}", u32::MAX);
    let setup = Setup::before(agent).peers(&OWNERS[..2]).env("A2A_BEARER_TOKEN", token_of(OWNERS[2]));
    with_state(setup.unhurried().toml(settings), "embedded-store")
}

fn assert_owners_are_kept(guard: &Guard) {
    for conversation in conversations() {
        let owner = text(&conversation["owner"]);
        let get = Request::get_task(text(&conversation["task"]));
        let say = Request::say_with("contextId", conversation["context"].clone());
        // The others come first: an owner's call would record a lost context again.
        for other in OWNERS.into_iter().filter(|other| *other != owner) {
            assert_eq!(guard.send(get.clone().by(other)).verdict(), NOT_FOUND, "{other} got {conversation}");
            assert_eq!(guard.send(say.clone().by(other)).verdict(), NOT_FOUND, "{other} joined {conversation}");
        }
        assert_eq!(guard.send(get.by(owner)).verdict(), SERVED, "the task of {conversation}");
        assert_eq!(guard.send(say.by(owner)).verdict(), SERVED, "the context of {conversation}");
    }
}

#[test]
fn every_task_and_context_keeps_its_owner() {
    let agent = agent_that_remembers();
    assert_owners_are_kept(&on_released_store(&agent).start());
}

#[test]
fn owners_that_nobody_asked_for_outlive_the_first_run() {
    let agent = agent_that_remembers();
    let setup = on_released_store(&agent);
    assert_eq!(setup.start().stop().code(), Some(0));
    assert_owners_are_kept(&setup.start());
}

#[test]
fn every_context_keeps_its_count_of_turns() {
    let agent = agent_that_remembers();
    let guard = on_released_store(&agent).start();
    for conversation in conversations() {
        let say = |field, id: &Value| guard.send(Request::say_with(field, id.clone()).by(text(&conversation["owner"])));
        // A message that names only the task counts in the task's context.
        assert_eq!(say("taskId", &conversation["task"]).verdict(), SERVED, "{conversation}");
        for _ in conversation["turns"].as_u64().unwrap() + 1..TURNS {
            assert_eq!(say("contextId", &conversation["context"]).verdict(), SERVED, "{conversation}");
        }
        assert_eq!(say("contextId", &conversation["context"]).refusal(), Some("turn_limit"), "{conversation}");
    }
}

#[test]
fn the_relays_records_go_beside_the_released_ones() {
    let mut scene = Scene::on(&format!("ownership.expire_seconds = {}", u32::MAX), |setup| {
        with_state(setup.env("A2A_BEARER_TOKEN", token_of(OWNERS[2])), "embedded-store")
    });
    let path = scene.set();
    assert_eq!(scene.guard.stop().code(), Some(0));
    let agent = agent_that_remembers();
    scene.guard = scene.guard.setup.clone().flag("--upstream", &agent.url).start();
    scene.push(&path, status(&scene.task, "COMPLETED")).assert_served();
    assert_eq!(scene.received(1)[0].json(), status(&scene.task, "COMPLETED"));
    assert_owners_are_kept(&scene.guard);
}
