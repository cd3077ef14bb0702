//! `a2a-guard init`

use crate::harness::*;

/// Serves these pages and A2A calls, and 404 elsewhere.
fn agent_with(pages: Vec<(&'static str, Value)>) -> Agent {
    Agent::scripted(move |request, wire| match pages.iter().find(|(path, _)| *path == request.target) {
        Some((_, page)) => wire.reply(Response::ok(page)),
        None if request.text().contains("SendMessage") => stock(request, wire),
        None => wire.reply(Response::new(404, "text/plain", "no")),
    })
}

fn init(agent: &Agent) -> (Setup, Output) {
    let setup = Setup::new();
    std::fs::remove_file(setup.path("guard.toml")).unwrap();
    let output = setup.run_bare(&["init", "--config", "guard.toml", "--upstream", &agent.url]);
    (setup, output)
}

#[test]
fn it_writes_settings_that_serve_each_kind_of_agent() {
    let card = |path| card_at(&format!("http://localhost:8000{path}"));
    for (name, pages, endpoint, health) in [
        ("an SDK's", vec![("/.well-known/agent-card.json", card("/")), ("/ping", json!({}))], "/", Some("/ping")),
        ("the older name", vec![("/.well-known/agent.json", card("/own/path"))], "/own/path", None),
        (
            "ADK",
            vec![
                ("/list-apps", json!(["notes", "../x"])),
                ("/a2a/notes/.well-known/agent-card.json", card("/a2a/notes")),
            ],
            "/a2a/notes",
            None,
        ),
        (
            "Mastra",
            vec![
                ("/api/agents", json!({"notes": {}})),
                ("/api/.well-known/notes/agent-card.json", card_at("/api/a2a/notes")),
            ],
            "/api/a2a/notes",
            None,
        ),
        (
            "LangGraph",
            vec![
                ("/ok", json!({"ok": true})),
                ("/assistants/search", json!([{"assistant_id": "a1"}])),
                ("/a2a/a1/.well-known/agent-card.json", card("/a2a/a1")),
            ],
            "/a2a/a1",
            Some("/ok"),
        ),
    ] {
        let agent = agent_with(pages);
        let (setup, output) = init(&agent);
        output.assert_exit(0).assert_says("a2a-guard run --config guard.toml").assert_says("seal --apply");
        assert!(
            agent.seen().iter().all(|request| request.method == "GET" || request.target == "/assistants/search"),
            "{name}"
        );
        let written: toml::Table = setup.read("guard.toml").parse().unwrap();
        let routes = json!(written["routes"]);
        assert_eq!((&routes["endpoints"], routes["health"][0].as_str()), (&json!([endpoint]), health), "{name}");

        let guard = setup.without_flag("--upstream").start();
        guard.send(Request::say("hello").at(endpoint)).assert_served();
        guard.send(Request::fetch(routes["cards"][0].as_str().unwrap())).assert_served();
    }
}

#[test]
fn a_card_gives_only_the_grpc_port_and_can_write_no_setting() {
    let mut card = card_at("http://localhost:8000/*");
    card["name"] = "x\nobserve = ['browser_origin']".into();
    let interfaces = card["supportedInterfaces"].as_array_mut().unwrap();
    interfaces.push(json!({"url": "elsewhere.example:50051", "protocolBinding": "GRPC"}));
    interfaces.push(
        json!({"url": "http://localhost:8000/a", "tenant": "t']\nextra = ['POST /*", "protocolBinding": "JSONRPC"}),
    );
    let (setup, output) = init(&agent_with(vec![("/.well-known/agent-card.json", card)]));
    output.assert_exit(0).assert_says("its own port and http://127.0.0.1:50051");
    let written = json!(setup.read("guard.toml").parse::<toml::Table>().unwrap());
    assert_eq!(written["agent"], json!({"grpc_upstream": "http://127.0.0.1:50051"}));
    assert_eq!(written["routes"], json!({"cards": ["/.well-known/agent-card.json"], "endpoints": ["/a"]}));
    assert!(written["observe"].is_null());
}

#[test]
fn it_overwrites_nothing_and_writes_nothing_for_an_agent_that_is_not_there() {
    let agent = Agent::start();
    let setup = Setup::before(&agent).toml("# mine");
    setup.run(&["init"]).assert_exit(2).assert_says("exists");
    assert_eq!((setup.read("guard.toml").as_str(), agent.seen().len()), ("# mine", 0));
    setup.clone().without_flag("--config").run(&["init"]).assert_exit(2).assert_says("--config");

    let guard = setup.start();
    for (upstream, message) in [
        (format!("unix:{}", setup.path("none.sock").display()), "Start the agent"),
        (format!("http://{}", guard.address), "a guard answers"),
    ] {
        setup.run_bare(&["init", "--config", "new.toml", "--upstream", &upstream]).assert_exit(1).assert_says(message);
        assert!(!setup.path("new.toml").exists());
    }
}

#[test]
fn doctor_warns_of_a_grpc_port_that_the_settings_leave_out() {
    let mut card = card_at("http://localhost:8000/");
    let interface = json!({"url": "localhost:50051", "protocolBinding": "GRPC"});
    card["supportedInterfaces"].as_array_mut().unwrap().push(interface);
    let agent = agent_with(vec![("/.well-known/agent-card.json", card)]);
    crate::doctor::of(&Setup::before(&agent).start()).run(&["doctor"]).assert_says("names a gRPC port");
}
