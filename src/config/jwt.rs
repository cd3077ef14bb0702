//! The settings of the identity providers.

use std::collections::HashSet;
use std::fmt;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::str::FromStr;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use url::Url;

use super::addresses::is_loopback_host;
use super::one_or_many::OneOrMany;
use super::settings::{Settings, count, trimmed};
use super::text::as_text;
use super::values::Label;
use super::{Identity, Problem};

as_text!(ProviderUrl, Word);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Jwt {
    pub name: Option<Label>,
    pub issuer: Word,
    /// A token must be for one of these.
    pub audience: OneOrMany<Word>,
    #[serde(default = "audience")]
    pub audience_claim: Word,
    pub jwks_file: Option<PathBuf>,
    pub jwks_url: Option<ProviderUrl>,
    pub ca_file: Option<PathBuf>,
    #[serde(default = "subject")]
    pub identity_claim: Word,
    #[serde(default, deserialize_with = "trimmed")]
    pub required_scopes: Vec<String>,
    #[serde(default, deserialize_with = "claims")]
    pub required_claims: toml::Table,
    #[serde(default = "leeway")]
    pub leeway_seconds: u16,
    #[serde(default = "refresh")]
    pub refresh_seconds: NonZeroU32,
}

fn subject() -> Word {
    Word("sub".into())
}

fn audience() -> Word {
    Word("aud".into())
}

fn claims<'de, D: Deserializer<'de>>(deserializer: D) -> Result<toml::Table, D::Error> {
    // An empty list or table would require nothing, while it looks like a rule.
    fn tidy(value: &mut toml::Value) -> bool {
        match value {
            toml::Value::String(text) => {
                *text = text.trim().to_owned();
                !text.is_empty()
            }
            toml::Value::Integer(_) | toml::Value::Boolean(_) => true,
            toml::Value::Array(list) => !list.is_empty() && list.iter_mut().all(tidy),
            toml::Value::Table(table) => !table.is_empty() && table.iter_mut().all(|(_, value)| tidy(value)),
            toml::Value::Float(_) | toml::Value::Datetime(_) => false,
        }
    }
    let mut claims = toml::Table::deserialize(deserializer)?;
    let is_valid = claims.iter_mut().all(|(_, value)| tidy(value));
    let fault = "give each claim a value: text, a whole number, true or false, or a list of them";
    is_valid.then_some(claims).ok_or_else(|| D::Error::custom(fault))
}

fn leeway() -> u16 {
    30
}

fn refresh() -> NonZeroU32 {
    count(300)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KeySource {
    File(PathBuf),
    Url(ProviderUrl),
    /// The provider's OpenID Connect configuration.
    Discovery(ProviderUrl),
}

impl Settings {
    /// The `[jwt]` table, or each `[[jwt]]` entry.
    pub fn issuers(&self) -> &[Jwt] {
        self.jwt.as_deref().unwrap_or_default()
    }

    /// Blames a key of one of the `issuers`, or with no key the whole entry.
    pub(super) fn issuer_problem(&self, index: usize, key: Option<&str>, message: impl Into<String>) -> Problem {
        let index = matches!(self.jwt, Some(OneOrMany::Many(_))).then(|| index.to_string());
        let path: Vec<&str> = [Some("jwt"), index.as_deref(), key].into_iter().flatten().collect();
        Problem::at(&path, message)
    }

    pub(super) fn check_issuers(&self) -> Result<(), Problem> {
        let mut names = HashSet::new();
        for (index, jwt) in self.issuers().iter().enumerate() {
            jwt.key_source().map_err(|message| self.issuer_problem(index, None, message))?;
            // Otherwise one provider could speak for another's subjects. Some readers of a card ignore case and `_`.
            if !names.insert(jwt.name.as_ref().map(|name| name.0.to_ascii_lowercase().replace('_', ""))) {
                let message = match jwt.name {
                    Some(_) => "another [[jwt]] entry has this name, or nearly. Give each its own",
                    None => "only one [[jwt]] entry can do without a name. Give this one a name",
                };
                return Err(self.issuer_problem(index, None, message));
            }
        }
        Ok(())
    }
}

impl Jwt {
    /// What its identities begin with.
    pub fn prefix(&self) -> String {
        self.name.as_ref().map_or_else(|| Identity::JWT.to_owned(), |name| format!("jwt.{name}:"))
    }

    pub fn key_source(&self) -> Result<KeySource, &'static str> {
        match (&self.jwks_file, &self.jwks_url) {
            (Some(_), Some(_)) => Err("give jwt.jwks_file or jwt.jwks_url, not both"),
            (Some(path), None) => Ok(KeySource::File(path.clone())),
            (None, Some(url)) => Ok(KeySource::Url(url.clone())),
            (None, None) => format!("{}/.well-known/openid-configuration", self.issuer.0.trim_end_matches('/'))
                .parse()
                .map(KeySource::Discovery)
                .map_err(|_| "jwt.issuer is no https URL to find the keys at. Give jwt.jwks_url or jwt.jwks_file"),
        }
    }
}

/// Whoever can change the keys on their way can sign in, so they come over TLS or from this machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProviderUrl(pub Url);

impl FromStr for ProviderUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_safe = |url: &Url| match url.scheme() {
            "http" => url.host().is_some_and(|host| is_loopback_host(&host)),
            scheme => scheme == "https",
        };
        let url = Url::parse(text).ok().filter(|url| url.username().is_empty() && url.password().is_none());
        url.filter(is_safe).map(Self).ok_or("write an https URL with no password; http is for loopback only")
    }
}

impl fmt::Display for ProviderUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// Text that is not empty.
#[derive(Clone, Debug)]
pub struct Word(pub String);

impl FromStr for Word {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        (!text.is_empty()).then(|| Self(text.to_owned())).ok_or("the value is empty. Fill it in")
    }
}

impl fmt::Display for Word {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}
