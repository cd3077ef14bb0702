//! Keeps the identity providers' keys fresh. If a fetch fails, the keys at hand stay.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{Request, header};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::select;
use tokio::sync::{Notify, watch};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{sleep, timeout};

use super::Guard;
use crate::check::{Issuer, KeySet, Policy};
use crate::config::{KeySource, ProviderUrl};
use crate::http::Client;
use crate::observe::Observer;

const FETCH_TIME: Duration = Duration::from_secs(10);
const MAX_DOCUMENT_BYTES: usize = 4 << 20;
/// Kubernetes serves its keys only as the first of these.
const ACCEPT: &str = "application/jwk-set+json, application/json, */*;q=0.1";
/// Anyone can send a token with an unknown key id.
const BETWEEN_DEMANDS: Duration = Duration::from_secs(60);
const RETRY_WITHOUT_KEYS: Duration = Duration::from_secs(Issuer::RETRY_SECONDS as u64);

/// Each issuer has a fetcher of its own, so a provider that hangs holds up only its own callers.
pub struct JwksFetchers(Mutex<Vec<Arc<Fetcher>>>);

impl JwksFetchers {
    pub(super) fn new(policy: &Policy) -> Self {
        Self(Mutex::new(policy.jwt.issuers.iter().map(Fetcher::new).collect()))
    }

    fn of(&self, issuer: &Arc<Issuer>) -> Option<Arc<Fetcher>> {
        self.0.lock().iter().find(|fetcher| Arc::ptr_eq(&fetcher.issuer, issuer)).cloned()
    }

    /// Waits for each issuer's fetch, if one is running or may be started. Says whether there was any.
    pub async fn await_newer_keys(&self, issuers: &[Arc<Issuer>]) -> bool {
        let fetches: Vec<_> = issuers.iter().filter_map(|issuer| self.of(issuer)?.demand()).collect();
        let mut has_fetched = false;
        for mut fetch in fetches {
            has_fetched |= fetch.wait_for(|is_fetching| !is_fetching).await.is_ok();
        }
        has_fetched
    }

    pub async fn keep_fresh(&self, guard: &Arc<Guard>) {
        let mut policies = guard.policy.subscribe();
        loop {
            let issuers = policies.borrow_and_update().jwt.issuers.clone();
            let fetchers: Vec<_> =
                issuers.iter().map(|issuer| self.of(issuer).unwrap_or_else(|| Fetcher::new(issuer))).collect();
            self.0.lock().clone_from(&fetchers);
            let tasks = fetchers.into_iter().map(|fetcher| fetcher.keep_fresh(guard.clone()));
            let _aborted_on_drop: JoinSet<()> = tasks.collect();
            if policies.changed().await.is_err() {
                return;
            }
        }
    }
}

struct Fetcher {
    issuer: Arc<Issuer>,
    last_demand: Mutex<Option<Instant>>,
    demanded: Notify,
    is_fetching: watch::Sender<bool>,
}

impl Fetcher {
    fn new(issuer: &Arc<Issuer>) -> Arc<Self> {
        Arc::new(Self {
            issuer: issuer.clone(),
            last_demand: Mutex::default(),
            demanded: Notify::new(),
            is_fetching: watch::Sender::new(true),
        })
    }

    /// `None` if no fetch is running, and it is too soon to start one.
    fn demand(&self) -> Option<watch::Receiver<bool>> {
        let mut last = self.last_demand.lock();
        if !*self.is_fetching.borrow() {
            if last.is_some_and(|last| last.elapsed() < BETWEEN_DEMANDS) {
                return None;
            }
            *last = Some(Instant::now());
            self.is_fetching.send_replace(true);
            self.demanded.notify_one();
        }
        Some(self.is_fetching.subscribe())
    }

    async fn keep_fresh(self: Arc<Self>, guard: Arc<Guard>) {
        loop {
            self.is_fetching.send_replace(true);
            let pause = refresh(&self.issuer, &guard.observer).await;
            self.is_fetching.send_replace(false);
            select! {
                () = sleep(pause) => {}
                () = self.demanded.notified() => {}
            }
        }
    }
}

/// Gives the time until the next fetch.
async fn refresh(issuer: &Issuer, observer: &Observer) -> Duration {
    let interval = Duration::from_secs(issuer.settings.refresh_seconds.get().into());
    let fetched = timeout(FETCH_TIME, fetch_keys(issuer)).await;
    let error = match fetched.unwrap_or_else(|_| Err("the provider did not answer in time".into())) {
        Ok(keys) => {
            issuer.set_keys(keys.into());
            return interval;
        }
        Err(error) => error,
    };
    let has_keys = issuer.keys().is_some();
    let name = issuer.settings.issuer.0.clone();
    observer.metrics.jwks_fetch_failures.inc();
    observer.log.say("jwks", move |skipped| {
        let effect = if has_keys { "the keys at hand stay in use" } else { "its JWTs get 503" };
        tracing::warn!(issuer = name, error, effect, skipped, "cannot fetch the identity provider's keys");
    });
    interval.min(if has_keys { BETWEEN_DEMANDS } else { RETRY_WITHOUT_KEYS })
}

async fn fetch_keys(issuer: &Issuer) -> Result<KeySet, String> {
    let url = match issuer.source.clone() {
        KeySource::File(path) => {
            return from_disk(move || read_keys(&path).map_err(|error| format!("{}: {error}", path.display()))).await;
        }
        KeySource::Url(url) | KeySource::Discovery(url) => url,
    };
    let ca = issuer.ca.clone();
    let client = from_disk(move || Client::new(ca.as_ref(), FETCH_TIME, MAX_DOCUMENT_BYTES)).await?;
    let is_discovery = matches!(issuer.source, KeySource::Discovery(_));
    let url = if is_discovery { discover(&url, &issuer.settings.issuer.0, &client).await? } else { url };
    KeySet::parse(&get(&url, &client).await?).map_err(|error| format!("{url}: {error}"))
}

async fn from_disk<T: Send + 'static>(read: impl FnOnce() -> Result<T, String> + Send + 'static) -> Result<T, String> {
    spawn_blocking(read).await.map_err(|error| error.to_string())?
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
