//! The endpoints that the agent's cards name. The guard learns them from the cards that it serves, and
//! fetches cards itself, since a caller may have its URL from elsewhere.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::guard::Guard;
use crate::a2a::json::Value;
use crate::a2a::route::{self, Mount};
use crate::a2a::{Binding, card, reply};
use crate::config::{Config, Permissions, Settings};
use crate::observe::AgentFault;
use crate::rewrite::links::Links;

/// After this long a card, or its absence, is looked at again.
const FRESH_FOR: Duration = Duration::from_secs(10);
const MAX_ENDPOINTS: usize = 1024;
const MAX_LOOKUPS: usize = 4096;
const LONGEST_TARGET: usize = 512;

/// Where a card comes from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    /// Some agents give a caller that names no version another card.
    Get { target: Arc<str>, names_version: bool },
    /// The extended card of one peer. The guard does not fetch it.
    Extended(Arc<str>),
}

impl Source {
    /// `None` if a caller could have made an agent repeat a path of its choosing in the card.
    pub fn get(target: &str, names_version: bool) -> Option<Self> {
        let has_path_in_query = route::query_of(target).iter().any(|(_, value)| value.contains(['/', '\\']));
        (target.len() <= LONGEST_TARGET && !has_path_in_query)
            .then(|| Self::Get { target: target.into(), names_version })
    }
}

struct Learned {
    source: Source,
    confirmed: Instant,
}

impl Learned {
    fn is_fresh(&self) -> bool {
        matches!(self.source, Source::Extended(_)) || self.confirmed.elapsed() < FRESH_FOR
    }
}

/// One fetch, which concurrent callers share.
struct Lookup {
    began: Instant,
    found_card: OnceCell<bool>,
}

#[derive(Default)]
pub struct Cards {
    /// By path, without its last slash. Apart from the lookups, so that no caller's misses push one out.
    endpoints: Mutex<HashMap<String, Learned>>,
    lookups: Mutex<HashMap<Source, Arc<Lookup>>>,
}

impl Cards {
    /// Whether a card has named `mount` lately.
    pub fn has_named_lately(&self, mount: Mount<'_>) -> bool {
        self.source_of(mount).is_some_and(|(_, is_fresh)| is_fresh)
    }

    /// Whether a card named `mount` when it was last seen.
    pub fn has_named(&self, mount: Mount<'_>) -> bool {
        self.source_of(mount).is_some()
    }

    fn source_of(&self, mount: Mount<'_>) -> Option<(Source, bool)> {
        if matches!(mount, Mount::Index(_)) {
            return None;
        }
        let endpoints = self.endpoints.lock();
        let learned = mount.paths().find_map(|path| endpoints.get(path.trim_end_matches('/')))?;
        Some((learned.source.clone(), learned.is_fresh()))
    }

    /// Replaces what `source` named before.
    pub fn learn(&self, source: &Source, card: Option<Value<'_>>, settings: &Settings) {
        let named = card.map(|card| paths_in(card, settings)).unwrap_or_default();
        let mut endpoints = self.endpoints.lock();
        endpoints.retain(|path, learned| learned.source != *source || named.contains(path));
        for path in named {
            if endpoints.len() >= MAX_ENDPOINTS && !endpoints.contains_key(&path) {
                let oldest =
                    endpoints.iter().min_by_key(|(_, learned)| learned.confirmed).map(|(path, _)| path.clone());
                endpoints.remove(&oldest.unwrap_or_default());
            }
            if endpoints.get(&path).is_none_or(|learned| learned.source == *source || !learned.is_fresh()) {
                endpoints.insert(path, Learned { source: source.clone(), confirmed: Instant::now() });
            }
        }
    }

    fn lookup(&self, source: &Source) -> Arc<Lookup> {
        let mut lookups = self.lookups.lock();
        if let Some(lookup) = lookups.get(source).filter(|lookup| lookup.began.elapsed() < FRESH_FOR) {
            return lookup.clone();
        }
        if lookups.len() >= MAX_LOOKUPS {
            lookups.clear();
        }
        let lookup = Arc::new(Lookup { began: Instant::now(), found_card: OnceCell::new() });
        lookups.insert(source.clone(), lookup.clone());
        lookup
    }
}

