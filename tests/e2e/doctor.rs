//! `doctor`, against sound and broken deployments.

use std::fs::{Permissions, set_permissions};
use std::os::unix::fs::PermissionsExt;

use crate::harness::*;

/// An agent on a Unix socket in a private directory, which nobody can reach around the guard.
fn sound(script: impl Script) -> (Setup, Agent) {
    let setup = Setup::new();
    chmod(&setup, ".", 0o700);
    let agent = Agent::on_unix_socket(&setup.path("agent.sock"), script);
    (setup, agent)
}

fn chmod(setup: &Setup, name: &str, mode: u32) {
    set_permissions(setup.path(name), Permissions::from_mode(mode)).unwrap();
}

/// The guard's settings, with the ports that it got.
pub fn of(guard: &Guard) -> Setup {
    guard
        .setup
        .clone()
        .flag("--listen", guard.address.to_string())
        .flag("--metrics-listen", guard.metrics_address.to_string())
}

struct Report(Vec<Value>);

impl Report {
    #[track_caller]
    fn on(setup: &Setup) -> Self {
        let output = setup.run(&["doctor", "--json"]);
        let json: Value = serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output:#?}"));
        let report = Self(json["checks"].as_array().unwrap().clone());
        let is_sound = report.named("fail").is_empty();
        output.assert_exit(if is_sound { 0 } else { 1 });
        assert_eq!((&json["version"], &json["ok"]), (&json!(1), &json!(is_sound)));
        assert!(report.0.iter().all(|check| check["fix"].is_string() == (check["status"] == "fail")), "{json:#}");
        report
    }

    fn named(&self, status: &str) -> Vec<&str> {
        self.0.iter().filter(|check| check["status"] == status).map(|check| check["name"].as_str().unwrap()).collect()
    }

    #[track_caller]
    fn fails(&self, names: &[&str]) -> &Self {
        assert_eq!(self.named("fail"), names, "{:#?}", self.0);
        self
    }

    #[track_caller]
    fn says(&self, name: &str, text: &str) -> &Self {
        let check = self.0.iter().find(|check| check["name"] == name).unwrap();
        assert!(check.to_string().contains(text), "{text:?} is not in {check}");
        self
    }
}

#[test]
fn a_sound_deployment_passes_and_the_agent_sees_only_harmless_requests() {
    let (setup, agent) = sound(stock);
    let with_doors = setup.clone().peers(&["alice"]).flag("--config", "doors.toml");
    setup.write("doors.toml", format!("doors.with_tokens = true\nmetrics.token = '{}'", token_of("metrics")));
    for (setup, skipped) in
        [(setup.clone(), &["token"][..]), (setup.peers(&["alice"]), &["host_door", "browser_door"]), (with_doors, &[])]
    {
        let guard = setup.start();
        assert_eq!(Report::on(&of(&guard)).fails(&[]).named("skip"), [&["certificate", "grpc"], skipped].concat());
        let output = of(&guard).run(&["doctor"]);
        assert_eq!((output.assert_exit(0).stdout.lines().count(), output.stderr.as_str()), (20, ""));
        assert!(!output.says(&token_of("alice")) && !output.says(&token_of("metrics")));
    }
    assert!(
        agent
            .seen()
            .iter()
            .all(|request| request.target == "/.well-known/agent-card.json" || request.json()["method"] == "GetTask")
    );
}

#[test]
fn a_guard_that_is_down_or_is_no_guard_fails() {
    let (setup, _agent) = sound(stock);
    Report::on(&setup).fails(&["guard", "metrics"]).says("guard", "no connection");
    let other = Agent::start();
    let setup =
        setup.flag("--listen", other.address().to_string()).flag("--metrics-listen", other.address().to_string());
    Report::on(&setup).fails(&["guard", "metrics"]).says("guard", "is not a guard");
}

#[test]
fn every_listener_is_tried() {
    let (setup, _agent) = sound(stock);
    let guard = setup.start();
    Report::on(&of(&guard).also_flag("--listen", "127.0.0.1:0")).fails(&["guard"]);
}

#[test]
fn an_agent_that_is_down_fails_once() {
    let guard = Setup::new().start();
    Report::on(&of(&guard)).fails(&["agent"]).says("agent", "start the agent").says("bypass", "skip");
}

