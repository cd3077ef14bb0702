//! Tokens, trust and public routes.

use crate::harness::*;
use crate::reload::{agent_with_endless_streams, assert_cut_off, assert_flowing};

const MISSING: Verdict = refused(401, "token_missing");
const INVALID: Verdict = refused(401, "token_invalid");
const UNTRUSTED: Verdict = refused(403, "peer_not_trusted");
const THROTTLED: Verdict = refused(429, "auth_throttled");

fn hello() -> Request {
    Request::say("hello")
}

#[test]
fn tokens_from_every_source_add_up() {
    let agent = Agent::start();
    let settings = format!(
        "auth.peer_tokens_file = 'peers'\n[peers.inline]\ntoken = '{}'\n[peers.filed]\ntoken_file = 'one'\n\
         [peers.hashed]\ntoken_sha256 = '{}'\n",
        token_of("inline"),
        sha256(token_of("hashed")),
    );
    let guard = (Setup::before(&agent).toml(settings))
        .file("peers", format!("\u{feff}\r\n listed : {} \r\n\r\n", token_of("listed")))
        .file("one", format!("\u{feff}{}\r\n", token_of("filed")))
        .env("A2A_PEER_TOKENS", format!(" alice:{} , colon:a:b:c ", token_of("alice")))
        .env("A2A_BEARER_TOKEN", token_of("shared"))
        .start();
    let named = ["inline", "filed", "hashed", "listed", "alice"].map(|name| (token_of(name), name));
    for (token, identity) in named.into_iter().chain([("a:b:c".into(), "colon"), (token_of("shared"), "ip:127.0.0.1")])
    {
        guard.send(hello().token(&token)).assert_served();
        assert_eq!((agent.last().get("A2A-Guard-Peer"), agent.last().get("Authorization")), (Some(identity), None));
    }
    guard.send(hello().token(&sha256(token_of("hashed")))).assert_refused(401, "token_invalid");
    assert_eq!(guard.log_lines("")[0]["mode"], "token");
    assert_eq!(guard.metric("a2a_guard_token_mode"), 1.0);
    assert!(guard.wait_for_log("under 16 characters").to_string().contains("colon"));
    assert_eq!(guard.log_lines("under 16 characters").len(), 1);
}

#[test]
fn only_the_whole_token_in_the_header_counts() {
    let (agent, token) = (Agent::start(), token_of("alice"));
    let guard = Setup::before(&agent).peers(&["alice"]).start();
    let with = |value: String| hello().header("Authorization", value);
    assert_rows(
        &guard,
        &agent,
        [
            ("Bearer", with(format!("Bearer {token}")), SERVED),
            ("bearer", with(format!("bearer {token}")), SERVED),
            ("BEARER", with(format!("BEARER {token}")), SERVED),
            ("two spaces", with(format!("Bearer  {token}")), SERVED),
            ("none", hello(), MISSING),
            ("another scheme", with(format!("Basic {token}")), MISSING),
            ("in the query", hello().at(&format!("/?access_token={token}")), MISSING),
            ("a claimed identity", hello().header("A2A-Guard-Peer", "alice"), MISSING),
            ("an unknown route", Request::fetch("/admin"), MISSING),
            ("its start", hello().token(&token[..39]), INVALID),
            ("one more letter", hello().token(&format!("{token}0")), INVALID),
            ("upper case", hello().token(&token.to_uppercase()), INVALID),
        ],
    );
    assert!(agent.seen().iter().all(|request| request.get("A2A-Guard-Peer") == Some("alice")));
    for request in [hello(), hello().token("wrong")] {
        let response = guard.send(request);
        assert!(response.get("WWW-Authenticate").unwrap().starts_with("Bearer"));
        assert_eq!(response.json()["error"]["code"], -32050);
    }
}

