//! A text comes out the same whole, in chunks and as artifact events, and never shows a listed secret.

#![no_main]

use std::sync::{Arc, LazyLock};

use a2a_guard::a2a::json::Document;
use a2a_guard::config::Secret;
use a2a_guard::rewrite::mask::Masker;
use a2a_guard::rewrite::redact::{Holdback, Redactor, Tally};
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

    let mut holdback = Holdback::default();
    let streamed: String = chunks.iter().map(|chunk| holdback.push(&REDACTOR, chunk, &mut tally)).collect();
    assert_eq!(streamed + &holdback.finish(&REDACTOR, &mut tally), whole, "{chunks:?}");
    assert!(tally.iter().eq(whole_tally.iter()), "{chunks:?}");

    assert_eq!(as_events(&chunks), whole, "{chunks:?}");
    assert!(!as_parts(&chunks).contains(TOKEN), "{chunks:?}");
});

fn joined_parts(json: &str, holder: &str) -> String {
    let tree: Value = serde_json::from_str(json).unwrap();
    let parts = tree.pointer(holder).unwrap()["parts"].as_array().unwrap();
    parts.iter().map(|part| part["text"].as_str().unwrap()).collect()
}

/// What a client assembles from one appended artifact update to a chunk.
fn as_events(chunks: &[String]) -> String {
    let mut sent = Vec::new();
    let mut masker = Masker::new(REDACTOR.clone());
    for (index, chunk) in chunks.iter().enumerate() {
        let artifact = json!({"artifactId": "a", "parts": [{"text": chunk}]});
        let event = json!({"artifactUpdate": {"append": index > 0, "artifact": artifact}}).to_string();
        let masked = masker.event(&Document::parse(event.as_bytes(), 8).unwrap());
        sent.extend(masker.take_released());
        sent.push(masked.unwrap_or(event));
    }
    masker.release_all();
    sent.extend(masker.take_released());
    sent.iter().map(|event| joined_parts(event, "/artifactUpdate/artifact")).collect()
}

/// What a client joins from a message with one part to a chunk.
fn as_parts(chunks: &[String]) -> String {
    let parts: Vec<Value> = chunks.iter().map(|chunk| json!({"text": chunk})).collect();
    let reply = json!({"message": {"parts": parts}}).to_string();
    let masked = Masker::new(REDACTOR.clone()).reply(&Document::parse(reply.as_bytes(), 8).unwrap());
    joined_parts(&masked.unwrap_or(reply), "/message")
}
