//! The guard is killed and reloaded.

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
