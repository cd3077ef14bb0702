//! The hand-over on SIGUSR2, and what a kill leaves behind.

use std::os::unix::fs::symlink;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use rustix::process::{Pid, kill_process};

use crate::harness::*;
use crate::reload::{agent_with_endless_streams, assert_cut_off, assert_flowing};
use crate::tls::{Authority, SERVES_TLS};

/// A process that took over. It logs where the first one does, and is killed when dropped.
struct Successor(Pid);

impl Successor {
    /// `from` is the newest process.
    #[track_caller]
    fn after(from: Pid, guard: &Guard) -> Self {
        let listening = || guard.log_lines(r#""message":"listening""#);
        let earlier = listening().len();
        kill_process(from, Signal::USR2).unwrap();
        let line = wait_for("a new process to listen", || listening().into_iter().nth(earlier));
        Self(Pid::from_raw(line["pid"].as_i64().unwrap() as i32).unwrap())
    }

    #[track_caller]
    fn of(guard: &Guard) -> Self {
        Self::after(Pid::from_child(&guard.process.child), guard)
    }

    fn signal(&self, signal: Signal) {
        kill_process(self.0, signal).unwrap();
    }

    /// It is not this test's child, so nobody may have reaped it.
    fn has_exited(&self) -> bool {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.0.as_raw_nonzero()));
        status.ok().is_none_or(|status| status.contains("(zombie)"))
    }
}

impl Drop for Successor {
    fn drop(&mut self) {
        if !self.has_exited() {
            let _ = kill_process(self.0, Signal::KILL);
        }
    }
}

fn peers(names: &[&str]) -> String {
    names.iter().map(|name| format!("[peers.{name}]\ntoken = '{}'\n", token_of(name))).collect()
}

#[test]
fn under_load_no_call_fails_and_one_chain_holds_them_all() {
    let gate = Gate::default();
    let end = gate.clone();
    let agent = Agent::scripted(move |request, wire| {
        if !request.text().contains("Streaming") {
            return stock(request, wire);
        }
        wire.start_events()?;
        end.pass();
        wire.send_event(artifact_chunk(request, "the end."))?;
        wire.end_events()
    });
    let setup =
        Setup::before(&agent).peers(&["alice", "bob"]).unhurried().toml("audit = { file_bytes = 20000, files = 1000 }");
    let mut guard = setup.start();
    let mut stream = guard.open(Request::stream("long").by("alice"));
    let is_over = AtomicBool::new(false);
    let call_until_over = |keeps_connection: bool| {
        let (mut wire, mut calls) = (guard.connect(), 0);
        while !is_over.load(SeqCst) && calls < 5000 {
            let response = wire.send(&Request::say("hello").by("bob"));
            if response.assert_served().get("Connection") == Some("close") || !keeps_connection {
                wire = guard.connect();
            }
            calls += 1;
        }
        calls
    };
    let (calls, second, third) = std::thread::scope(|scope| {
        let callers = [true, false].map(|keeps| scope.spawn(move || call_until_over(keeps)));
        let under_load = |more| {
            let wanted = agent.seen().len() + more;
            wait_until("more calls", || {
                agent.seen().len() >= wanted || callers.iter().all(|caller| caller.is_finished())
            });
        };
        under_load(20);
        let second = Successor::of(&guard);
        under_load(50);
        let third = Successor::after(second.0, &guard);
        under_load(50);
        is_over.store(true, SeqCst);
        (callers.map(|caller| caller.join().unwrap()).iter().sum::<u64>(), second, third)
    });
    wait_until("the second process to exit", || second.has_exited());
    assert_eq!((guard.process.child.try_wait().unwrap(), guard.status_of("/readyz")), (None, 200));

    gate.open_once();
    assert!(String::from_utf8(stream.body().unwrap()).unwrap().contains("the end."));
    assert_eq!(guard.process.wait().code(), Some(0));
    // Only the first process has seen this task.
    guard.send(Request::get_task("t1").by("alice")).assert_served();
    guard.send(Request::get_task("t1").by("bob")).assert_refused(200, "task_not_found");
    third.signal(Signal::TERM);
    wait_until("the third process to exit", || third.has_exited());
    setup.run(&["audit", "verify"]).assert_exit(0);
    let records = setup.run(&["audit", "show", "--json", "--verdict", "forwarded"]).stdout;
    assert_eq!(records.lines().count() as u64, calls + 2);
}

