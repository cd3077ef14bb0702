//! SIGHUP, and what systemd hands the guard and hears from it.

use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;
use std::process::Command;

use crate::harness::*;

fn peers(names: &[&str]) -> String {
    names.iter().map(|name| format!("[peers.{name}]\ntoken = '{}'\n", token_of(name))).collect()
}

/// Streams stay open until the guard closes them.
pub fn agent_with_endless_streams() -> Agent {
    Agent::scripted(|request, wire| {
        if !request.text().contains("Streaming") {
            return stock(request, wire);
        }
        wire.start_events()?;
        loop {
            wire.send_event(in_binding_of(request, json!({"message": user_message("tick")})))?;
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
    })
}

/// Reads to the error event that ends a stream.
#[track_caller]
pub fn assert_cut_off(stream: &mut Wire) {
    let error = wait_for("an error event", || data_of(&stream.event().unwrap().unwrap()).get("error").cloned());
    assert!([-32050, -32052].contains(&error["code"].as_i64().unwrap()), "{error}");
    assert!(stream.event().is_err(), "the stream ended as if it had finished");
}

#[track_caller]
pub fn assert_flowing(stream: &mut Wire) {
    for _ in 0..20 {
        assert!(data_of(&stream.event().unwrap().unwrap()).get("result").is_some());
    }
}

#[test]
fn new_tokens_apply_on_open_connections_and_allowances_stay() {
    let agent = Agent::start();
    let limit = "[limits]\ncalls_per_minute = 2\n";
    let guard = Setup::before(&agent).toml(limit.to_owned() + &peers(&["alice"])).start();
    let mut wire = guard.connect();
    wire.send(&Request::say("1").by("alice")).assert_served();
    wire.send(&Request::say("1").by("bob")).assert_refused(401, "token_invalid");

    assert_eq!(guard.reload_with(&(limit.to_owned() + &peers(&["alice", "bob"])))["message"], "reloaded");
    wire.send(&Request::say("2").by("bob")).assert_served();
    wire.send(&Request::say("2").by("alice")).assert_served();
    wire.send(&Request::say("3").by("alice")).assert_refused(429, "rate_limited");
}

#[test]
fn bad_settings_keep_the_old_ones() {
    let agent = Agent::start();
    let guard = Setup::before(&agent).toml(peers(&["alice"])).start();
    let line = guard.reload_with("[limits]\ncalls_per_minit = 5\n");
    assert_eq!(line["message"], "reload failed");
    assert!(line["error"].as_str().unwrap().contains("guard.toml:2"), "{line}");
    assert_eq!(guard.metric("a2a_guard_reload_failed"), 1.0);
    guard.send(Request::say("hi").by("alice")).assert_served();

    guard.reload_with(&peers(&["bob"]));
    assert_eq!(guard.metric("a2a_guard_reload_failed"), 0.0);
}

#[test]
fn a_setting_that_needs_a_restart_says_so_and_the_rest_applies() {
    let (agent, other) = (Agent::start(), Agent::start());
    let settings = |agent: &Agent, peer| format!("upstream = '{}'\n{}", agent.url, peers(&[peer]));
    let guard = Setup::new().without_flag("--upstream").toml(settings(&agent, "alice")).start();
    guard.reload_with(&settings(&other, "bob"));
    assert!(guard.wait_for_log("need a restart")["message"].as_str().unwrap().ends_with("upstream"));
    assert_eq!(guard.metric("a2a_guard_restart_needed"), 1.0);
    guard.send(Request::say("hi").by("bob")).assert_served();
    assert_eq!(agent.last().get("Host"), Some(&*agent.address().to_string()));

    guard.reload_with(&settings(&agent, "bob"));
    assert_eq!(guard.metric("a2a_guard_restart_needed"), 0.0);
}

#[test]
fn only_a_revoked_peers_streams_end() {
    let agent = agent_with_endless_streams();
    let guard = Setup::before(&agent).toml(peers(&["alice", "bob", "carol"])).start();
    let [mut alice, mut bob, mut carol] =
        ["alice", "bob", "carol"].map(|name| guard.open(Request::stream("go").by(name)));
    guard.reload_with(&(peers(&["alice", "carol"]) + "trusted = false\n"));
    assert_cut_off(&mut bob);
    assert_cut_off(&mut carol);
    assert_flowing(&mut alice);
    guard.wait_for_metric("a2a_guard_open_streams", 1.0);
}

#[test]
fn a_reload_never_leaves_token_mode() {
    let agent = Agent::start();
    let setup = Setup::before(&agent).file("token", token_of("alice")).toml("[auth]\nbearer_token_file = 'token'");
    let guard = setup.start();
    guard.send(Request::say("hi").by("alice")).assert_served();
    setup.write("token", "\n");
    for settings in [setup.read("guard.toml"), String::new()] {
        assert_eq!(guard.reload_with(&settings)["mode"], "token");
        guard.send(Request::say("hi").by("alice")).assert_refused(401, "token_invalid");
        guard.send(Request::say("hi")).assert_refused(401, "token_missing");
    }
    guard.wait_for_log("leaving token mode");
}

#[test]
fn entering_token_mode_ends_the_streams_of_callers_without_one() {
    let agent = agent_with_endless_streams();
    let guard = Setup::before(&agent).start();
    let mut stream = guard.open(Request::stream("go"));
    guard.reload_with(&peers(&["alice"]));
    assert_cut_off(&mut stream);
    assert_eq!(guard.metric("a2a_guard_token_mode"), 1.0);
}

#[test]
fn the_expiry_gauge_follows_the_settings() {
    const GAUGE: &str = "a2a_guard_token_expiry_timestamp_seconds";
    let old = format!("old_tokens = [{{ sha256 = '{}', expires = 2001-01-01 }}]\n", sha256("old"));
    let guard = Setup::new().toml(peers(&["alice"]) + "expires = 2100-01-01\n" + &old).start();
    assert_eq!(guard.metric(&format!(r#"{GAUGE}{{peer="alice",token="current"}}"#)), 4_102_444_800.0);
    assert_eq!(guard.metric(&format!(r#"{GAUGE}{{peer="alice",token="old"}}"#)), 978_307_200.0);
    guard.reload_with(&peers(&["alice"]));
    assert_eq!(guard.try_metric(GAUGE), None);
}

/// Passes `listener` as descriptor 3, as a socket unit does.
fn inheriting(setup: &Setup, listener: &TcpListener) -> Command {
    let guard = setup.command(&["run"]);
    let mut command = Command::new("/bin/sh");
    command.args(["-c", r#"LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<&0 </dev/null"#, "sh"]);
    command.arg(guard.get_program()).args(guard.get_args()).env_clear();
    command.stdin(OwnedFd::from(listener.try_clone().unwrap()));
    command
}

#[test]
fn an_inherited_socket_holds_calls_across_a_restart() {
    let (agent, listener) = (Agent::start(), TcpListener::bind("127.0.0.1:0").unwrap());
    let setup = Setup::before(&agent);
    let mut first = Guard::start(&setup, inheriting(&setup, &listener));
    assert_eq!(first.addresses, [listener.local_addr().unwrap()]);
    assert!(first.stop().success());

    let mut waiting = first.connect();
    waiting.write(Request::say("hi").bytes()).unwrap();
    let _second = Guard::start(&setup, inheriting(&setup, &listener));
    waiting.response().unwrap().assert_served();
}

#[test]
fn an_inherited_socket_obeys_the_bind_rule() {
    let listener = TcpListener::bind("0.0.0.0:0").unwrap();
    Output::of(inheriting(&Setup::new(), &listener)).assert_exit(2).assert_says("not a loopback address");
}

#[test]
fn systemd_hears_of_the_start_and_the_stop() {
    let setup = Setup::new();
    let systemd = UnixDatagram::bind(setup.path("notify")).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let socket = setup.path("notify").display().to_string();
    let guard = setup.env("NOTIFY_SOCKET", socket).start();
    let hear = || {
        let mut message = [0; 64];
        let length = systemd.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..length]).trim().to_owned()
    };
    assert_eq!(hear(), "READY=1");
    guard.signal(Signal::TERM);
    assert_eq!(hear(), "STOPPING=1");
}

#[test]
fn taking_a_right_ends_the_streams_that_rest_on_it_and_no_others() {
    let agent = Agent::scripted(|request, wire| {
        if request.json()["method"] != "SubscribeToTask" {
            return stock(request, wire);
        }
        wire.start_events()?;
        loop {
            std::thread::sleep(std::time::Duration::from_millis(50));
            wire.write(chunk(b": alive\n\n"))?;
        }
    });
    for (before, after, task_of, ends) in [
        ("sees_all_tasks = true", "", "alice", true),
        ("sees_all_tasks = true", "", "bob", false),
        ("", "operations = ['send_message']", "bob", true),
        ("", "operations = ['subscribe']", "bob", false),
        ("", "endpoints = ['/a2a/notes']", "bob", true),
        ("sees_secrets = true", "", "bob", true),
        ("", "sees_secrets = true", "bob", false),
    ] {
        let guard = Setup::before(&agent).peers(&["alice", "bob"]).toml(format!("[peers.bob]\n{before}")).start();
        let task = guard.send(Request::say("hello").by(task_of)).task_id();
        let mut stream = guard.open(Request::rpc("SubscribeToTask", json!({"id": task})).by("bob"));
        assert_eq!(guard.reload_with(&format!("[peers.bob]\n{after}"))["message"], "reloaded");
        let mut events = std::iter::from_fn(|| stream.event().ok().flatten()).take(if ends { 600 } else { 20 });
        let has_error = events.any(|event| event.contains("error"));
        assert_eq!(has_error, ends, "from {before:?} to {after:?}, on {task_of}'s task");
    }
}

#[test]
fn a_revocation_ends_a_large_reply_that_its_caller_leaves_unread() {
    let agent =
        Agent::answering(|request| Response::to(request, json!({"message": user_message(&"1 ".repeat(8 << 20))})));
    let settings = format!("limits.send_seconds = 600\npeers.bob.token = '{}'", token_of("bob"));
    let guard = Setup::before(&agent).toml(settings).start();
    let mut reply = guard.open(Request::say("hello").by("bob"));
    guard.reload_with("limits.send_seconds = 600\n[peers]");
    guard.wait_for_metric(r#"a2a_guard_refusals_total{reason="token_invalid"}"#, 1.0);
    assert!(reply.body().is_err());
}
