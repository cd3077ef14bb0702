//! The audit log in operation: rotation, `audit verify` and `audit show`.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::harness::*;

const CURRENT: &str = "state/audit.jsonl";
const SMALL_FILES: &str = "[audit]\nfile_bytes = 2000\nfiles = 3\n";
const LOST: &str = "a2a_guard_audit_records_lost_total";

/// Runs a guard for `count` calls, and gives the head that it logs as it stops.
fn serve(setup: &Setup, count: usize) -> String {
    let mut guard = setup.start();
    (0..count).for_each(|_| _ = guard.send(Request::say("hello")).assert_served());
    assert!(guard.stop().success());
    guard.log_lines("audit head").pop().unwrap()["head"].as_str().unwrap().to_owned()
}

fn verify(setup: &Setup) -> Output {
    setup.run(&["audit", "verify"])
}

#[track_caller]
fn shown(setup: &Setup, filter: &[&str]) -> Vec<Value> {
    let output = setup.run(&[&["audit", "show", "--json"], filter].concat());
    output.assert_exit(0).stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Oldest first.
fn files(setup: &Setup) -> Vec<String> {
    let names = fs::read_dir(setup.path("state")).unwrap().map(|entry| entry.unwrap().file_name());
    let mut names: Vec<String> = names.map(|name| format!("state/{}", name.display())).collect();
    names.retain(|name| name.ends_with(".jsonl"));
    names.sort();
    names
}

fn lines(setup: &Setup, file: &str) -> Vec<String> {
    setup.read(file).lines().map(String::from).collect()
}

/// The line with the hash that docs/reference.md says it has.
fn hashed_anew(line: &str) -> String {
    let (hashed, _) = line.rsplit_once(r#","hash":""#).unwrap();
    format!(r#"{hashed},"hash":"{}"}}"#, sha256(hashed))
}

fn falsified(line: &str) -> String {
    line.replace(r#""status":200"#, r#""status":201"#)
}

#[test]
fn verify_names_the_first_record_that_was_touched() {
    let agent = Agent::start();
    let setup = Setup::before(&agent);
    let head = serve(&setup, 6);
    verify(&setup).assert_exit(0).assert_says("Records 1 to 6 are intact").assert_says(&head);
    let sound = lines(&setup, CURRENT);
    assert_eq!(hashed_anew(&sound[2]), sound[2]);

    type Tamper = fn(&mut Vec<String>);
    let rows: [(Tamper, &str); 13] = [
        (|lines| lines[2] = falsified(&lines[2]), "audit.jsonl:3: record 3 was changed"),
        (|lines| lines[0] = falsified(&lines[0]), "audit.jsonl:1: record 1 was changed"),
        (|lines| lines[5] = falsified(&lines[5]), "audit.jsonl:6: record 6 was changed"),
        (|lines| lines[2] = hashed_anew(&falsified(&lines[2])), "record 3 was changed and hashed anew"),
        (|lines| lines[2] = lines[2].replace(r#""}"#, r#"","note":1}"#), "record 3 was changed"),
        (|lines| lines[2] = "x".repeat(3 << 20), "audit.jsonl:3: record 3 was changed"),
        (|lines| _ = lines.remove(2), "audit.jsonl:3: record 3 was removed"),
        (|lines| _ = lines.drain(1..4), "records 2 to 4 were removed"),
        (|lines| _ = lines.remove(0), "record 1 was removed"),
        (|lines| lines.swap(2, 4), "audit.jsonl:3: record 3 was reordered"),
        (|lines| lines.swap(0, 1), "record 1 was reordered"),
        (|lines| lines.insert(3, lines[2].clone()), "audit.jsonl:4: record 3 was reordered or repeated"),
        (|lines| lines[5] = hashed_anew(&lines[5].replace(r#""version":1"#, r#""version":2"#)), "format version 2"),
    ];
    for (tamper, fault) in rows {
        let mut lines = sound.clone();
        tamper(&mut lines);
        setup.write(CURRENT, lines.join("\n"));
        verify(&setup).assert_exit(1).assert_says(fault);
    }

    setup.write(CURRENT, format!("\u{feff}{}\r\n\r\n", sound.join("\r\n")));
    verify(&setup).assert_exit(0).assert_says(&head);
    fs::remove_file(setup.path(CURRENT)).unwrap();
    verify(&setup).assert_exit(1).assert_says("holds no audit log");
}

#[test]
fn a_logged_head_shows_a_cut_or_rewritten_tail() {
    let agent = Agent::start();
    let setup = Setup::before(&agent).toml("audit.head_log_seconds = 1");
    let mut guard = setup.start();
    let replies = [(); 4].map(|()| guard.send(Request::say("hello")));
    let last = guard.audit_record(&replies[3]);
    let head = format!("4:{}", last["hash"].as_str().unwrap());
    assert_eq!(guard.wait_for_log(&head)["message"], "audit head");
    guard.stop();
    let against_head = || setup.run(&["audit", "verify", "--head", &head]);
    against_head().assert_exit(0);

    setup.write(CURRENT, lines(&setup, CURRENT)[..2].join("\n"));
    verify(&setup).assert_exit(0);
    against_head().assert_exit(1).assert_says("records 3 to 4 were removed");
    serve(&setup, 3);
    verify(&setup).assert_exit(0).assert_says("Records 1 to 5");
    against_head().assert_exit(1).assert_says("rewritten");
    setup.run(&["audit", "verify", "--head", "4"]).assert_exit(2);
}

#[test]
fn rotation_bounds_the_total_and_the_chain_runs_on() {
    let agent = Agent::start();
    let setup = Setup::before(&agent).toml(SMALL_FILES);
    let early_head = serve(&setup, 1);
    serve(&setup, 30);
    assert_eq!(files(&setup).len(), 3);
    for file in files(&setup) {
        let metadata = fs::metadata(setup.path(&file)).unwrap();
        assert!(metadata.len() <= 2000 && metadata.mode() & 0o777 == 0o600, "{file}: {metadata:?}");
    }
    let seqs: Vec<u64> = shown(&setup, &[]).iter().map(|record| record["seq"].as_u64().unwrap()).collect();
    assert_eq!(seqs, (seqs[0]..=31).collect::<Vec<_>>());
    verify(&setup).assert_exit(0).assert_says(&format!("Records {} to 31", seqs[0]));
    setup.run(&["audit", "verify", "--head", &early_head]).assert_exit(1).assert_says("rotation has dropped");

    // Rotation is no cover for taking away the oldest records.
    for file in &files(&setup)[..2] {
        let (whole, lines) = (setup.read(file), lines(&setup, file));
        let first = serde_json::from_str::<Value>(&lines[0]).unwrap()["seq"].clone();
        setup.write(file, lines[1..].join("\n"));
        verify(&setup).assert_exit(1).assert_says(&format!("record {first} was removed"));
        fs::remove_file(setup.path(file)).unwrap();
        verify(&setup).assert_exit(1).assert_says(&format!("records {first} to"));
        setup.write(file, whole);
    }

    let setup = setup.toml("[audit]\nfile_bytes = 1\nfiles = 1\n");
    serve(&setup, 2);
    assert_eq!(files(&setup), [CURRENT]);
    verify(&setup).assert_exit(0).assert_says("Records 33 to 33");
    setup.write(CURRENT, falsified(&setup.read(CURRENT)));
    verify(&setup).assert_exit(1).assert_says("record 33 was changed");
}

#[test]
fn verify_holds_while_the_guard_rotates_and_after_it_is_killed() {
    let agent = Agent::start();
    let setup = Setup::before(&agent).toml(SMALL_FILES).env("A2A_RATE_LIMIT", "1000000");
    for _ in 0..3 {
        let (mut guard, is_done) = (setup.start(), AtomicBool::new(false));
        let (mut wire, files_at_start) = (guard.connect(), files(&setup));
        let outputs: Vec<Output> = std::thread::scope(|scope| {
            scope.spawn(|| {
                (0..100_000).any(|_| is_done.load(Ordering::Relaxed) || wire.try_send(&Request::say("hello")).is_err())
            });
            wait_until("a rotation", || files(&setup) != files_at_start);
            // Each new head means that the guard wrote, and so rotated, since the run before.
            let (mut outputs, mut heads) = (Vec::new(), HashSet::new());
            while heads.len() < 12 && outputs.len() < 2000 {
                outputs.push(verify(&setup));
                heads.extend(outputs.last().map(|output| output.stdout.clone()));
            }
            guard.signal(Signal::KILL);
            is_done.store(true, Ordering::Relaxed);
            outputs
        });
        guard.process.wait();
        for output in outputs.iter().chain([&verify(&setup)]) {
            output.assert_exit(0).assert_says("intact");
        }
    }
}

#[test]
fn a_restart_mends_what_a_crash_leaves() {
    let agent = Agent::start();
    let setup = Setup::before(&agent);
    serve(&setup, 2);
    setup.write(CURRENT, format!("{}{{\"version\":1,\"se{}", setup.read(CURRENT), "\0".repeat(2 << 20)));
    verify(&setup).assert_exit(0).assert_says("Records 1 to 2").assert_says("unfinished");
    serve(&setup, 1);
    assert_eq!(setup.audit()[2]["verdict"], "lost");

    // As if it had ended between a rotation's rename and the new file.
    fs::rename(setup.path(CURRENT), setup.path("state/audit.000000000004.jsonl")).unwrap();
    verify(&setup).assert_exit(0).assert_says("Records 1 to 4");
    serve(&setup, 1);
    verify(&setup).assert_exit(0).assert_says("Records 1 to 5");
}

#[test]
fn a_log_that_is_deleted_under_the_guard_goes_on_and_shows_the_gap() {
    let agent = Agent::start();
    let setup = Setup::before(&agent);
    let mut guard = setup.start();
    guard.audit_record(&guard.send(Request::say("hello")));
    fs::remove_file(setup.path(CURRENT)).unwrap();
    guard.send(Request::say("hello"));
    guard.stop();
    assert_eq!(setup.audit()[0]["seq"], 2);
    verify(&setup).assert_exit(1).assert_says("record 1 was removed");
}

#[test]
fn every_decision_is_written_or_counted_when_writes_fail() {
    let agent = Agent::start();
    let setup = Setup::before(&agent).env("A2A_RATE_LIMIT", "1000000");
    let mut guard = setup.clone().ulimit("-f 200").start();
    let mut wire = guard.connect();
    (0..600).for_each(|_| _ = wire.send(&Request::say("hello")).assert_served());
    let written = || setup.audit().iter().filter(|record| record["verdict"] == "forwarded").count();
    wait_until("the records to add up", || guard.metric(LOST) + written() as f64 == 600.0);
    assert!(guard.metric(LOST) > 0.0);
    guard.wait_for_log("cannot write the audit log");
    drop(wire);
    assert!(guard.stop().success());
    serve(&setup, 1);
    verify(&setup).assert_exit(0);
}

#[test]
fn show_filters_by_peer_reason_and_time() {
    let agent = Agent::start();
    let setup = Setup::before(&agent).peers(&["alice", "bob"]);
    let guard = setup.start();
    let requests = [Request::say("a").by("alice"), Request::say("b"), Request::get_task("t").by("bob")];
    let records = requests.map(|request| guard.audit_record(&guard.send(request)));
    let (time, id) = (records[1]["time"].as_str().unwrap(), records[2]["request_id"].as_str().unwrap());
    let rows: [(&[&str], &[Value]); 9] = [
        (&[], &records),
        (&["--peer", "alice"], &records[..1]),
        (&["--reason", "token_missing"], &records[1..2]),
        (&["--peer", "alice", "--reason", "token_missing"], &[]),
        (&["--since", time], &records[1..]),
        (&["--until", time], &records[..1]),
        (&["--since", "1h", "--until", "2999-01-01"], &records),
        (&["--until", "1h"], &[]),
        (&["--request-id", id], &records[2..]),
    ];
    for (filter, expected) in rows {
        assert_eq!(shown(&setup, filter), expected, "{filter:?}");
    }
    let table = setup.run(&["audit", "show", "--peer", "bob"]).stdout;
    let cells: Vec<&str> = table.lines().nth(1).unwrap().split_whitespace().collect();
    assert_eq!(cells[2..8], ["bob", "127.0.0.1", "get_task", "200", "refused", "task_not_found"]);
    setup.run(&["audit", "show", "--reason", "token_mising"]).assert_exit(2).assert_says("token_missing");
    setup.run(&["audit", "show", "--since", "yesterday"]).assert_exit(2).assert_says("2030-01-31");
}

#[test]
fn show_prints_a_callers_text_harmlessly() {
    let hostile = "jwt:\u{1b}[2J\u{9b}31m\r\n9 forged\u{202e}\u{7f}\u{2028}😀";
    let record = json!({"seq": 1, "time": "2030-01-31T12:00:00Z", "request_id": hostile, "peer": hostile,
        "address": hostile, "operation": hostile, "verdict": hostile, "reason": hostile, "error": hostile,
        "observed": [hostile], "rule": hostile, "redactions": {hostile: 1}, "duration_ms": 1, "count": 1});
    let setup = Setup::new().file(CURRENT, format!("\u{1b}[2J\n{record}\n"));

    let table = setup.run(&["audit", "show"]);
    assert_eq!(table.assert_exit(1).assert_says("audit.jsonl:1 is no record").stdout.lines().count(), 2);
    let json = setup.run(&["audit", "show", "--json"]);
    assert_eq!(serde_json::from_str::<Value>(&json.stdout).unwrap(), record);
    for output in [table, json, verify(&setup)] {
        let is_harmless = |character| matches!(character, ' '..='~' | '\n' | '😀');
        assert!(output.stdout.chars().chain(output.stderr.chars()).all(is_harmless), "{output:?}");
    }
}
