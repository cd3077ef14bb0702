//! The settings of an identity provider.

use std::fmt;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use url::Url;

use super::addresses::is_loopback_host;
use super::settings::{count, trimmed};
use super::text::as_text;

as_text!(ProviderUrl, Word);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Jwt {
    pub issuer: Word,
    pub audience: Word,
    pub jwks_file: Option<PathBuf>,
    pub jwks_url: Option<ProviderUrl>,
    pub ca_file: Option<PathBuf>,
    #[serde(default = "subject")]
    pub identity_claim: Word,
    #[serde(default, deserialize_with = "trimmed")]
    pub required_scopes: Vec<String>,
    #[serde(default = "leeway")]
    pub leeway_seconds: u16,
    #[serde(default = "refresh")]
    pub refresh_seconds: NonZeroU32,
}

fn subject() -> Word {
    Word("sub".into())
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

impl Jwt {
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
