//! The card leads to the guard, and says what the guard requires.

use crate::harness::*;

/// Serves `card`, with `AGENT` standing for its own address.
fn agent_with(card: Value) -> Agent {
    Agent::answering(move |request| {
        let card = card.to_string().replace("AGENT", request.get("Host").unwrap());
        Response::to(request, serde_json::from_str(&card).unwrap())
            .header("ETag", "\"agent\"")
            .header("Cache-Control", "max-age=60")
    })
}

fn advertised(guard: &Guard, request: Request) -> String {
    guard.send(request).assert_served().json()["supportedInterfaces"][0]["url"].as_str().unwrap().to_owned()
}

#[test]
fn every_link_to_the_agent_moves_in_every_card_and_grpc_goes() {
    let card = |at: &str, grpc: bool| {
        let interfaces = |key: &str| {
            let bindings =
                [("JSONRPC", "/rpc"), ("HTTP+JSON", ""), ("GRPC", "/grpc")].into_iter().take(2 + usize::from(grpc));
            bindings
                .map(|(binding, path)| json!({"url": format!("http://{at}{path}"), key: binding}))
                .collect::<Value>()
        };
        json!({
            "url": format!("http://{at}/rpc"), "preferredTransport": "JSONRPC", "additionalInterfaces": interfaces("transport"),
            "supportedInterfaces": interfaces("protocolBinding"), "provider": {"url": format!("http://{at}")},
            "iconUrl": format!("http://{at}/icon.png"), "documentationUrl": "https://docs.example/", "future": [1.5],
        })
    };
    let agent = agent_with(card("AGENT", true));
    let guard = Setup::before(&agent).start();
    let paths = [
        "/.well-known/agent-card.json",
        "/.well-known/agent.json",
        "/extendedAgentCard",
        "/v1/card",
        "/agent/authenticatedExtendedCard",
    ];
    let calls =
        ["GetExtendedAgentCard", "agent/getAuthenticatedExtendedCard"].map(|method| Request::rpc(method, json!({})));
    for request in paths.map(Request::fetch).into_iter().chain(calls) {
        let reply = guard.send(request.clone().header("Host", "localhost:7")).json();
        assert_eq!(reply.get("result").unwrap_or(&reply), &card("localhost:7", false), "{request:?}");
    }
}

#[test]
fn a_post_to_the_advertised_url_reaches_the_agents_own_path() {
    let agent = agent_with(card_at("http://AGENT/inner/bot/"));
    let guard = Setup::before(&agent).env("A2A_PUBLIC_URL", "https://agent.example/outer/bot").start();
    assert_eq!(guard.wait_for_log("whoever reaches it")["level"], "WARN");
    let url = advertised(&guard, Request::card().at("/outer/bot/.well-known/agent-card.json"));
    let path = url.strip_prefix("https://agent.example").unwrap();
    // A proxy in front may take the public path off, or leave it on.
    for path in [path, path.strip_prefix("/outer/bot").unwrap()] {
        guard.send(Request::say("hello").at(path).header("Host", "agent.example")).assert_served();
        assert_eq!(agent.last().target, "/inner/bot/");
    }
}

#[test]
fn only_a_listed_proxy_says_where_tls_ended() {
    let agent = Agent::start();
    let proxied = Request::card().header("Host", "agent.example").header("X-Forwarded-Proto", "https");
    for (proxies, plain, renamed) in [
        ("['127.0.0.0/8']", "https://agent.example/", "https://front.example/"),
        ("[]", "http://agent.example/", "http://agent.example/"),
    ] {
        let guard = Setup::before(&agent).peers(&["alice"]).toml(format!("trusted_proxies = {proxies}")).start();
        assert_eq!(advertised(&guard, proxied.clone()), plain);
        assert_eq!(advertised(&guard, proxied.clone().header("X-Forwarded-Host", "front.example")), renamed);
    }
}

#[test]
fn with_tokens_the_card_requires_a_bearer_in_its_own_version() {
    let v1 = agent_with(card_at("http://AGENT/"));
    let card = Setup::before(&v1).peers(&["alice"]).start().send(Request::card()).json();
    let name = card["securityRequirements"][0]["schemes"].as_object().unwrap().keys().next().unwrap();
    assert_eq!(card["securitySchemes"][name], json!({"httpAuthSecurityScheme": {"scheme": "bearer"}}));

    let v03 = agent_with(json!({"url": "http://AGENT/", "protocolVersion": "0.3.0"}));
    let card = Setup::before(&v03).peers(&["alice"]).start().send(Request::card()).json();
    let name = card["security"][0].as_object().unwrap().keys().next().unwrap();
    assert_eq!(card["securitySchemes"][name], json!({"type": "http", "scheme": "bearer"}));
}

