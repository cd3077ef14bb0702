//! The flags and the variables, laid over the file.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fmt::Display;
use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::str::FromStr;

use super::addresses::{Address, Listen, parse_ip};
use super::credentials::VariableTokens;
use super::{LogFormat, Problem, Secret, Settings};

/// Without one of these, the guard may ask for no token.
const TOKEN_VARIABLES: [&str; 2] = ["A2A_BEARER_TOKEN", "A2A_PEER_TOKENS"];

/// Values are kept as text, so that clap never repeats one that holds a password.
#[derive(Clone, Default, clap::Args)]
pub struct Flags {
    /// The settings file. None is needed
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Where callers connect; repeat it for more addresses [default: 127.0.0.1:9900]
    #[arg(long, value_name = "ADDR")]
    pub listen: Vec<String>,
    /// The agent, as http://HOST:PORT, https://HOST:PORT or unix:PATH [default: http://127.0.0.1:10080]
    #[arg(long, value_name = "URL")]
    pub upstream: Option<String>,
    /// Where metrics and probes are served [default: 127.0.0.1:9901]
    #[arg(long, value_name = "ADDR")]
    pub metrics_listen: Option<String>,
    /// Holds the audit log and the store [default: $STATE_DIRECTORY, else ~/.local/state/a2a-guard]
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
    /// A Valkey or Redis server that guards share, as redis://HOST:PORT [default: an embedded store]
    #[arg(long, value_name = "URL")]
    pub store: Option<String>,
    /// How the log is written [default: text]
    #[arg(long, value_name = "FORMAT")]
    pub log_format: Option<LogFormat>,
}

/// What the settings come from, besides the files.
#[derive(Clone)]
pub struct Sources {
    pub flags: Flags,
    pub variables: HashMap<OsString, OsString>,
}

fn parse<T: FromStr<Err: Display>>(source: &str, text: &str) -> Result<T, Problem> {
    text.trim().parse().map_err(|error| Problem::anywhere(format!("{source}: {error}")))
}

fn replace<T>(setting: &mut T, value: Option<T>) {
    if let Some(value) = value {
        *setting = value;
    }
}

impl Sources {
    pub fn with_environment(flags: Flags) -> Self {
        Self { flags, variables: std::env::vars_os().collect() }
    }

    pub(super) fn apply(&self, settings: &mut Settings) -> Result<VariableTokens, Problem> {
        self.apply_variables(settings)?;
        self.apply_flags(settings)?;
        Ok(VariableTokens {
            bearer: self.text("A2A_BEARER_TOKEN")?.map(Secret::new),
            peers: self.text("A2A_PEER_TOKENS")?.map(Secret::new),
        })
    }

    /// Only what bears on `listen` and `upstream`.
    pub(super) fn of_addresses(&self) -> Self {
        let Self { flags: Flags { listen, upstream, .. }, mut variables } = self.clone();
        variables.retain(|name, _| name == "A2A_HOST" || name == "A2A_PORT");
        Self { flags: Flags { listen, upstream, ..Flags::default() }, variables }
    }

    pub(super) fn address_flags(&self, settings: &Settings) -> String {
        let file = self.flags.config.iter().flat_map(std::path::absolute);
        let listen = settings.listen.iter().filter(|_| settings.listen.is_overridden);
        file.map(|file| format!(" --config {}", file.display()))
            .chain(listen.map(|address| format!(" --listen {address}")))
            .chain(self.flags.upstream.iter().map(|_| format!(" --upstream {}", settings.upstream)))
            .collect()
    }

    pub(super) fn misspelt_variables(&self) -> Vec<(String, &'static str)> {
        let meant = |name: &str| {
            TOKEN_VARIABLES.into_iter().find(|own| *own != name && strsim::osa_distance(own, &name.to_uppercase()) <= 2)
        };
        self.variables
            .keys()
            .filter_map(|name| name.to_str())
            .filter_map(|name| Some((name.into(), meant(name)?)))
            .collect()
    }