#[test]
fn no_allowance_is_reset() {
    let agent = Agent::start();
    let guard = Setup::before(&agent).peers(&["alice"]).toml("limits.calls_per_minute = 3").start();
    let mut kept = guard.connect();
    (0..2).for_each(|_| _ = kept.send(&Request::say("hello").by("alice")).assert_served());
    let _new = Successor::of(&guard);
    guard.send(Request::say("hello").by("alice")).assert_served();
    guard.send(Request::say("hello").by("alice")).assert_refused(429, "rate_limited");
}

#[test]
fn a_revocation_reaches_every_older_process() {
    let agent = agent_with_endless_streams();
    let guard = Setup::before(&agent).toml(peers(&["alice", "bob", "carol"])).start();
    let [mut alice, mut bob, mut carol] =
        ["alice", "bob", "carol"].map(|peer| guard.open(Request::stream("hi").by(peer)));
    guard.setup.write("guard.toml", peers(&["alice", "bob"]));
    let second = Successor::of(&guard);
    assert_cut_off(&mut carol);
    let third = Successor::after(second.0, &guard);
    wait_until("the second process to exit", || second.has_exited());
    guard.setup.write("guard.toml", peers(&["alice"]));
    third.signal(Signal::HUP);
    assert_cut_off(&mut bob);
    assert_flowing(&mut alice);
}

#[test]
fn the_old_process_ends_with_its_time_or_with_the_new_one() {
    for (settings, signal) in [
        ("limits.upgrade_seconds = 1", None),
        ("limits.shutdown_seconds = 1", Some(Signal::TERM)),
        ("limits.shutdown_seconds = 1", Some(Signal::KILL)),
    ] {
        let agent = Agent::scripted(holds_streams);
        let mut guard = Setup::before(&agent).toml(settings).start();
        let mut stream = guard.open(Request::stream("hold"));
        let new = Successor::of(&guard);
        signal.inspect(|&signal| new.signal(signal));
        assert_eq!(data_of(&stream.event().unwrap().unwrap())["error"]["code"], -32603, "{signal:?}");
        assert_eq!(guard.process.wait().code(), Some(0), "{signal:?}");
        assert_eq!(guard.setup.audit()[0]["verdict"], "stopped", "{signal:?}");
    }
}

#[test]
fn a_new_process_that_fails_leaves_the_old_one_serving() {
    let agent = Agent::start();
    let setup = Setup::before(&agent).without_flag("--state-dir").toml("state_dir = 'state'");
    let link_to = |binary: &str| {
        let _ = std::fs::remove_file(setup.path("guard"));
        symlink(binary, setup.path("guard")).unwrap();
    };
    let own = env!("CARGO_BIN_EXE_a2a-guard");
    link_to(own);
    let mut command = Command::new(setup.path("guard"));
    command.args(setup.command(&["run"]).get_args().skip_while(|argument| *argument != "run")).env_clear();
    let guard = Guard::start(&setup, command);
    for (count, (binary, settings, cause)) in [
        (own, "state_dir = 'state'\nwrokers = 2", "Did you mean `workers`"),
        (own, "state_dir = 'other'", "state directory has changed"),
        ("/bin/false", "state_dir = 'state'", "ended before it was ready"),
        ("/nowhere", "state_dir = 'state'", "cannot start the new binary"),
    ]
    .into_iter()
    .enumerate()
    {
        link_to(binary);
        setup.write("guard.toml", settings);
        guard.signal(Signal::USR2);
        let line = wait_for("the failure", || guard.log_lines("upgrade failed").into_iter().nth(count));
        assert!(line["error"].as_str().unwrap().contains(cause), "{line}");
        guard.send(Request::say("hello")).assert_served();
    }
    assert!(!guard.log().contains("a2a-guard: "), "a line is not JSON");
    link_to(own);
    let _new = Successor::of(&guard);
    guard.send(Request::say("hello")).assert_served();
}

