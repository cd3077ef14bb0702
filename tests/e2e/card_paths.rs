//! Where cards and probes are public, and what a stranger gets there.

use crate::harness::*;

/// Serves a card at `/` and where a path has "card", and private data elsewhere.
fn agent() -> Agent {
    Agent::answering(|request| {
        let own = format!("http://{}", request.get("Host").unwrap());
        let mut card = card_at(&format!("{own}/a2a/notes"));
        card["iconUrl"] = format!("{own}/icon.png").into();
        match request.target.as_str() {
            target if target.starts_with("/files/") => {
                Response::ok(json!({"name": "diary", "url": "/", "text": "private"}))
            }
            target if target.starts_with("/failing/") => Response::new(500, "text/plain", "private"),
            target if target.starts_with("/broken/") => Response::ok(format!("{{url: '{own}'}}")),
            target if target.starts_with("/page/") => Response::new(200, "text/html", own),
            target if target == "/" || target.contains("card") => Response::ok(card).header("Cache-Control", "public"),
            _ => Response::ok(json!({"status": "private"})),
        }
    })
}

fn assert_leads_to_the_guard(response: &Response) {
    assert_eq!(response.assert_served().json()["supportedInterfaces"][0]["url"], "http://localhost/a2a/notes");
}

#[test]
fn a_card_is_public_wherever_frameworks_serve_one() {
    let agent = agent();
    let guard = Setup::before(&agent).peers(&["alice"]).toml("routes.cards = ['/my/card']").start();
    for target in [
        "/a2a/notes/.well-known/agent-card.json",
        "/api/.well-known/notes/agent-card.json",
        "/.well-known/agent-card.json?assistant_id=1",
        "/my/card",
    ] {
        assert_leads_to_the_guard(&guard.send(Request::fetch(target)));
    }
    guard.send(Request::fetch("/")).assert_refused(401, "token_missing");
    assert_leads_to_the_guard(&guard.send(Request::fetch("/").by("alice")));
}

#[test]
fn a_cards_path_gives_nothing_but_a_card() {
    let agent = agent();
    let guard = Setup::before(&agent).peers(&["alice"]).toml("redaction.enabled = false").start();
    for (prefix, status) in [("/files", 404), ("/failing", 500), ("/broken", 502), ("/page", 502)] {
        let response = guard.send(Request::fetch(&format!("{prefix}/.well-known/agent-card.json")));
        assert_eq!(response.status, status, "{prefix}");
        assert!(!response.text().contains("private") && !response.text().contains(&agent.url), "{response:?}");
    }
}

#[test]
fn the_card_can_be_put_behind_the_credential() {
    let agent = agent();
    let guard = Setup::before(&agent).peers(&["alice"]).toml("auth.public_card = false").start();
    guard.send(Request::card()).assert_refused(401, "token_missing");
    guard.send(Request::card().by("bob")).assert_refused(401, "token_invalid");
    let response = guard.send(Request::card().by("alice"));
    assert_leads_to_the_guard(&response);
    assert_eq!((response.get("Cache-Control"), agent.seen().len()), (Some("private"), 1));
}

#[test]
fn the_log_names_the_route_that_a_cards_link_needs() {
    let agent = agent();
    let guard = Setup::before(&agent).start();
    assert_eq!(guard.send(Request::card()).json()["iconUrl"], "http://localhost/icon.png");
    assert_eq!(guard.wait_for_log("a link in the card")["fix"], r#"add "GET /icon.png" to routes.extra"#);
    guard.reload_with("routes.extra = ['GET /icon.png']");
    guard.send(Request::fetch("/icon.png")).assert_served();
}

#[test]
fn a_strangers_probe_gets_the_status_and_borrows_no_token() {
    let agent = agent();
    let settings = format!("routes.health = ['/ping']\nagent.token = '{}'", token_of("agent"));
    let guard = Setup::before(&agent).peers(&["alice"]).toml(settings).start();
    let sent = |request| {
        let response = guard.send(request);
        let id = response.assert_served().get("A2A-Guard-Request-Id");
        let seen = agent.seen().into_iter().find(|seen| seen.get("A2A-Guard-Request-Id") == id).unwrap();
        (response.text(), seen.get("Authorization").is_some())
    };
    for path in ["/health", "/ping"] {
        assert_eq!(sent(Request::fetch(path)), (String::new(), false), "{path}");
        assert_eq!(sent(Request::fetch(path).by("alice")), (r#"{"status":"private"}"#.into(), true), "{path}");
    }
    assert!(sent(Request::card()).1);
    guard.send(Request::fetch("/ok")).assert_refused(401, "token_missing");
}

#[test]
fn a_redirect_follows_the_public_url() {
    let agent = Agent::answering(|request| {
        let to = request.said().replace("AGENT", request.get("Host").unwrap());
        Response::new(307, "text/plain", "").header("Location", to)
    });
    let guard = Setup::before(&agent).toml("public_url = 'http://localhost/outer'").start();
    for (given, want) in [("http://AGENT/a2a", "http://localhost/outer/a2a"), ("/a2a", "/outer/a2a")] {
        assert_eq!(guard.send(Request::say(given).at("/outer/")).get("Location"), Some(want));
    }
}
