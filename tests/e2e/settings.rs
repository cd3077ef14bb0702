//! The file, the variables and the flags, through `validate` and `run`.

use crate::harness::*;

const EXAMPLE: &str = include_str!("../../config.example.toml");

#[track_caller]
fn validated(setup: &Setup, flags: &[&str]) -> toml::Table {
    setup.run_bare(&[&["validate"], flags].concat()).assert_exit(0).stdout.parse().unwrap()
}

fn from_file(text: impl AsRef<[u8]>) -> toml::Table {
    validated(&Setup::new().toml(text).env("STATE_DIRECTORY", "/state"), &["--config", "guard.toml"])
}

#[test]
fn the_defaults_are_the_documented_ones_and_the_example_shows_them() {
    let defaults = validated(&Setup::new().env("STATE_DIRECTORY", "/state"), &[]);
    assert_eq!(from_file(EXAMPLE), defaults);
    let defaults = serde_json::to_value(defaults).unwrap();
    for (key, value) in
        [("/listen", "127.0.0.1:9900"), ("/upstream", "http://127.0.0.1:10080"), ("/metrics/listen", "127.0.0.1:9901")]
    {
        assert!(defaults.pointer(key).unwrap().to_string().contains(value), "{key}");
    }
    for (key, value) in [
        ("/agent/timeout_seconds", 330),
        ("/limits/head_seconds", 10),
        ("/limits/body_seconds", 30),
        ("/limits/connections", 10_000),
        ("/limits/shutdown_seconds", 20),
        ("/limits/reply_bytes", 64 << 20),
        ("/ownership/expire_seconds", 30 * 24 * 3600),
    ] {
        assert_eq!(defaults.pointer(key), Some(&json!(value)), "{key}");
    }
    let agent = Agent::start();
    Setup::before(&agent).toml(EXAMPLE).start().send(Request::say("hello")).assert_served();
}

#[test]
fn a_file_as_editors_save_it_means_the_same() {
    assert_eq!(from_file(format!("\u{feff}{}", EXAMPLE.replace('\n', "\r\n"))), from_file(EXAMPLE));
    let lists = "trusted_proxies = ['_10.0.0.0/8_']\nobserve = ['_rate_limited_']\nauth.trusted_peers = ['_alice_']\n\
                 doors = { hosts = ['_box_'], origins = ['_app://a_'] }\nroutes.extra = ['_GET /x_']\n\
                 webhooks.origins = ['_https://a.example_']\nscreening.disabled_rules = ['_role_fr_']\nredaction.disabled_rules = ['_jwt_']";
    let padded = |pad: &str| lists.replace("'_", &format!("'{pad}")).replace("_'", &format!("{pad}'"));
    assert_eq!(from_file(padded(" ")), from_file(padded("")));
}

#[test]
fn flags_beat_variables_and_variables_beat_the_file() {
    let setup = Setup::new().toml("listen = '127.0.0.1:1'\nlimits.calls_per_minute = 7");
    let listen = |setup: &Setup, flags: &[&str]| {
        validated(setup, &[&["--config", "guard.toml"], flags].concat())["listen"].to_string()
    };
    assert!(listen(&setup.clone().env("A2A_PORT", ""), &[]).contains("127.0.0.1:1"));
    let setup = setup.env("A2A_HOST", "127.0.0.2").env("A2A_PORT", "2").env("A2A_RATE_LIMIT", " 8 ");
    assert!(listen(&setup, &[]).contains("127.0.0.2:2"));
    assert!(listen(&setup, &["--listen", "127.0.0.3:3"]).contains("127.0.0.3:3"));
    assert_eq!(validated(&setup, &["--config", "guard.toml"])["limits"]["calls_per_minute"].as_integer(), Some(8));
}

#[test]
fn the_state_directory_is_systemds_else_the_xdg_one() {
    let state_dir = |setup: &Setup| std::path::PathBuf::from(validated(setup, &[])["state_dir"].as_str().unwrap());
    let setup = Setup::new();
    assert_eq!(state_dir(&setup), setup.path(".local/state/a2a-guard"));
    assert!(!setup.path(".local").exists(), "validate writes nothing");
    let setup = setup.env("XDG_STATE_HOME", "/xdg");
    assert_eq!(state_dir(&setup), *"/xdg/a2a-guard");
    assert_eq!(state_dir(&setup.env("STATE_DIRECTORY", "/unit")), *"/unit");
}