/// Whether a URL parser could resolve it to a path outside the one that it spells.
fn may_climb(url: &str) -> bool {
    url.contains(|letter: char| letter == '\\' || letter.is_control())
        || url.to_ascii_lowercase().replace("%2e", ".").contains("..")
}

/// The paths that the agent gets from a client that follows `card`.
pub fn paths_in(card: Value<'_>, settings: &Settings) -> HashSet<String> {
    let base = settings.public_url.as_ref().map_or("http://guard".into(), ToString::to_string);
    let links = Links::new(base, &settings.upstream);
    let mut paths = HashSet::new();
    for interface in card::interfaces(card).take(MAX_ENDPOINTS / 16) {
        let Some(url) = interface.web_url().filter(|url| !may_climb(url)) else { continue };
        let Some(path) = Links::path(&links.interface(&url)) else { continue };
        let path = settings.without_public_path(&path).unwrap_or(path).trim_end_matches('/').to_owned();
        if let Some(tenant) = &interface.tenant {
            paths.insert(format!("{path}/{tenant}"));
            // The Python SDK routes a tenant before its REST prefix.
            if interface.binding == Some(Binding::Rest) {
                paths.insert(format!("/{tenant}{path}"));
            }
        }
        paths.insert(path);
    }
    paths.retain(|path| !path.is_empty() && path.len() <= LONGEST_TARGET);
    paths
}

/// Asks the agent for its cards on behalf of one caller.
pub struct Search<'s> {
    pub guard: &'s Guard,
    pub config: &'s Config,
    pub permissions: &'s Permissions,
    pub names_version: bool,
}

impl Search<'_> {
    /// Whether `mount` is an endpoint by the cards that the agent serves now.
    pub async fn finds(&self, mount: Mount<'_>) -> Result<bool, AgentFault> {
        let cards = &self.guard.cards;
        if let Mount::Index(path) = mount {
            return self.look_under(path).await;
        }
        if let Some((source, _)) = cards.source_of(mount) {
            // An agent that does not answer has not taken its endpoint back.
            let _ = self.look_at(&source).await;
        }
        let settings = &self.config.settings;
        for path in [settings.agents_root()].into_iter().chain(mount.paths()) {
            if !cards.has_named(mount) {
                self.look_under(path).await?;
            }
        }
        for source in settings.routes.cards.iter().filter_map(|card| Source::get(&card.0, self.names_version)) {
            if !cards.has_named(mount) {
                self.look_at(&source).await?;
            }
        }
        Ok(cards.has_named(mount))
    }

    async fn look_under(&self, path: &str) -> Result<bool, AgentFault> {
        for card_path in card::PATHS {
            let target = format!("{}{card_path}", path.trim_end_matches('/'));
            if let Some(source) = Source::get(&target, self.names_version)
                && self.look_at(&source).await?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn look_at(&self, source: &Source) -> Result<bool, AgentFault> {
        let Source::Get { target, names_version } = source else { return Ok(true) };
        let (guard, config) = (self.guard, self.config);
        let fetch = async || {
            let response = match guard.agent.fetch_card(target, *names_version, self.permissions, config).await {
                Ok(response) if response.status().is_success() || matches!(response.status().as_u16(), 404 | 410) => {
                    response
                }
                Err(fault @ (AgentFault::Connect | AgentFault::Tls(_) | AgentFault::Timeout)) => return Err(fault),
                // A failure takes back nothing, and some servers fail on any path that they do not know.
                Ok(_) | Err(_) => return Ok(false),
            };
            let document = reply::parse(response.body()).ok().flatten();
            let card = document.as_ref().map(|document| document.root());
            let card = card.filter(|card| response.status().is_success() && card::is_card(*card));
            guard.cards.learn(source, card, &config.settings);
            Ok(card.is_some())
        };
        guard.cards.lookup(source).found_card.get_or_try_init(fetch).await.copied()
    }
}