#[test]
fn an_empty_source_of_tokens_lets_nobody_in_but_an_empty_variable_is_unset() {
    let agent = Agent::start();
    let setup = || Setup::before(&agent);
    for (name, setup, want) in [
        ("an empty table", setup().toml("[peers]"), MISSING),
        ("an empty file", setup().toml("auth.peer_tokens_file = 'peers'").file("peers", ""), MISSING),
        ("empty variables", setup().env("A2A_PEER_TOKENS", "").env("A2A_BEARER_TOKEN", ""), SERVED),
        ("a trusted list alone", setup().env("A2A_TRUSTED_PEERS", "alice"), SERVED),
    ] {
        assert_rows(&setup.start(), &agent, [(name, hello(), want)]);
    }
}

#[test]
fn public_routes_need_no_token() {
    let agent = Agent::start();
    let guard = Setup::before(&agent).peers(&["alice"]).start();
    let rows = [
        ("GET", "/.well-known/agent-card.json", SERVED),
        ("HEAD", "/.well-known/agent-card.json", SERVED),
        ("GET", "/bot/.well-known/agent.json?x=1", SERVED),
        ("GET", "/health", SERVED),
        ("HEAD", "/health", SERVED),
        ("DELETE", "/health", MISSING),
        ("POST", "/.well-known/agent-card.json", MISSING),
        ("GET", "/", MISSING),
        ("GET", "/tasks/health", MISSING),
        ("GET", "/extendedAgentCard", MISSING),
        ("GET", "/tasks/t1?/.well-known/agent.json", MISSING),
        ("GET", "/.well-known/agent.json/../../tasks", refused(400, "malformed_request")),
    ];
    assert_rows(&guard, &agent, rows.map(|(method, path, want)| (path, Request::new(method, path), want)));
}