#[test]
fn a_silent_agent_is_not_blamed_on_the_guard() {
    let (setup, _agent) = sound(|_, _| Ok(()));
    Report::on(&of(&setup.start())).fails(&["agent"]).says("agent", "no answer");
}

#[test]
fn settings_that_are_not_the_guards_fail() {
    let (setup, _agent) = sound(stock);
    let guard = setup.start();
    Report::on(&of(&guard).peers(&["alice"])).fails(&["settings", "token"]);
    let elsewhere = format!("unix:{}", setup.path("other.sock").display());
    Report::on(&of(&guard).flag("--upstream", elsewhere)).fails(&["bypass"]).says("bypass", "another upstream");
    of(&guard).flag("--listen", "nonsense").run(&["doctor"]).assert_exit(2);

    guard.reload_with("no_such_key = 1");
    setup.write("guard.toml", "");
    Report::on(&of(&guard)).fails(&["settings"]).says("settings", "reload failed");
}

#[test]
fn a_card_that_is_missing_or_useless_fails() {
    let grpc = json!({"name": "n", "supportedInterfaces": [{"url": "localhost:1", "protocolBinding": "GRPC"}]});
    for (answer, failure, text) in [
        (Response::new(404, "text/plain", "no"), "card", "404"),
        (Response::new(401, "text/plain", "no"), "card", "agent.token_file"),
        (Response::new(200, "text/html", "<html>"), "card", "no agent card"),
        (Response::ok("[]"), "card", "no agent card"),
        (Response::ok(grpc), "card_urls", "no JSON-RPC"),
    ] {
        let (setup, _agent) = sound(move |_, wire| wire.reply(answer.clone()));
        Report::on(&of(&setup.start())).fails(&[failure]).says(failure, text);
    }
}

#[test]
fn a_card_at_the_older_path_passes() {
    let (setup, _agent) = sound(|request, wire| match &*request.target {
        "/.well-known/agent.json" => wire.reply(Response::ok(json!({"name": "Old", "url": "http://localhost/"}))),
        "/" => stock(request, wire),
        _ => wire.reply(Response::new(404, "text/plain", "")),
    });
    Report::on(&of(&setup.start())).fails(&[]).says("card", "Old");
}

