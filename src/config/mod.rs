//! The file, the variables and the flags, made into one validated value.

mod addresses;
pub mod classifier;
mod credentials;
mod file;
mod jwt;
mod key_files;
mod limit;
mod listeners;
mod one_or_many;
mod overrides;
mod permissions;
pub mod redaction;
mod restart;
mod routes;
pub mod screening;
mod secret;
mod settings;
pub mod store;
mod text;
mod token_header;
mod tracing;
mod values;
mod warnings;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::PathBuf;

pub use addresses::{HostName, Origin, Upstream, is_loopback, is_loopback_host};
pub use credentials::{Credentials, Holder, Peer};
pub use jwt::{Jwt, KeySource, ProviderUrl};
pub use key_files::{IssuerFiles, KeyFile, KeyFiles};
pub use overrides::{Flags, Sources};
pub use permissions::Permissions;
pub use restart::Protection;
pub use routes::Endpoint;
pub use secret::Secret;
pub use settings::{ForwardedHeader, Limits, LogFormat, LogLevel, Settings};
pub use token_header::TokenHeader;
pub use tracing::Tracing;
pub use values::{Allowed, Expiry, Identity, Observed, TokenDigest};

use crate::a2a::Binding;

/// Says where the fault is, what it is and how to mend it. It never quotes a value.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

/// A fault that shows only when settings are read together.
struct Problem {
    /// The key at fault, to find its line.
    key: Vec<String>,
    message: String,
}

impl Problem {
    fn at(key: &[&str], message: impl Into<String>) -> Self {
        Self { key: key.iter().map(|&part| part.to_owned()).collect(), message: message.into() }
    }

    /// For a fault whose source may be a variable or a flag, which the message names.
    fn anywhere(message: impl Into<String>) -> Self {
        Self::at(&[], message)
    }
}

#[derive(Debug)]
pub struct Config {
    pub settings: Settings,
    pub credentials: Credentials,
    pub key_files: KeyFiles,
    pub state_dir: PathBuf,
    /// The settings file.
    pub file: Option<PathBuf>,
    /// The flags that give another command this file and these addresses.
    pub address_flags: String,
    /// Each is set, and nearly has the name of the guard's variable beside it.
    pub misspelt_variables: Vec<(String, &'static str)>,
    /// Changed settings that a reload could not apply.
    pub awaiting_restart: Vec<&'static str>,
}

impl Config {
    pub fn load(sources: &Sources) -> Result<Self, ConfigError> {
        Self::read(sources, None, None)
    }

    /// As `load`, for a process that takes over from one with this `protection`.
    pub fn take_over(sources: &Sources, protection: &Protection) -> Result<Self, ConfigError> {
        Self::read(sources, None, Some(protection))
    }

    /// As `load`, but it keeps what cannot change while the guard runs.
    pub fn reload(&self, sources: &Sources) -> Result<Self, ConfigError> {
        Self::read(sources, Some(&self.settings), Some(&Protection::of(self)))
    }

    /// The settings file, and the files that it names as it stands now.
    pub fn files(sources: &Sources) -> BTreeSet<PathBuf> {
        let Some(path) = &sources.flags.config else { return BTreeSet::new() };
        let mut settings = file::SettingsFile::read(path).and_then(|file| file.parse()).unwrap_or_default();
        settings.files_mut().map(|named| named.clone()).chain([path.clone()]).collect()
    }

    /// Settings that hold only `listen` and the upstreams, if the file gives those well, whatever else is wrong with it.
    pub fn addresses(sources: &Sources) -> Option<Settings> {
        let mut table: toml::Table = file::read_text(sources.flags.config.as_deref()?).ok()?.parse().ok()?;
        let grpc_upstream = table.get("agent").and_then(|agent| agent.get("grpc_upstream")).cloned();
        table.retain(|key, _| matches!(key, "listen" | "upstream"));
        let mut settings: Settings = Some(table).filter(|table| table.len() == 2)?.try_into().ok()?;
        settings.agent.grpc_upstream = grpc_upstream.map(toml::Value::try_into).transpose().ok()?;
        sources.of_addresses().apply(&mut settings).ok()?;
        let loops = settings.listen.iter().any(|address| settings.upstream.leads_to(address));
        (!loops).then_some(settings)
    }

    /// A command for the operator to run on these settings.
    pub fn command(&self, arguments: &str) -> String {
        format!("`a2a-guard {arguments}{}`", self.address_flags)
    }

    fn read(
        sources: &Sources,
        running: Option<&Settings>,
        protection: Option<&Protection>,
    ) -> Result<Self, ConfigError> {
        let file = sources.flags.config.as_deref().map(file::SettingsFile::read).transpose()?;
        let settings = file.as_ref().map(file::SettingsFile::parse).transpose()?.unwrap_or_default();
        Self::resolve(settings, sources, running, protection).map_err(|problem| match &file {
            Some(file) => file.explain(problem),
            None => ConfigError(problem.message),
        })
    }

