//! Credentials, on their way out.

use base64::prelude::*;

use crate::harness::*;

const MASK: &str = "[REDACTED:openai_key]";

#[test]
fn only_the_key_is_masked_in_a_reply_and_in_an_event() {
    let agent = Agent::start();
    let guard = Setup::before(&agent).start();
    let text =
        |key: &str| format!("disk-usage-report-for-last-quarter task-0123456789abcdef git@github.com:a/b.git {key}.");
    for request in [Request::say(&text(&fake_key())), Request::stream(&text(&fake_key()))] {
        let response = guard.send(request);
        assert!(response.assert_served().text().contains(&text(MASK)), "{response:?}");
        assert_eq!(guard.audit_record(&response)["redactions"], json!({"openai_key": 1}));
    }
    assert_eq!(guard.metric(r#"a2a_guard_redactions_total{rule="openai_key"}"#), 2.0);
}

#[test]
fn every_string_that_the_agent_authored_is_searched_and_ids_stay() {
    let reply = |secret: &str| {
        let (id, file) = (fake_key(), BASE64_STANDARD.encode(format!("KEY={secret}\n")));
        let parts = json!([
            {"text": secret}, {"data": {"deep": [{"id": secret}], "n": 1}}, {"raw": file, "mediaType": "text/plain"},
            {"kind": "file", "file": {"bytes": file, "mimeType": "text/plain"}}, {"url": format!("https://files.example/?key={secret}")},
        ]);
        json!({"task": {
            "id": id, "contextId": id, "metadata": {"taskId": secret}, "history": [{"messageId": id, "parts": parts}],
            "status": {"message": {"content": parts}}, "artifacts": [{"artifactId": id, "description": secret, "parts": parts}],
        }})
    };
    let agent = Agent::answering(move |request| Response::to(request, reply(&fake_key())));
    let guard = Setup::before(&agent).start();
    assert_eq!(guard.send(Request::say("hello")).json()["result"], reply(MASK));
    assert_eq!(guard.send(Request::post("/message:send", "{}")).json(), reply(MASK));
}

#[test]
fn errors_escapes_and_pages_that_are_not_json_are_searched() {
    let rows = [
        (200, "application/json", r#"{"jsonrpc":"2.0","id":1,"error":{"code":-32603,"message":"bad KEY"}}"#),
        (500, "text/html", "<pre>Traceback: key=KEY</pre>"),
        (500, "application/octet-stream", "KEY"),
        (200, "application/json", r#"{"result":{"message":{"parts":[{"text":"line\nESCAPED"}]}}}"#),
        (200, "text/event-stream", ": debug KEY\n\n"),
        (200, "text/event-stream", "event: error\ndata: failed with KEY\n\n"),
    ];
    let agent = Agent::answering(move |request| {
        let (status, kind, body) = rows[request.said().parse::<usize>().unwrap()];
        let body = body.replace("KEY", &fake_key()).replace("ESCAPED", &fake_key().replacen("s", r"\u0073", 1));
        Response::new(status, kind, body).chunked(5)
    });
    let guard = Setup::before(&agent).start();
    for (index, (status, _, body)) in rows.into_iter().enumerate() {
        let response = guard.send(Request::say(&index.to_string()));
        let masked = body.replace("KEY", MASK).replace("ESCAPED", MASK);
        assert_eq!((response.status, response.text().trim()), (status, masked.trim()));
    }
}

#[test]
fn the_guards_tokens_and_the_operators_secrets_are_masked_unless_the_peer_is_exempt() {
    let agent = Agent::start();
    let settings = format!(
        "agent.token = '{}'\npeers.vault.sees_secrets = true\n[redaction]\ndisabled_rules = ['openai_key']\n\
         secrets = ['open sesame']\nrules = [{{ id = 'door', pattern = 'door-[0-9]{{4}}' }}]",
        token_of("agent"),
    );
    let guard = Setup::before(&agent).peers(&["alice", "vault"]).toml(settings).start();
    let text = format!("{} {} open sesame door-1234 {}", token_of("vault"), token_of("agent"), fake_key());
    let answer = |peer| {
        guard.send(Request::say(&text).by(peer)).json()["result"]["task"]["artifacts"][0]["parts"][0]["text"].take()
    };
    let masks = "[REDACTED:guard_token] [REDACTED:guard_token] [REDACTED:literal_secret] [REDACTED:door]";
    assert_eq!(answer("alice"), format!("{masks} {}", fake_key()));
    assert_eq!(answer("vault"), text);
}

#[test]
fn a_key_streamed_in_pieces_is_masked_and_no_event_waits() {
    let pieces = |size: usize| {
        let text = format!("Use {} to log in.", fake_key());
        text.as_bytes().chunks(size).map(|piece| String::from_utf8(piece.to_vec()).unwrap()).collect::<Vec<_>>()
    };
    let gate = Gate::default();
    let turn = gate.clone();
    let agent = Agent::scripted(move |request, wire| {
        wire.start_events()?;
        for piece in pieces(request.said().parse().unwrap()) {
            turn.pass();
            wire.send_event(artifact_chunk(request, &piece))?;
        }
        wire.end_events()
    });
    let guard = Setup::before(&agent).start();
    for size in [1, 2, 5, 7, 30] {
        let (mut stream, mut text) = (guard.open(Request::stream(&size.to_string())), String::new());
        for _ in pieces(size) {
            gate.open_once();
            text += &chunk_text(&stream.event().unwrap().unwrap());
        }
        text.extend(std::iter::from_fn(|| stream.event().unwrap()).map(|event| chunk_text(&event)));
        assert_eq!(text, format!("Use {MASK} to log in."));
    }
}

#[test]
fn a_held_tail_is_delivered_when_the_stream_ends_or_breaks() {
    let agent = Agent::scripted(|request, wire| {
        wire.start_events()?;
        wire.send_event(artifact_chunk(request, "It starts with sk-"))?;
        if request.said() == "end" { wire.end_events() } else { hang_up() }
    });
    let guard = Setup::before(&agent).start();
    for ending in ["end", "break"] {
        let mut stream = guard.open(Request::stream(ending));
        let texts: Vec<String> = std::iter::from_fn(|| stream.event().ok()?).map(|event| chunk_text(&event)).collect();
        assert_eq!((&*texts[0], &*texts.concat()), ("It starts with ", "It starts with sk-"), "{ending}");
    }
}

#[test]
fn a_reply_that_cannot_be_inspected_is_never_passed() {
    let agent = Agent::answering(|request| {
        let key = fake_key();
        let wide = || key.encode_utf16().flat_map(u16::to_le_bytes);
        match &*request.said() {
            "gzip" => Response::ok("{}").header("Content-Encoding", "gzip"),
            "gzip events" => Response::new(200, "text/event-stream", "").header("Content-Encoding", "gzip"),
            "UTF-16" => Response::new(200, "text/plain; charset=UTF-16", wide().collect::<Vec<u8>>()),
            "UTF-16 by its mark" => {
                Response::new(200, "text/plain", [0xff, 0xfe].into_iter().chain(wide()).collect::<Vec<u8>>())
            }
            "too large" => Response::ok(" ".repeat((16 << 20) + 1)),
            _ => Response::ok("{ not JSON"),
        }
    });
    let guard = Setup::before(&agent).start();
    for kind in ["gzip", "gzip events", "UTF-16", "too large", "not JSON", "UTF-16 by its mark"] {
        let response = guard.send(Request::say(kind).header("Accept-Encoding", "gzip"));
        assert_eq!(response.verdict(), (502, None), "{kind}");
        assert_eq!(agent.last().get("Accept-Encoding"), Some("identity"));
    }
}

#[test]
fn a_split_key_is_masked_in_the_other_dialects_too() {
    fn update(text: &str) -> Value {
        let artifact = json!({"artifactId": "a1", "parts": [{"kind": "text", "text": text}]});
        json!({"kind": "artifact-update", "taskId": "t1", "contextId": "c1", "append": true, "artifact": artifact})
    }
    let agent = Agent::scripted(|request, wire| {
        wire.start_events()?;
        for piece in fake_key().as_bytes().chunks(4) {
            let update = update(str::from_utf8(piece).unwrap());
            let event =
                if request.target == "/" { in_binding_of(request, update) } else { json!({"artifactUpdate": update}) };
            wire.send_event(event)?;
        }
        wire.end_events()
    });
    let guard = Setup::before(&agent).start();
    for (request, holder) in [
        (Request::rpc("tasks/resubscribe", json!({"id": "t1"})), "result"),
        (Request::post("/message:stream", "{}"), "artifactUpdate"),
        (Request::fetch("/v1/tasks/t1:subscribe"), "artifactUpdate"),
    ] {
        let mut stream = guard.open(request);
        let text_of =
            |event: String| data_of(&event)[holder]["artifact"]["parts"][0]["text"].as_str().unwrap().to_owned();
        assert_eq!(std::iter::from_fn(|| stream.event().unwrap()).map(text_of).collect::<String>(), MASK);
    }
}

#[test]
fn a_key_is_masked_across_parts_that_are_not_text() {
    let (key, data) = (fake_key(), json!({"data": {}}));
    let sent = [json!([{"text": key[..6]}, data]), json!([data]), json!([data, {"text": key[6..]}])];
    let agent = Agent::scripted(move |request, wire| {
        wire.start_events()?;
        for parts in &sent {
            let mut event = artifact_chunk(request, "");
            event["result"]["artifactUpdate"]["artifact"]["parts"] = parts.clone();
            wire.send_event(event)?;
        }
        wire.end_events()
    });
    let guard = Setup::before(&agent).start();
    let (mut stream, mut assembled) = (guard.open(Request::stream("hello")), String::new());
    while let Some(event) = stream.event().unwrap() {
        let parts = data_of(&event)["result"]["artifactUpdate"]["artifact"]["parts"].take();
        assembled.extend(parts.as_array().unwrap().iter().map(|part| part["text"].as_str().unwrap_or_default()));
    }
    assert_eq!(assembled, MASK);
}

#[test]
fn a_file_that_says_it_is_text_is_searched_despite_a_stray_byte() {
    let file = BASE64_STANDARD.encode([b"caf\xe9: ", fake_key().as_bytes()].concat());
    let part = json!({"raw": file, "mediaType": "application/yaml"});
    let agent = Agent::answering(move |request| Response::to(request, json!({"message": {"parts": [part]}})));
    let reply = Setup::before(&agent).start().send(Request::say("hello")).json();
    let file = BASE64_STANDARD.decode(reply["result"]["message"]["parts"][0]["raw"].as_str().unwrap()).unwrap();
    assert!(file.ends_with(MASK.as_bytes()));
}
