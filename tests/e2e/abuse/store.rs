//! The embedded store is locked, or short of room. tests/real has a real full disk and a jumping clock.

use rusqlite::Connection;
use rustix::process::{Pid, prlimit};

use super::*;

const UNAVAILABLE: Verdict = refused(503, "store_unavailable");
const SMALL_STORE: u64 = 64 << 10;

/// As a real agent does, it answers a get with the task.
fn returns_tasks(request: &Request, wire: &mut Wire) -> std::io::Result<()> {
    let call: Value = serde_json::from_slice(&request.body).unwrap_or_default();
    match call["params"].get("id") {
        Some(id) => wire.reply(Response::to(request, json!({"id": id, "status": {"state": "TASK_STATE_COMPLETED"}}))),
        None => stock(request, wire),
    }
}

fn messages_of(agent: &Agent, peer: &str) -> usize {
    let is_message = |call: &&Request| call.get("A2A-Guard-Peer") == Some(peer) && call.text().contains("messageId");
    agent.seen().iter().filter(is_message).count()
}

/// Makes tasks until `peer` is refused, and gives them. The agent must have seen no other call.
fn fill(guard: &Guard, agent: &Agent, peer: &str, request: impl Fn(usize) -> Request) -> Vec<String> {
    let (mut wire, mut tasks, earlier) = (guard.connect(), Vec::new(), messages_of(agent, peer));
    loop {
        let response = wire.send(&request(tasks.len()).by(peer));
        if response.status != 200 {
            assert_eq!((response.verdict(), messages_of(agent, peer) - earlier), (UNAVAILABLE, tasks.len()));
            return tasks;
        }
        tasks.push(response.task_id());
        assert!(tasks.len() < 5000, "the store never filled");
    }
}

fn hello(_: usize) -> Request {
    Request::say("hello")
}

fn assert_rogue_owns(guard: &Guard, tasks: &[String]) {
    assert!(!tasks.is_empty());
    let mut wire = guard.connect();
    for task in tasks {
        wire.send(&Request::get_task(task).by("rogue")).assert_served();
        wire.send(&Request::get_task(task).by("bystander")).assert_refused(200, "task_not_found");
    }
}

#[track_caller]
fn assert_down(guard: &Guard, agent: &Agent, cause: &str) {
    let rows = [
        ("a message", Request::say("hello")),
        ("a stream", Request::stream("hello")),
        ("a new context", Request::say_with("contextId", json!("new"))),
    ];
    assert_rows(guard, agent, rows.map(|(name, request)| (name, request.by("bystander"), UNAVAILABLE)));
    guard.wait_for_metric("a2a_guard_store_up", 0.0);
    assert_eq!((guard.status_of("/readyz"), guard.status_of("/livez")), (503, 200));
    assert!(guard.wait_for_log("the store does not answer")["cause"].as_str().unwrap().contains(cause));
}

#[track_caller]
fn wait_until_up(guard: &Guard) {
    guard.wait_for_metric("a2a_guard_store_up", 1.0);
    assert_eq!(guard.status_of("/readyz"), 200);
}

fn locked(setup: &Setup) -> Connection {
    let database = Connection::open(setup.path("state/store.sqlite")).unwrap();
    database.execute_batch("BEGIN IMMEDIATE").unwrap();
    database
}

fn limit_files(guard: &Guard, bytes: Option<u64>) {
    let maximum = getrlimit(Resource::Fsize).maximum;
    let limit = Rlimit { current: bytes.or(maximum), maximum };
    prlimit(Some(Pid::from_child(&guard.process.child)), Resource::Fsize, limit).unwrap();
}

#[test]
fn a_locked_store_refuses_the_very_next_message_and_keeps_old_tasks_readable() {
    let agent = Agent::scripted(returns_tasks);
    // With so short a life, each use of a task is due to renew its record.
    let guard = capped(&agent, "ownership.expire_seconds = 900").start();
    let tasks = [guard.send(Request::say("hello").by("rogue")).task_id()];

    let lock = locked(&guard.setup);
    assert_down(&guard, &agent, "another process has locked");
    assert_rogue_owns(&guard, &tasks);

    drop(lock);
    guard.send(Request::say("hello").by("rogue")).assert_served();
    wait_until_up(&guard);
    endure(&guard, |_| assert_rogue_owns(&guard, &tasks));
}

