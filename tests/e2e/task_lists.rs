//! A peer's list has all of its tasks, and nothing of the others'.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use base64::prelude::*;

use crate::harness::*;

fn two_peers(agent: &Agent) -> Setup {
    Setup::before(agent).peers(&["alice", "bob"]).unhurried()
}

/// Lists the tasks `t0` to `t249`. As in the SDKs, a page token holds a task's id.
fn lists_tasks(request: &Request) -> Response {
    let call: Value = serde_json::from_slice(&request.body).unwrap_or_default();
    if call["method"] == "SendMessage" {
        return Response::to(request, json!({"task": {"id": request.said()}}));
    }
    let token =
        request.target.split_once("pageToken=").map(|(_, token)| token).or(call["params"]["pageToken"].as_str());
    let start: usize = token.map_or(0, |token| token[1..].parse().unwrap());
    let tasks: Value = (start..250).take(40).map(|index| json!({"id": format!("t{index}")})).collect();
    let next = if start + 40 < 250 { format!("t{}", start + 40) } else { String::new() };
    Response::to(request, json!({"tasks": tasks, "totalSize": 250, "pageSize": 40, "nextPageToken": next}))
}

#[test]
fn paging_finds_all_of_a_peers_tasks_and_shows_nothing_of_the_rest() {
    let agent = Agent::answering(lists_tasks);
    let guard = two_peers(&agent).toml("peers.root = { token = 'root', sees_all_tasks = true }").start();
    let own = ["t3", "t39", "t41", "t200", "t249"];
    own.iter().for_each(|id| drop(guard.send(Request::say(id).by("alice"))));
    let over_rpc = |token: &str| Request::rpc("ListTasks", json!({"pageSize": 2, "pageToken": token}));
    let over_rest = |token: &str| Request::fetch(&format!("/tasks?pageSize=2&pageToken={token}"));
    for ask in [&over_rpc as &dyn Fn(&str) -> Request, &over_rest] {
        let page = |peer, token: &str| {
            let reply = guard.send(ask(token).by(peer)).assert_served().json();
            reply.get("result").unwrap_or(&reply).clone()
        };
        let mut token = String::new();
        for ids in own.chunks(2) {
            let page = page("alice", &token);
            assert_eq!(
                (&page["tasks"], &page["totalSize"]),
                (&ids.iter().map(|id| json!({"id": id})).collect(), &json!(5))
            );
            token = page["nextPageToken"].as_str().unwrap().to_owned();
        }
        assert_eq!(token, "");
        let empty = json!({"tasks": [], "totalSize": 0, "pageSize": 0, "nextPageToken": ""});
        assert_eq!(page("bob", ""), empty);
        assert_eq!(page("bob", page("alice", "")["nextPageToken"].as_str().unwrap()), empty);
        assert_eq!(guard.send(ask("t40").by("bob")).refusal(), Some("invalid_call"));
    }
    assert_eq!(guard.send(Request::fetch("/tasks").token("root")).json()["totalSize"], 250);
}

#[test]
fn another_peers_large_tasks_do_not_break_a_list() {
    let agent = Agent::answering(|request| {
        let params = &request.json()["params"];
        let Some(size) = params["pageSize"].as_u64() else { return lists_tasks(request) };
        let start = params["pageToken"].as_str().map_or(0, |token| token.parse().unwrap());
        let task = |index| json!({"id": format!("t{index}"), "note": "x".repeat(if index < 30 { 9000 } else { 0 })});
        let tasks: Value = (start..250).take(size as usize).map(task).collect();
        let next = if start + size < 250 { (start + size).to_string() } else { String::new() };
        Response::to(request, json!({"tasks": tasks, "nextPageToken": next}))
    });
    let guard = two_peers(&agent).toml("limits.reply_bytes = 20000").start();
    let own = ["t30", "t249"];
    own.iter().for_each(|id| drop(guard.send(Request::say(id).by("alice"))));
    let list = guard.send(Request::rpc("ListTasks", json!({})).by("alice")).assert_served().json();
    assert_eq!(list["result"]["tasks"], json!(own.map(|id| json!({"id": id, "note": ""}))));
}

/// Lists `count` tasks in pages of the size asked for, and lets `edit` change each page.
fn paging_agent(count: usize, edit: impl Fn(usize, &mut Value) + Send + Sync + 'static) -> Agent {
    Agent::answering(move |request| {
        let params = &request.json()["params"];
        let Some(size) = params["pageSize"].as_u64() else { return lists_tasks(request) };
        let start: usize = params["pageToken"].as_str().map_or(0, |token| token["after-t".len()..].parse().unwrap());
        let end = count.min(start + size as usize);
        let tasks: Value = (start..end).map(|index| json!({"id": format!("t{index}")})).collect();
        let next = if end < count { format!("after-t{end}") } else { String::new() };
        let mut page = json!({"tasks": tasks, "nextPageToken": next, "totalSize": count});
        edit(start, &mut page);
        Response::to(request, page)
    })
}

