//! The guard is killed, reloaded and short of disk space.

use rustix::process::{Pid, prlimit};

use super::*;

#[test]
fn after_sigkill_under_load_the_chain_verifies_and_every_id_that_was_seen_has_its_owner() {
    let agent = Agent::start();
    let setup = capped(&agent, "");
    let seen = Mutex::new(Vec::new());
    for round in 1..=3 {
        let guard = setup.start();
        std::thread::scope(|scope| {
            for request in
                [Request::say("hello"), Request::stream("hello"), Request::say("hello"), Request::stream("hello")]
            {
                let (mut wire, request, seen) = (guard.connect(), request.by("bystander"), &seen);
                scope.spawn(move || {
                    while let Ok(response) = wire.try_send(&request) {
                        let reply: Value =
                            serde_json::from_str(response.assert_served().text().trim_start_matches("data:")).unwrap();
                        seen.lock().push(reply["result"]["task"]["id"].as_str().unwrap().to_owned());
                    }
                });
            }
            let loaded = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                wait_until("load", || seen.lock().len() > 150 * round)
            }));
            guard.signal(Signal::KILL);
            loaded.unwrap();
        });
    }
    let mut guard = setup.start();
    endure(&guard, |_| {
        let mut wire = guard.connect();
        for task in seen.lock().iter() {
            wire.send(&Request::get_task(task).by("rogue")).assert_refused(200, "task_not_found");
            wire.send(&Request::get_task(task).by("bystander")).assert_served();
        }
    });
    guard.stop();
    setup.run(&["audit", "verify"]).assert_exit(0);
}

#[test]
fn reloads_under_load_drop_no_call_no_connection_and_no_stream() {
    let agent = agent_for_rogue(holds_streams);
    let guard = capped(&agent, "").start();
    endure(&guard, |_| {
        let (_stream, kept) = (guard.open(Request::stream("hold").by("rogue")), Mutex::new(guard.connect()));
        let load = || {
            (0..10).for_each(|_| drop(kept.lock().send(&Request::say("hello").by("rogue")).assert_served().task_id()))
        };
        meanwhile(load, || {
            for round in 0..10 {
                assert_eq!(
                    guard.reload_with(&format!("redaction.secrets = ['secret number {round}']"))["message"],
                    "reloaded"
                );
                assert_eq!(guard.reload_with("not settings")["message"], "reload failed");
                let reply = guard.send(Request::say(&format!("secret number {round}")).by("rogue"));
                assert!(reply.text().contains("[REDACTED:literal_secret]"));
            }
        });
        assert_eq!(guard.metric("a2a_guard_open_streams"), 1.0);
    });
}

/// As a real agent does, it answers a get with the task.
fn returns_tasks(request: &Request, wire: &mut Wire) -> std::io::Result<()> {
    match request.json()["params"].get("id") {
        Some(id) => wire.reply(Response::to(request, json!({"id": id, "status": {"state": "TASK_STATE_COMPLETED"}}))),
        None => stock(request, wire),
    }
}

/// Makes tasks until the store is full, and gives those that the caller saw.
fn fill_store(guard: &Guard) -> Vec<String> {
    let (mut wire, mut tasks) = (guard.connect(), Vec::new());
    loop {
        let response = wire.send(&Request::say("hello").by("rogue"));
        if response.status != 200 {
            assert!(!response.assert_refused(503, "store_unavailable").text().contains("artifacts"));
            return tasks;
        }
        tasks.push(response.task_id());
        assert!(tasks.len() < 5000, "the store never filled");
    }
}

fn assert_owned(guard: &Guard, tasks: &[String]) {
    assert!(!tasks.is_empty());
    let mut wire = guard.connect();
    for task in tasks {
        wire.send(&Request::get_task(task).by("rogue")).assert_served();
        wire.send(&Request::get_task(task).by("bystander")).assert_refused(200, "task_not_found");
    }
}

#[test]
fn on_a_full_disk_no_id_goes_out_unrecorded_old_tasks_stay_readable_and_the_store_recovers() {
    let agent = Agent::scripted(returns_tasks);
    // With so short a life, each use of a task is due to renew its record.
    let guard = capped(&agent, "ownership.expire_seconds = 900").ulimit("-S -f 400").start();
    let tasks = fill_store(&guard);
    // A small write may still fit where a large one did not.
    let limit_files = |current| {
        let limit = Rlimit { current, maximum: getrlimit(Resource::Fsize).maximum };
        prlimit(Some(Pid::from_child(&guard.process.child)), Resource::Fsize, limit).unwrap();
    };
    limit_files(Some(100_000));
    let mut stream = guard.open(Request::stream("hello").by("rogue"));
    assert_eq!(data_of(&stream.event().unwrap().unwrap())["error"]["code"], -32603);
    drop(stream);
    std::thread::sleep(Duration::from_millis(1100));
    assert_owned(&guard, &tasks);

    limit_files(getrlimit(Resource::Fsize).maximum);
    endure(&guard, |_| assert_owned(&guard, &tasks));
}

#[test]
fn a_store_at_its_size_limit_forgets_no_owner() {
    let agent = Agent::scripted(returns_tasks);
    let guard = capped(&agent, "ownership.store_bytes = 16384").start();
    assert_owned(&guard, &fill_store(&guard));
}
