//! Keeps an identity provider's keys fresh. If a fetch fails, the keys at hand stay.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{Request, header};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::select;
use tokio::sync::{Notify, watch};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use crate::check::{JwtCheck, KeySet, Policy};
use crate::config::{Config, KeySource, ProviderUrl};
use crate::http::Client;
use crate::observe::Observer;

const FETCH_TIME: Duration = Duration::from_secs(10);
const MAX_DOCUMENT_BYTES: usize = 4 << 20;
/// Kubernetes serves its keys only as the first of these.
const ACCEPT: &str = "application/jwk-set+json, application/json, */*;q=0.1";
/// Anyone can send a token with an unknown key id.
const BETWEEN_DEMANDS: Duration = Duration::from_secs(60);
const RETRY_WITHOUT_KEYS: Duration = Duration::from_secs(5);

pub struct JwksFetcher {
    last_demand: Mutex<Option<Instant>>,
    demand: Notify,
    is_fetching: watch::Sender<bool>,
}

impl JwksFetcher {
    pub(super) fn new() -> Self {
        Self { last_demand: Mutex::default(), demand: Notify::new(), is_fetching: watch::Sender::new(true) }
    }

    /// Waits for a fetch, if one is running or may be started. Says whether there was one.
    pub async fn await_newer_keys(&self) -> bool {
        if !*self.is_fetching.borrow() {
            let mut last = self.last_demand.lock();
            if last.is_some_and(|last| last.elapsed() < BETWEEN_DEMANDS) {
                return false;
            }
            *last = Some(Instant::now());
            self.is_fetching.send_replace(true);
            self.demand.notify_one();
        }
        self.is_fetching.subscribe().wait_for(|is_fetching| !is_fetching).await.is_ok()
    }

    pub async fn keep_fresh(&self, mut policies: watch::Receiver<Arc<Policy>>, observer: &Observer) {
        loop {
            let policy = policies.borrow_and_update().clone();
            let mut pause = Duration::MAX;
            if let Some(jwt) = &policy.jwt {
                self.is_fetching.send_replace(true);
                pause = Self::refresh(jwt, &policy.config, observer).await;
            }
            self.is_fetching.send_replace(false);
            select! {
                () = sleep(pause) => {}
                () = self.demand.notified() => {}
                _ = policies.changed() => {}
            }
        }
    }

    /// Gives the time until the next fetch.
    async fn refresh(jwt: &JwtCheck, config: &Config, observer: &Observer) -> Duration {
        let interval = Duration::from_secs(jwt.settings.refresh_seconds.get().into());
        let fetched = timeout(FETCH_TIME, fetch_keys(jwt, config)).await;
        let error = match fetched.unwrap_or_else(|_| Err("the provider did not answer in time".into())) {
            Ok(keys) => {
                jwt.set_keys(keys.into());
                return interval;
            }
            Err(error) => error,
        };
        let has_keys = jwt.keys().is_some();
        observer.metrics.jwks_fetch_failures.inc();
        observer.log.say("jwks", move |skipped| {
            let effect = if has_keys { "the keys at hand stay in use" } else { "every JWT is refused" };
            tracing::warn!(error, effect, skipped, "cannot fetch the identity provider's keys");
        });
        interval.min(if has_keys { BETWEEN_DEMANDS } else { RETRY_WITHOUT_KEYS })
    }
}

async fn fetch_keys(jwt: &JwtCheck, config: &Config) -> Result<KeySet, String> {
    let client = || Client::new(config.key_files.provider_ca.as_ref(), FETCH_TIME, MAX_DOCUMENT_BYTES);
    let url = match &jwt.source {
        KeySource::File(path) => {
            let path = path.clone();
            let read = move || read_keys(&path).map_err(|error| format!("{}: {error}", path.display()));
            return spawn_blocking(read).await.map_err(|error| error.to_string())?;
        }
        KeySource::Url(url) => url.clone(),
        KeySource::Discovery(url) => discover(url, &jwt.settings.issuer.0, &client()?).await?,
    };
    KeySet::parse(&get(&url, &client()?).await?).map_err(|error| format!("{url}: {error}"))
}

fn read_keys(path: &Path) -> Result<KeySet, String> {
    Ok(KeySet::parse(&std::fs::read(path).map_err(|error| error.to_string())?)?)
}

async fn discover(url: &ProviderUrl, issuer: &str, client: &Client) -> Result<ProviderUrl, String> {
    #[derive(Deserialize)]
    struct Configuration {
        issuer: String,
        jwks_uri: ProviderUrl,
    }
    let found: Configuration = serde_json::from_slice(&get(url, client).await?)
        .map_err(|_| format!("{url}: this names no issuer and https jwks_uri. Give jwt.jwks_url"))?;
    // https://openid.net/specs/openid-connect-discovery-1_0.html#ProviderConfigurationValidation
    if found.issuer != issuer {
        return Err(format!("{url}: the provider calls itself {:.200?}. Write jwt.issuer just so", found.issuer));
    }
    Ok(found.jwks_uri)
}

async fn get(url: &ProviderUrl, client: &Client) -> Result<Bytes, String> {
    let request = Request::get(url.0.as_str()).header(header::ACCEPT, ACCEPT).body(Bytes::new());
    match client.send(request.map_err(|error| format!("{url}: {error}"))?).await {
        Ok(response) if response.status().is_success() => Ok(response.into_body()),
        Ok(response) => Err(format!("{url} answered {}", response.status())),
        Err(error) => Err(format!("{url}: {error}")),
    }
}
