//! The audit log, with its rotated files.

use std::fs;

use super::{entries, fixture, fixture_path, text, with_state};
use crate::harness::*;

fn parse(lines: &str) -> Vec<Value> {
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn released_records() -> Vec<Value> {
    let files = fs::read_dir(fixture_path("audit")).unwrap();
    let mut records: Vec<Value> =
        files.flat_map(|file| parse(&fs::read_to_string(file.unwrap().path()).unwrap())).collect();
    records.sort_by_key(|record| record["seq"].as_u64());
    assert_eq!(records.len(), 24);
    records
}

fn shown(setup: &Setup, filter: &[&str]) -> Vec<Value> {
    parse(&setup.run(&[&["audit", "show", "--json"], filter].concat()).assert_exit(0).stdout)
}

fn verify(setup: &Setup) -> Output {
    setup.run(&["audit", "verify", "--head", fixture("audit-head.txt").trim()])
}

#[test]
fn every_record_is_shown() {
    let setup = with_state(Setup::new(), "audit");
    let records = released_records();
    assert_eq!(shown(&setup, &[]), records);

    let table = setup.run(&["audit", "show"]);
    let rows: Vec<&str> = table.assert_exit(0).stdout.lines().skip(1).collect();
    assert_eq!(rows.len(), records.len());
    for (row, record) in rows.iter().zip(&records) {
        for field in ["peer", "operation", "verdict", "reason", "error", "rule"] {
            assert!(record[field].as_str().is_none_or(|value| row.contains(value)), "{row} lacks the {field}");
        }
    }
}

#[test]
fn every_filter_finds_its_records() {
    let setup = with_state(Setup::new(), "audit");
    let records = released_records();
    let field = |seq: u64, name: &str| text(&records.iter().find(|record| record["seq"] == seq).unwrap()[name]);
    for (filter, want) in [
        (["--peer", "bob"], &[106, 107, 113][..]),
        (["--reason", "prompt_injection"], &[107]),
        (["--reason", "browser_prefetch"], &[106]),
        (["--since", field(113, "time")], &[113, 114]),
        (["--until", field(93, "time")], &[91, 92]),
        (["--request-id", field(103, "request_id")], &[103]),
    ] {
        let found: Vec<u64> = shown(&setup, &filter).iter().map(|record| record["seq"].as_u64().unwrap()).collect();
        assert_eq!(found, want, "{filter:?}");
    }
}

#[test]
fn the_chain_verifies_until_a_record_is_changed() {
    let setup = with_state(Setup::new(), "audit");
    verify(&setup).assert_exit(0).assert_says("91 to 114");
    let rotated = "state/audit.000000000109.jsonl";
    setup.write(rotated, setup.read(rotated).replace("bob", "eve"));
    verify(&setup).assert_exit(1).assert_says("record 106");
}

#[test]
fn the_chain_goes_on_with_every_released_field() {
    let agent = Agent::start();
    let setup = with_state(Setup::before(&agent), "audit");
    let mut guard = setup.start();
    let new = guard.audit_record(&guard.send(Request::say("hello")));
    guard.stop();

    let mut records = released_records();
    let last = records.last().unwrap();
    assert_eq!((&new["version"], &new["seq"], &new["prev"]), (&json!(1), &json!(115), &last["hash"]));
    for (field, value) in entries(last) {
        assert_eq!(new.get(field).map(std::mem::discriminant), Some(std::mem::discriminant(value)), "{field}");
    }
    verify(&setup).assert_exit(0).assert_says("91 to 115");
    records.push(new);
    assert_eq!(shown(&setup, &[]), records);
}

#[test]
fn rotation_prunes_the_released_files_and_the_chain_holds() {
    let agent = Agent::start();
    let setup = with_state(Setup::before(&agent).toml("audit = { file_bytes = 2048, files = 5 }"), "audit");
    let mut guard = setup.start();
    guard.send(Request::say("hello")).assert_served();
    guard.stop();
    assert!(!setup.path("state/audit.000000000095.jsonl").exists());
    verify(&setup).assert_exit(0).assert_says("96 to 115");
}
