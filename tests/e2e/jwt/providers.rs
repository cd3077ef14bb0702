//! The manual's settings for each provider, against tokens and keys in the shape that the provider documents.

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::rsa::{KeyPair, KeySize, PublicKeyComponents};
use aws_lc_rs::signature::{KeyPair as _, RSA_PKCS1_SHA256};

use super::{encode, now, signed};
use crate::harness::*;

const MANUAL: &str = include_str!("../../../docs/peers.md");

/// The entries under "Providers", with their keys in a file.
fn documented_settings() -> String {
    let block = MANUAL.split_once("### Providers").unwrap().1.split("```").nth(1).unwrap();
    let lines = block.lines().skip(1).filter(|line| !line.starts_with("jwks_") && !line.starts_with("ca_file"));
    lines.collect::<Vec<_>>().join("\n").replace("[[jwt]]", "[[jwt]]\njwks_file = 'keys.json'")
}

#[test]
fn each_providers_token_passes_with_the_documented_settings() {
    let (agent, pair) = (Agent::start(), KeyPair::generate(KeySize::Rsa2048).unwrap());
    let PublicKeyComponents::<Vec<u8>> { n, e } = pair.public_key().into();
    let jwk = |more: Value| {
        let mut key = json!({"kty": "RSA", "n": encode(&n), "e": encode(&e)});
        key.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        key
    };
    let keys = json!({"spiffe_sequence": 1, "keys": [
        jwk(json!({"kid": "plain", "use": "sig", "alg": "RS256"})),
        jwk(json!({"kid": "entra", "use": "sig", "x5t": "entra", "x5c": ["AAAA"], "issuer": "https://login.example"})),
        jwk(json!({"kid": "encrypts", "use": "enc", "alg": "RSA-OAEP"})),
        jwk(json!({"kid": "svid", "use": "jwt-svid"})),
        jwk(json!({"kid": "ca", "use": "x509-svid", "x5c": ["AAAA"]})),
    ]});
    let settings = format!("limits.wrong_tokens_per_minute = 100\n{}", documented_settings());
    let guard = Setup::before(&agent).file("keys.json", keys.to_string()).toml(settings).start();

    let kubernetes = json!({
        "iss": "https://kubernetes.default.svc.cluster.local", "aud": ["notes-agent"],
        "sub": "system:serviceaccount:shop:billing", "kubernetes.io": {"namespace": "shop"},
    });
    let cognito = json!({
        "iss": "https://cognito-idp.REGION.amazonaws.com/POOL_ID", "sub": "CLIENT_ID", "client_id": "CLIENT_ID",
        "token_use": "access", "scope": "notes/call",
    });
    let entra = json!({
        "iss": "https://login.microsoftonline.com/TENANT_ID/v2.0", "aud": "API_CLIENT_ID", "sub": "pairwise",
        "oid": "object", "roles": ["Agent.Call"], "ver": "2.0",
    });
    let keycloak = json!({
        "iss": "https://keycloak.example/realms/REALM", "aud": ["notes-agent", "account"], "sub": "uuid",
        "resource_access": {"notes-agent": {"roles": ["call"]}},
    });
    let auth0 = json!({"iss": "https://TENANT.auth0.com/", "aud": "https://notes.example", "sub": "client@clients"});
    let google = json!({
        "iss": "https://accounts.google.com", "aud": "https://notes.example", "sub": "1042",
        "email": "billing@shop.example", "email_verified": true,
    });
    let spiffe = json!({"aud": ["notes-agent"], "sub": "spiffe://example.org/billing"});
    let but = |claims: &Value, name: &str, value: Value| {
        let mut claims = claims.clone();
        claims[name] = value;
        claims.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        claims
    };
    let (invalid, untrusted) = (Err((401, "token_invalid")), Err((403, "peer_not_trusted")));
    for (name, key, mut claims, want) in [
        ("Cognito, another client", "plain", but(&cognito, "client_id", json!("other")), invalid),
        (
            "Cognito, an ID token",
            "plain",
            but(&but(&cognito, "client_id", json!(null)), "aud", json!("CLIENT_ID")),
            invalid,
        ),
        ("Entra ID, no role", "entra", but(&entra, "roles", json!(null)), untrusted),
        ("Keycloak, no role", "plain", but(&keycloak, "resource_access", json!({})), untrusted),
        ("Keycloak, a key for encryption", "encrypts", keycloak.clone(), invalid),
        ("Google, an unverified address", "plain", but(&google, "email_verified", json!(false)), untrusted),
        ("SPIFFE, another domain", "svid", but(&spiffe, "sub", json!("spiffe://example.org.test/a")), invalid),
        ("SPIFFE, another issuer", "svid", but(&spiffe, "iss", json!("https://other.example")), invalid),
        ("SPIFFE, a CA's key", "ca", spiffe.clone(), invalid),
        ("Kubernetes", "plain", kubernetes, Ok("jwt.kubernetes:system:serviceaccount:shop:billing")),
        ("Cognito", "plain", cognito, Ok("jwt.cognito:CLIENT_ID")),
        ("Entra ID", "entra", entra, Ok("jwt.entra:pairwise")),
        ("Keycloak", "plain", keycloak, Ok("jwt.keycloak:uuid")),
        ("Auth0", "plain", auth0, Ok("jwt.auth0:client@clients")),
        ("Google", "plain", google, Ok("jwt.google:billing@shop.example")),
        ("SPIFFE", "svid", spiffe, Ok("jwt.spiffe:spiffe://example.org/billing")),
    ] {
        claims["exp"] = json!(now() + 600);
        let token = signed(json!({"alg": "RS256", "typ": "JWT", "kid": key}), claims, |message| {
            let mut signature = vec![0; pair.public_modulus_len()];
            pair.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), message, &mut signature).unwrap();
            signature
        });
        let response = guard.send(Request::say("hi").token(&token));
        assert_eq!(response.refusal().map(|reason| (response.status, reason)), want.err(), "{name}");
        if let Ok(identity) = want {
            assert_eq!(agent.last().get("A2A-Guard-Peer"), Some(identity), "{name}");
        }
    }
}
