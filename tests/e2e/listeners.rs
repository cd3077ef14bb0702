//! Listeners that differ: `auth.local_callers` and `tls.listeners`.

use crate::harness::*;
use crate::reload::{agent_with_endless_streams, assert_cut_off};
use crate::tls::{Authority, SERVES_TLS};

const LOCAL: &str = "auth.local_callers = ['127.0.0.1:0']\n";

fn two_listeners(agent: &Agent, settings: &str) -> Setup {
    Setup::before(agent).also_flag("--listen", "127.0.0.2:0").peers(&["alice"]).unhurried().toml(settings)
}

#[test]
fn a_local_caller_needs_no_token_and_meets_both_doors() {
    let agent = Agent::start();
    let guard = two_listeners(&agent, &format!("public_url = 'https://agent.example'\n{LOCAL}")).start();
    let (hello, missing) = (|| Request::say("hello"), (401, Some("token_missing")));
    assert_rows(
        &guard,
        &agent,
        [
            ("no token", hello(), (200, None)),
            ("a peer", hello().by("alice"), (200, None)),
            ("a wrong token", hello().by("nobody"), (401, Some("token_invalid"))),
            ("a rebound name", hello().header("Host", "evil.example"), (403, Some("host_not_allowed"))),
            ("a page", hello().header("Origin", "https://evil.example"), (403, Some("browser_origin"))),
            ("forwarded", hello().header("X-Forwarded-For", "127.0.0.1"), missing),
            ("forwarded by the standard", hello().header("Forwarded", "for=127.0.0.1"), missing),
            ("only the scheme is forwarded", hello().header("X-Forwarded-Proto", "https"), missing),
            ("a tunnel with the public name", hello().header("Host", "agent.example"), missing),
        ],
    );
    assert_eq!(agent.seen()[0].get("A2A-Guard-Peer"), Some("local"));
    Wire::to(guard.addresses[1]).send(&hello()).assert_refused(401, "token_missing");

    let [local, remote] = [0, 1].map(|index| Wire::to(guard.addresses[index]).send(&Request::card()).json());
    assert!(
        local["supportedInterfaces"][0]["url"].as_str().unwrap().starts_with("http://")
            && local["securitySchemes"].is_null()
    );
    assert!(
        remote["supportedInterfaces"][0]["url"] == "https://agent.example/" && remote["securitySchemes"].is_object()
    );
}

#[test]
fn a_local_caller_shares_no_task_with_a_peer_named_local() {
    let agent = Agent::start();
    let guard = two_listeners(&agent, &format!("{LOCAL}peers.local.sees_secrets = true")).peers(&["local"]).start();
    let [own, peers] =
        [Request::say("hello"), Request::say("hello").by("local")].map(|call| guard.send(call).task_id());
    assert_ne!(agent.seen()[0].get("A2A-Guard-Peer"), agent.seen()[1].get("A2A-Guard-Peer"));
    let hidden = (200, Some("task_not_found"));
    assert_rows(
        &guard,
        &agent,
        [
            ("its own", Request::get_task(&own), (200, None)),
            ("the peer's", Request::get_task(&peers), hidden),
            ("the peer asks", Request::get_task(&own).by("local"), hidden),
            ("the peer asks for one from before it", Request::get_task("older").by("local"), hidden),
        ],
    );
    assert!(!guard.send(Request::say(&fake_key())).assert_served().text().contains(&fake_key()));
}

#[test]
fn a_reload_that_closes_the_local_listener_ends_its_streams() {
    let agent = agent_with_endless_streams();
    let guard = two_listeners(&agent, LOCAL).start();
    let mut stream = guard.open(Request::stream("hello"));
    guard.reload_with("");
    assert_cut_off(&mut stream);
}

#[test]
fn one_listener_speaks_tls_and_no_reload_turns_that_off() {
    let (agent, ca) = (Agent::start(), Authority::new());
    let setup = two_listeners(&agent, &format!("{LOCAL}{SERVES_TLS}listeners = ['127.0.0.2:0']"));
    ca.issue(&["localhost"]).install(&setup);
    let guard = setup.start();
    let call = Request::say("hello").by("alice");
    guard.send(call.clone()).assert_served();
    for _ in 0..2 {
        ca.dial(guard.addresses[1], None).send(&call).assert_served();
        Wire::to(guard.addresses[1]).send(&call).assert_refused(400, "malformed_request");
        assert_eq!(guard.reload_with(&format!("{SERVES_TLS}listeners = ['127.0.0.1:0']"))["message"], "reloaded");
    }
    assert_eq!(guard.metric("a2a_guard_restart_needed"), 1.0);
}

#[test]
fn a_list_that_names_no_fitting_listener_is_an_error() {
    for (settings, message) in [
        ("auth.local_callers = ['127.0.0.1:1']".to_owned(), "is no listener"),
        ("auth.local_callers = ['0.0.0.0:9900']".into(), "not a loopback address"),
        (format!("{SERVES_TLS}listeners = ['127.0.0.1:9900']"), "is no listener"),
        (format!("{SERVES_TLS}listeners = []"), "is empty"),
    ] {
        let setup = Setup::new().flag("--listen", "0.0.0.0:9900").peers(&["alice"]).toml(settings);
        setup.run(&["validate"]).assert_exit(2).assert_says(message).assert_says("guard.toml:");
    }
}

#[test]
fn a_forwarded_call_that_is_let_in_as_local_is_warned_of() {
    let agent = Agent::start();
    for (settings, is_warned) in [("", true), ("trusted_proxies = ['127.0.0.1']", false)] {
        let mut guard = Setup::before(&agent).toml(settings).start();
        guard.send(Request::say("hello").header("X-Forwarded-For", "203.0.113.9")).assert_served();
        assert_eq!(crate::doctor::of(&guard).run(&["doctor"]).says("proxy or tunnel"), is_warned, "{settings}");
        guard.stop();
        assert_eq!(!guard.log_lines("let in as local").is_empty(), is_warned, "{settings}");
    }
}

#[test]
fn a_local_caller_keeps_its_tasks_from_before_the_first_peer() {
    let agent = Agent::start();
    let guard = Setup::before(&agent).start();
    let task = guard.send(Request::say("hello")).task_id();
    guard.reload_with(&format!("{LOCAL}peers.alice.token = '{}'", token_of("alice")));
    guard.send(Request::get_task(&task).by("alice")).assert_refused(200, "task_not_found");
    guard.send(Request::get_task(&task)).assert_served();
}
