//! Tokens from an identity provider. They are signed here, without the library that the guard reads them with.

mod issuers;
mod providers;

use std::sync::Arc;

use aws_lc_rs::hmac;
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING as ES256, EcdsaKeyPair, Ed25519KeyPair, KeyPair};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use parking_lot::Mutex;

use crate::harness::*;
use crate::relay;
use crate::reload::{agent_with_endless_streams, assert_cut_off, assert_flowing};
use crate::tls::{Authority, TAKES_CERTIFICATES};

const ISSUER: &str = "https://login.example";
const FROM_FILE: &str = "[jwt]\nissuer = 'https://login.example'\naudience = 'agent'\njwks_file = 'keys.json'\n";

fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

/// Good claims with `changes` laid over them. Null removes a claim.
fn claims(changes: Value) -> Value {
    let mut claims = json!({"iss": ISSUER, "aud": "agent", "sub": "alice", "exp": now() + 3600});
    let members = claims.as_object_mut().unwrap();
    members.extend(changes.as_object().unwrap().clone());
    members.retain(|_, value| !value.is_null());
    claims
}

fn signed(header: Value, claims: Value, sign: impl Fn(&[u8]) -> Vec<u8>) -> String {
    let message = format!("{}.{}", encode(header.to_string()), encode(claims.to_string()));
    format!("{message}.{}", encode(sign(message.as_bytes())))
}

