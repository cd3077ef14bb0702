//! TLS toward callers and toward the agent, and client certificates.

use std::net::SocketAddr;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, SanType, date_time_ymd};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio_rustls::rustls::{
    ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection, StreamOwned,
};

use crate::harness::*;
use crate::relay;

fn crypto() -> Arc<tokio_rustls::rustls::crypto::CryptoProvider> {
    Arc::new(tokio_rustls::rustls::crypto::aws_lc_rs::default_provider())
}
use crate::reload::{agent_with_endless_streams, assert_cut_off, assert_flowing};

pub const SERVES_TLS: &str = "[tls]\ncertificate = 'guard.pem'\nkey = 'guard.key'\n";
pub const TAKES_CERTIFICATES: &str = "[tls]\ncertificate = 'guard.pem'\nkey = 'guard.key'\nclient_ca = 'clients.pem'\n";

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

#[derive(Clone)]
pub struct Leaf {
    certificate: String,
    key: String,
}

impl Authority {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, format!("CA {}", fastrand::u64(..)));
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    pub fn issue(&self, names: &[&str]) -> Leaf {
        self.issue_until(names, 2100)
    }

    fn issue_until(&self, names: &[&str], year: i32) -> Leaf {
        let mut params = CertificateParams::default();
        params.not_after = date_time_ymd(year, 1, 1);
        params.subject_alt_names.extend(names.iter().map(|&name| match name.parse() {
            Ok(address) => SanType::IpAddress(address),
            _ if name.contains("://") => SanType::URI(name.try_into().unwrap()),
            _ if name.contains('@') => SanType::Rfc822Name(name.try_into().unwrap()),
            _ => SanType::DnsName(name.try_into().unwrap()),
        }));
        let key = KeyPair::generate().unwrap();
        Leaf { certificate: params.signed_by(&key, &self.0).unwrap().pem(), key: key.serialize_pem() }
    }

    pub fn dial(&self, address: SocketAddr, client: Option<&Leaf>) -> Wire {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        let mut config = ClientConfig::builder_with_provider(crypto())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        if let Some(leaf) = client {
            // Unlike the builder, this takes a key that is not the certificate's.
            let (chain, key) = leaf.parts();
            let key = config.crypto_provider().key_provider.load_private_key(key).unwrap();
            config.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain, key)));
        }
        let connection = ClientConnection::new(config.into(), "localhost".try_into().unwrap()).unwrap();
        Wire::over(StreamOwned::new(connection, dial(address).unwrap()))
    }
}

impl Leaf {
    pub fn parts(&self) -> (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) {
        let certificate = CertificateDer::from_pem_slice(self.certificate.as_bytes()).unwrap();
        (vec![certificate], PrivateKeyDer::from_pem_slice(self.key.as_bytes()).unwrap())
    }

    pub fn install(&self, setup: &Setup) {
        setup.write("guard.pem", &self.certificate);
        setup.write("guard.key", &self.key);
    }

    pub fn serve(&self, script: impl Script) -> Agent {
        let (chain, key) = self.parts();
        let config = Arc::new(
            ServerConfig::builder_with_provider(crypto())
                .with_safe_default_protocol_versions()
                .unwrap()
                .with_no_client_auth()
                .with_single_cert(chain, key)
                .unwrap(),
        );
        let wrap = move |socket| Wire::over(StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), socket));
        let mut agent = Agent::wrapped(wrap, script);
        agent.url = format!("https://{}", agent.address());
        agent
    }
}

fn setup(agent: &Agent, ca: &Authority, settings: &str) -> Setup {
    let setup = Setup::before(agent).toml(settings).file("clients.pem", ca.pem());
    ca.issue(&["localhost"]).install(&setup);
    setup
}

#[test]
fn the_listener_serves_tls_and_tells_plain_callers_so() {
    let (agent, ca) = (Agent::start(), Authority::new());
    let guard = setup(&agent, &ca, SERVES_TLS).start();
    let mut wire = ca.dial(guard.address, None);
    wire.send(&Request::say(&"long ".repeat(100_000))).assert_served();
    assert_eq!(wire.send(&Request::card()).json()["supportedInterfaces"][0]["url"], "https://localhost/");

    let plain = guard.send(Request::say("hi"));
    assert!(plain.assert_refused(400, "malformed_request").text().contains("https://"));
    assert_eq!(agent.seen().len(), 2);
}