#[test]
fn a_reply_outwaits_a_short_lock_and_is_withheld_behind_a_long_one() {
    let gate = Gate::default();
    let agents_gate = gate.clone();
    let agent = agent_for_rogue(move |request, wire| {
        agents_gate.pass();
        stock(request, wire)
    });
    let guard = capped(&agent, "").start();
    for (calls, is_short, want) in [(1, true, SERVED), (2, false, UNAVAILABLE)] {
        let mut wire = guard.connect();
        wire.write(Request::say("hello").by("rogue").bytes()).unwrap();
        wait_until("the call to reach the agent", || rogues_calls(&agent).len() == calls);
        let mut lock = Some(locked(&guard.setup));
        gate.open_once();
        assert_eq!(guard.status_of("/readyz"), 503);
        lock.take_if(|_| is_short);
        let response = wire.response().unwrap();
        assert_eq!((response.verdict(), response.text().contains("artifacts")), (want, is_short));
    }
}

#[test]
fn a_full_disk_refuses_the_very_next_message_and_keeps_old_tasks_readable() {
    let agent = Agent::scripted(returns_tasks);
    let guard = capped(&agent, "ownership.expire_seconds = 900").ulimit("-S -f 100000").start();
    let tasks = [guard.send(Request::say("hello").by("rogue")).task_id()];

    limit_files(&guard, Some(20_000));
    assert_down(&guard, &agent, "disk is full");
    assert_rogue_owns(&guard, &tasks);

    limit_files(&guard, None);
    wait_until_up(&guard);
    endure(&guard, |_| assert_rogue_owns(&guard, &tasks));
}

#[test]
fn a_disk_that_fills_up_loses_no_call_that_the_agent_saw() {
    let agent = Agent::scripted(returns_tasks);
    let guard = capped(&agent, "").ulimit("-S -f 340").start();
    let tasks = fill(&guard, &agent, "rogue", hello);
    assert!(tasks.len() > 200, "the write-ahead log took the room after {} tasks", tasks.len());
    assert_rogue_owns(&guard, &tasks);
}

#[test]
fn a_store_at_its_size_limit_forgets_no_owner_and_is_still_full_after_a_restart() {
    let agent = Agent::scripted(returns_tasks);
    let setup = capped(&agent, &format!("ownership.store_bytes = {SMALL_STORE}"));
    let mut guard = setup.start();
    let tasks = fill(&guard, &agent, "rogue", hello);
    fill(&guard, &agent, "bystander", hello);
    assert_down(&guard, &agent, "ownership.store_bytes");
    guard.stop();

    assert!(setup.path("state/store.sqlite").metadata().unwrap().len() <= SMALL_STORE);
    let guard = setup.start();
    assert_down(&guard, &agent, "ownership.store_bytes");
    assert_rogue_owns(&guard, &tasks);
}

#[test]
fn a_full_store_recovers_when_records_expire_or_are_deleted() {
    for (seconds, deletes) in [(10, false), (900, true)] {
        let agent = Agent::start();
        let settings = format!("ownership = {{ store_bytes = 16384, expire_seconds = {seconds} }}");
        let guard = capped(&agent, &settings).peers(&["rogue"]).start();
        fill(&guard, &agent, "rogue", hello);
        assert_eq!(guard.status_of("/readyz"), 503);
        if deletes {
            locked(&guard.setup).execute_batch("DELETE FROM records; COMMIT").unwrap();
        }
        wait_until_up(&guard);
        guard.send(Request::say("hello").by("rogue")).assert_served();
    }
}