#[test]
fn a_card_elsewhere_needs_its_setting_and_each_endpoint_is_tried() {
    const CARD: &str = "/api/.well-known/notes/agent-card.json";
    let (setup, _agent) = sound(|request, wire| match request.target.split_once('?') {
        Some((CARD, endpoint)) => wire.reply(Response::ok(card_at(&format!("http://localhost/{endpoint}")))),
        _ if request.target == "/talk" => stock(request, wire),
        _ => wire.reply(Response::new(404, "application/json", r#"{"detail":"Not Found"}"#)),
    });
    for setup in [setup.clone(), setup.peers(&["alice"])] {
        let report = |settings: String| Report::on(&of(&setup.clone().toml(settings).start()));
        report(String::new()).fails(&["card"]).says("card", "routes.cards");
        report(format!("routes.cards = ['{CARD}?talk']")).fails(&[]).says("endpoints", "each answers");
        report(format!("routes.cards = ['{CARD}?gone']")).fails(&["endpoints"]).says("endpoints", "/gone");
        report(format!("routes = {{ cards = ['{CARD}?talk'], endpoints = ['/'] }}"))
            .fails(&["endpoints"])
            .says("endpoints", "routes.endpoints");
    }
}

#[test]
fn old_defaults_are_pointed_out_and_a_private_card_is_no_failure() {
    let (setup, _agent) = sound(stock);
    let settings = "auth.public_card = false\nlimits = { body_bytes = 1048576, calls_per_minute = 60 }";
    let report = Report::on(&of(&setup.peers(&["alice"]).toml(settings).start()));
    report.fails(&[]).says("limits", "body_bytes").says("limits", "calls_per_minute").says("card", "credential");
}

#[test]
fn the_public_url_must_reach_this_guard() {
    let (setup, _agent) = sound(stock);
    let guard = setup.start();
    let (twin_setup, _twin_agent) = sound(stock);
    let (twin, bare) = (twin_setup.start(), Agent::start());
    let publish = |guard: &Guard, url: &str| guard.reload_with(&format!("public_url = '{url}'"));

    publish(&guard, &format!("http://{}/outer", guard.address));
    Report::on(&of(&guard)).fails(&[]).says("card_urls", "reaches this guard");
    publish(&twin, &format!("http://{}/same", twin.address));
    for (url, cause) in [
        ("http://127.0.0.1:0".to_owned(), "no connection"),
        (bare.url.clone(), "not come through a guard"),
        (format!("http://{}", twin.address), "another card"),
        (format!("http://{}/same", twin.address), "another guard"),
    ] {
        publish(&guard, &url);
        Report::on(&of(&guard)).fails(&["card_urls"]).says("card_urls", cause);
    }
}

#[test]
fn an_address_from_the_card_or_a_redirect_is_never_contacted() {
    let bystander = Agent::start();
    let (setup, _agent) = sound(stock);
    let guard = setup.env("A2A_PUBLIC_URL", &bystander.url).start();
    Report::on(&of(&guard).env("A2A_PUBLIC_URL", "")).fails(&["card_urls"]).says("card_urls", "is not under");

    let location = bystander.url.clone();
    let proxy = Agent::answering(move |_| Response::new(307, "text/plain", "").header("Location", &location));
    let (setup, _agent) = sound(stock);
    Report::on(&of(&setup.env("A2A_PUBLIC_URL", &proxy.url).start())).fails(&["card_urls"]).says("card_urls", "307");
    assert_eq!(bystander.seen().len(), 0);
}

#[test]
fn a_guard_that_serves_tls_is_known_by_its_certificate() {
    let (setup, _agent) = sound(stock);
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let tls = "[tls]\ncertificate = 'cert.pem'\nkey = 'key.pem'";
    let setup = setup.file("cert.pem", made.cert.pem()).file("key.pem", made.signing_key.serialize_pem()).toml(tls);
    let guard = setup.peers(&["alice"]).start();
    Report::on(&of(&guard)).fails(&[]);
    guard.reload_with(&format!("public_url = 'https://localhost:{}'\n{tls}", guard.address.port()));
    Report::on(&of(&guard)).fails(&[]).says("card_urls", "reaches this guard");

    guard.reload_with(&format!("public_url = 'https://{}'\n{tls}", guard.address));
    chmod(&guard.setup, "key.pem", 0o644);
    let report = Report::on(&of(&guard));
    report.fails(&["card_urls", "secret_files"]).says("card_urls", "TLS").says("secret_files", "key.pem");

    let renewed = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let setup = of(&guard).file("cert.pem", renewed.cert.pem()).file("key.pem", renewed.signing_key.serialize_pem());
    Report::on(&setup).fails(&["guard"]).says("guard", "reload the guard");
}

#[test]
fn observed_doors_fail_and_what_gets_through_starts_no_task() {
    let (setup, agent) = sound(stock);
    let guard = setup.toml("observe = ['host_not_allowed', 'browser_origin']").start();
    Report::on(&of(&guard)).fails(&["host_door", "browser_door", "observe"]);
    let calls = agent.seen().into_iter().filter(|request| request.method != "GET");
    assert_eq!(calls.map(|call| call.json()["method"].clone()).collect::<Vec<_>>(), ["GetTask"; 3]);
}

#[test]
fn doctor_and_the_gauge_agree_on_the_bypass() {
    let rest = json!({"name": "n", "supportedInterfaces": [
        {"url": "/rpc", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"},
        {"url": "/rest", "protocolBinding": "HTTP+JSON", "protocolVersion": "1.0"},
    ]});
    for (name, agent_token, protected, is_open) in [
        ("the guard has no token for it", None, "/r", true),
        ("it demands the guard's token", Some("guard"), "/r", false),
        ("a peer knows that token", Some("alice"), "/r", true),
        ("one interface is unprotected", Some("guard"), "/rpc", true),
    ] {
        let card = rest.clone();
        let agent = Agent::answering(move |request| match request.target.starts_with(protected) {
            true => Response::new(401, "text/plain", ""),
            false => Response::ok(&card),
        });
        let settings = agent_token.map(|holder| format!("agent.token = '{}'", token_of(holder))).unwrap_or_default();
        let guard = Setup::before(&agent).peers(&["alice"]).toml(settings).start();
        assert_eq!(Report::on(&of(&guard)).named("fail"), if is_open { &["bypass"][..] } else { &[] }, "{name}");
        guard.wait_for_metric("a2a_guard_bypass_open", f64::from(u8::from(is_open)));
    }
}

#[test]
fn settings_that_let_nobody_or_everybody_in_fail() {
    let expired = format!("[peers.alice]\ntoken = '{}'\nexpires = '2020-01-01T00:00:00Z'", token_of("alice"));
    let untrusted = format!("auth.trusted_peers = []\npeers.alice.token = '{}'", token_of("alice"));
    // With no guard running, the public URL is not contacted.
    for (settings, failure) in [
        ("[peers]", "trust"),
        (&expired, "trust"),
        (&untrusted, "trust"),
        ("public_url = 'https://agent.invalid'", "public_url"),
    ] {
        Report::on(&Setup::new().toml(settings)).fails(&["guard", "metrics", failure]);
    }
}

#[test]
fn a_secret_that_others_can_read_fails() {
    let token = token_of("alice");
    for (settings, file, mode, is_exposed) in [
        ("peers.alice.token_file = 'secret'".to_owned(), "secret", 0o640, false),
        ("peers.alice.token_file = 'secret'".to_owned(), "secret", 0o644, true),
        ("agent.token_file = 'secret'".to_owned(), "secret", 0o602, true),
        ("metrics.token_file = 'secret'".to_owned(), "secret", 0o604, true),
        (format!("peers.alice.token = '{token}'"), "guard.toml", 0o644, true),
        (format!("\u{feff}auth.bearer_token = '{token}'\r\n"), "guard.toml", 0o644, true),
        (format!("peers.alice.token_sha256 = '{}'", sha256(&token)), "guard.toml", 0o644, false),
        (String::new(), "guard.toml", 0o666, true),
        (String::new(), "environment", 0o644, true),
    ] {
        let setup = Setup::new().toml(&settings).file("secret", &token);
        setup.write("environment", format!("A2A_BEARER_TOKEN={token}"));
        chmod(&setup, file, mode);
        let report = Report::on(&setup);
        assert_eq!(report.named("fail").contains(&"secret_files"), is_exposed, "{settings} {file} {mode:o}");
        assert!(!json!(report.0).to_string().contains(&token));
    }
}

#[test]
fn the_cards_text_is_printed_harmlessly() {
    let mut card = card_at("http://localhost/");
    card["name"] = format!("\u{1b}[2J\nok    forged\r\u{9b}\u{202e}\u{2028}{}", "x".repeat(100_000)).into();
    let (setup, _agent) = sound(move |_, wire| wire.reply(Response::ok(&card)));
    let guard = setup.start();
    let lines = of(&guard).run(&["doctor"]).assert_exit(0).assert_says("forged").stdout.clone();
    assert_eq!(lines.lines().count(), 20);
    for text in [lines, of(&guard).run(&["doctor", "--json"]).stdout] {
        assert!(text.len() < 5000 && text.chars().all(|c| c.is_ascii_graphic() || " \n".contains(c)), "{text:?}");
    }
}

#[test]
fn a_revocation_that_has_not_been_reloaded_fails() {
    let (setup, _agent) = sound(stock);
    let setup = setup.toml("version = 1");
    for name in ["alice", "bob"] {
        setup.run(&["peer", "add", name]).assert_exit(0);
    }
    let guard = setup.start();
    setup.run(&["peer", "revoke", "alice"]).assert_exit(0);
    Report::on(&of(&guard)).fails(&["settings"]).says("settings", "reload");
    guard.reload();
    Report::on(&of(&guard)).fails(&[]);
}

#[test]
fn a_file_that_the_services_user_cannot_read_is_named() {
    let setup = Setup::new().toml("peers.alice.token_file = 'keys/alice'").file("keys/alice", token_of("alice"));
    for (name, directory, file, is_warned) in
        [("the file", 0o755, 0o600, true), ("its directory", 0o700, 0o644, true), ("neither", 0o755, 0o644, false)]
    {
        for (path, mode) in [(".", 0o755), ("guard.toml", 0o644), ("keys", directory), ("keys/alice", file)] {
            chmod(&setup, path, mode);
        }
        let warning = format!("the user nobody cannot read {}", setup.path("keys/alice").display());
        assert_eq!(setup.run(&["validate", "--user", "nobody"]).assert_exit(0).says(&warning), is_warned, "{name}");
        assert_eq!(setup.run(&["doctor", "--user", "nobody"]).says(&warning), is_warned, "{name}");
    }
    setup.run(&["validate", "--user", "no-such-user"]).assert_exit(2).assert_says("there is no user");
}
