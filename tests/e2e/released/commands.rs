//! Commands, flags, variables, exit codes, and what commands print for scripts.

use std::fs::{Permissions, set_permissions};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use super::{entries, fixture, names, parse_toml, text, texts, with_tokens};
use crate::harness::*;

#[track_caller]
fn assert_shows(output: &Output, name: &str, sample: &Value) {
    let is_shown = output.assert_exit(0).stdout.lines().any(|line| line == sample["shows"]);
    assert!(is_shown, "{name} did not give {}: {output:#?}", sample["shows"]);
}

#[test]
fn every_command_takes_each_of_its_flags() {
    let setup = Setup::new();
    // Arguments are read from the left, so a bad one fails before `--help` ends the command.
    let parse = |line: String| setup.run_bare(&line.split_whitespace().chain(["--help"]).collect::<Vec<_>>()).code;
    let shared: Vec<String> =
        entries(&names("settings_flags")).map(|(flag, sample)| format!("{flag} {}", text(&sample["value"]))).collect();
    for (command, entry) in entries(&names("commands")) {
        assert_eq!(parse(format!("{command} --no-such-flag")), Some(2), "{command}");
        if entry["takes_settings_flags"] == true {
            assert_eq!(parse(format!("{command} {}", shared.join(" "))), Some(0), "{command}");
        }
        for flag in texts(&entry["flags"]) {
            assert_eq!(parse(format!("{command} {flag}")), Some(0), "{command} {flag}");
        }
    }
    for flag in ["--version", "-V", "--help", "-h", "help"] {
        setup.run_bare(&[flag]).assert_exit(0).assert_says("a2a-guard");
    }
}

#[test]
fn every_flag_and_variable_reaches_its_setting() {
    for (flag, sample) in entries(&names("settings_flags")) {
        let setup = Setup::new().file("flags.toml", "workers = 3");
        assert_shows(&setup.run_bare(&["validate", flag, text(&sample["value"])]), flag, sample);
    }
    for (variable, sample) in entries(&names("variables")) {
        let setup = Setup::new().env(variable, with_tokens(text(&sample["value"])));
        assert_shows(&setup.run_bare(&["validate"]), variable, sample);
    }
}

#[test]
fn exit_codes_keep_their_meanings() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port_in_use = Setup::new().flag("--listen", taken.local_addr().unwrap().to_string());
    let codes = names("exit_codes");
    for (case, code, meaning) in [
        ("SIGTERM", Setup::new().start().stop().code(), "done"),
        ("a port in use", port_in_use.run(&["run"]).code, "failure"),
        ("no audit log", Setup::new().run(&["audit", "verify"]).code, "failure"),
        ("an unknown command", Setup::new().run_bare(&["no-such-command"]).code, "bad_usage_or_settings"),
        ("an unknown key", Setup::new().toml("no_such_key = 1").run(&["run"]).code, "bad_usage_or_settings"),
    ] {
        assert_eq!(json!(code), codes[meaning], "{case}");
    }
}

#[test]
fn the_peer_commands_do_what_their_flags_say() {
    let agent = Agent::start();
    let setup = Setup::before(&agent);
    let peer = |line: &str| {
        let arguments: Vec<&str> = ["peer"].into_iter().chain(line.split(' ')).collect();
        setup.run(&arguments).assert_exit(0).stdout.trim().to_owned()
    };
    let listed = || serde_json::from_str::<Value>(&peer("list --json")).unwrap()[0].take();

    let first = peer("add alice --expires 2998-01-31 --calls-per-minute 5 --operations send_message");
    assert_eq!(listed()["expires"], "2998-01-31T00:00:00Z");
    let entry = &parse_toml(&setup.run(&["validate"]).stdout)["peers"]["alice"];
    assert_eq!((&entry["calls_per_minute"], &entry["operations"]), (&json!(5), &json!(["send_message"])));

    let second = peer("rotate alice --overlap 7d --expires 2999-01-31");
    let guard = setup.start();
    guard.send(Request::say("hello").token(&first)).assert_served();
    guard.audit_record(guard.send(Request::say("hello").token(&second)).assert_served());
    let row = listed();
    assert_eq!(row["expires"], "2999-01-31T00:00:00Z");
    for key in texts(&names("peer_list_keys")) {
        assert!(row[key].is_string(), "{key} is not in {row}");
    }

    peer("revoke alice");
    guard.reload();
    assert_eq!([first, second].map(|token| guard.send(Request::say("hello").token(&token)).status), [401, 401]);
}

#[test]
fn doctor_gives_every_released_check_in_the_same_shape() {
    let setup = Setup::new().toml("observe = ['browser_prefetch']");
    set_permissions(setup.path("."), Permissions::from_mode(0o700)).unwrap();
    let _agent = Agent::on_unix_socket(&setup.path("agent.sock"), stock);
    let guard = setup.start();
    let setup = setup.flag("--listen", guard.address.to_string());
    let output = setup.flag("--metrics-listen", guard.metrics_address.to_string()).run(&["doctor", "--json"]);

    let today: Value = serde_json::from_str(&output.assert_exit(1).stdout).unwrap();
    let released: Value = serde_json::from_str(&fixture("doctor.json")).unwrap();
    assert_eq!((&today["version"], &today["ok"]), (&released["version"], &released["ok"]));
    // The sentences may change.
    let shape =
        |check: &Value| (check["status"].clone(), check["detail"].is_string(), check.get("fix").map(Value::is_string));
    for want in released["checks"].as_array().unwrap() {
        let found = today["checks"].as_array().unwrap().iter().find(|check| check["name"] == want["name"]);
        assert_eq!(found.map(shape), Some(shape(want)), "{want} became {found:?}");
    }
}