#[test]
fn one_owner_fills_only_its_half() {
    let in_long_context = |number| Request::say_with("contextId", json!(format!("{number:0400}")));
    let rows: [(&str, &dyn Fn(usize) -> Request); 3] =
        [("", &hello), ("limits.turns_per_context = 9", &hello), ("limits.turns_per_context = 9", &in_long_context)];
    for (settings, request) in rows {
        let agent = Agent::scripted(returns_tasks);
        let setup = capped(&agent, &format!("ownership.store_bytes = {}\n{settings}", 4 * SMALL_STORE));
        let (mut guard, mut tasks) = (setup.start(), Vec::new());
        endure(&guard, |_| tasks = fill(&guard, &agent, "rogue", request));
        assert!(guard.wait_for_log("store_unavailable")["subject"].as_str().unwrap().contains("its half"));
        guard.stop();

        let guard = setup.start();
        // The bystander's last records have shifted the part of the turns that each owner bears.
        assert!(fill(&guard, &agent, "rogue", hello).len() <= 3);
        let mut in_new_context = message_with("taskId", json!(tasks[0]));
        in_new_context["contextId"] = json!("new");
        let rows = [
            ("a new task", Request::say("hello").by("rogue"), UNAVAILABLE),
            ("a new context", Request::rpc("SendMessage", json!({"message": in_new_context})).by("rogue"), UNAVAILABLE),
            ("an old task", Request::get_task(&tasks[0]).by("rogue"), SERVED),
            ("another owner", Request::say("hello").by("bystander"), SERVED),
        ];
        assert_rows(&guard, &agent, rows);
        wait_until_up(&guard);
        assert!(setup.path("state/store.sqlite").metadata().unwrap().len() > SMALL_STORE * 3 / 2, "{settings}");
    }
}

#[test]
fn a_lone_owner_may_use_the_whole_store() {
    let agent = Agent::start();
    let settings = format!("ownership.store_bytes = {SMALL_STORE}\n");
    let with_two = format!("{settings}peers.other.token = '{}'", token_of("other"));
    let guard = capped(&agent, "").peers(&["rogue"]).toml(with_two).start();
    let half = fill(&guard, &agent, "rogue", hello).len();
    assert_eq!(guard.status_of("/readyz"), 200);

    guard.reload_with(&settings);

    assert!((half * 3 / 4..=half).contains(&fill(&guard, &agent, "rogue", hello).len()));
    assert_eq!(guard.status_of("/readyz"), 503);
}

#[test]
fn one_huge_id_cannot_take_more_than_a_share() {
    let agent = Agent::answering(|request| {
        Response::to(request, json!({"task": {"id": request.said(), "contextId": request.said().repeat(2000)}}))
    });
    let guard = capped(&agent, &format!("ownership.store_bytes = {SMALL_STORE}\nlimits.turns_per_context = 9")).start();
    assert_eq!(guard.send(Request::say("twenty letters of id").by("rogue")).verdict(), UNAVAILABLE);
    guard.send(Request::say("short").by("bystander")).assert_served();
}

#[test]
fn after_a_clean_stop_the_main_file_alone_holds_every_owner() {
    let agent = Agent::scripted(returns_tasks);
    for is_locked in [false, true] {
        let mut guard = capped(&agent, "").start();
        let tasks: Vec<String> = (0..50).map(|_| guard.send(Request::say("hello").by("rogue")).task_id()).collect();
        let _lock = is_locked.then(|| locked(&guard.setup));
        assert_eq!(guard.stop().code(), Some(0));

        let copy = std::fs::read(guard.setup.path("state/store.sqlite")).unwrap();
        assert_rogue_owns(&capped(&agent, "").file("state/store.sqlite", copy).start(), &tasks);
    }
}

#[test]
fn a_stop_says_when_a_reader_keeps_owners_out_of_the_main_file() {
    let agent = Agent::start();
    let mut guard = capped(&agent, "").start();
    let reader = Connection::open(guard.setup.path("state/store.sqlite")).unwrap();
    reader.execute_batch("BEGIN; SELECT * FROM clock").unwrap();
    guard.send(Request::say("hello").by("rogue")).assert_served();

    assert_eq!(guard.stop().code(), Some(0));
    assert!(guard.log().contains("Keep store.sqlite-wal"));
}
