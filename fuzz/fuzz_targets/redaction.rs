//! A text comes out the same whole, in chunks and as artifact events, and never shows a listed secret.

#![no_main]

use std::sync::{Arc, LazyLock};

use a2a_guard::a2a::json::Document;
use a2a_guard::a2a::sse::Event;
use a2a_guard::config::Secret;
use a2a_guard::rewrite::mask::Masker;
use a2a_guard::rewrite::mask_stream::StreamMasker;
use a2a_guard::rewrite::redact::{Redactor, Scanner, Tally, Urgency, apply};
use a2a_guard_fuzz::input::{CUT, spell};
use serde_json::{Value, json};

/// A match that is still undecided after 16 KiB is given up in a stream.
const LONGEST_TEXT: usize = 8 << 10;
const TOKEN: &str = "pëer-token-pëer";
const OWN_RULES: &str = r#"
    secrets = ["pëer and more", "pin7"]
    rules = [{ id = "ticket", pattern = '\bTCK-\d{4,}\b' }, { id = "code", pattern = 'code=(?<secret>é+);' }]
"#;
#[rustfmt::skip]
const WORDS: &[&str] = &[
    "pëer", "-token-", " and more", "pin7", "TCK-", "code=", "é", "密", "🙂", "1234", "Zq3xK8mW", "ABCDEFGH23456789",
    "Zq3xK8mW1vZq3xK8mW1vZq3x", "a2ag_", "sk-", "ant-", "proj-", "ghp_", "github_pat_", "glpat-", "AKIA", "AIza",
    "secret_access_key", "ya29.", "xoxb-", "hooks.slack.com/services/", "sk_live_", "whsec_", "hf_", "npm_", "pypi-AgE",
    "eyJ", ".ey", "-----BEGIN ", "-----END ", "PRIVATE KEY-----", "://", "Authorization: ", "Bearer ", r"\n", "%3D",
    "gsk_", "PASSWORD=", "api_key", "https://a/?", "&sig=", "cookie: ", "--token ", "value", "Calling a tool",
];

static REDACTOR: LazyLock<Arc<Redactor>> =
    LazyLock::new(|| Redactor::new(&toml::from_str(OWN_RULES).unwrap(), &[Secret::new(TOKEN)]).unwrap().into());

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let chunk = |bytes| String::from_utf8_lossy(&spell(bytes, WORDS)).into_owned();
    let chunks: Vec<String> = data.split(|&byte| byte == CUT).map(chunk).collect();
    let text = chunks.concat();
    if text.len() > LONGEST_TEXT {
        return;
    }
    let (mut whole_tally, mut tally) = (Tally::default(), Tally::default());
    let whole = REDACTOR.redact(&text, &mut whole_tally);
    assert!(!whole.contains(TOKEN), "{whole}");
    assert!(whole == text || whole_tally.iter().next().is_some());

    let mut scanner = Scanner::default();
    chunks.iter().for_each(|chunk| scanner.push(&REDACTOR, chunk));
    scanner.hurry(&REDACTOR, Urgency::Ended);
    assert_eq!(apply(&text, scanner.masks(), &mut tally), whole, "{chunks:?}");
    assert!(tally.iter().eq(whole_tally.iter()), "{chunks:?}");

    // A run of empty events counts as a pause.
    let chunks: Vec<_> = chunks.into_iter().filter(|chunk| !chunk.is_empty()).collect();
    assert_eq!(as_events(&chunks, "artifact", false), whole, "{chunks:?}");
    for (holder, waits) in [("artifact", true), ("status/message", false), ("status/message", true)] {
        assert!(!as_events(&chunks, holder, waits).contains(TOKEN), "{chunks:?}");
    }
    assert!(!as_parts(&chunks).contains(TOKEN), "{chunks:?}");
});

fn joined_parts(json: &str, holder: &str) -> String {
    let tree: Value = serde_json::from_str(json).unwrap();
    let parts = tree.pointer(holder).unwrap()["parts"].as_array().unwrap();
    parts.iter().map(|part| part["text"].as_str().unwrap()).collect()
}

/// What a client assembles from one event to a chunk. With `waits`, the agent goes quiet after each.
fn as_events(chunks: &[String], holder: &str, waits: bool) -> String {
    let mut masker = StreamMasker::new(REDACTOR.clone());
    for chunk in chunks {
        let text = json!({"parts": [{"text": chunk}]});
        let event = match holder {
            "artifact" => json!({"append": true, "artifact": text}),
            _ => json!({"taskId": "t", "status": {"state": "working", "message": text}}),
        };
        let block = format!("data: {event}\n\n");
        let event = Event::read(&block);
        masker.push(&block.clone().into(), &event, Some(&Document::parse(event.data.as_bytes(), 8).unwrap()));
        if waits {
            masker.wait_is_over();
        }
    }
    masker.finish();
    let sent = String::from_utf8(masker.take_ready()).unwrap();
    assert_eq!(sent.split_terminator("\n\n").count(), chunks.len());
    sent.split_terminator("\n\n").map(|block| joined_parts(&Event::read(block).data, &format!("/{holder}"))).collect()
}

/// What a client joins from a message with one part to a chunk.
fn as_parts(chunks: &[String]) -> String {
    let parts: Vec<Value> = chunks.iter().map(|chunk| json!({"text": chunk})).collect();
    let reply = json!({"message": {"parts": parts}}).to_string();
    let masked = Masker::new(REDACTOR.clone()).reply(&Document::parse(reply.as_bytes(), 8).unwrap());
    joined_parts(&masked.unwrap_or(reply), "/message")
}
