//! Strangers flood the audit log, and the logs' reader or disk stalls.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::process::Command;

use super::*;

const AUDIT_BYTES: usize = 200_000;

fn all_lines(setup: &Setup) -> Vec<String> {
    setup.run(&["audit", "show", "--json"]).assert_exit(0).stdout.lines().map(String::from).collect()
}

fn count_of(setup: &Setup, field: &str, value: &str) -> u64 {
    let records = all_lines(setup).into_iter().map(|line| serde_json::from_str::<Value>(&line).unwrap());
    records.filter(|record| record[field] == value).map(|record| record["count"].as_u64().unwrap()).sum()
}

fn strangers_lines(setup: &Setup) -> Vec<String> {
    all_lines(setup).into_iter().filter(|line| line.contains(r#""peer":null"#)).collect()
}

fn with_small_log(agent: &Agent) -> Setup {
    let audit = format!("audit = {{ file_bytes = {}, files = 4 }}", AUDIT_BYTES / 4);
    capped(agent, &format!("limits.public_calls_per_minute = 100000\n{audit}"))
}

fn flood(guard: &Guard, rounds: usize) {
    let mut wire = guard.connect();
    for _ in 0..rounds {
        wire.send(&Request::card()).assert_served();
        wire.send(&Request::get_task("t")).assert_refused(401, "token_missing");
    }
}

#[test]
fn strangers_take_a_tenth_of_the_audit_log_and_their_counts_are_exact() {
    let agent = Agent::start();
    let setup = with_small_log(&agent);
    let mut guard = setup.start();
    let first = guard.send(Request::say("hello").by("rogue"));
    // A bystander that never paused would fill so small a log by itself.
    for _ in 0..15 {
        flood(&guard, 100);
        guard.send(Request::say("hello").by("bystander")).assert_served();
    }
    guard.stop();

    let lines = strangers_lines(&setup);
    let before_the_stop: usize = lines[..lines.len() - 2].iter().map(String::len).sum();
    assert!((AUDIT_BYTES / 12..=AUDIT_BYTES / 10).contains(&before_the_stop), "{before_the_stop}");
    assert!(all_lines(&setup)[0].contains(first.get("A2A-Guard-Request-Id").unwrap()));

    let mut guard = setup.start();
    flood(&guard, 100);
    guard.stop();
    assert_eq!(strangers_lines(&setup).len(), lines.len() + 2, "a restart gives strangers no new room");
    for (field, value, want) in
        [("operation", "card", 1600), ("reason", "token_missing", 1600), ("peer", "bystander", 15)]
    {
        assert_eq!(count_of(&setup, field, value), want, "{value}");
    }
    setup.run(&["audit", "verify"]).assert_exit(0);
}

#[test]
fn strangers_get_room_again_once_their_records_have_rotated_out() {
    let agent = Agent::start();
    let guard = with_small_log(&agent).start();
    endure(&guard, |_| {
        flood(&guard, 200);
        let mut wire = guard.connect();
        (0..700).for_each(|_| drop(wire.send(&Request::say("hello").by("rogue")).assert_served().task_id()));
        wait_until("a new single record", || {
            guard.send(Request::get_task("t").token("wrong"));
            guard.setup.audit().iter().any(|record| record["peer"].is_null())
        });
    });
}

fn make_fifo(setup: &Setup, name: &str) {
    std::fs::create_dir_all(setup.path("state")).unwrap();
    assert!(Command::new("mkfifo").arg(setup.path(name)).status().unwrap().success());
}

fn peers(names: &[&str]) -> String {
    names.iter().map(|name| format!("peers.{name}.token = '{}'\n", token_of(name))).collect()
}

fn revoke_rogue(guard: &Guard) {
    guard.send(Request::say("hello").by("rogue")).assert_served();
    guard.setup.write("guard.toml", peers(&["bystander"]) + "limits.wrong_tokens_per_minute = 100000");
    guard.signal(Signal::HUP);
    wait_until("the revocation", || guard.send(Request::say("hello").by("rogue")).status == 401);
}

/// Its log goes to a pipe, which nobody reads after the first line.
fn with_stalled_log(agent: &Agent) -> (Guard, BufReader<File>) {
    let setup = capped(agent, &peers(&["bystander", "rogue"])).peers(&[]);
    make_fifo(&setup, "log");
    let mut log = BufReader::new(File::options().read(true).write(true).open(setup.path("log")).unwrap());
    let run = setup.command(&["run"]);
    let mut command = Command::new("/bin/sh");
    command.args(["-c", r#"exec "$@" 2>log"#, "sh"]).arg(run.get_program()).args(run.get_args());
    command.env_clear().envs(run.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command.current_dir(setup.path("."));
    let process = Process::spawn(command);
    let line: Value = serde_json::from_str(&log.by_ref().lines().next().unwrap().unwrap()).unwrap();
    let [address, metrics_address] = ["listen", "metrics"].map(|key| line[key].as_str().unwrap().parse().unwrap());
    let guard = Guard { process, setup, address, addresses: vec![address], metrics_address };

    // Each failed reload names the file that it cannot read.
    guard.setup.write("guard.toml", format!("agent.token_file = '{}'", "k".repeat(30_000)));
    wait_until("dropped lines", || {
        guard.signal(Signal::HUP);
        guard.metric("a2a_guard_log_lines_dropped_total") > 0.0
    });
    (guard, log)
}

#[test]
fn a_stalled_log_reader_holds_up_no_reload_and_no_stop() {
    let agent = Agent::start();
    let (mut guard, _log) = with_stalled_log(&agent);
    endure(&guard, |_| revoke_rogue(&guard));
    assert_eq!(guard.stop().code(), Some(0));
    guard.setup.run_bare(&["audit", "verify", "--state-dir", "state"]).assert_exit(0);
}

#[test]
fn a_log_reader_that_returns_is_told_what_it_missed() {
    let (guard, log) = with_stalled_log(&Agent::start());
    let (sender, lines) = std::sync::mpsc::channel();
    std::thread::spawn(move || log.lines().try_for_each(|line| sender.send(line.unwrap()).ok()));
    let line = wait_for("the count", || lines.try_iter().find(|line| line.contains("log lines were dropped")));
    let count = serde_json::from_str::<Value>(&line).unwrap()["count"].as_f64().unwrap();
    assert!((1.0..=guard.metric("a2a_guard_log_lines_dropped_total")).contains(&count));
}

#[test]
fn a_stalled_audit_disk_holds_up_no_call_no_reload_and_no_stop() {
    let agent = Agent::start();
    let setup = capped(&agent, &peers(&["bystander", "rogue"])).peers(&[]);
    make_fifo(&setup, "state/audit.jsonl");
    let mut guard = setup.start();
    endure(&guard, |_| {
        let mut wire = guard.connect();
        (0..400).for_each(|_| drop(wire.send(&Request::say("hello").by("rogue")).assert_served().task_id()));
        revoke_rogue(&guard);
    });
    assert_eq!(guard.stop().code(), Some(0));
    assert!(guard.log().contains("the audit log's disk does not answer"));
}

#[test]
fn a_reload_that_waits_for_a_file_holds_up_no_later_one_and_no_stop() {
    let agent = Agent::start();
    let mut guard = capped(&agent, &peers(&["bystander", "rogue"])).peers(&[]).start();
    std::fs::remove_file(guard.setup.path("guard.toml")).unwrap();
    make_fifo(&guard.setup, "guard.toml");
    guard.signal(Signal::HUP);
    guard.wait_for_log("reading the settings takes long");
    revoke_rogue(&guard);
    assert_eq!(guard.stop().code(), Some(0));
}