#[test]
fn go_gets_scopes_as_a_list_and_others_as_an_object() {
    let declaring = |own: Value, of_skill: Value| {
        json!({
            "supportedInterfaces": [],
            "securitySchemes": {"mine": {"httpAuthSecurityScheme": {"scheme": "bearer"}}},
            "securityRequirements": [{"schemes": {"mine": own}}],
            "skills": [{"securityRequirements": [{"schemes": {"mine": of_skill}}]}],
        })
    };
    let (lists, objects) =
        (declaring(json!([]), json!(["read"])), declaring(json!({"list": []}), json!({"list": ["read"]})));
    let terse = declaring(json!({}), json!({"list": ["read"]}));
    let added = |scopes: Value| {
        json!({
            "supportedInterfaces": [],
            "securitySchemes": {"bearerAuth": {"httpAuthSecurityScheme": {"scheme": "bearer"}}},
            "securityRequirements": [{"schemes": {"bearerAuth": scopes}}],
        })
    };
    for (name, card, for_go, for_others) in [
        ("the guard's own", json!({"supportedInterfaces": []}), added(json!([])), added(json!({"list": []}))),
        ("as specified", objects.clone(), lists.clone(), objects.clone()),
        ("with an empty list left out", terse.clone(), lists.clone(), terse),
        ("from a Go agent", lists.clone(), lists, objects),
    ] {
        let agent = Agent::answering(move |request| match request.body.is_empty() {
            true => Response::ok(&card),
            false => Response::to(request, card.clone()),
        });
        let guard = Setup::before(&agent).peers(&["alice"]).start();
        for (client, want) in [("Go-http-client/1.1", for_go), ("node", for_others)] {
            let public = guard.send(Request::card().header("User-Agent", client));
            let extended =
                guard.send(Request::rpc("GetExtendedAgentCard", json!({})).by("alice").header("User-Agent", client));
            assert_eq!((&public.json(), &extended.json()["result"]), (&want, &want), "{name}, to {client}");
            assert!(public.get_all("Vary").contains(&"User-Agent") && extended.get_all("Vary").contains(&"User-Agent"));
        }
    }
}

#[test]
fn a_signed_card_changes_its_scopes_only_for_go() {
    for (scopes, client, is_kept) in
        [(json!([]), "node", true), (json!([]), "Go-http-client/2.0", true), (json!({}), "Go-http-client/2.0", false)]
    {
        let card = json!({"securityRequirements": [{"schemes": {"mine": scopes}}], "signatures": [{"signature": "s"}]});
        let agent = Agent::answering(move |_| Response::ok(&card));
        let served = Setup::before(&agent).start().send(Request::card().header("User-Agent", client)).json();
        assert_eq!(served.get("signatures").is_some(), is_kept, "{scopes} to {client}");
        assert_eq!(served["securityRequirements"][0]["schemes"]["mine"], json!([]));
    }
}

#[test]
fn signatures_last_exactly_as_long_as_the_bytes() {
    const SIGNED: &str = r#"{ "url" : "http:\/\/localhost:7/", "n": 1.0, "signatures": [{"signature": "s"}] }"#;
    let agent = Agent::answering(|_| Response::ok(SIGNED).header("ETag", "\"agent\""));
    let mut guard = Setup::before(&agent).start();
    let same = guard.send(Request::card().header("Host", "localhost:7"));
    assert_eq!((&*same.text(), same.get("ETag")), (SIGNED, Some("\"agent\"")));
    for _ in 0..3 {
        assert_eq!(guard.send(Request::card().header("Host", "localhost:8")).json().get("signatures"), None);
    }
    guard.stop();
    assert_eq!(guard.log_lines("signatures").len(), 1);
}

#[test]
fn the_caching_headers_describe_the_card_that_the_caller_got() {
    let agent = agent_with(card_at("http://AGENT/"));
    let guard = Setup::before(&agent).start();
    let first = guard.send(Request::card());
    let etag = first.get("ETag").unwrap();
    assert_eq!(first.get("Cache-Control"), Some("max-age=60"));
    let again = |etag| Request::card().header("If-None-Match", etag);
    assert_eq!(guard.send(again(etag)).status, 304);
    assert_eq!(guard.send(again("\"agent\"")).status, 200);
    assert_eq!(guard.send(again(etag).header("Host", "localhost:8")).status, 200);
    let head = guard.send(Request::new("HEAD", "/.well-known/agent-card.json"));
    assert_eq!((head.get("ETag"), head.get("Content-Length")), (Some(etag), first.get("Content-Length")));
}

#[test]
fn push_notifications_are_offered_only_if_a_webhook_can_be_allowed() {
    let agent = agent_with(json!({"url": "http://AGENT/", "capabilities": {"pushNotifications": true}}));
    let with_tokens = || Setup::before(&agent).peers(&["alice"]);
    let listed = with_tokens().toml("webhooks.origins = ['https://hooks.example']");
    for (setup, offered) in [(Setup::before(&agent), true), (with_tokens(), false), (listed, true)] {
        assert_eq!(setup.start().send(Request::card()).json()["capabilities"]["pushNotifications"], offered);
    }
}