struct Key(&'static str, EcdsaKeyPair);

impl Key {
    fn new(id: &'static str) -> Self {
        let document = EcdsaKeyPair::generate_pkcs8(&ES256, &SystemRandom::new()).unwrap();
        Self(id, EcdsaKeyPair::from_pkcs8(&ES256, document.as_ref()).unwrap())
    }

    fn jwk(&self) -> Value {
        let (x, y) = self.1.public_key().as_ref()[1..].split_at(32);
        json!({"kty": "EC", "crv": "P-256", "kid": self.0, "x": encode(x), "y": encode(y)})
    }

    fn sign(&self, header: Value, changes: Value) -> String {
        signed(header, claims(changes), |message| self.1.sign(&SystemRandom::new(), message).unwrap().as_ref().into())
    }

    fn token(&self, changes: Value) -> String {
        self.sign(json!({"alg": "ES256", "kid": self.0}), changes)
    }
}

fn jwks(keys: &[&Key]) -> String {
    json!({"keys": keys.iter().map(|key| key.jwk()).collect::<Vec<_>>()}).to_string()
}

fn with_key_file(agent: &Agent, key: &Key, more: &str) -> Setup {
    Setup::before(agent).file("keys.json", jwks(&[key])).toml(FROM_FILE.to_owned() + more)
}

#[test]
fn only_a_token_that_the_provider_signed_for_this_agent_passes() {
    let (agent, key) = (Agent::start(), Key::new("one"));
    let secret = [7; 32];
    let keys = json!({"keys": [key.jwk(), {"kty": "oct", "kid": "shared", "k": encode(secret)}, {"kty": "future"}]});
    let setup = with_key_file(&agent, &key, "[limits]\nwrong_tokens_per_minute = 100");
    let guard = setup.file("keys.json", format!("\u{feff}{keys}\r\n")).start();
    let hs256 = |id: &str, secret: &[u8]| {
        let key = hmac::Key::new(hmac::HMAC_SHA256, secret);
        signed(json!({"alg": "HS256", "kid": id}), claims(json!({})), |text| hmac::sign(&key, text).as_ref().into())
    };
    let invalid = Some("token_invalid");
    for (name, token, want) in [
        ("good", key.token(json!({})), None),
        ("no key id", key.sign(json!({"alg": "ES256"}), json!({})), None),
        ("one of several audiences", key.token(json!({"aud": ["other", "agent"]})), None),
        ("a fraction of a second", key.token(json!({"exp": now() as f64 + 600.5})), None),
        ("a clock that is a little ahead", key.token(json!({"nbf": now() + 20})), None),
        ("expired", key.token(json!({"exp": now() - 60})), Some("token_expired")),
        ("no expiry", key.token(json!({"exp": null})), invalid),
        ("an expiry past all calendars", key.token(json!({"exp": 1e300})), invalid),
        ("not yet valid", key.token(json!({"nbf": now() + 600})), invalid),
        ("another audience", key.token(json!({"aud": "other"})), invalid),
        ("an empty list of audiences", key.token(json!({"aud": []})), invalid),
        ("no audience", key.token(json!({"aud": null})), invalid),
        ("another issuer", key.token(json!({"iss": "https://login.example.test"})), invalid),
        ("no issuer", key.token(json!({"iss": null})), invalid),
        ("no issuer, and a subject under it", key.token(json!({"iss": null, "sub": format!("{ISSUER}/a")})), invalid),
        ("bound to a key", key.token(json!({"cnf": {"jkt": "thumbprint"}})), invalid),
        ("bound to a certificate", key.token(json!({"cnf": {"x5t#S256": "thumbprint"}})), invalid),
        ("no subject", key.token(json!({"sub": null})), invalid),
        ("a line break in the subject", key.token(json!({"sub": "alice\r\nX: y"})), invalid),
        ("the wildcard as the subject", key.token(json!({"sub": "*"})), invalid),
        ("another key with this id", Key::new("one").token(json!({})), invalid),
        ("a critical extension", key.sign(json!({"alg": "ES256", "crit": ["x"], "x": 1}), json!({})), invalid),
        ("alg none", signed(json!({"alg": "none"}), claims(json!({})), |_| Vec::new()), invalid),
        ("HS256 under the public key", hs256("one", key.1.public_key().as_ref()), invalid),
        ("HS256 under a secret in the set", hs256("shared", &secret), invalid),
    ] {
        // The second answer comes from the remembered signature.
        for _ in 0..2 {
            assert_eq!(guard.send(Request::say("hi").token(&token)).refusal(), want, "{name}");
        }
        assert!(!guard.log().contains(&token), "{name}");
    }
    assert_eq!((agent.last().get("A2A-Guard-Peer"), agent.last().get("Authorization")), (Some("jwt:alice"), None));
}

#[test]
fn an_ed25519_key_goes_by_either_name() {
    let (agent, pair) = (Agent::start(), Ed25519KeyPair::generate().unwrap());
    let key = |name| json!({"kty": "OKP", "crv": "Ed25519", "kid": name, "alg": name, "x": encode(pair.public_key())});
    let keys = json!({"keys": [key("EdDSA"), key("Ed25519")]}).to_string();
    let guard = Setup::before(&agent).file("keys.json", keys).toml(FROM_FILE).start();
    for (id, algorithm, want) in [
        ("EdDSA", "EdDSA", 200),
        ("EdDSA", "Ed25519", 200),
        ("Ed25519", "EdDSA", 200),
        ("Ed25519", "Ed25519", 200),
        ("Ed25519", "Ed448", 401),
        ("Ed25519", "ES256", 401),
    ] {
        let header = json!({"alg": algorithm, "kid": id});
        let token = signed(header, claims(json!({})), |message| pair.sign(message).as_ref().into());
        assert_eq!(guard.send(Request::say("hi").token(&token)).status, want, "{algorithm} under the key {id}");
    }
}

#[test]
fn a_token_that_is_bound_to_a_certificate_passes_only_with_it() {
    let (agent, key, ca) = (Agent::start(), Key::new("one"), Authority::new());
    let setup = with_key_file(&agent, &key, TAKES_CERTIFICATES).file("clients.pem", ca.pem());
    ca.issue(&["localhost"]).install(&setup);
    let (guard, own, other) = (setup.start(), ca.issue(&["bot.example"]), ca.issue(&["bot.example"]));
    let thumbprint = encode(hex::decode(sha256(&own.parts().0[0])).unwrap());
    for (name, binding, leaf, want) in [
        ("its certificate", json!({"x5t#S256": thumbprint}), Some(&own), 200),
        ("another with the same name", json!({"x5t#S256": thumbprint}), Some(&other), 401),
        ("none", json!({"x5t#S256": thumbprint}), None, 401),
        ("a key as well", json!({"x5t#S256": thumbprint, "jkt": "key"}), Some(&own), 401),
    ] {
        let request = Request::say("hi").token(&key.token(json!({"cnf": binding})));
        // The second answer comes from the remembered signature.
        for _ in 0..2 {
            assert_eq!(ca.dial(guard.address, leaf).send(&request).status, want, "{name}");
        }
    }
}

#[test]
fn a_checked_jwt_can_be_passed_on() {
    let (agent, key) = (Agent::start(), Key::new("one"));
    let guard = with_key_file(&agent, &key, "[auth]\ntoken_header = 'X-Token'\n[agent]\nforward_token = true").start();
    let token = key.token(json!({}));
    guard.send(Request::say("hi").header("X-Token", &token)).assert_served();
    assert_eq!(agent.last().get("Authorization"), Some(&*format!("Bearer {token}")));
    assert_eq!(agent.last().get("X-Token"), None);
}

#[test]
fn a_remembered_token_still_expires() {
    let (agent, key) = (Agent::start(), Key::new("one"));
    let guard = with_key_file(&agent, &key, "leeway_seconds = 0\n[limits]\ncalls_per_minute = 100000").start();
    let token = key.token(json!({"exp": now() + 3}));
    wait_until("the expiry", || guard.send(Request::say("hi").token(&token)).refusal() == Some("token_expired"));
}

#[test]
fn a_subject_is_never_the_peer_of_that_name() {
    let (agent, key) = (Agent::start(), Key::new("one"));
    let trust = "[auth]\ntrusted_peers = ['alice', 'jwt:bob']\n";
    let guard = with_key_file(&agent, &key, trust).peers(&["alice"]).start();
    let task = guard.send(Request::say("hi").by("alice")).task_id();
    let of = |subject: &str| key.token(json!({"sub": subject}));
    guard.send(Request::say("hi").token(&of("alice"))).assert_refused(403, "peer_not_trusted");
    let of_bob = guard.send(Request::say("hi").token(&of("bob"))).task_id();

    guard.reload_with(&format!("{FROM_FILE}{trust}[peers.'jwt:*']\ntrusted = true\ncalls_per_minute = 3"));
    let get = |task: &str, subject| guard.send(Request::get_task(task).token(&of(subject)));
    for task in [&task, &of_bob, "unrecorded"] {
        assert_eq!(get(task, "alice").refusal(), Some("task_not_found"));
    }
    get(&task, "alice").assert_refused(429, "rate_limited");
    get(&of_bob, "bob").assert_served();
    assert!(!guard.scrape().contains("jwt:bob"));
    assert!(guard.metric(r#"a2a_guard_requests_total{peer="jwt:*"}"#) >= 6.0);
}

#[test]
fn scopes_and_the_identity_claim_are_the_operators_choice() {
    let (agent, key) = (Agent::start(), Key::new("one"));
    let guard = with_key_file(&agent, &key, "identity_claim = 'azp'\nrequired_scopes = ['call', 'read']").start();
    for (scopes, want) in [
        (json!({"azp": "bot", "scope": "read other call"}), None),
        (json!({"azp": "bot", "scp": ["call", "read"]}), None),
        (json!({"azp": "bot", "scope": "call reader"}), Some("peer_not_trusted")),
        (json!({"scope": "call read"}), Some("token_invalid")),
    ] {
        assert_eq!(guard.send(Request::say("hi").token(&key.token(scopes.clone()))).refusal(), want, "{scopes}");
    }
    assert_eq!(agent.last().get("A2A-Guard-Peer"), Some("jwt:bot"));
}

#[test]
fn a_reload_ends_a_stream_only_if_its_key_is_gone() {
    let (agent, key) = (agent_with_endless_streams(), Key::new("one"));
    let guard = with_key_file(&agent, &key, "leeway_seconds = 600").start();
    let mut stream = guard.open(Request::stream("go").token(&key.token(json!({"exp": now() - 60}))));
    guard.reload_with(FROM_FILE);
    assert_flowing(&mut stream);
    guard.setup.write("keys.json", jwks(&[]));
    guard.reload();
    assert_cut_off(&mut stream);
}

/// Serves its configuration, and `keys` unless that is `None`.
struct Provider {
    server: Agent,
    keys: Arc<Mutex<Option<String>>>,
    ca: Authority,
}

impl Provider {
    fn start(keys: Option<String>) -> Self {
        let (keys, ca) = (Arc::new(Mutex::new(keys)), Authority::new());
        let served = keys.clone();
        let server = ca.issue(&["127.0.0.1"]).serve(move |request, wire| {
            let issuer = format!("https://{}", request.get("Host").unwrap());
            wire.reply(match (&*request.target, &*served.lock()) {
                ("/.well-known/openid-configuration", _) => {
                    Response::ok(json!({"issuer": issuer, "jwks_uri": format!("{issuer}/keys?v=1")}))
                }
                // As Kubernetes does.
                _ if !request.get("Accept").unwrap().contains("application/jwk-set+json") => {
                    Response::new(406, "text/plain", "")
                }
                ("/keys?v=1", Some(keys)) => Response::ok(keys),
                _ => Response::new(503, "text/plain", "down"),
            })
        });
        Self { server, keys, ca }
    }

    fn guard(&self, agent: &Agent, more: &str) -> Guard {
        let settings = format!("[jwt]\nissuer = '{}'\naudience = 'agent'\nca_file = 'ca.pem'\n{more}", self.server.url);
        Setup::before(agent).file("ca.pem", self.ca.pem()).toml(settings).start()
    }

    fn call(&self, guard: &Guard, key: &Key) -> u16 {
        guard.send(Request::say("hi").token(&key.token(json!({"iss": self.server.url})))).status
    }

    fn fetches(&self) -> usize {
        self.server.seen().iter().filter(|request| request.target.starts_with("/keys")).count()
    }
}

#[test]
fn keys_are_discovered_and_an_unknown_key_id_causes_one_fetch() {
    let (agent, old, new) = (Agent::start(), Key::new("old"), Key::new("new"));
    let provider = Provider::start(Some(jwks(&[&old])));
    let guard = provider.guard(&agent, "");
    assert_eq!((provider.call(&guard, &old), provider.fetches()), (200, 1));

    *provider.keys.lock() = Some(jwks(&[&new]));
    assert_eq!(provider.call(&guard, &new), 200);
    for key in [&old, &Key::new("a"), &Key::new("b")] {
        assert_eq!(provider.call(&guard, key), 401);
    }
    assert_eq!(provider.fetches(), 2);

    let schemes = &guard.send(Request::card()).json()["securitySchemes"];
    assert_eq!(schemes["bearerAuth"]["httpAuthSecurityScheme"], json!({"scheme": "bearer", "bearerFormat": "JWT"}));
    let url = format!("{}/.well-known/openid-configuration", provider.server.url);
    assert_eq!(schemes["openIdConnect"]["openIdConnectSecurityScheme"]["openIdConnectUrl"], url);
}

#[test]
fn an_outage_keeps_the_keys_and_the_guard_recovers() {
    const FAILURES: &str = "a2a_guard_jwks_fetch_failures_total";
    let (agent, key, provider) = (Agent::start(), Key::new("one"), Provider::start(None));
    let guard = provider.guard(&agent, &format!("refresh_seconds = 1\njwks_url = '{}/keys?v=1'", provider.server.url));
    let readiness = || Wire::to(guard.metrics_address).send(&Request::fetch("/readyz")).status;
    // More than the limit on wrong tokens, which these are not.
    for _ in 0..12 {
        assert_eq!((provider.call(&guard, &key), readiness()), (503, 503));
    }
    let early = guard.send(Request::say("hi").token(&key.token(json!({"iss": provider.server.url}))));
    early.assert_refused(503, "keys_unavailable");
    assert_eq!((early.get("Retry-After"), early.get("WWW-Authenticate")), (Some("5"), None));
    guard.wait_for_log("answered 503");

    *provider.keys.lock() = Some(jwks(&[&key]));
    wait_until("the keys", || readiness() == 200);
    *provider.keys.lock() = Some("<html>".into());
    let failures = guard.metric(FAILURES);
    wait_until("a failed fetch", || guard.metric(FAILURES) > failures);
    guard.reload();
    assert_eq!(provider.call(&guard, &key), 200);

    *provider.keys.lock() = Some(jwks(&[]));
    wait_until("the withdrawal", || provider.call(&guard, &key) != 200);
}

#[test]
fn settings_that_cannot_be_safe_are_errors() {
    for (settings, says) in [
        ("issuer = 'https://login.example'", "`audience`"),
        ("issuer = 'https://login.example'\naudience = ' '", "guard.toml:3"),
        ("issuer = 'http://login.example'\naudience = 'a'", "jwt.jwks_url"),
        ("issuer = 'i'\naudience = 'a'\njwks_url = 'http://login.example/keys'", "https"),
        ("issuer = 'https://login.example'\naudience = []", "guard.toml:3: audience: the list is empty"),
        ("issuer = 'i'\naudience = 'a'\nrequired_claims.roles = []", "give each claim a value"),
        ("issuer = 'i'\naudience = 'a'\nname = 'a:b'", "guard.toml:4: name: write 1 to 64 letters"),
        ("issuer = 'i'\naudience = 'a'\naudience_clam = 'b'", "Did you mean `audience_claim`?"),
        ("issuer = 'i'\naudience = 'a'\njwks_file = 'missing.json'", "missing.json"),
        ("issuer = 'i'\naudience = 'a'\njwks_file = 'secret.json'", "no key can be used"),
    ] {
        let setup = Setup::new().file("secret.json", r#"{"keys": [{"kty": "oct", "k": "AAAA"}]}"#);
        setup.toml(format!("[jwt]\n{settings}")).run(&["validate"]).assert_exit(2).assert_says(says);
    }
}

#[test]
fn an_identitys_own_entry_keeps_the_limits_of_its_kind() {
    let (agent, key) = (Agent::start(), Key::new("one"));
    let peers = "[peers]\n'jwt:*'.operations = ['get_task']\n'jwt:bob'.calls_per_minute = 5\n\
                 'jwt:eve'.operations = ['send_message']";
    let guard = with_key_file(&agent, &key, peers).start();
    let send = |name| guard.send(Request::say("hi").token(&key.token(json!({"sub": name})))).status;
    assert_eq!(["ann", "bob", "eve"].map(send), [403, 403, 200]);
    assert!(!guard.log().contains("nobody is let in"));
}

#[test]
fn the_relay_delivers_for_a_token_until_its_key_is_gone() {
    let (agent, webhook, key) = (Agent::start(), Agent::answering(|_| Response::ok("{}")), Key::new("one"));
    let guard = with_key_file(&agent, &key, "").toml(relay::settings(&webhook, FROM_FILE)).start();
    guard.send(relay::say_with_webhook(&webhook).token(&key.token(json!({})))).assert_served();
    relay::assert_delivers_until(guard, &agent, &webhook, "keys.json", jwks(&[&Key::new("two")]));
}