#[test]
fn without_a_token_health_is_a_status_and_no_more() {
    let agent = Agent::answering(|_| Response::new(503, "application/json", r#"{"profiles":["payroll"]}"#));
    let guard = Setup::before(&agent).peers(&["alice"]).start();
    for request in [Request::fetch("/health"), Request::fetch("/health").token("wrong")] {
        let response = guard.send(request);
        assert_eq!((response.verdict(), &*response.text()), ((503, None), ""));
    }
    assert!(guard.send(Request::fetch("/health").by("alice")).text().contains("payroll"));
}

#[test]
fn trust_comes_from_the_list_the_peer_or_loopback() {
    let agent = Agent::start();
    let near = || Setup::before(&agent).peers(&["alice", "bob"]);
    let wide = || near().flag("--listen", "0.0.0.0:0");
    for (name, setup, alice, bob) in [
        ("loopback, no list", near(), SERVED, SERVED),
        ("a list", near().env("A2A_TRUSTED_PEERS", " alice , carol"), SERVED, UNTRUSTED),
        ("an empty list", near().toml("auth.trusted_peers = []"), UNTRUSTED, UNTRUSTED),
        (
            "distrusted",
            near().env("A2A_TRUSTED_PEERS", "alice,bob").toml("peers.bob.trusted = false"),
            SERVED,
            UNTRUSTED,
        ),
        ("wide, no list", wide(), UNTRUSTED, UNTRUSTED),
        ("wide, its own entry", wide().toml("peers.alice.trusted = true"), SERVED, UNTRUSTED),
        ("wide, all users", wide().env("A2A_ALLOW_ALL_USERS", "true"), SERVED, SERVED),
    ] {
        let mut guard = setup.start();
        guard.address.set_ip([127, 0, 0, 1].into());
        let rows = [(hello().by("alice"), alice), (hello().by("bob"), bob), (hello().token("wrong"), INVALID)];
        assert_rows(&guard, &agent, rows.map(|(request, want)| (name, request, want)));
        guard.stop();
        assert_eq!(guard.log().contains("NOBODY IS TRUSTED"), alice == UNTRUSTED, "{name}");
    }
}

#[test]
fn only_a_listed_proxy_can_report_a_client_from_elsewhere() {
    let agent = Agent::start();
    for (settings, want, address) in
        [("", SERVED, "127.0.0.1"), ("trusted_proxies = ['127.0.0.1']", UNTRUSTED, "192.0.2.7")]
    {
        let guard = Setup::before(&agent).peers(&["alice"]).toml(settings).start();
        guard.send(hello().by("alice")).assert_served();
        for (name, value) in [("X-Forwarded-For", "127.0.0.1, 192.0.2.7"), ("Forwarded", "for=192.0.2.7")] {
            let response = guard.send(hello().by("alice").header(name, value));
            assert_eq!(response.verdict(), want, "{name}");
            assert_eq!(guard.audit_record(&response)["address"], address);
        }
    }
}

#[test]
fn wrong_tokens_are_throttled_by_address_and_lock_out_no_long_token() {
    let agent = Agent::start();
    let settings = "trusted_proxies = ['127.0.0.1']\nlimits.wrong_tokens_per_minute = 2\npeers.short.token = 'short'";
    let guard = Setup::before(&agent).peers(&["alice"]).env("A2A_ALLOW_ALL_USERS", "true").toml(settings).start();
    for (first, same, other) in
        [("2001:db8::1", "2001:db8::ffff:2", "2001:db8:0:1::1"), ("127.0.0.2", "127.3.4.5", "192.0.2.1")]
    {
        let from = |address| hello().header("X-Forwarded-For", address);
        assert_rows(&guard, &agent, [(); 3].map(|()| ("no token does not count", from(first), MISSING)));
        assert_rows(
            &guard,
            &agent,
            [
                ("a short token, before", from(first).token("short"), SERVED),
                ("the first guess", from(first).token("guess"), INVALID),
                ("the second", from(first).token("guess"), INVALID),
                ("the third, from next door", from(same).token("guess"), THROTTLED),
                ("a short token could be a lucky guess", from(first).token("short"), THROTTLED),
                ("a long token", from(first).by("alice"), SERVED),
                ("the card", Request::card().header("X-Forwarded-For", first), SERVED),
                ("another address", from(other).token("guess"), INVALID),
            ],
        );
        assert!(guard.send(from(first).token("guess")).get("Retry-After").is_some());
    }
}

#[test]
fn the_agent_gets_its_own_token_and_the_log_says_when_it_wants_one() {
    let agent = Agent::answering(|request| {
        Response::new(if request.get("Authorization").is_some() { 200 } else { 401 }, "text/plain", "")
    });
    let local = Setup::before(&agent).start();
    local.send(hello().token("for-the-agent")).assert_served();
    assert_eq!(agent.last().get("Authorization"), Some("Bearer for-the-agent"));

    let bare = Setup::before(&agent).peers(&["alice"]).start();
    assert_eq!(bare.send(hello().by("alice")).verdict(), (401, None));
    assert!(bare.wait_for_log("the agent answered 401").to_string().contains("agent.token"));

    let settings = "agent.token = 'for-all'\npeers.bob.agent_token = 'for-bob'";
    let guard = Setup::before(&agent).peers(&["alice", "bob"]).toml(settings).start();
    for (peer, sent) in [("alice", "Bearer for-all"), ("bob", "Bearer for-bob")] {
        guard.send(hello().by(peer)).assert_served();
        // The bypass check sends the agent requests of its own meanwhile.
        let call = agent.seen().into_iter().rfind(|request| request.get("A2A-Guard-Peer") == Some(peer)).unwrap();
        assert_eq!(call.get_all("Authorization"), [sent]);
    }
}

/// The bypass check sends the agent requests of its own, which have no request id.
fn forwarded(guard: &Guard, agent: &Agent, request: Request) -> Request {
    guard.send(request).assert_served();
    agent.seen().into_iter().rfind(|request| request.get("A2A-Guard-Request-Id").is_some()).unwrap()
}

#[test]
fn a_token_header_replaces_authorization_and_stops_at_the_guard() {
    let (agent, token) = (Agent::start(), token_of("alice"));
    let guard = Setup::before(&agent).peers(&["alice"]).toml("auth.token_header = ' X-API-Key '").start();
    let with = |value: &str| hello().header("x-api-key", value);
    assert_rows(
        &guard,
        &agent,
        [
            ("bare", with(&token), SERVED),
            ("beside a platform's token", with(&token).token("platform"), SERVED),
            ("after Bearer", with(&format!("Bearer {token}")), INVALID),
            ("twice", with(&token).also("X-API-Key", &token), INVALID),
            ("empty", with(""), MISSING),
            ("in Authorization", hello().by("alice"), MISSING),
        ],
    );
    for request in [hello(), Request::card(), Request::fetch("/health")] {
        let request = request.header("X-API-Key", &token).header("X_API_Key", &token).token("platform");
        let seen = forwarded(&guard, &agent, request);
        assert_eq!(["X-API-Key", "X_API_Key", "Authorization"].map(|name| seen.get(name)), [None; 3]);
    }
}

#[test]
fn the_card_names_the_token_header_in_its_own_version() {
    let key = |name| json!({"type": "apiKey", "in": "header", "name": name});
    let old = |schemes: Value, way: Value| json!({"url": "/", "securitySchemes": schemes, "security": [way]});
    let in_query = json!({"type": "apiKey", "in": "query", "name": "X-Key"});
    for (name, card, want) in [
        (
            "1.0",
            json!({"supportedInterfaces": []}),
            json!({
                "supportedInterfaces": [],
                "securitySchemes": {"apiKeyAuth": {"apiKeySecurityScheme": {"location": "header", "name": "X-Key"}}},
                "securityRequirements": [{"schemes": {"apiKeyAuth": {"list": []}}}],
            }),
        ),
        ("0.3", json!({"url": "/"}), old(json!({"apiKeyAuth": key("X-Key")}), json!({"apiKeyAuth": []}))),
        (
            "declared already",
            old(json!({"mine": key("x-key")}), json!({"mine": []})),
            old(json!({"mine": key("x-key")}), json!({"mine": []})),
        ),
        (
            "a key that the guard supplies",
            old(json!({"mine": key("X-Agent")}), json!({"mine": []})),
            old(json!({"mine": key("X-Agent"), "apiKeyAuth": key("X-Key")}), json!({"apiKeyAuth": []})),
        ),
        (
            "a key in the query",
            old(json!({"mine": in_query}), json!({"mine": []})),
            old(json!({"mine": in_query, "apiKeyAuth": key("X-Key")}), json!({"mine": [], "apiKeyAuth": []})),
        ),
    ] {
        let agent = Agent::answering(move |_| Response::ok(&card));
        let settings = "auth.token_header = 'X-Key'\nagent.token_header = 'X-Agent'\nagent.token = 'for-the-agent'";
        let mut served = Setup::before(&agent).peers(&["alice"]).toml(settings).start().send(Request::card()).json();
        if let Some(url) = served.get_mut("url") {
            *url = json!("/");
        }
        assert_eq!(served, want, "{name}");
    }
}

#[test]
fn the_agent_gets_only_the_tokens_that_the_settings_give_it() {
    let (agent, token) = (Agent::start(), token_of("alice"));
    let (bare, bearer) = (Some(&*token), &*format!("Bearer {token}"));
    let (own, forward, header) = ("token = 'for-all'\n", "forward_token = true\n", "token_header = 'X-Agent'\n");
    for (settings, from_a_peer, from_a_stranger) in [
        ([own, header].concat(), [None, Some("for-all")], [None, Some("for-all")]),
        (header.to_owned(), [None, None], [None, None]),
        (forward.to_owned(), [Some(bearer), None], [None, None]),
        ([forward, header].concat(), [None, bare], [None, None]),
        ([own, forward, header].concat(), [Some(bearer), Some("for-all")], [None, Some("for-all")]),
    ] {
        let guard = Setup::before(&agent).peers(&["alice"]).toml(format!("[agent]\n{settings}")).start();
        for (mut request, want) in
            [(hello().by("alice"), from_a_peer), (Request::card().token("wrong"), from_a_stranger)]
        {
            if settings.contains(header) {
                request = request.header("X-Agent", "forged").header("X_Agent", "forged");
            }
            let seen = forwarded(&guard, &agent, request);
            assert_eq!([seen.get("Authorization"), seen.get("X-Agent")], want, "{settings}");
            assert_eq!(seen.get("X_Agent"), None, "{settings}");
        }
        let probe = forwarded(&guard, &agent, Request::fetch("/health").token("wrong"));
        assert_eq!(probe.get("Authorization"), None, "{settings}");
    }
}

#[test]
fn token_settings_that_cannot_work_are_errors() {
    for (settings, says) in [
        ("auth.token_header = 'X-Key: value'", "a header's name alone"),
        ("auth.token_header = 'Host'", "another purpose"),
        ("agent.token_header = 'A2A_Guard_Peer'", "another purpose"),
        ("agent.forward_token = true\nagent.token = 'own'", "guard.toml:1: agent.forward_token and"),
        ("agent.forward_token = true\npeers.bob.agent_token = 'own'", "agent.token_header"),
        ("peers.bob.owner = 'jwt:alice'", "1 to 64 letters"),
    ] {
        Setup::new().toml(settings).run(&["validate"]).assert_exit(2).assert_says(says);
    }
}

#[test]
fn peers_with_one_owner_share_tasks_and_contexts() {
    let agent = Agent::start();
    let settings = "[peers]\neast.owner = 'billing'\nwest.owner = 'billing'\nother.owner = 'shop'";
    let guard = Setup::before(&agent).peers(&["east", "west", "other", "billing"]).toml(settings).start();
    let in_context = || Request::say_with("contextId", json!("invoices"));
    let task = guard.send(in_context().by("east")).task_id();
    let foreign = refused(200, "task_not_found");
    for (peer, want) in [("other", foreign), ("billing", foreign), ("west", SERVED)] {
        assert_rows(&guard, &agent, [Request::get_task(&task), in_context()].map(|call| (peer, call.by(peer), want)));
    }
    assert_eq!(agent.last().get("A2A-Guard-Peer"), Some("west"));
}

#[test]
fn an_unrecorded_task_is_reachable_only_while_there_is_one_owner() {
    let agent = Agent::start();
    let both = "[peers]\neast.owner = 'one'\nwest.owner = 'one'\n";
    let shared = format!("[auth]\nbearer_token = '{}'\n", token_of("shared"));
    let issuer = "[jwt]\nissuer = 'i'\naudience = 'a'\njwks_file = 'keys.json'\n";
    for (settings, is_reachable) in [
        (both.to_owned(), true),
        ("peers.east.owner = 'west'".to_owned(), false),
        (format!("{both}withdrawn = {{}}"), false),
        (format!("{both}{shared}"), false),
        (format!("{both}'ip:*'.owner = 'one'\n{shared}"), true),
        (format!("{both}{issuer}"), false),
        (format!("{both}'jwt:*'.owner = 'one'\n{issuer}"), true),
        (format!("{both}'jwt:*'.owner = 'one'\n'jwt:eve'.owner = 'two'\n{issuer}"), false),
    ] {
        let setup = Setup::before(&agent).peers(&["east", "west"]).file("keys.json", r#"{"keys": []}"#);
        let response = setup.toml(&settings).start().send(Request::get_task("unrecorded").by("east"));
        assert_eq!(response.refusal().is_none(), is_reachable, "{settings}");
    }
}

#[test]
fn a_reload_that_changes_a_peers_owner_ends_its_streams() {
    let agent = agent_with_endless_streams();
    let guard = Setup::before(&agent).peers(&["east"]).toml("peers.east.owner = 'billing'").start();
    let mut stream = guard.open(Request::stream("go").by("east"));
    guard.reload();
    assert_flowing(&mut stream);
    guard.reload_with("peers.east.owner = 'shop'");
    assert_cut_off(&mut stream);
}
