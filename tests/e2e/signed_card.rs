//! The guard's keys and their route. tests/real/test_signed_cards.py has the SDKs verify the signatures.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use rcgen::KeyPair;

use crate::harness::*;

const KEYS: &str = "/.well-known/jwks.json";
const SIGNING: &str = "public_url = 'https://agent.example/notes'\ncard.signing_key = 'card.pem'\n";

fn header(card: &Response) -> Value {
    let protected = card.json()["signatures"][0]["protected"].as_str().unwrap().to_owned();
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(protected).unwrap()).unwrap()
}

fn published(guard: &Guard) -> Vec<Value> {
    let set = guard.send(Request::fetch(&format!("/notes{KEYS}"))).assert_served().json();
    assert!(set["keys"].as_array().unwrap().iter().all(|key| key.get("d").is_none()));
    set["keys"].as_array().unwrap().iter().map(|key| key["kid"].clone()).collect()
}

#[test]
fn a_reload_changes_the_key_and_the_older_one_can_stay() {
    let (agent, first) = (Agent::start(), KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap());
    let guard = Setup::before(&agent).file("card.pem", first.serialize_pem()).toml(SIGNING).start();
    let card = guard.send(Request::card());
    let [old] = &published(&guard)[..] else { panic!("one key is published") };
    let jku = format!("https://agent.example/notes{KEYS}");
    assert_eq!(header(&card), json!({"alg": "ES256", "typ": "JOSE", "kid": old, "jku": jku}));
    let again = || guard.send(Request::card().header("If-None-Match", card.get("ETag").unwrap()));
    assert_eq!(again().status, 304);

    guard.setup.write("card.pem", KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384).unwrap().serialize_pem());
    let untidy = format!("\u{feff}\r\n{}", first.public_key_pem().replace('\n', " \r\n"));
    for old_file in [first.serialize_pem(), untidy] {
        guard.setup.write("old.pem", old_file);
        assert_eq!(guard.reload_with(&format!("{SIGNING}card.old_keys = ['old.pem']"))["message"], "reloaded");
        let new = header(again().assert_served());
        assert_eq!((published(&guard), &new["alg"]), (vec![new["kid"].clone(), old.clone()], &json!("ES384")));
    }
    guard.reload_with(SIGNING);
    assert!(!published(&guard).contains(old));
    assert!(agent.seen().iter().all(|request| !request.target.contains("jwks")));
}

#[test]
fn the_keys_are_public_even_where_the_card_is_not() {
    let agent = Agent::start();
    let setup = Setup::before(&agent).peers(&["alice"]).file("card.pem", KeyPair::generate().unwrap().serialize_pem());
    let guard = setup.toml(format!("{SIGNING}auth.public_card = false")).start();
    guard.send(Request::card()).assert_refused(401, "token_missing");
    let keys = guard.send(Request::fetch(KEYS));
    assert_eq!(guard.audit_record(keys.assert_served())["verdict"], "answered");
    assert_eq!(header(&guard.send(Request::card().by("alice")))["kid"], keys.json()["keys"][0]["kid"]);
    guard.reload_with("");
    guard.send(Request::fetch(KEYS).by("alice")).assert_refused(404, "route_unknown");
}

#[test]
fn settings_that_cannot_sign_say_what_to_change() {
    let good = KeyPair::generate().unwrap();
    let other_kind = KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap().serialize_pem();
    for (settings, key, says) in [
        ("card.signing_key = 'card.pem'", good.serialize_pem(), "Set public_url"),
        (SIGNING, other_kind, "no P-256 or P-384 key"),
        (SIGNING, good.public_key_pem(), "no private key"),
    ] {
        let output = Setup::new().file("card.pem", &key).toml(settings).run(&["validate"]);
        assert!(output.assert_says(says).code != Some(0) && !output.says(key.lines().nth(1).unwrap()), "{says}");
    }
}