#[test]
fn a_fault_in_the_file_is_named_with_its_line_and_its_fix() {
    let mut failures = Vec::new();
    for (line, hint) in [
        ("lisen = '127.0.0.1:1'", "listen"),
        ("limits.calls_per_minut = 1", "calls_per_minute"),
        ("limits.calls_per_minute = 0", "from 1"),
        ("limits.body_bytes = '1 M'", "16MiB"),
        ("routes.endpoints = ['a2a']", "/a2a/notes"),
        ("routes.health = ['/probes/*']", "one exact path"),
        ("listen = '9900'", "127.0.0.1"),
        ("listen = '0.0.0.0:1'", "A2A_PEER_TOKENS"),
        ("upstream = 'ftp://agent.example'", "http://"),
        ("observe = ['token_invalid']", "rate_limited"),
        ("doors.origins = ['*']", "https://"),
        ("version = 2", "Upgrade"),
        ("auth.bearer_token_file = 'absent'", "absent"),
        ("peers.alice = { token = 'x', operations = ['get'] }", "get_task"),
        ("screening.disabled_rules = ['role_xx']", "rule"),
        ("redaction.rules = [{ id = 'mine', pattern = '(' }]", "pattern"),
        ("workers = ", ""),
    ] {
        let output = Setup::new().toml(format!("\u{feff}# A comment.\r\n\r\n{line}\r\n")).run_bare(&[
            "validate",
            "--config",
            "guard.toml",
        ]);
        if output.code != Some(2) || !output.stderr.contains("guard.toml:3") || !output.stderr.contains(hint) {
            failures.push((line, output));
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn bad_settings_end_run_and_validate_alike_before_anything_starts() {
    let variable = |name, value| (Setup::new().env(name, value), name);
    let utf16: Vec<u8> = "\u{feff}version = 1".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (setup, cause) in [
        variable("A2A_PEER_TOKENS", "alice:"),
        variable("A2A_PEER_TOKENS", "hidden-value"),
        variable("A2A_PEER_TOKENS", "alice:hidden-value,bob:hidden-value"),
        variable("A2A_RATE_LIMIT", "0"),
        variable("A2A_MAX_PINGPONG_TURNS", "many"),
        variable("A2A_PORT", "65536"),
        variable("A2A_PUBLIC_URL", "agent.example"),
        variable("A2A_ALLOW_ALL_USERS", "perhaps"),
        (Setup::new().flag("--listen", "0.0.0.0:0"), "loopback"),
        (Setup::new().also_flag("--listen", "[::]:0"), "loopback"),
        (Setup::new().flag("--config", "absent.toml"), "absent.toml"),
        (Setup::new().flag("--upstream", "http://user:hidden-value@"), "--upstream"),
        (Setup::new().flag("--listn", "x"), "--listen"),
        (Setup::new().toml("auth.bearer_token = \"hidden-value"), "guard.toml"),
        (Setup::new().toml("peers.alice = 'hidden-value'"), "guard.toml"),
        (Setup::new().toml(utf16), "UTF-8"),
    ] {
        for command in ["validate", "run"] {
            let output = setup.run(&[command]);
            assert!(!output.assert_exit(2).assert_says(cause).says("hidden-value"), "{output:?}");
        }
        assert!(!setup.path("state").exists());
    }
}

#[test]
fn validate_hides_every_secret() {
    let settings = "auth.bearer_token = 'hidden-1'\nagent.token = 'hidden-2'\nmetrics.token = 'hidden-3'\n\
                    redaction.secrets = ['hidden-4']\npeers.alice = { token = 'hidden-5', agent_token = 'hidden-6' }";
    let output = Setup::new().toml(settings).env("A2A_PEER_TOKENS", "bob:hidden-7").run(&["validate"]);
    assert!(!output.assert_exit(0).assert_says("alice").assert_says("bob").says("hidden-"), "{output:?}");
}

#[test]
fn a_misspelt_token_variable_or_rule_is_named() {
    let output = Setup::new().env("A2A_PEER_TOKEN", "alice:hidden").run(&["validate"]);
    assert!(!output.assert_says("Did you mean A2A_PEER_TOKENS?").says("alice:hidden"));
    let setup = Setup::new().toml("[redaction]\ndisabled_rules = ['aws']");
    setup.run(&["validate"]).assert_exit(2).assert_says("guard.toml:2");
}
