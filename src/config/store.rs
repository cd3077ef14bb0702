//! The settings of a shared store.

use std::fmt;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use url::{Host, Url};

use super::Secret;
use super::addresses::{is_loopback, is_loopback_host};
use super::file::read_text;
use super::text::as_text;

as_text!(StoreUrl, Prefix);

const DEFAULT_PORT: u16 = 6379;
const DEFAULT_DEADLINE: NonZeroU32 = NonZeroU32::new(500).expect("500 is not 0");
const HIDDEN: &str = "(hidden)";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StoreSettings {
    pub url: Option<StoreUrl>,
    password_file: Option<PathBuf>,
    ca_file: Option<PathBuf>,
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
    pub prefix: Prefix,
    deadline_milliseconds: NonZeroU32,
    pub local_fallback: bool,
    #[serde(skip)]
    pub access: Access,
}

/// What the URL and the files hold.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Access {
    pub password: Option<Secret>,
    pub ca_pem: Option<String>,
    pub certificate_and_key_pem: Option<(String, Secret)>,
}

impl Default for StoreSettings {
    fn default() -> Self {
        Self {
            url: None,
            password_file: None,
            ca_file: None,
            certificate: None,
            key: None,
            prefix: Prefix("a2a-guard".into()),
            deadline_milliseconds: DEFAULT_DEADLINE,
            local_fallback: false,
            access: Access::default(),
        }
    }
}

impl StoreSettings {
    /// For `--store`.
    pub fn set_url(&mut self, url: &str) -> Result<(), String> {
        self.url = Some(url.parse()?);
        Ok(())
    }

    pub fn deadline(&self) -> Duration {
        Duration::from_millis(self.deadline_milliseconds.get().into())
    }

    /// Anchors paths to the settings file's directory.
    pub(super) fn files_mut(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        [&mut self.password_file, &mut self.ca_file, &mut self.certificate, &mut self.key].into_iter().flatten()
    }

    /// Reads the files that the settings name. Gives the secrets that no reply may hold.
    pub fn resolve(&mut self) -> Result<Vec<Secret>, String> {
        let Some(url) = &self.url else {
            // Such a guard would count alone while its operator takes it for one of a fleet.
            let message = "[store] has settings and no URL. Give store.url or --store, or remove the settings";
            return if *self == Self::default() { Ok(Vec::new()) } else { Err(message.into()) };
        };
        if !url.uses_tls && (self.ca_file.is_some() || self.certificate.is_some()) {
            return Err("store.ca_file and store.certificate need TLS. Begin the store's URL with rediss://".into());
        }
        let password = match (&url.password, &self.password_file) {
            (Some(_), Some(_)) => return Err("give store.password_file or a password in the URL, not both".into()),
            (None, Some(path)) => Some(read_password(path)?),
            (password, None) => password.clone(),
        };
        if url.user.is_some() && password.is_none() {
            let fix = "Set store.password_file, or write USER:PASSWORD@ or :PASSWORD@ before the host";
            return Err(format!("the store's URL has a user and no password. {fix}"));
        }
        let certificate_and_key_pem = match (&self.certificate, &self.key) {
            (Some(certificate), Some(key)) => Some((
                read_pem::<CertificateDer<'_>>(certificate, "certificate")?,
                Secret::new(&read_pem::<PrivateKeyDer<'_>>(key, "unencrypted private key")?),
            )),
            (None, None) => None,
            _ => return Err("store.certificate and store.key go together. Give both, or neither".into()),
        };
        let ca_pem = self.ca_file.as_ref().map(|path| read_pem::<CertificateDer<'_>>(path, "certificate"));
        self.access = Access { password, ca_pem: ca_pem.transpose()?, certificate_and_key_pem };
        Ok(self.access.password.iter().cloned().collect())
    }
}

/// Unlike a token, a password may hold spaces or begin with `#`.
fn read_password(path: &Path) -> Result<Secret, String> {
    match read_text(path)?.trim() {
        "" => Err(format!("{} is empty. Put the store's password in it", path.display())),
        text if text.contains(['\n', '\r']) => {
            Err(format!("{} has more than one line. Keep only the store's password in it", path.display()))
        }
        password => Ok(Secret::new(password)),
    }
}

fn read_pem<T: PemObject>(path: &Path, what: &str) -> Result<String, String> {
    let text: String = read_text(path)?.lines().flat_map(|line| [line.trim(), "\n"]).collect();
    match T::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(items) if !items.is_empty() => Ok(text),
        _ => Err(format!("{} holds no readable {what}. Give a file in PEM format", path.display())),
    }
}

/// `redis[s]://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE]`
#[derive(Clone, Debug, PartialEq)]
pub struct StoreUrl {
    pub uses_tls: bool,
    pub host: Host,
    pub port: u16,
    pub database: u32,
    /// Secret too, since redis-cli reads a lone name before the `@` as the password.
    pub user: Option<Secret>,
    password: Option<Secret>,
}

impl StoreUrl {
    pub fn without_password(&self) -> Self {
        Self { user: None, password: None, ..self.clone() }
    }