fn give(guard: &Guard, peer: &str, tasks: &[String]) {
    let mut wire = guard.connect();
    tasks.iter().for_each(|id| drop(wire.send(&Request::say(id).by(peer))));
}

fn page_after(guard: &Guard, peer: &str, token: &str) -> Response {
    guard.send(Request::rpc("ListTasks", json!({"pageToken": token})).by(peer))
}

/// Follows the tokens to the end. `guard` gives the guard for each page.
fn all_pages<'g>(mut guard: impl FnMut() -> &'g Guard, total: usize) -> Vec<String> {
    let (mut ids, mut token) = (Vec::new(), String::new());
    loop {
        let page = page_after(guard(), "alice", &token).assert_served().json()["result"].clone();
        assert_eq!(page["totalSize"], total);
        ids.extend(page["tasks"].as_array().unwrap().iter().map(|task| task["id"].as_str().unwrap().to_owned()));
        token = page["nextPageToken"].as_str().unwrap().to_owned();
        if token.is_empty() {
            return ids;
        }
        for piece in token.split('.').map(|piece| BASE64_URL_SAFE_NO_PAD.decode(piece).unwrap()) {
            assert!(!String::from_utf8_lossy(&piece).contains("after-t"), "the agent's token shows");
        }
    }
}

fn every(step: usize, count: usize) -> Vec<String> {
    (0..count).step_by(step).map(|index| format!("t{index}")).collect()
}

#[test]
fn reading_a_whole_list_is_linear_and_a_token_outlives_a_restart() {
    let agent = paging_agent(2000, |_, _| {});
    let setup = two_peers(&agent);
    let mut guard = setup.start();
    let hers = every(2, 2000);
    give(&guard, "alice", &hers);
    assert_eq!(all_pages(|| &guard, 1000), hers);
    let pages = agent.seen().len() - hers.len();
    assert!(pages <= 80, "{pages} pages were read");

    let token = page_after(&guard, "alice", "").json()["result"]["nextPageToken"].as_str().unwrap().to_owned();
    guard.stop();
    let (guard, earlier) = (setup.start(), agent.seen().len());
    assert_eq!(page_after(&guard, "alice", &token).json()["result"]["tasks"][0]["id"], "t100");
    assert!(agent.seen().len() - earlier <= 2);
    assert_eq!(page_after(&guard, "bob", &token).json()["result"]["tasks"], json!([]));
}

#[test]
fn a_list_that_ends_early_is_read_again_and_never_passes_for_whole() {
    let failures = Arc::new(AtomicUsize::new(0));
    let left = failures.clone();
    let agent = paging_agent(400, move |start, page| {
        if start == 300 && left.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok() {
            *page = json!({"tasks": [], "nextPageToken": "", "totalSize": 400});
        }
    });
    let guard = two_peers(&agent).start();
    let hers = every(3, 400);
    give(&guard, "alice", &hers);
    let failing_once = || {
        failures.store(1, SeqCst);
        &guard
    };
    assert_eq!(all_pages(failing_once, hers.len()), hers);

    failures.store(usize::MAX, SeqCst);
    let earlier = agent.seen().len();
    assert_eq!(page_after(&guard, "alice", "").verdict(), (502, None));
    assert_eq!(agent.seen().len() - earlier, 3 * 4);
}

#[test]
fn one_peers_oversized_task_breaks_only_its_own_list() {
    let agent = paging_agent(250, |_, page| {
        for task in page["tasks"].as_array_mut().unwrap() {
            let bytes = if task["id"] == "t7" { 3 << 20 } else { 9000 };
            task["history"] = json!([{"parts": [{"text": "1 ".repeat(bytes / 2)}]}]);
        }
    });
    let guard = two_peers(&agent).toml("limits.reply_bytes = '100KiB'").start();
    give(&guard, "bob", &["t7".into()]);
    give(&guard, "alice", &every(50, 250));
    assert_eq!(all_pages(|| &guard, 5), every(50, 250));
    let tasks = page_after(&guard, "alice", "").json()["result"]["tasks"].clone();
    assert!(tasks.as_array().unwrap().iter().all(|task| task["history"].to_string().len() > 9000));
    assert_eq!(page_after(&guard, "bob", "").verdict(), (502, None));
}