    fn resolve(
        mut settings: Settings,
        sources: &Sources,
        running: Option<&Settings>,
        protection: Option<&Protection>,
    ) -> Result<Self, Problem> {
        let tokens = sources.apply(&mut settings)?;
        listeners::check(&settings)?;
        let limits = &mut settings.limits;
        limits.body_bytes.shrink_default_to(limits.buffered_bytes);
        limits.reply_bytes.shrink_default_to(limits.buffered_bytes);
        let store_secrets = settings.store.resolve().map_err(|message| Problem::at(&["store"], message))?;
        let mut awaiting_restart =
            running.map(|running| restart::keep_running_values(&mut settings, running)).unwrap_or_default();
        awaiting_restart.extend(protection.and_then(|protection| protection.keep_tls(&mut settings)));
        let state_dir = settings.state_dir.clone().ok_or_else(|| {
            Problem::anywhere("there is no state directory, since HOME is not set. Give one with --state-dir")
        })?;
        let mut credentials = Credentials::gather(&settings, tokens)?;
        credentials.secrets.extend(store_secrets);
        if protection.is_some_and(|protection| protection.token_mode) && !credentials.token_mode {
            (credentials.token_mode, credentials.takes_bearer) = (true, true);
            awaiting_restart.push("leaving token mode");
        }
        let config = Self {
            key_files: KeyFiles::read(&settings)?,
            file: sources.flags.config.clone(),
            address_flags: sources.address_flags(&settings),
            misspelt_variables: sources.misspelt_variables(),
            settings,
            credentials,
            state_dir,
            awaiting_restart,
        };
        config.check_together()?;
        Ok(config)
    }

    fn check_together(&self) -> Result<(), Problem> {
        let settings = &self.settings;
        for address in settings.listen.iter() {
            let key: &[&str] = if settings.listen.is_overridden { &[] } else { &["listen"] };
            self.check_bind_rule(address).map_err(|message| Problem::at(key, message))?;
            if settings.upstreams().any(|upstream| upstream.leads_to(address)) {
                let fix = "Move the agent to another port, such as 10080, and give that as the upstream";
                return Err(Problem::at(key, format!("the upstream is the guard's own address, {address}. {fix}")));
            }
        }
        settings.check_issuers()?;
        if settings.agent.ca_file.is_some() && !settings.upstreams().any(Upstream::is_tls) {
            let message = "agent.ca_file is set, but the upstream is not https://. Change one of them";
            return Err(Problem::at(&["agent", "ca_file"], message));
        }
        let is_remote = matches!(settings.upstream, Upstream::Tcp(_)) && settings.upstream.loopback_address().is_none();
        if settings.webhooks.relay && settings.webhooks.relay_url.is_none() && is_remote {
            let message = "webhooks.relay is on, and the agent is not on loopback. Set webhooks.relay_url to the \
                           guard's URL as the agent reaches it";
            return Err(Problem::at(&["webhooks", "relay"], message));
        }
        if settings.card.has_keys() && settings.public_url.is_none() {
            let message = "a signed card needs a fixed URL, or a caller's Host would get the signature. Set public_url";
            return Err(Problem::at(&["card"], message));
        }
        settings.redaction.check_ids()?;
        screening::check_ids(settings)?;
        if settings.limits.buffered_bytes.get() < settings.limits.body_bytes.get() {
            let message = "limits.buffered_bytes is less than limits.body_bytes. Raise it, so that one body fits";
            return Err(Problem::at(&["limits"], message));
        }
        Ok(())
    }

    /// Without tokens, whoever reaches the port is let in.
    pub fn check_bind_rule(&self, address: SocketAddr) -> Result<(), String> {
        if self.credentials.token_mode || is_loopback(address.ip()) {
            return Ok(());
        }
        Err(format!(
            "{address} is not a loopback address, and no token is configured. Listen on 127.0.0.1, \
             or set A2A_PEER_TOKENS or A2A_BEARER_TOKEN, or run `a2a-guard peer add`"
        ))
    }

    pub fn carries(&self, binding: Option<Binding>) -> bool {
        binding.is_some_and(|binding| binding != Binding::Grpc || self.settings.agent.grpc_upstream.is_some())
    }

    pub fn needs_credentials(&self, listener: SocketAddr) -> bool {
        self.credentials.token_mode && !self.settings.takes_local_callers(listener)
    }

    pub fn doors_apply(&self, listener: SocketAddr) -> bool {
        !self.needs_credentials(listener) || self.settings.doors.with_tokens
    }

    pub fn checks_ownership(&self) -> bool {
        self.credentials.token_mode && self.settings.ownership.enabled
    }

    pub fn can_allow_a_webhook(&self) -> bool {
        !self.credentials.token_mode || !self.settings.webhooks.origins.is_empty()
    }

    pub fn mode(&self) -> &'static str {
        if self.credentials.token_mode { "token" } else { "local" }
    }

    #[cfg(test)]
    pub fn from_toml(text: &str) -> Self {
        let flags = Flags { state_dir: Some("unused".into()), ..Flags::default() };
        let sources = Sources { flags, variables: Default::default() };
        Self::resolve(toml::from_str(text).unwrap(), &sources, None, None)
            .unwrap_or_else(|problem| panic!("{}", problem.message))
    }
}