#[test]
fn it_never_leaves_token_mode_or_turns_tls_off() {
    let (agent, ca) = (Agent::start(), Authority::new());
    let setup = Setup::before(&agent).toml(format!("{SERVES_TLS}{}", peers(&["alice"])));
    ca.issue(&["localhost"]).install(&setup);
    let mut guard = setup.start();
    setup.write("guard.toml", "");
    let _new = Successor::of(&guard);
    assert_eq!(guard.process.wait().code(), Some(0));
    ca.dial(guard.address, None).send(&Request::say("hello")).assert_refused(401, "token_missing");
    guard.send(Request::say("hello")).assert_refused(400, "malformed_request");
    assert_eq!(guard.metric("a2a_guard_restart_needed"), 1.0);
}

#[test]
fn a_long_call_that_a_kill_ends_is_recorded_once_at_the_next_start() {
    let agent = agent_with_endless_streams();
    let setup = Setup::before(&agent).peers(&["alice", "bob"]);
    let mut guard = setup.start();
    let (_open, closed) = (guard.open(Request::stream("hi").by("alice")), guard.open(Request::stream("hi").by("bob")));
    let listed_lines = || {
        let files = std::fs::read_dir(setup.path("state")).unwrap().map(|entry| entry.unwrap());
        let lists = files.filter(|entry| entry.file_name().to_string_lossy().starts_with("open-calls."));
        lists.map(|entry| std::fs::read_to_string(entry.path()).unwrap().lines().count()).sum::<usize>()
    };
    wait_until("both calls to be listed", || listed_lines() == 2);
    drop(closed);
    wait_until("one to be closed", || listed_lines() == 3);
    guard.signal(Signal::KILL);
    guard.process.wait();

    for _ in 0..2 {
        assert!(setup.start().stop().success());
        let records = setup.audit();
        let ends: Vec<_> = records.iter().map(|record| [&record["peer"], &record["verdict"]]).collect();
        assert_eq!(ends, [["bob", "caller_left"], ["alice", "stopped"]]);
        assert_eq!((&records[1]["operation"], &records[1]["reached_agent"]), (&records[0]["operation"], &json!(true)));
        assert!(records[1]["cause"].as_str().unwrap().contains("killed"));
    }
    setup.run(&["audit", "verify"]).assert_exit(0);
}

#[test]
fn a_stop_that_reaches_both_processes_leaves_the_grace_period() {
    let agent = agent_with_endless_streams();
    let guard = Setup::before(&agent).start();
    let mut stream = guard.open(Request::stream("hi"));
    let new = Successor::of(&guard);
    guard.signal(Signal::HUP);
    guard.wait_for_log("Signal the new one");
    new.signal(Signal::TERM);
    wait_until("both to be stopping", || guard.log_lines(r#""message":"stopping""#).len() == 2);
    guard.signal(Signal::TERM);
    wait_until("the new process to exit", || new.has_exited());
    (0..3).for_each(|_| assert_flowing(&mut stream));
    guard.signal(Signal::TERM);
    wait_until("the stream to be cut", || data_of(&stream.event().unwrap().unwrap())["error"].is_object());
}

#[test]
fn a_revocation_during_a_hand_over_holds() {
    let agent = Agent::start();
    let setup =
        Setup::before(&agent).toml(format!("limits.wrong_tokens_per_minute = 100000\n{}", peers(&["alice", "bob"])));
    let guard = setup.unhurried().start();
    // The new process reads its settings, and then waits for its turn at the audit log.
    let turn = std::fs::File::open(guard.setup.path("state/audit.lock")).unwrap();
    turn.lock().unwrap();
    let store_threads = || {
        let children = Command::new("ps").args(["-L", "-o", "comm=", "--ppid", &guard.pid().to_string()]).output();
        String::from_utf8(children.unwrap().stdout).unwrap().matches("store").count()
    };
    let _new = std::thread::scope(|scope| {
        let new = scope.spawn(|| Successor::of(&guard));
        wait_until("the new process to open the store", || store_threads() > 0);
        guard.setup.write("guard.toml", peers(&["alice"]));
        drop(turn);
        new.join().unwrap()
    });
    wait_until("the revocation", || guard.send(Request::say("hello").by("bob")).status == 401);
}
