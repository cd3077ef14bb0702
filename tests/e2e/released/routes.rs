//! Routes, JSON-RPC methods and headers.

use std::io;

use super::{entries, names, text, texts};
use crate::harness::*;

/// Parameters for any operation.
fn params(operation: &str) -> Value {
    match operation {
        "send_message" | "stream_message" => json!({"message": user_message("hello")}),
        "list_tasks" | "extended_card" => json!({}),
        _ => json!({"id": "t1", "taskId": "t1"}),
    }
}

/// Like `stock`, with a card for the extended card's routes and methods too.
fn serves_every_card(request: &Request, wire: &mut Wire) -> io::Result<()> {
    let asked = format!("{} {}", request.target, request.text());
    if asked.contains("Card") || asked.contains("/v1/card") {
        return wire.reply(Response::to(request, card_at("http://localhost/")));
    }
    stock(request, wire)
}

#[track_caller]
fn assert_forwarded_as(guard: &Guard, name: &str, request: Request, operation: &str) {
    let response = guard.send(request);
    assert_eq!(response.verdict(), SERVED, "{name}: {response:?}");
    let record = guard.audit_record(&response);
    assert_eq!((text(&record["verdict"]), text(&record["operation"])), ("forwarded", operation), "{name}");
}

#[test]
fn every_route_is_forwarded_as_its_operation() {
    let agent = Agent::scripted(serves_every_card);
    let guard = Setup::before(&agent).unhurried().start();
    for (route, operation) in entries(&names("routes")) {
        let request = match route.split_once(' ').unwrap() {
            ("POST", path) => Request::post(path, params(text(operation))),
            (method, path) => Request::new(method, path),
        };
        assert_forwarded_as(&guard, route, request, text(operation));
    }
}

#[test]
fn every_json_rpc_method_is_forwarded_as_its_operation() {
    let agent = Agent::scripted(serves_every_card);
    let guard = Setup::before(&agent).unhurried().start();
    for (method, operation) in entries(&names("json_rpc_methods")) {
        assert_forwarded_as(&guard, method, Request::rpc(method, params(text(operation))), text(operation));
    }
}

#[test]
fn every_header_is_written() {
    let agent = Agent::start();
    let settings = "doors = { origins = ['https://page.example'], with_tokens = true }\npeers.bob.calls_per_minute = 1";
    let guard = Setup::before(&agent).toml(settings).peers(&["alice", "bob"]).start();
    let from_the_page = |request: Request| guard.send(request.header("Origin", "https://page.example")).message;
    let preflight = Request::new("OPTIONS", "/")
        .header("Access-Control-Request-Method", "POST")
        .header("Access-Control-Request-Headers", "content-type")
        .header("Access-Control-Request-Private-Network", "true");

    let headers = names("headers");
    for (place, message) in [
        ("on_every_reply", guard.send(Request::say("hello").by("bob")).message),
        ("to_the_agent", agent.last().message),
        ("on_a_401", guard.send(Request::say("hello")).message),
        ("on_a_429", guard.send(Request::say("hello").by("bob")).message),
        ("on_a_stream", guard.send(Request::stream("hello").by("alice")).message),
        ("to_an_allowed_origin", from_the_page(Request::say("hello").by("alice"))),
        ("on_a_preflight", from_the_page(preflight)),
    ] {
        for name in texts(&headers[place]) {
            assert!(message.get(name).is_some(), "{place}: {name} is not in {message:?}");
        }
    }
}

#[test]
fn a_trusted_proxy_is_believed_in_either_kind_of_header() {
    let agent = Agent::start();
    let guard = Setup::before(&agent).toml("trusted_proxies = ['127.0.0.1']").peers(&["alice"]).start();
    for headers in names("headers")["from_a_trusted_proxy"].as_array().unwrap() {
        let request =
            entries(headers).fold(Request::card(), |request, (name, value)| request.header(name, text(value)));
        let response = guard.send(request);
        assert_eq!(response.json()["supportedInterfaces"][0]["url"], "https://outside.example/", "{headers}");
        assert_eq!(guard.audit_record(&response)["address"], "192.0.2.7", "{headers}");
    }
}
