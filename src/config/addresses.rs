//! Addresses, URLs and hosts in the settings.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;

use ipnet::IpNet;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use url::{Host, Url};

use super::text::as_text;

as_text!(Address, Upstream, PublicUrl, HostName, Origin, Network);

pub fn is_loopback(address: IpAddr) -> bool {
    address.to_canonical().is_loopback()
}

pub fn is_loopback_host(host: &Host<&str>) -> bool {
    match host {
        Host::Domain(name) => name.strip_suffix('.').unwrap_or(name).eq_ignore_ascii_case("localhost"),
        Host::Ipv4(address) => address.is_loopback(),
        Host::Ipv6(address) => address.is_loopback(),
    }
}

pub fn parse_ip(text: &str) -> Option<IpAddr> {
    if text.eq_ignore_ascii_case("localhost") {
        return Some(Ipv4Addr::LOCALHOST.into());
    }
    text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text).parse().ok()
}

/// Where to listen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address(pub SocketAddr);

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (host, port) = text.rsplit_once(':').unwrap_or_default();
        let ip = parse_ip(host).filter(|_| host.starts_with('[') || !host.contains(':'));
        let address = ip.zip(port.parse().ok()).ok_or("write an IP address and a port, such as 127.0.0.1:9900")?;
        Ok(Self(address.into()))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// One address, or a list of them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct Listen {
    addresses: Vec<Address>,
    #[serde(skip)]
    pub(super) is_overridden: bool,
}

impl Default for Listen {
    fn default() -> Self {
        Self { addresses: vec![Address((Ipv4Addr::LOCALHOST, 9900).into())], is_overridden: false }
    }
}

impl Listen {
    pub(super) fn overridden(addresses: Vec<Address>) -> Self {
        Self { addresses, is_overridden: true }
    }

    pub fn iter(&self) -> impl Iterator<Item = SocketAddr> {
        self.addresses.iter().map(|address| address.0)
    }
}

impl<'de> Deserialize<'de> for Listen {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let values = match toml::Value::deserialize(deserializer)? {
            toml::Value::Array(values) if !values.is_empty() => values,
            value => vec![value],
        };
        let addresses = values.iter().map(|value| value.as_str().unwrap_or_default().trim().parse());
        Ok(Self { addresses: addresses.collect::<Result<_, _>>().map_err(D::Error::custom)?, is_overridden: false })
    }
}

/// A URL with no user name, query or fragment.
fn plain_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| {
        let has_extras = !url.username().is_empty() || url.password().or(url.query()).or(url.fragment()).is_some();
        url.has_host() && !has_extras && !text.contains(char::is_whitespace)
    })
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Upstream {
    Tcp(Url),
    Unix(PathBuf),
}

impl Default for Upstream {
    fn default() -> Self {
        "http://127.0.0.1:10080".parse().expect("the default is a valid upstream")
    }
}

impl Upstream {
    /// What the agent gets as Host.
    pub fn authority(&self) -> &str {
        match self {
            Self::Tcp(url) => url.authority(),
            Self::Unix(_) => "localhost",
        }
    }

    pub fn origin(&self) -> String {
        format!("{}://{}", if self.is_tls() { "https" } else { "http" }, self.authority())
    }

    pub fn is_tls(&self) -> bool {
        matches!(self, Self::Tcp(url) if url.scheme() == "https")
    }

    pub fn loopback_address(&self) -> Option<SocketAddr> {
        let Self::Tcp(url) = self else { return None };
        Some((parse_ip(url.host_str()?).filter(|&ip| is_loopback(ip))?, url.port_or_known_default()?).into())
    }

    pub(super) fn leads_to(&self, listener: SocketAddr) -> bool {
        let Self::Tcp(url) = self else { return false };
        let is_listener = |ip: IpAddr| {
            ip == listener.ip()
                || (listener.ip().is_unspecified() && ip.is_loopback() && ip.is_ipv4() == listener.is_ipv4())
        };
        listener.port() != 0
            && url.port_or_known_default() == Some(listener.port())
            && url.host_str().and_then(parse_ip).is_some_and(is_listener)
    }
}

impl FromStr for Upstream {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Some(path) = text.strip_prefix("unix:") {
            let path = PathBuf::from(path.strip_prefix("//").unwrap_or(path));
            return path.is_absolute().then_some(Self::Unix(path)).ok_or("write the socket's full path after unix:");
        }
        let url = plain_url(text).filter(|url| matches!(url.scheme(), "http" | "https"));
        match url.ok_or("write a URL such as http://127.0.0.1:10080 or unix:/run/agent.sock")? {
            url if url.path() == "/" => Ok(Self::Tcp(url)),
            _ => Err("leave the path off. Each request keeps its own"),
        }
    }
}

impl fmt::Display for Upstream {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(url) => formatter.write_str(url.as_str().trim_end_matches('/')),
            Self::Unix(path) => write!(formatter, "unix:{}", path.display()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PublicUrl(pub Url);

impl PublicUrl {
    /// Empty, or without its last slash.
    pub fn path(&self) -> &str {
        self.0.path().trim_end_matches('/')
    }
}

impl FromStr for PublicUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let url = plain_url(text).filter(|url| matches!(url.scheme(), "http" | "https"));
        url.map(Self).ok_or("write a URL such as https://agent.example, with no password or query")
    }
}

impl fmt::Display for PublicUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.0.as_str().trim_end_matches('/'))
    }
}

/// A name or an IP literal, as a Host header gives it: in lower case, without a last dot or a port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostName(pub String);

impl FromStr for HostName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let host = match text.parse() {
            Ok(IpAddr::V6(address)) => Some(Host::Ipv6(address)),
            _ => Host::parse(text).ok().filter(|_| !text.contains(['*', ','])),
        };
        let host = host.ok_or("write one host name, such as agent.example, with no scheme, port or wildcard")?;
        Ok(Self(host.to_string().trim_end_matches('.').to_owned()))
    }
}

impl fmt::Display for HostName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// A scheme, a host and a port, as a browser writes them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin(pub String);

impl Origin {
    pub fn of(url: &Url) -> Self {
        let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
        Self(format!("{}://{}{port}", url.scheme(), url.host_str().unwrap_or_default()).to_ascii_lowercase())
    }
}

impl FromStr for Origin {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let url = plain_url(text).filter(|url| matches!(url.path(), "" | "/") && !text.contains('*'));
        url.as_ref()
            .map(Self::of)
            .ok_or("write one exact origin, such as https://app.example, with no path or wildcard")
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Network(pub IpNet);

impl FromStr for Network {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let network = text.parse().ok().or_else(|| parse_ip(text).map(IpNet::from));
        network.map(Self).ok_or("write an IP address or a network, such as 127.0.0.1 or 10.0.0.0/8")
    }
}

impl fmt::Display for Network {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}