    fn apply_variables(&self, settings: &mut Settings) -> Result<(), Problem> {
        let host = self.read("A2A_HOST", "write an IP address, such as 127.0.0.1", parse_ip)?;
        let port = self.read("A2A_PORT", "write a port, from 1 to 65535", |text| text.parse::<u16>().ok())?;
        if host.is_some() || port.is_some() {
            let moved = |old: SocketAddr| Address((host.unwrap_or(old.ip()), port.unwrap_or(old.port())).into());
            let mut addresses: Vec<Address> = settings.listen.iter().map(moved).collect();
            addresses.dedup();
            settings.listen = Listen::overridden(addresses);
        }
        if let Some(url) = self.text("A2A_PUBLIC_URL")? {
            settings.public_url = Some(parse("A2A_PUBLIC_URL", url)?);
        }
        if let Some(list) = self.text("A2A_TRUSTED_PEERS")? {
            let entries = list.split(',').filter(|entry| !entry.trim().is_empty());
            let peers = entries.map(|entry| parse("A2A_TRUSTED_PEERS", entry));
            settings.auth.trusted_peers = Some(peers.collect::<Result<_, _>>()?);
        }
        let switch = |text: &str| match text.to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Some(true),
            "false" | "no" | "off" | "0" => Some(false),
            _ => None,
        };
        replace(&mut settings.auth.allow_all_users, self.read("A2A_ALLOW_ALL_USERS", "write true or false", switch)?);
        let count = |name| self.read(name, "write a whole number of 1 or more", |text| text.parse::<NonZeroU32>().ok());
        replace(&mut settings.limits.calls_per_minute, count("A2A_RATE_LIMIT")?.map(Into::into));
        replace(&mut settings.limits.turns_per_context, count("A2A_MAX_PINGPONG_TURNS")?.map(Some));
        Ok(())
    }

    fn apply_flags(&self, settings: &mut Settings) -> Result<(), Problem> {
        let flags = &self.flags;
        if !flags.listen.is_empty() {
            let addresses = flags.listen.iter().map(|address| parse("--listen", address));
            settings.listen = Listen::overridden(addresses.collect::<Result<_, _>>()?);
        }
        if let Some(url) = &flags.upstream {
            settings.upstream = parse("--upstream", url)?;
        }
        if let Some(address) = &flags.metrics_listen {
            settings.metrics.listen = parse("--metrics-listen", address)?;
        }
        if let Some(url) = &flags.store {
            settings.store.set_url(url.trim()).map_err(|error| Problem::anywhere(format!("--store: {error}")))?;
        }
        replace(&mut settings.log.format, flags.log_format);
        settings.state_dir = flags.state_dir.clone().or(settings.state_dir.take()).or_else(|| self.default_state_dir());
        Ok(())
    }

    fn default_state_dir(&self) -> Option<PathBuf> {
        let path = |name: &str| self.variable(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let xdg = || path("XDG_STATE_HOME").or_else(|| Some(path("HOME")?.join(".local/state")));
        path("STATE_DIRECTORY").or_else(|| Some(xdg()?.join("a2a-guard")))
    }

    fn variable(&self, name: &str) -> Option<&OsString> {
        self.variables.get(std::ffi::OsStr::new(name))
    }

    /// An empty variable counts as unset.
    pub(super) fn text(&self, name: &str) -> Result<Option<&str>, Problem> {
        let Some(value) = self.variable(name) else { return Ok(None) };
        let text = value.to_str().ok_or_else(|| Problem::anywhere(format!("{name}: the value is not UTF-8")))?;
        Ok(Some(text.trim()).filter(|text| !text.is_empty()))
    }

    pub(super) fn read<T>(
        &self,
        name: &str,
        fix: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>, Problem> {
        self.text(name)?.map(|text| parse(text).ok_or_else(|| Problem::anywhere(format!("{name}: {fix}")))).transpose()
    }
}