#[test]
fn a_handshake_that_fails_or_stalls_is_counted() {
    let (agent, ca) = (Agent::start(), Authority::new());
    let guard = setup(&agent, &ca, &format!("{SERVES_TLS}[limits]\nhead_seconds = 3")).start();
    let mut stalled = guard.connect();
    stalled.write([0x16, 3, 1]).unwrap();
    assert!(Authority::new().dial(guard.address, None).try_send(&Request::card()).is_err());
    guard.wait_for_metric(r#"a2a_guard_refusals_total{reason="malformed_request"}"#, 1.0);
    guard.wait_for_metric(r#"a2a_guard_refusals_total{reason="request_timeout"}"#, 1.0);
    assert!(stalled.is_closed());
}

#[test]
fn a_reload_picks_up_a_renewed_certificate_and_keeps_the_old_for_a_bad_one() {
    const EXPIRY: &str = "a2a_guard_tls_certificate_expiry_timestamp_seconds";
    let (agent, old, new) = (Agent::start(), Authority::new(), Authority::new());
    let guard = setup(&agent, &old, SERVES_TLS).start();
    let mut open = old.dial(guard.address, None);
    open.send(&Request::card()).assert_served();
    assert_eq!(guard.metric(EXPIRY), 4_102_444_800.0);

    let renewed = new.issue_until(&["localhost"], 2101);
    guard.setup.write("guard.pem", &renewed.certificate);
    assert!(guard.reload()["error"].as_str().unwrap().contains("tls.key"));
    old.dial(guard.address, None).send(&Request::card()).assert_served();

    renewed.install(&guard.setup);
    guard.reload();
    new.dial(guard.address, None).send(&Request::card()).assert_served();
    open.send(&Request::card()).assert_served();
    assert_eq!(guard.metric(EXPIRY), 4_133_980_800.0);
}

#[test]
fn pem_files_are_read_as_people_save_them_and_never_printed() {
    let leaf = Authority::new().issue(&["localhost"]);
    let setup = Setup::new().toml(SERVES_TLS);
    let saved = |pem: &str| format!("\u{feff}\r\n  {}", pem.replace("\r\n", "\n").replace('\n', " \r\n  "));
    Leaf { certificate: saved(&leaf.certificate), key: saved(&leaf.key) }.install(&setup);
    setup.run(&["validate"]).assert_exit(0);

    let secret = leaf.key.lines().nth(1).unwrap();
    for (certificate, key, blamed) in [
        (&*leaf.key, &*leaf.key, "tls.certificate"),
        (&leaf.certificate, &leaf.certificate, "tls.key"),
        (&leaf.certificate, &leaf.key.replace(['\r', '\n'], ""), "tls.key"),
    ] {
        Leaf { certificate: certificate.into(), key: key.into() }.install(&setup);
        assert!(!setup.run(&["validate"]).assert_exit(2).assert_says(blamed).says(secret));
    }
}

#[test]
fn a_client_certificate_is_a_credential() {
    let (agent, ca) = (Agent::start(), Authority::new());
    let guard = setup(&agent, &ca, TAKES_CERTIFICATES).peers(&["alice"]).start();
    for (leaf, want) in [
        (ca.issue(&["bot.example", "spiffe://example/bot"]), Ok("cert:spiffe://example/bot")),
        (ca.issue(&["bot@example.org", "alice"]), Ok("cert:alice")),
        (ca.issue(&["bot@example.org"]), Ok("cert:bot@example.org")),
        (ca.issue(&["Bot.Example"]), Ok("cert:bot.example")),
        (ca.issue(&["127.0.0.1"]), Err("token_invalid")),
        (ca.issue(&["*"]), Err("token_invalid")),
        (ca.issue_until(&["bot.example"], 2001), Err("token_expired")),
        (Authority::new().issue(&["bot.example"]), Err("token_invalid")),
    ] {
        let mut wire = ca.dial(guard.address, Some(&leaf));
        let response = wire.send(&Request::say("hi"));
        assert_eq!(response.refusal(), want.err());
        if let Ok(identity) = want {
            assert_eq!(agent.last().get("A2A-Guard-Peer"), Some(identity));
            wire.send(&Request::get_task(&response.task_id())).assert_served();
            let as_alice = wire.send(&Request::get_task(&response.task_id()).by("alice"));
            assert_eq!(as_alice.refusal(), Some("task_not_found"));
        }
    }
    ca.dial(guard.address, None).send(&Request::say("hi")).assert_refused(401, "token_missing");
    guard.wait_for_metric(r#"a2a_guard_requests_total{peer="cert:*"}"#, 8.0);
}

#[test]
fn a_certificate_without_its_key_proves_nothing() {
    let (agent, ca) = (Agent::start(), Authority::new());
    let guard = setup(&agent, &ca, TAKES_CERTIFICATES).start();
    let copied = Leaf { key: ca.issue(&["other.example"]).key, ..ca.issue(&["bot.example"]) };
    assert!(ca.dial(guard.address, Some(&copied)).try_send(&Request::say("hi")).is_err());
    assert!(agent.seen().is_empty());
}

#[test]
fn trust_and_a_changed_ca_reach_open_connections() {
    let (agent, ca) = (agent_with_endless_streams(), Authority::new());
    let settings = format!("{TAKES_CERTIFICATES}[auth]\ntrusted_peers = ['cert:bot.example']");
    let guard = setup(&agent, &ca, &settings).start();
    let dial = |name| ca.dial(guard.address, Some(&ca.issue(&[name])));
    dial("other.example").send(&Request::say("hi")).assert_refused(403, "peer_not_trusted");
    let (mut calls, mut stream) = (dial("bot.example"), dial("bot.example"));
    calls.send(&Request::say("hi")).assert_served();
    stream.write(Request::stream("go").bytes()).unwrap();
    stream.response_head().unwrap().assert_served();

    let next = Authority::new().pem();
    guard.setup.write("clients.pem", ca.pem() + &next);
    guard.reload();
    assert_flowing(&mut stream);
    guard.setup.write("clients.pem", next);
    guard.reload();
    assert_cut_off(&mut stream);
    calls.send(&Request::say("hi")).assert_refused(401, "token_invalid");
}

#[test]
fn the_card_offers_the_credentials_that_are_taken() {
    let (agent, ca) = (Agent::start(), Authority::new());
    let way = |name: &str| json!({"schemes": {name: {"list": []}}});
    for (peers, ways) in
        [(&[][..], json!([way("mutualTLS")])), (&["alice"], json!([way("bearerAuth"), way("mutualTLS")]))]
    {
        let guard = setup(&agent, &ca, TAKES_CERTIFICATES).peers(peers).start();
        let card = ca.dial(guard.address, None).send(&Request::card()).json();
        assert_eq!(card["securityRequirements"], ways);
        assert_eq!(card["securitySchemes"]["mutualTLS"], json!({"mtlsSecurityScheme": {}}));
    }
}

#[test]
fn an_https_agent_is_verified() {
    let ca = Authority::new();
    let by_file = |ca: &Authority| Setup::new().file("ca.pem", ca.pem()).toml("[agent]\nca_file = 'ca.pem'");
    let by_system = |ca: &Authority| Setup::new().file("ca.pem", ca.pem()).env("SSL_CERT_FILE", "ca.pem");
    for (setup, leaf, advice) in [
        (by_file(&ca), ca.issue(&["127.0.0.1"]), None),
        (by_system(&ca), ca.issue(&["127.0.0.1"]), None),
        (by_system(&Authority::new()), ca.issue(&["127.0.0.1"]), Some("CA is unknown")),
        (by_file(&ca), ca.issue(&["other.example"]), Some("another name")),
        (by_file(&ca), ca.issue_until(&["127.0.0.1"], 2001), Some("expired")),
    ] {
        let agent = leaf.serve(stock);
        let guard = setup.flag("--upstream", &agent.url).start();
        let statuses = [(); 2].map(|()| guard.send(Request::say("hi")).status);
        assert_eq!((statuses, agent.seen().len()), if advice.is_some() { ([502; 2], 0) } else { ([200; 2], 2) });
        if let Some(advice) = advice {
            assert_eq!(guard.wait_for_log(advice)["reason"], "tls");
        }
    }
}

#[test]
fn tokens_in_plain_text_get_a_warning() {
    let (agent, ca) = (Agent::start(), Authority::new());
    for (listen, settings, warns) in [
        ("0.0.0.0:0", "", true),
        ("127.0.0.1:0", "", false),
        ("0.0.0.0:0", "trusted_proxies = ['10.0.0.1']", false),
        ("0.0.0.0:0", SERVES_TLS, false),
    ] {
        let output = setup(&agent, &ca, settings).peers(&["alice"]).flag("--listen", listen).run(&["validate"]);
        assert_eq!(output.assert_exit(0).says("plain text"), warns, "{listen} {settings}");
    }
}

#[test]
fn an_expired_certificate_is_named() {
    let setup = Setup::new().toml(SERVES_TLS);
    Authority::new().issue_until(&["localhost"], 2001).install(&setup);
    setup.run(&["validate"]).assert_exit(0).assert_says("tls.certificate expired at 2001");
    let guard = setup.start();
    guard.wait_for_log("tls.certificate expired");
    let setup = setup.flag("--listen", guard.address.to_string());
    setup.flag("--metrics-listen", guard.metrics_address.to_string()).run(&["doctor"]).assert_says("expired at 2001");
}

#[test]
fn a_reload_does_not_turn_tls_off() {
    let (agent, ca) = (Agent::start(), Authority::new());
    let guard = setup(&agent, &ca, SERVES_TLS).start();
    guard.reload_with("");
    ca.dial(guard.address, None).send(&Request::card()).assert_served();
    assert_eq!(guard.metric("a2a_guard_restart_needed"), 1.0);
}

#[test]
fn the_relay_takes_plain_http_from_loopback_and_remembers_a_certificate() {
    let (agent, webhook, ca) = (Agent::start(), Agent::answering(|_| Response::ok("{}")), Authority::new());
    let guard = setup(&agent, &ca, &relay::settings(&webhook, TAKES_CERTIFICATES)).start();
    let mut wire = ca.dial(guard.address, Some(&ca.issue(&["bot.example"])));
    wire.send(&relay::say_with_webhook(&webhook)).assert_served();
    relay::assert_delivers_until(guard, &agent, &webhook, "clients.pem", Authority::new().pem());
}
