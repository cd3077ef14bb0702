//! What `seal` prints and refuses, and the running guard's bypass check. tests/real applies the rules.

use std::fs::{Permissions, set_permissions};
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::harness::*;

const GAUGE: &str = "a2a_guard_bypass_open";
const WARNING: &str = "the agent can be reached around the guard";
const OFTEN: &str = "bypass.check_seconds = 1\n";

/// Nothing listens or connects in these runs, so the ports need not be free.
fn sealable() -> Setup {
    let setup = Setup::new().env("PATH", std::env::var("PATH").unwrap());
    setup.flag("--upstream", "http://127.0.0.1:9900").flag("--listen", "127.0.0.1:9902").flag("--user", "4242")
}

#[test]
fn seal_prints_one_table_and_needs_no_home() {
    let output = sealable().env("HOME", "").without_flag("--state-dir").run(&["seal"]);
    output.assert_exit(0).assert_says("meta skuid != 4242 dnat ip to 127.0.0.1:9902");
    assert!(!output.says("dnat ip6") && !output.says("flush"), "{output:#?}");
    let tables = output.stdout.lines().filter(|line| line.contains("table"));
    assert_eq!(tables.map(|line| line.contains("table inet a2a_guard_9900_to_9902")).collect::<Vec<_>>(), [true; 3]);
}

#[test]
fn seal_takes_a_user_by_name_and_a_port_from_the_variables() {
    let uid = std::process::Command::new("id").args(["-u", "nobody"]).output().unwrap().stdout;
    let setup = sealable().flag("--user", "nobody").without_flag("--listen").env("A2A_PORT", "8002");
    let rule = format!("skuid != {} dnat ip to 127.0.0.1:8002", String::from_utf8(uid).unwrap().trim());
    setup.run(&["seal"]).assert_exit(0).assert_says(&rule);
}

#[test]
fn seal_refuses_a_set_up_that_cannot_work() {
    for (flag, value, cause) in [
        ("--user", "root", "user is root"),
        ("--user", "0", "user is root"),
        ("--user", "no-such-user", "there is no user"),
        ("--user", "1 accept\nflush ruleset", "there is no user"),
        ("--upstream", "http://192.0.2.1:9900", "is not local"),
        ("--upstream", "http://localhost.test:9900", "is not local"),
        ("--upstream", "unix:/run/agent.sock", "needs no seal"),
        ("--listen", "127.0.0.1:0", "fixed ports"),
        ("--listen", "127.0.0.1:9900", "the guard's own address"),
        ("--listen", "[::]:9900", "Give it another port"),
    ] {
        let output = sealable().peers(&["alice"]).flag(flag, value).run(&["seal"]);
        output.assert_exit(2).assert_says(cause);
        assert_eq!((output.stdout.as_str(), output.stderr.lines().count()), ("", 1), "{value}");
    }
}

#[test]
fn seal_warns_when_the_guard_shares_the_operators_user() {
    sealable().env("SUDO_UID", "4242").run(&["seal"]).assert_exit(0).assert_says("your browser");
    assert_eq!(sealable().env("SUDO_UID", "1000").run(&["seal"]).stderr, "");
}

#[test]
fn an_open_port_raises_the_gauge_and_leaves_no_other_trace() {
    let agent = Agent::start();
    let guard = Setup::before(&agent).toml(OFTEN).start();
    guard.wait_for_metric(GAUGE, 1.0);
    let fix = guard.wait_for_log(WARNING)["fix"].to_string();
    assert!(["10080", "seal --apply", "Unix socket", "agent.token"].iter().all(|cure| fix.contains(cure)), "{fix}");
    assert_eq!((agent.seen().len(), guard.metric("a2a_guard_refusals_total")), (0, 0.0));

    drop(agent);
    guard.wait_for_metric(GAUGE, 0.0);
    guard.wait_for_log("the way around the guard is closed");
    assert_eq!(guard.log_lines(WARNING).len(), 1);
    assert!(guard.setup.audit().iter().all(|record| record["request_id"].is_null()));
}

#[test]
fn a_blocked_port_is_no_cure_in_token_mode() {
    let agent = Agent::start();
    let upstream = format!("http://localhost:{}", agent.address().port());
    let guard = Setup::new().flag("--upstream", upstream).peers(&["alice"]).start();
    let warning = guard.wait_for_log(WARNING);
    assert!(warning["cause"].to_string().contains("every local user"), "{warning}");
    assert!(!warning["fix"].to_string().contains("browsers"), "{warning}");
}

#[test]
fn a_unix_socket_is_judged_by_its_mode_and_its_directory() {
    let setup = Setup::new().toml(OFTEN).peers(&["alice"]);
    // Under /tmp itself, since TMPDIR may be closed to other users.
    let directory = tempfile::tempdir_in("/tmp").unwrap();
    let socket = directory.path().join("agent.sock");
    let agent = Agent::on_unix_socket(&socket, stock);
    let guard = setup.flag("--upstream", &agent.url).start();
    for (socket_mode, directory_mode, open) in
        [(0o666, 0o711, 1.0), (0o664, 0o755, 0.0), (0o777, 0o755, 1.0), (0o777, 0o750, 0.0)]
    {
        set_permissions(&socket, Permissions::from_mode(socket_mode)).unwrap();
        set_permissions(&directory, Permissions::from_mode(directory_mode)).unwrap();
        guard.wait_for_metric(GAUGE, open);
    }
}

#[test]
fn the_agents_own_token_closes_the_way_once_the_agent_demands_it() {
    let demands = Arc::new(AtomicBool::new(false));
    let is_demanding = demands.clone();
    let agent = Agent::answering(move |request| match &*request.target {
        "/.well-known/agent-card.json" => Response::ok(card_at("http://elsewhere.test/rpc")),
        "/rpc" if is_demanding.load(SeqCst) => Response::new(401, "text/plain", ""),
        _ => Response::ok("{}"),
    });
    let guard = Setup::before(&agent).toml(format!("{OFTEN}agent.token = '{}'", token_of("guard"))).start();
    guard.wait_for_metric(GAUGE, 1.0);
    demands.store(true, SeqCst);
    guard.wait_for_metric(GAUGE, 0.0);
    let call = agent.last();
    assert_eq!((&call.json()["method"], call.get("Authorization")), (&json!("GetTask"), None));
}

#[test]
fn seal_reads_past_a_bad_variable_that_is_no_address() {
    let setup = sealable().toml("listen = '127.0.0.1:9902'\nupstream = 'http://127.0.0.1:9900'");
    setup.env("A2A_RATE_LIMIT", "0").run(&["seal"]).assert_exit(0).assert_says("warning").assert_says("9900_to_9902");
}

#[test]
fn the_cure_names_the_addresses_that_flags_gave() {
    let agent = Agent::start();
    let guard = Setup::before(&agent).start();
    let cure = format!("guard.toml --listen 127.0.0.1:0 --upstream {}", agent.url);
    assert!(guard.wait_for_log(WARNING).to_string().contains(&cure), "{}", guard.log());
}