    pub fn crosses_a_network_in_the_clear(&self) -> bool {
        let is_near = match &self.host {
            Host::Domain(name) => is_loopback_host(&Host::Domain(name)),
            Host::Ipv4(address) => is_loopback((*address).into()),
            Host::Ipv6(address) => is_loopback((*address).into()),
        };
        !self.uses_tls && !is_near
    }
}

impl FromStr for StoreUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const SHAPE: &str = "write redis://HOST:PORT, or rediss://HOST:PORT for TLS, with at most a database's number \
                             after it. Percent-encode a password in the URL, or use store.password_file";
        let url = Url::parse(text).ok().filter(|url| url.query().is_none() && url.fragment().is_none()).ok_or(SHAPE)?;
        let uses_tls = match url.scheme() {
            "redis" | "valkey" => false,
            "rediss" | "valkeys" => true,
            _ => return Err(SHAPE),
        };
        if url.username() == HIDDEN {
            return Err("this is what `validate` prints in place of the user and the password. Put them here");
        }
        let decode = |part: &str| match percent_decode_str(part).decode_utf8() {
            Ok(text) => Ok((!text.is_empty()).then(|| Secret::new(&text))),
            Err(_) => Err("the user or the password is not UTF-8. Write a % in them as %25"),
        };
        Ok(Self {
            uses_tls,
            // Under a scheme that it does not know, `Url` takes an IPv4 address for a name.
            host: url.host_str().and_then(|host| Host::parse(host).ok()).ok_or(SHAPE)?,
            port: Some(url.port().unwrap_or(DEFAULT_PORT)).filter(|&port| port != 0).ok_or(SHAPE)?,
            database: match url.path().trim_matches('/') {
                "" => 0,
                number => number.parse().map_err(|_| SHAPE)?,
            },
            user: decode(url.username())?,
            password: decode(url.password().unwrap_or_default())?,
        })
    }
}

impl fmt::Display for StoreUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(if self.uses_tls { "rediss://" } else { "redis://" })?;
        if self.user.is_some() || self.password.is_some() {
            write!(formatter, "{HIDDEN}@")?;
        }
        write!(formatter, "{}:{}/{}", self.host, self.port, self.database)
    }
}

/// What every key begins with. It holds nothing that a key pattern reads as a wildcard.
#[derive(Clone, Debug, PartialEq)]
pub struct Prefix(String);

impl FromStr for Prefix {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_plain = (1..=64).contains(&text.len())
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-:".contains(&byte));
        is_plain.then(|| Self(text.to_owned())).ok_or("a prefix has 1 to 64 letters, digits or . _ - :")
    }
}

impl fmt::Display for Prefix {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}
