//! The settings files, which together use every key.

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;

use super::{fixture, names, parse_toml, texts, with_certificate, with_tokens};
use crate::harness::*;

const FILES: [&str; 3] = ["tokens", "tls", "checks-off"];

/// One of the settings files, and every file that any of them names.
fn with_settings(setup: Setup, name: &str) -> Setup {
    for token in ["shared-in-file", "bob", "agent-for-bob", "agent", "store", "metrics"] {
        setup.write(&format!("{token}.token"), token_of(token));
    }
    let provider = rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap();
    let key = json!({"kty": "OKP", "crv": "Ed25519", "x": BASE64_URL_SAFE_NO_PAD.encode(provider.public_key_raw())});
    with_certificate(setup)
        .file("keys.json", json!({"keys": [key]}).to_string())
        .file("peers.tokens", format!("erin:{}", token_of("erin")))
        .toml(with_tokens(&fixture(&format!("settings/{name}.toml"))))
}

/// The JSON pointer of each key that has a value. A list of tables is entered, and any other list is one value.
fn pointers(value: &toml::Value) -> Vec<String> {
    let under = |step: &str, inner| -> Vec<String> {
        pointers(inner).into_iter().map(|rest| format!("/{step}{rest}")).collect()
    };
    match value {
        toml::Value::Table(table) => table.iter().flat_map(|(key, inner)| under(key, inner)).collect(),
        toml::Value::Array(list) if list.first().is_some_and(toml::Value::is_table) => {
            list.iter().enumerate().flat_map(|(index, inner)| under(&index.to_string(), inner)).collect()
        }
        _ => vec![String::new()],
    }
}

fn pointers_set_in(name: &str) -> Vec<String> {
    pointers(&toml::from_str(&fixture(&format!("settings/{name}.toml"))).unwrap())
}

#[test]
fn the_files_use_every_key() {
    let key_of = |pointer: String| {
        let mut steps: Vec<&str> = pointer.split('/').skip(1).filter(|step| *step != "0").collect();
        if steps[0] == "peers" {
            steps[1] = "NAME";
        }
        steps.join(".")
    };
    let used: BTreeSet<String> = FILES.into_iter().flat_map(pointers_set_in).map(key_of).collect();
    assert_eq!(Vec::from_iter(used), texts(&names("settings")));
}

#[test]
fn every_value_is_read_as_the_release_read_it() {
    for name in FILES {
        let setup = with_settings(Setup::new(), name);
        let file = setup.path("guard.toml");
        let output = setup.run_bare(&["validate", "--config", file.to_str().unwrap()]);
        let directory = file.parent().unwrap().to_str().unwrap();
        let today = parse_toml(&output.assert_exit(0).stdout.replace(directory, "<directory>"));
        let released = parse_toml(&fixture(&format!("settings/{name}.validated.toml")));
        for pointer in pointers_set_in(name) {
            let want = released.pointer(&pointer).expect(&pointer);
            assert_eq!(today.pointer(&pointer), Some(want), "{pointer} in {name}.toml");
        }
    }
}

#[test]
fn the_secrets_that_validate_hides_are_in_force() {
    let agent = Agent::start();
    let guard = with_settings(Setup::before(&agent), "tokens").start();
    for (token, identity, agent_token) in [
        ("shared", "ip:127.0.0.1", "agent"),
        ("shared-in-file", "ip:127.0.0.1", "agent"),
        ("shared-as-digest", "ip:127.0.0.1", "agent"),
        ("alice", "alice", "agent-for-alice"),
        ("alice-before", "alice", "agent-for-alice"),
        ("bob", "bob", "agent-for-bob"),
        ("carol", "carol", "agent"),
        ("erin", "erin", "agent"),
    ] {
        assert_eq!(guard.send(Request::say("hello").by(token)).verdict(), SERVED, "{token}");
        // The bypass check calls the agent too.
        let seen = agent.seen().into_iter().rfind(|request| request.text().contains("hello")).unwrap();
        assert_eq!(seen.get("A2A-Guard-Peer"), Some(identity), "{token}");
        assert_eq!(seen.get("Authorization"), Some(&*format!("Bearer {}", token_of(agent_token))), "{token}");
    }

    let echo = guard.send(Request::say(&token_of("literal")).by("bob")).assert_served().text();
    assert!(echo.contains("[REDACTED:literal_secret]"), "{echo}");
    let scrape = |token| Wire::to(guard.metrics_address).send(&Request::fetch("/metrics").by(token)).status;
    assert_eq!((scrape("metrics"), scrape("bob")), (200, 401));
}

#[test]
fn every_operation_rule_and_observable_reason_can_be_named() {
    for (key, list) in [
        ("peers.alice.operations", "operations"),
        ("screening.disabled_rules", "screening_rules"),
        ("redaction.disabled_rules", "redaction_rules"),
        ("observe", "observable_reasons"),
    ] {
        let values = names(list);
        Setup::new().toml(format!("{key} = {values}")).run(&["validate"]).assert_exit(0);
    }
}
