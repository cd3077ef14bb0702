//! Every setting, with its default. The keys are stable names.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use http::{HeaderName, HeaderValue};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use super::Secret;
use super::addresses::{Address, HostName, Listen, Network, Origin, PublicUrl, Upstream};
use super::jwt::Jwt;
use super::limit::{Limit, size};
use super::one_or_many::OneOrMany;
use super::redaction::Redaction;
use super::routes::{Endpoint, ExtraRoute, Target};
use super::screening::{Mode, Screening};
use super::store::StoreSettings;
use super::token_header::TokenHeader;
use super::values::{Allowed, Expiry, Identity, Label, Observed, TokenDigest};

const FORMAT_VERSION: u32 = 1;

/// A strict table whose keys all have defaults.
macro_rules! table {
    ($(#[$doc:meta])* $name:ident { $($(#[$attribute:meta])* $key:ident: $kind:ty = $default:expr),* $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Serialize, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct $name { $($(#[$attribute])* pub $key: $kind,)* }

        impl Default for $name {
            fn default() -> Self {
                Self { $($key: $default,)* }
            }
        }
    };
}

pub(super) const fn count(default: u32) -> NonZeroU32 {
    NonZeroU32::new(default).expect("no default limit is 0")
}

fn seconds(count: NonZeroU32) -> Duration {
    Duration::from_secs(count.get().into())
}

table!(Settings {
    #[serde(deserialize_with = "known_version")]
    version: u32 = FORMAT_VERSION,
    listen: Listen = Listen::default(),
    upstream: Upstream = Upstream::default(),
    public_url: Option<PublicUrl> = None,
    strip_public_path: bool = true,
    state_dir: Option<PathBuf> = None,
    trusted_proxies: Vec<Network> = Vec::new(),
    forwarded_header: Option<ForwardedHeader> = None,
    observe: Vec<Observed> = Vec::new(),
    workers: NonZeroU32 = count(1),
    watch_files: bool = false,
    doors: Doors = Doors::default(),
    auth: Auth = Auth::default(),
    /// Even an empty table means token mode.
    peers: Option<BTreeMap<Identity, PeerSettings>> = None,
    tls: Option<Tls> = None,
    jwt: Option<OneOrMany<Jwt>> = None,
    agent: Agent = Agent::default(),
    limits: Limits = Limits::default(),
    routes: Routes = Routes::default(),
    ownership: Ownership = Ownership::default(),
    webhooks: Webhooks = Webhooks::default(),
    card: Card = Card::default(),
    screening: Screening = Screening::default(),
    redaction: Redaction = Redaction::default(),
    store: StoreSettings = StoreSettings::default(),
    audit: Audit = Audit::default(),
    bypass: Bypass = Bypass::default(),
    metrics: Metrics = Metrics::default(),
    log: Log = Log::default(),
});

table!(Doors {
    hosts: Vec<HostName> = Vec::new(),
    origins: Vec<Origin> = Vec::new(),
    with_tokens: bool = false,
});

table!(Auth {
    bearer_token: Option<Secret> = None,
    bearer_token_file: Option<PathBuf> = None,
    bearer_token_sha256: Option<TokenDigest> = None,
    peer_tokens_file: Option<PathBuf> = None,
    /// An empty list trusts nobody. No list trusts every valid token on loopback.
    trusted_peers: Option<BTreeSet<Identity>> = None,
    allow_all_users: bool = false,
    token_header: Option<TokenHeader> = None,
    public_card: bool = true,
    local_callers: Vec<Address> = Vec::new(),
});

table!(PeerSettings {
    token: Option<Secret> = None,
    token_file: Option<PathBuf> = None,
    token_sha256: Option<TokenDigest> = None,
    expires: Option<Expiry> = None,
    /// Tokens that `peer rotate` has replaced, until their overlap ends.
    old_tokens: Vec<OldToken> = Vec::new(),
    trusted: Option<bool> = None,
    calls_per_minute: Option<NonZeroU32> = None,
    operations: Option<Vec<Allowed>> = None,
    owner: Option<Label> = None,
    endpoints: Option<Vec<Endpoint>> = None,
    sees_all_tasks: bool = false,
    sees_secrets: bool = false,
    screening: Option<Mode> = None,
    /// Of screening and of redaction.
    #[serde(deserialize_with = "trimmed", skip_serializing_if = "Vec::is_empty")]
    disabled_rules: Vec<String> = Vec::new(),
    agent_token: Option<Secret> = None,
    agent_token_file: Option<PathBuf> = None,
});

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OldToken {
    pub sha256: TokenDigest,
    pub expires: Expiry,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    pub certificate: PathBuf,
    pub key: PathBuf,
    pub client_ca: Option<PathBuf>,
    /// With no list, all.
    pub listeners: Option<Vec<Address>>,
}

table!(Agent {
    grpc_upstream: Option<Upstream> = None,
    ca_file: Option<PathBuf> = None,
    token: Option<Secret> = None,
    token_file: Option<PathBuf> = None,
    token_header: Option<TokenHeader> = None,
    forward_token: bool = false,
    timeout_seconds: NonZeroU32 = count(330),
});

table!(Limits {
    calls_per_minute: Limit = Limit::by_default(count(60)),
    reads_per_minute: Option<NonZeroU32> = None,
    open_calls: NonZeroU32 = count(100),
    public_calls_per_minute: NonZeroU32 = count(6000),
    wrong_tokens_per_minute: NonZeroU32 = count(10),
    turns_per_context: Option<NonZeroU32> = None,
    #[serde(deserialize_with = "size")]
    head_bytes: NonZeroU32 = count(64 << 10),
    head_seconds: NonZeroU32 = count(10),
    #[serde(deserialize_with = "size")]
    body_bytes: Limit = Limit::by_default(count(16 << 20)),
    body_seconds: NonZeroU32 = count(30),
    #[serde(deserialize_with = "safe_depth")]
    json_depth: NonZeroU32 = count(64),
    #[serde(deserialize_with = "size")]
    reply_bytes: Limit = Limit::by_default(count(64 << 20)),
    #[serde(deserialize_with = "size")]
    buffered_bytes: NonZeroU32 = count(256 << 20),
    connections: NonZeroU32 = count(10_000),
    idle_seconds: NonZeroU32 = count(75),
    send_seconds: NonZeroU32 = count(60),
    /// 0 sends none.
    stream_ping_seconds: u32 = 0,
    shutdown_seconds: u32 = 20,
    upgrade_seconds: u32 = 3600,
});

table!(Routes {
    /// With no list, the usual paths and those that the agent's cards name.
    endpoints: Option<Vec<Endpoint>> = None,
    cards: Vec<Target> = Vec::new(),
    health: Vec<Target> = Vec::new(),
    extra: Vec<ExtraRoute> = Vec::new(),
    #[serde(deserialize_with = "trimmed")]
    methods: Vec<String> = Vec::new(),
});

table!(Ownership {
    enabled: bool = true,
    callers_choose_context_ids: bool = true,
    expire_seconds: NonZeroU32 = count(30 * 24 * 3600),
    #[serde(deserialize_with = "size")]
    store_bytes: NonZeroU32 = count(1 << 30),
});

table!(Webhooks {
    origins: Vec<Origin> = Vec::new(),
    relay: bool = false,
    relay_url: Option<PublicUrl> = None,
    /// 0 makes one attempt.
    retry_seconds: u32 = 600,
});

table!(Card {
    signing_key: Option<PathBuf> = None,
    /// They are published, and sign nothing.
    old_keys: Vec<PathBuf> = Vec::new(),
});

table!(Audit {
    #[serde(deserialize_with = "size")]
    file_bytes: NonZeroU32 = count(64 << 20),
    /// The current file included.
    files: NonZeroU32 = count(8),
    head_log_seconds: NonZeroU32 = count(300),
    /// Copies each record to standard output.
    stdout: bool = false,
});

table!(Bypass { check_seconds: NonZeroU32 = count(30) });

table!(Metrics {
    listen: Address = Address((Ipv4Addr::LOCALHOST, 9901).into()),
    hosts: Vec<HostName> = Vec::new(),
    token: Option<Secret> = None,
    token_file: Option<PathBuf> = None,
});

table!(Log { format: LogFormat = LogFormat::Text, level: LogLevel = LogLevel::Info });

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ForwardedHeader {
    #[serde(alias = "X-Forwarded-For")]
    XForwardedFor,
    #[serde(alias = "Forwarded")]
    Forwarded,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Error,
    Warn,
    Info,
}

impl Settings {
    /// The card puts the public URL's path before the agent's own. Gives `target` without it, if it has it.
    pub fn without_public_path(&self, target: &str) -> Option<String> {
        let prefix = self.public_url.as_ref()?.path();
        match target.strip_prefix(prefix)? {
            _ if prefix.is_empty() || !self.strip_public_path => None,
            rest if rest.starts_with('/') => Some(rest.to_owned()),
            rest if rest.is_empty() || rest.starts_with('?') => Some(format!("/{rest}")),
            _ => None,
        }
    }

    /// The agent's port, and its gRPC port if it has one.
    pub fn upstreams(&self) -> impl Iterator<Item = &Upstream> {
        [&self.upstream].into_iter().chain(&self.agent.grpc_upstream)
    }

    /// Where the agent's own paths begin: under the public URL's path, if that is not taken off.
    pub fn agents_root(&self) -> &str {
        match &self.public_url {
            Some(url) if !self.strip_public_path => url.path(),
            _ => "",
        }
    }

    pub fn speaks_tls(&self, listener: SocketAddr) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.listeners.as_ref().is_none_or(|list| list.contains(&Address(listener))))
    }

    pub fn takes_local_callers(&self, listener: SocketAddr) -> bool {
        self.auth.local_callers.contains(&Address(listener))
    }

    /// A path in the file is relative to the file, wherever the guard is started.
    pub(super) fn anchor_paths(&mut self, directory: &Path) {
        let anchor = |path: &mut PathBuf| *path = directory.join(path.to_string_lossy().trim());
        self.state_dir.iter_mut().for_each(anchor);
        self.files_mut().for_each(anchor);
    }

    /// Every file that is read with the settings.
    pub(super) fn files_mut(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let peers = self.peers.iter_mut().flat_map(BTreeMap::values_mut);
        let paths = [
            &mut self.auth.bearer_token_file,
            &mut self.auth.peer_tokens_file,
            &mut self.agent.token_file,
            &mut self.agent.ca_file,
            &mut self.metrics.token_file,
            &mut self.card.signing_key,
        ];
        let of_peers = peers.flat_map(|peer| [&mut peer.token_file, &mut peer.agent_token_file]);
        let issuers = self.jwt.as_deref_mut().unwrap_or_default();
        let of_jwt = issuers.iter_mut().flat_map(|jwt| [&mut jwt.jwks_file, &mut jwt.ca_file]);
        let of_service = self.screening.service.iter_mut().flat_map(|it| [&mut it.token_file, &mut it.ca_file]);
        let of_tls = self
            .tls
            .iter_mut()
            .flat_map(|tls| [&mut tls.certificate, &mut tls.key].into_iter().chain(&mut tls.client_ca));
        of_peers
            .chain(of_jwt)
            .chain(of_service)
            .chain(paths)
            .flatten()
            .chain(of_tls)
            .chain(&mut self.card.old_keys)
            .chain(self.store.files_mut())
    }
}

