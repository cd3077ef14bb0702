//! A rewritten card is JSON, leads only to the guard, asks for its token, and needs no second rewrite.

#![no_main]

use std::collections::HashSet;
use std::sync::LazyLock;

use a2a_guard::a2a::json::Document;
use a2a_guard::config::Config;
use a2a_guard::rewrite::card::{CardOptions, rewrite};
use a2a_guard::rewrite::links::Links;
use a2a_guard_fuzz::config_with;
use a2a_guard_fuzz::input::JsonMaker;
use serde_json::Value;
use url::Url;

const GUARD: &str = "https://guard.example/outer";
#[rustfmt::skip]
const KEYS: &[&str] = &[
    "url", r"\u0075rl", "preferredTransport", "supportedInterfaces", "supported_interfaces", "additionalInterfaces",
    "protocolBinding", "transport", "documentationUrl", "signatures", "capabilities", "pushNotifications", "skills",
    "securitySchemes", "security", "securityRequirements", "schemes", "bearerAuth", "key", "httpAuthSecurityScheme",
    "apiKeySecurityScheme", "scheme", "type", "name", "BearerAuth",
];
#[rustfmt::skip]
const STRINGS: &[&str] = &[
    "http://127.0.0.1:10080", r"HTTP:\/\/localhost:10080\/rpc?a#b", "http://[::]:10080//x", "https://other.example/",
    "127.0.0.1:50051", "/rpc", "", GUARD, "https://guard.example/outer.other", "http://u:p@box:10080/\\\"", "GRPC",
    "JSONRPC", "http+json", "bearer", "apiKey", "Authorization",
];

static CONFIGS: LazyLock<[Config; 2]> =
    LazyLock::new(|| [config_with(&[]), config_with(&[("A2A_BEARER_TOKEN", &"fuzz".repeat(10))])]);

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut maker = JsonMaker { bytes: data.iter(), keys: KEYS, strings: STRINGS };
    let (config, is_wrapped) = (&CONFIGS[maker.pick(&[0, 1])], maker.pick(&[false, true]));
    let card = maker.object(5);
    let reply = if is_wrapped { format!(r#"{{"id":1,"result":{card}}}"#) } else { card };
    let rewritten = |reply: &str| {
        let links = Links::new(GUARD.into(), &config.settings.upstream);
        rewrite(reply.as_bytes(), CardOptions::default(), links, config).map(|card| card.text)
    };
    let card_in = |reply: &str| {
        let mut tree: Value = serde_json::from_str(reply).unwrap();
        if is_wrapped { tree["result"].take() } else { tree }
    };
    let changed = rewritten(&reply);
    let served = changed.as_ref().unwrap_or(&reply);
    let card = card_in(served);

    // The card is the operator's own. One that gives a field twice has no single meaning to keep.
    if Document::parse(reply.as_bytes(), 64).unwrap().repeats_a_key() || spells_a_field_twice(&card_in(&reply)) {
        return;
    }
    check_interfaces(&card, served);
    assert!(changed.is_none() || card.get("signatures").is_none(), "{served}");
    if config.credentials.token_mode {
        check_requirements(&card, served);
        assert_ne!(card["capabilities"]["pushNotifications"], true, "{served}");
    }
    // A card with no interface that the guard carries is left with an empty URL.
    if card["url"] != "" {
        assert_eq!(rewritten(served), None, "{reply} became {served}");
    }
});

fn spells_a_field_twice(card: &Value) -> bool {
    let mut seen = HashSet::new();
    let field = |key: &str| key.split('\0').next().unwrap().replace('_', "").to_lowercase();
    !card.as_object().unwrap().keys().all(|key| seen.insert(field(key)))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn check_interfaces(card: &Value, served: &str) {
    let lists = [
        ("supportedInterfaces", "protocolBinding"),
        ("supported_interfaces", "protocolBinding"),
        ("additionalInterfaces", "transport"),
    ];
    let listed = lists.into_iter().flat_map(|(list, binding)| items(&card[list]).map(move |entry| (entry, binding)));
    for (interface, binding) in listed.chain([(card, "preferredTransport")]) {
        assert_ne!(interface[binding], "GRPC", "{served}");
        if let Some(url) = interface["url"].as_str().filter(|url| !url.is_empty()) {
            assert!(url.starts_with(GUARD), "{served}");
            assert_eq!(Url::parse(url).unwrap().host_str(), Some("guard.example"), "{served}");
        }
    }
    let documentation = card["documentationUrl"].as_str().unwrap_or_default();
    assert!(!STRINGS[..3].contains(&documentation) && !documentation.contains("localhost"), "{served}");
}

fn check_requirements(card: &Value, served: &str) {
    let is_bearer = |name: &String| {
        let scheme = &card["securitySchemes"][name];
        scheme["scheme"] == "bearer" || scheme["httpAuthSecurityScheme"]["scheme"] == "bearer"
    };
    let needs_the_token = |way: &Value| way.as_object().is_some_and(|names| names.keys().any(is_bearer));
    let v1: Vec<&Value> = items(&card["securityRequirements"]).map(|way| &way["schemes"]).collect();
    // 0.3's ProtoJSON has the new shape under the old name.
    let is_proto = items(&card["security"]).any(|way| way["schemes"].is_object());
    let v03: Vec<&Value> = items(&card["security"]).map(|way| if is_proto { &way["schemes"] } else { way }).collect();
    assert!([v1, v03].iter().any(|ways| !ways.is_empty() && ways.iter().copied().all(needs_the_token)), "{served}");
}
