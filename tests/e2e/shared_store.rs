//! A shared store's settings, and a store that is down. tests/real/test_fleet.py has a real server.

use std::net::TcpListener;

use socket2::{Domain, Socket, Type};

use crate::harness::*;

fn password() -> String {
    token_of("store")
}

/// A port that refuses connections for as long as the socket lives.
fn closed_port() -> (Socket, String) {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&std::net::SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let url = format!("redis://:{}@{}", password(), socket.local_addr().unwrap().as_socket().unwrap());
    (socket, url)
}

#[test]
fn validate_shows_the_server_and_hides_the_login() {
    for (url, shown) in [
        ("redis://store.example", "redis://store.example:6379/0"),
        (" valkey://[::1]:7000/2/ ", "redis://[::1]:7000/2"),
        ("rediss://:SECRET@store.example", "rediss://(hidden)@store.example:6379/0"),
        ("valkeys://SECRET:SECRET%2F@127.0.0.1:1", "rediss://(hidden)@127.0.0.1:1/0"),
    ] {
        let url = url.replace("SECRET", &password());
        for setup in [Setup::new().flag("--store", &url), Setup::new().toml(format!("store.url = '{url}'"))] {
            assert!(!setup.run(&["validate"]).assert_exit(0).assert_says(shown).says(&password()), "{shown}");
        }
    }
}

#[test]
fn plain_text_across_a_network_gets_a_warning() {
    for (url, warns) in
        [("redis://store.example", true), ("rediss://store.example", false), ("redis://127.0.0.1", false)]
    {
        let output = Setup::new().flag("--store", url).run(&["validate"]);
        assert_eq!(output.assert_exit(0).says("the store is reached in plain text"), warns, "{url}");
    }
}

#[test]
fn a_bad_url_is_explained_and_not_quoted() {
    for (url, advice) in [
        ("SECRET", "write redis://HOST:PORT"),
        ("localhost:6379", "write redis://HOST:PORT"),
        ("https://:SECRET@localhost", "write redis://HOST:PORT"),
        ("redis://", "write redis://HOST:PORT"),
        ("redis://:SECRET@localhost:0", "write redis://HOST:PORT"),
        ("redis://:SECRET@localhost:99999", "write redis://HOST:PORT"),
        ("redis://localhost?password=SECRET", "store.password_file"),
        ("rediss://:SECRET@localhost#insecure", "write redis://HOST:PORT"),
        ("redis://user:12/SECRET@localhost", "Percent-encode"),
        ("redis://:SECRET%ff@localhost", "not UTF-8"),
        ("redis://SECRET@localhost", "a user and no password"),
        ("redis://(hidden)@localhost", "what `validate` prints"),
    ] {
        let url = url.replace("SECRET", &password());
        for setup in [Setup::new().flag("--store", &url), Setup::new().toml(format!("store.url = '{url}'"))] {
            assert!(!setup.run(&["run"]).assert_exit(2).assert_says(advice).says(&password()), "{advice}");
        }
    }
}

#[test]
fn settings_that_cannot_work_stop_the_start() {
    let pair = rcgen::generate_simple_self_signed(["guard.example".to_owned()]).unwrap();
    let setup = (Setup::new().file("empty", "\n").file("one", password()).file("two", format!("a\n{}", password())))
        .file("certificate", format!("\u{feff}  {}", pair.cert.pem().replace('\n', " \r\n")))
        .file("key", pair.signing_key.serialize_pem());
    let validate = |settings: &str| setup.clone().toml(format!("[store]\n{settings}")).run(&["validate"]);
    for (url, settings, advice) in [
        ("redis://a", "password_file = 'absent'", "cannot read"),
        ("redis://a", "password_file = 'empty'", "is empty"),
        ("redis://a", "password_file = 'two'", "more than one line"),
        ("redis://:b@a", "password_file = 'one'", "not both"),
        ("redis://a", "ca_file = 'certificate'", "rediss://"),
        ("rediss://a", "ca_file = 'one'", "no readable certificate"),
        ("rediss://a", "certificate = 'certificate'", "go together"),
        ("rediss://a", "certificate = 'certificate'\nkey = 'certificate'", "no readable unencrypted private key"),
        ("redis://a", "prefix = 'a*'", "a prefix has"),
        ("redis://a", "deadline_milliseconds = 0", "from 1"),
        ("redis://a", "access = {}", "unknown key"),
    ] {
        let output = validate(&format!("url = '{url}'\n{settings}"));
        assert!(!output.assert_exit(2).assert_says(advice).says(&password()), "{advice}");
    }
    validate("prefix = 'blue'").assert_exit(2).assert_says("no URL");
    let all = "url = 'rediss://user@a'\npassword_file = 'one'\nca_file = 'certificate'\ncertificate = 'certificate'\nkey = 'key'";
    let output = validate(all);
    assert!(!output.assert_exit(0).says(&password()) && !output.says("PRIVATE KEY"));
}