impl Agent {
    /// The header that takes `token` to the agent.
    pub fn header_for(&self, token: &Secret) -> Option<(HeaderName, HeaderValue)> {
        TokenHeader::carrying(self.token_header.as_ref(), token.expose().as_bytes())
    }

    pub fn timeout(&self) -> Duration {
        seconds(self.timeout_seconds)
    }

    /// How long work on a call may wait for memory that others hold.
    pub fn memory_wait(&self) -> Duration {
        self.timeout() / 2
    }
}

impl Limits {
    pub fn head_time(&self) -> Duration {
        seconds(self.head_seconds)
    }

    pub fn body_time(&self) -> Duration {
        seconds(self.body_seconds)
    }

    pub fn idle_time(&self) -> Duration {
        seconds(self.idle_seconds)
    }

    pub fn ping_time(&self) -> Option<Duration> {
        NonZeroU32::new(self.stream_ping_seconds).map(seconds)
    }

    pub fn send_time(&self) -> Duration {
        seconds(self.send_seconds)
    }
}

impl Card {
    pub fn has_keys(&self) -> bool {
        self.signing_key.is_some() || !self.old_keys.is_empty()
    }
}

impl Webhooks {
    pub fn retry_time(&self) -> Duration {
        Duration::from_secs(self.retry_seconds.into())
    }
}

impl Ownership {
    pub fn lifetime(&self) -> Duration {
        seconds(self.expire_seconds)
    }
}

fn known_version<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    match u32::deserialize(deserializer)? {
        FORMAT_VERSION => Ok(FORMAT_VERSION),
        _ => Err(D::Error::custom("this release reads settings of version 1. Upgrade a2a-guard, or write 1")),
    }
}

/// Walks over a call recurse.
fn safe_depth<'de, D: Deserializer<'de>>(deserializer: D) -> Result<NonZeroU32, D::Error> {
    let depth = NonZeroU32::deserialize(deserializer)?;
    (depth.get() <= 256).then_some(depth).ok_or_else(|| D::Error::custom("write 256 or less"))
}

pub(super) fn trimmed<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    Ok(Vec::<String>::deserialize(deserializer)?.iter().map(|text| text.trim().to_owned()).collect())
}
