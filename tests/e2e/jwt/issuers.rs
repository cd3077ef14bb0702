//! Several issuers at once.

use super::{ISSUER, Key, Provider, jwks};
use crate::harness::*;
use crate::reload::{agent_with_endless_streams, assert_cut_off, assert_flowing};

const PARTNER: &str = "https://partner.example";

/// An entry whose keys are in `<name>.json`.
fn entry(name: &str, issuer: &str) -> String {
    let naming = if name.is_empty() { String::new() } else { format!("name = '{name}'\n") };
    format!("[[jwt]]\n{naming}issuer = '{issuer}'\naudience = 'agent'\njwks_file = '{name}.json'\n")
}

fn with_keys(agent: &Agent, keys: &[&Key]) -> Setup {
    keys.iter().fold(Setup::before(agent), |setup, key| setup.file(&format!("{}.json", key.0), jwks(&[key])))
}

#[test]
fn each_issuer_has_its_own_keys_identities_and_tasks() {
    let (agent, own, partner) = (Agent::start(), Key::new(""), Key::new("partner"));
    let setup = with_keys(&agent, &[&own, &partner]).toml(entry("", ISSUER).replace("[[jwt]]", "[jwt]"));
    let guard = setup.start();
    let (ours, theirs) = (own.token(json!({})), partner.token(json!({"iss": PARTNER})));
    let task = guard.send(Request::say("hi").token(&ours)).task_id();

    let entries = entry("partner", PARTNER) + &entry("", ISSUER);
    guard.reload_with(&format!("auth.trusted_peers = ['jwt:*']\n{entries}"));
    guard.send(Request::get_task(&task).token(&ours)).assert_served();
    guard.send(Request::say("hi").token(&theirs)).assert_refused(403, "peer_not_trusted");

    let peers = "peers.'jwt:*'.sees_all_tasks = true\npeers.'jwt.partner:*'.operations = ['send_message', 'get_task']";
    guard.reload_with(&format!("auth.trusted_peers = ['jwt:*', 'jwt.partner:alice']\n{peers}\n{entries}"));
    guard.send(Request::say("hi").token(&theirs)).assert_served();
    assert_eq!(agent.last().get("A2A-Guard-Peer"), Some("jwt.partner:alice"));
    let hello = |token: String| Request::say("hi").token(&token);
    let invalid = refused(401, "token_invalid");
    assert_rows(
        &guard,
        &agent,
        [
            ("the same subject's task", Request::get_task(&task).token(&theirs), refused(200, "task_not_found")),
            ("its kind's limits", Request::stream("hi").token(&theirs), refused(403, "operation_not_allowed")),
            ("the partner's key for our issuer", hello(partner.sign(json!({"alg": "ES256"}), json!({}))), invalid),
            ("our key for the partner", hello(own.sign(json!({"alg": "ES256"}), json!({"iss": PARTNER}))), invalid),
        ],
    );
    guard.wait_for_metric(r#"a2a_guard_requests_total{peer="jwt.partner:*"}"#, 4.0);
}

#[test]
fn entries_with_one_issuer_are_told_apart_by_their_keys() {
    let (agent, east, west) = (Agent::start(), Key::new("east"), Key::new("west"));
    let guard = with_keys(&agent, &[&east, &west]).toml(entry("east", ISSUER) + &entry("west", ISSUER)).start();
    for (key, identity) in [(&west, "jwt.west:alice"), (&east, "jwt.east:alice")] {
        guard.send(Request::say("hi").token(&key.token(json!({})))).assert_served();
        assert_eq!(agent.last().get("A2A-Guard-Peer"), Some(identity));
    }
}

#[test]
fn a_provider_that_is_down_holds_up_only_its_own_callers_and_the_card_names_each() {
    let (agent, key) = (Agent::start(), Key::new("one"));
    let (down, up) = (Provider::start(None), Provider::start(Some(jwks(&[&key]))));
    let entry = |name: &str, provider: &Provider| {
        let issuer = &provider.server.url;
        format!("[[jwt]]\nname = '{name}'\nissuer = '{issuer}'\naudience = 'agent'\nca_file = '{name}.pem'\n")
    };
    let setup = Setup::before(&agent).file("down.pem", down.ca.pem()).file("up.pem", up.ca.pem());
    let guard = setup.toml(entry("down", &down) + &entry("up", &up)).start();
    assert_eq!((down.call(&guard, &key), up.call(&guard, &key)), (503, 200));

    let ways =
        ["bearerAuth", "openIdConnect-down", "openIdConnect-up"].map(|name| json!({"schemes": {name: {"list": []}}}));
    assert_eq!(guard.send(Request::card()).json()["securityRequirements"], json!(ways));
}

#[test]
fn a_provider_with_an_unknown_ca_is_named_in_the_log() {
    let (agent, key) = (Agent::start(), Key::new("one"));
    let mut provider = Provider::start(Some(jwks(&[&key])));
    provider.ca = crate::tls::Authority::new();
    let guard = provider.guard(&agent, "");
    assert_eq!(provider.call(&guard, &key), 503);
    assert_eq!(guard.wait_for_log("give it in ca_file")["issuer"], *provider.server.url);
}

#[test]
fn a_reload_that_renames_an_issuer_ends_its_streams() {
    let (agent, key) = (agent_with_endless_streams(), Key::new("old"));
    let guard = with_keys(&agent, &[&key]).toml(entry("old", ISSUER)).start();
    let mut stream = guard.open(Request::stream("go").token(&key.token(json!({}))));
    guard.reload();
    assert_flowing(&mut stream);
    guard.reload_with(&entry("old", ISSUER).replace("'old'", "'new'"));
    assert_cut_off(&mut stream);
}

#[test]
fn a_fault_in_an_entry_is_named_with_its_line() {
    let (unnamed, named) = (entry("", ISSUER), entry("a", PARTNER));
    for (settings, exit, says) in [
        (unnamed.clone() + &entry("", PARTNER), 2, "guard.toml:5: only one [[jwt]] entry can do without a name"),
        (named.clone() + &named, 2, "guard.toml:6: another [[jwt]] entry has this name"),
        (unnamed.clone() + &entry("missing", PARTNER), 2, "guard.toml:9: jwt.jwks_file"),
        ("jwt = []".into(), 2, "the list is empty"),
        (format!("peers.'jwt.b:*'.trusted = false\n{named}"), 0, "no [[jwt]] entry gives the identity jwt.b:*"),
        (format!("auth.trusted_peers = ['jwt:*']\n{named}"), 0, "NOBODY IS TRUSTED"),
        (unnamed + &named, 0, "[[jwt]]\nname = \"a\""),
    ] {
        let setup = Setup::new().file(".json", jwks(&[])).file("a.json", jwks(&[]));
        setup.toml(settings).run(&["validate"]).assert_exit(exit).assert_says(says);
    }
}
