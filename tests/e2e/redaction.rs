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

fn status(request: &Request, state: &str, text: &str) -> Value {
    let status = json!({"state": state, "message": {"role": "ROLE_AGENT", "parts": [{"text": text}]}});
    in_binding_of(request, json!({"statusUpdate": {"taskId": "t1", "contextId": "c1", "status": status}}))
}

fn status_text(event: &str) -> String {
    data_of(event)["result"]["statusUpdate"]["status"]["message"]["parts"][0]["text"].as_str().unwrap().to_owned()
}

fn events_of(mut stream: Wire) -> Vec<String> {
    std::iter::from_fn(|| stream.event().unwrap()).collect()
}

fn pieces(text: &str) -> impl Iterator<Item = &str> {
    text.as_bytes().chunks(4).map(|piece| str::from_utf8(piece).unwrap())
}

#[test]
fn a_key_is_masked_in_each_way_of_streaming_and_no_event_is_added() {
    let text = || format!("Use {} to log in.", fake_key());
    let agent = Agent::scripted(move |request, wire| {
        wire.start_events()?;
        let mut so_far = String::new();
        for piece in pieces(&text()) {
            so_far += piece;
            wire.send_event(match &*request.said() {
                "chunks" => artifact_chunk(request, piece),
                "statuses" => status(request, "TASK_STATE_WORKING", piece),
                _ => status(request, "TASK_STATE_WORKING", &so_far),
            })?;
        }
        wire.end_events()
    });
    let guard = Setup::before(&agent).start();
    for (way, text_of) in
        [("chunks", chunk_text as fn(&str) -> String), ("statuses", status_text), ("repeats", status_text)]
    {
        let texts: Vec<_> = events_of(guard.open(Request::stream(way))).iter().map(|event| text_of(event)).collect();
        let assembled = if way == "repeats" { texts.last().unwrap().clone() } else { texts.concat() };
        assert_eq!(texts.len(), pieces(&text()).count(), "{way}");
        assert_eq!(assembled, format!("Use {MASK} to log in."), "{way}");
        assert!(!texts.concat().contains(&fake_key()[3..11]), "{way}");
    }
}

#[test]
fn a_quiet_agents_last_event_arrives_whole_and_the_rest_of_a_key_is_masked() {
    let key = fake_key();
    let rows = [
        ("Your grade is A".to_owned(), " minus.".to_owned(), "Your grade is A", " minus."),
        (format!("Use {}", &key[..3]), format!("{} now", &key[3..]), "Use sk-", "[REDACTED:openai_key] now"),
        (format!("Use {}", &key[..15]), format!("{} now", &key[15..]), "Use [REDACTED:openai_key]", " now"),
    ];
    let (gate, sent) = (Gate::default(), rows.clone());
    let turn = gate.clone();
    let agent = Agent::scripted(move |request, wire| {
        let (first, second, ..) = &sent[request.said().parse::<usize>().unwrap()];
        wire.start_events()?;
        wire.send_event(artifact_chunk(request, first))?;
        // The wait ends in the middle of a chunk's head.
        let second = chunk(format!("data: {}\n\n", artifact_chunk(request, second)).as_bytes());
        wire.write(&second[..1])?;
        turn.pass();
        wire.write(&second[1..])?;
        wire.end_events()
    });
    let guard = Setup::before(&agent).start();
    for (index, (.., first, second)) in rows.into_iter().enumerate() {
        let mut stream = guard.open(Request::stream(&index.to_string()));
        assert_eq!(chunk_text(&stream.event().unwrap().unwrap()), first);
        gate.open_once();
        assert_eq!(events_of(stream).iter().map(|event| chunk_text(event)).collect::<Vec<_>>(), [second]);
    }
}

#[test]
fn held_events_count_against_the_memory_budget() {
    let gate = Gate::default();
    let turn = gate.clone();
    let agent = Agent::scripted(move |request, wire| {
        wire.start_events()?;
        wire.send_event(artifact_chunk(request, &token_of("alice")[..20]))?;
        for _ in 0..request.said().parse().unwrap() {
            wire.send_event(status(request, "TASK_STATE_WORKING", &" ".repeat(100_000)))?;
        }
        turn.pass();
        wire.end_events()
    });
    let guard = Setup::before(&agent).peers(&["alice"]).toml("limits.buffered_bytes = 2_000_000").start();
    let stream = guard.open(Request::stream("5").by("alice"));
    wait_until("the events are charged", || guard.metric("a2a_guard_buffered_bytes") >= 500_000.0);
    gate.open_once();
    assert_eq!(events_of(stream).len(), 6);

    // Whatever ends the holding, the half of a token does not show.
    let mut stream = guard.open(Request::stream("200").by("alice"));
    assert_eq!(chunk_text(&stream.event().unwrap().unwrap()), "[REDACTED:guard_token]");
    gate.open_once();
}

#[test]
fn placeholders_links_and_pictures_stay_and_values_under_a_secrets_name_do_not() {
    let reply = |secret: &str| {
        let mut random = fastrand::Rng::with_seed(9900);
        let picture =
            BASE64_URL_SAFE.encode(std::iter::repeat_with(|| random.u8(..)).take(750_000).collect::<Vec<_>>());
        let jwt =
            [r#"{"alg":"HS256"}"#, r#"{"sub":"report"}"#, &sha256("")].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part));
        json!({"message": {"parts": [
            {"text": "postgres://app:$DB_PASSWORD@db postgres://%s:%s@%s Authorization: Bearer YOUR_ACCESS_TOKEN\n"},
            {"raw": picture}, {"data": {"picture": picture}}, {"url": format!("https://files.example/a?token={}", jwt.join("."))},
            {"text": format!("DB_PASSWORD={secret}")}, {"data": {"password": secret}},
        ]}})
    };
    let agent = Agent::answering(move |request| Response::to(request, reply(&fake_key()[3..23])));
    let is_right =
        Setup::before(&agent).start().send(Request::say("hello")).json()["result"] == reply("[REDACTED:named_secret]");
    // `assert_eq!` would print megabytes.
    assert!(is_right);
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
        assert_eq!((&*texts[0], &*texts.concat()), ("It starts with sk-", "It starts with sk-"), "{ending}");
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
            "too large" => Response::ok(" ".repeat((64 << 20) + 1)),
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