#[test]
fn a_store_that_is_down_or_silent_refuses_calls() {
    let (_socket, down) = closed_port();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let silent = format!("redis://:{}@{}", password(), listener.local_addr().unwrap());
    for (url, deadline, cause) in [(down, 20_000, "refused"), (silent, 100, "store.deadline_milliseconds")] {
        let agent = Agent::start();
        let setup = Setup::before(&agent).peers(&["alice"]).toml(format!("store.deadline_milliseconds = {deadline}"));
        let mut guard = setup.flag("--store", url).start();

        guard.send(Request::say("hello").by("alice")).assert_refused(503, "store_unavailable");
        guard.send(Request::say("hello").token("wrong")).assert_refused(503, "store_unavailable");
        guard.send(Request::say("hello")).assert_refused(401, "token_missing");

        assert_eq!((guard.status_of("/readyz"), guard.status_of("/livez")), (503, 200));
        assert!(agent.seen().is_empty());
        assert!(guard.wait_for_log("store_unavailable")["subject"].as_str().unwrap().contains(cause));
        assert_eq!(guard.stop().code(), Some(0));
        assert!(!guard.log().contains(&password()) && !guard.setup.read("state/audit.jsonl").contains(&password()));
        assert!(!guard.setup.path("state/store.sqlite").exists());
    }
}

#[test]
fn limits_may_fall_back_to_local_counting() {
    let ((_socket, url), agent) = (closed_port(), Agent::start());
    let settings = "store.local_fallback = true\nownership.enabled = false\nlimits.wrong_tokens_per_minute = 1";
    let setup = Setup::before(&agent).peers(&["alice"]).env("A2A_RATE_LIMIT", "1").toml(settings);
    let guard = setup.flag("--store", url).start();

    guard.send(Request::say("hello").by("alice")).assert_served();
    guard.send(Request::say("hello").by("alice")).assert_refused(429, "rate_limited");
    guard.send(Request::say("hello").token("wrong")).assert_refused(401, "token_invalid");
    guard.send(Request::say("hello").token("wrong")).assert_refused(429, "auth_throttled");
    assert_eq!(guard.status_of("/readyz"), 503);
}

#[test]
fn owners_and_turns_never_fall_back() {
    for settings in ["", "ownership.enabled = false\nlimits.turns_per_context = 5"] {
        let ((_socket, url), agent) = (closed_port(), Agent::start());
        let setup = Setup::before(&agent).peers(&["alice"]).toml(format!("store.local_fallback = true\n{settings}"));
        let guard = setup.flag("--store", url).start();

        guard.send(Request::say("hello").by("alice")).assert_refused(503, "store_unavailable");
        guard.send(Request::stream("hello").by("alice")).assert_refused(503, "store_unavailable");
        assert!(agent.seen().is_empty());
        guard.send(Request::card()).assert_served();
    }
}

#[test]
fn the_password_is_masked_in_replies() {
    let ((_socket, url), agent) = (closed_port(), Agent::start());
    let guard = Setup::before(&agent).toml("store.local_fallback = true").flag("--store", url).start();

    let echo = guard.send(Request::say(&format!("before {} after", password()))).assert_served().text();

    assert!(echo.contains("before ") && !echo.contains(&password()), "{echo}");
}
