//! Whether the card is served, and brings its reader back to this guard.

use std::time::Duration;

use tokio::net::lookup_host;
use tokio::time::{sleep, timeout};
use tokio_rustls::rustls::client::verify_server_name;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::rustls::server::ParsedCertificate;
use url::Url;

use super::endpoints;
use super::front::Front;
use super::metrics::MetricsPage;
use super::report::Check;
use crate::a2a::{card, reply};
use crate::cli::ask::{Answer, ask, get, quoted};
use crate::config::Config;
use crate::http::Connector;

/// A request is counted just after it is answered.
const COUNT_TIME: Duration = Duration::from_secs(3);
const LOOKUP_TIME: Duration = Duration::from_secs(5);
const CORRECT_THE_URL: &str =
    "correct public_url (A2A_PUBLIC_URL), or the DNS name, certificate, proxy or firewall before the guard";

#[derive(PartialEq)]
struct Card {
    name: String,
    urls: Vec<String>,
}

impl Card {
    fn in_answer(answer: &Answer) -> Option<Self> {
        let document = reply::parse(answer.body()).ok()?.filter(|_| answer.status() == Some(200))?;
        let urls = card::interfaces(document.root()).filter_map(|interface| Some(interface.web_url()?.into_owned()));
        Some(Self { name: document.root().text_field("name")?.into_owned(), urls: urls.collect() })
    }
}

/// Where the settings say that a card may be.
pub fn card_paths(config: &Config) -> Vec<String> {
    let (settings, routes) = (&config.settings, &config.settings.routes);
    let endpoints = routes.endpoints.iter().flatten().map(ToString::to_string).filter(|path| !path.ends_with('*'));
    let under = |place: String| card::PATHS.map(|path| format!("{}{path}", place.trim_end_matches('/')));
    let listed = routes.cards.iter().map(ToString::to_string);
    listed.chain(under(settings.agents_root().to_owned())).chain(endpoints.flat_map(under)).collect()
}

/// The first path that gives a card, or else the first path, with its answer.
pub async fn find_card(paths: Vec<String>, ask: impl AsyncFn(&str) -> Answer) -> (String, Answer) {
    let mut first = None;
    for path in paths {
        let answer = ask(&path).await;
        if Card::in_answer(&answer).is_some() {
            return (path, answer);
        }
        let is_answered = answer.is_withheld() || answer.status().is_some_and(|status| status < 500);
        first = first.or(Some((path, answer)));
        if !is_answered {
            break;
        }
    }
    first.expect("there is always a path to try")
}

/// The checks `card`, `card_urls` and `endpoints`.
pub async fn check(front: &Front<'_>, config: &Config) -> [Check; 3] {
    if !config.settings.auth.public_card && config.credentials.token_mode {
        return std::array::from_fn(|_| Check::skip("the card needs a credential, and doctor sends none"));
    }
    if let Some(card) = Card::in_answer(&front.card) {
        let served = Check::ok(format!("is served for {}", quoted(&card.name)));
        return [served, urls(&card, front, config).await, endpoints::check(front, config).await];
    }
    let fix = match front.card.status() {
        Some(401 | 403) => {
            "give the guard the agent's token with agent.token_file, and list the card's path in routes.cards \
             unless it is at the root"
        }
        _ => {
            "list the card's path in routes.cards, such as /a2a/NAME/.well-known/agent-card.json for ADK's \
             api_server and LiteLLM, the same with the assistant's UUID for LangGraph, or \
             /api/.well-known/NAME/agent-card.json for Mastra; \
             or correct the upstream"
        }
    };
    let cause = format!("a request for {} gets {} and no agent card", front.card_path, front.card);
    [Check::fail(cause, fix), Check::skip("there is no card"), Check::skip("there is no card")]
}

/// The card's URLs are only compared. The agent wrote them, so they are never contacted.
async fn urls(card: &Card, front: &Front<'_>, config: &Config) -> Check {
    let public_url =
        config.settings.public_url.as_ref().filter(|_| !config.settings.takes_local_callers(front.listener));
    let base = public_url.map_or_else(|| front.url(), ToString::to_string);
    if card.urls.iter().all(String::is_empty) && config.settings.agent.grpc_upstream.is_none() {
        return Check::fail(
            "the card names no JSON-RPC or HTTP+JSON interface",
            "have the agent serve one of the two, or set agent.grpc_upstream",
        );
    }
    let is_under_base =
        |url: &str| url.strip_prefix(&base).is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', '?']));
    if let Some(url) = card.urls.iter().find(|url| !is_under_base(url)) {
        return Check::fail(
            format!("the card names {}, which is not under {base}", quoted(url)),
            "give the guard and doctor the same public_url (A2A_PUBLIC_URL)",
        );
    }
    let Some(public_url) = public_url else { return Check::ok("lead to the address that the caller used") };

    let count = async || MetricsPage::fetch(config).await.ok()?.sum("a2a_guard_requests_total").or(Some(0.0));
    let before = count().await;
    let prefix = if config.settings.strip_public_path { public_url.path() } else { "" };
    let answer = match fetch(&public_url.0, &format!("{prefix}{}", front.card_path), config).await {
        Ok(answer) => answer,
        Err(error) => return Check::fail(format!("{base} cannot be tried: {error}"), CORRECT_THE_URL),
    };
    let was_counted = async {
        while count().await <= before {
            sleep(Duration::from_millis(50)).await;
        }
    };
    // Any guard of a fleet will do, and those share a store.
    let must_count = before.is_some() && config.settings.store.url.is_none();
    let cause = match Card::in_answer(&answer) {
        None => format!("a request for the card there gets {answer}"),
        Some(_) if !answer.is_from_a_guard() => "the card there does not come through a guard".into(),
        Some(other) if other != *card => format!("another card is served there, for {}", quoted(&other.name)),
        Some(_) if must_count && timeout(COUNT_TIME, was_counted).await.is_err() => {
            "another guard or a cache answers there".into()
        }
        Some(_) => return Check::ok(format!("lead to {base}, which reaches this guard")),
    };
    Check::fail(format!("the card sends peers to {base}, but {cause}"), CORRECT_THE_URL)
}

async fn fetch(url: &Url, path: &str, config: &Config) -> Result<Answer, String> {
    // The guard's own certificate may come from a CA that only its peers know, so it is tried first.
    if url.scheme() == "https" && config.settings.tls.is_some() {
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let found = timeout(LOOKUP_TIME, lookup_host((host, url.port_or_known_default().unwrap_or_default()))).await;
        for address in found.into_iter().flatten().flatten() {
            let answer = ask(&Connector::to_own_listener(address, true, config)?, get(url.authority(), path)).await;
            if answer.fault().is_none() && is_named(host, config) {
                return Ok(answer);
            }
        }
    }
    Ok(ask(&Connector::to_url(url, None)?, get(url.authority(), path)).await)
}

/// A peer checks that the certificate names the host, which knowing the certificate does not show.
fn is_named(host: &str, config: &Config) -> bool {
    let check = || {
        let pem = config.key_files.certificate.as_ref()?.text.expose();
        let certificate = CertificateDer::from_pem_slice(pem.as_bytes()).ok()?;
        verify_server_name(&ParsedCertificate::try_from(&certificate).ok()?, &ServerName::try_from(host).ok()?).ok()
    };
    check().is_some()
}
