//! Names, digests and times in the settings.

use std::fmt;
use std::str::FromStr;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use super::addresses::parse_ip;
use super::text::as_text;
use crate::a2a::Operation;
use crate::refusal::Reason;

as_text!(TokenDigest, Observed, Allowed, Identity, Label);

/// A token's SHA-256. Digests are compared in constant time.
#[derive(Clone, Copy, Eq)]
pub struct TokenDigest([u8; 32]);

impl TokenDigest {
    pub fn of(token: &[u8]) -> Self {
        let mut digest = [0; 32];
        digest.copy_from_slice(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, token).as_ref());
        Self(digest)
    }

    /// Only for the settings file, and for a record that is encrypted.
    pub fn to_hex(self) -> String {
        hex::encode(self.0)
    }

    /// Enough to tell tokens apart in a log.
    pub fn to_short_hex(self) -> String {
        hex::encode(&self.0[..4])
    }
}

impl PartialEq for TokenDigest {
    fn eq(&self, other: &Self) -> bool {
        subtle::ConstantTimeEq::ct_eq(&self.0[..], &other.0[..]).into()
    }
}

impl std::hash::Hash for TokenDigest {
    fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
        hasher.write(&self.0[..8]);
    }
}

impl FromStr for TokenDigest {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut digest = [0; 32];
        hex::decode_to_slice(text, &mut digest).map_err(|_| "write the token's SHA-256 as 64 hex digits")?;
        Some(Self(digest)).filter(|digest| *digest != Self::of(b"")).ok_or("this is the digest of an empty token")
    }
}

/// The digest of a weak token gives the token away.
impl fmt::Display for TokenDigest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("(hidden)")
    }
}

impl fmt::Debug for TokenDigest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

fn one_of<T: Copy>(text: &str, choices: impl Iterator<Item = T>, label: fn(T) -> &'static str) -> Result<T, String> {
    let choices: Vec<T> = choices.collect();
    choices
        .iter()
        .copied()
        .find(|&choice| label(choice) == text)
        .ok_or_else(|| format!("use only these: {}", choices.into_iter().map(label).collect::<Vec<_>>().join(", ")))
}

/// A reason under observation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Observed(pub Reason);

impl FromStr for Observed {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        one_of(text, Reason::ALL.iter().copied().filter(|reason| reason.can_be_observed()), Reason::label).map(Self)
    }
}

impl fmt::Display for Observed {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.0.label())
    }
}

/// An operation that a peer may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allowed(pub Operation);

impl FromStr for Allowed {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        one_of(text, Operation::ALL.into_iter(), Operation::label).map(Self)
    }
}

impl fmt::Display for Allowed {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.0.label())
    }
}

/// The operator's name for an issuer or an owner.
#[derive(Clone, Debug)]
pub struct Label(pub String);

impl FromStr for Label {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        is_name(text).then(|| Self(text.to_owned())).ok_or("write 1 to 64 letters, digits or . _ - @ +")
    }
}

impl fmt::Display for Label {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

fn is_name(text: &str) -> bool {
    (1..=64).contains(&text.len()) && text.chars().all(|letter| letter.is_alphanumeric() || "._-@+".contains(letter))
}

/// A peer's name, `ip:<address>`, `jwt:<claim>`, `jwt.<issuer>:<claim>` or `cert:<name>`; `*` stands for a whole kind.
/// A name has no colon, so it cannot pass for another kind.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Identity(pub String);

impl Identity {
    pub const ADDRESS: &str = "ip:";
    pub const JWT: &str = "jwt:";
    pub const CERTIFICATE: &str = "cert:";

    /// A name from a provider or a CA. It goes into a header and into logs, and must not pass for the wildcard.
    pub fn external(kind: &str, name: &str) -> Option<Self> {
        let is_plain = name == name.trim() && name != "*" && !name.contains(char::is_control);
        // A DNS name has no case. A URI and an email address do.
        let is_dns_name = kind == Self::CERTIFICATE && !name.contains([':', '@']);
        let name = if is_dns_name { &name.to_ascii_lowercase() } else { name };
        (is_plain && (1..=256).contains(&name.len())).then(|| Self(format!("{kind}{name}")))
    }

    /// The wildcard that covers it, unless it is a name.
    pub fn kind(&self) -> Option<String> {
        self.0.split_once(':').map(|(kind, _)| format!("{kind}:*"))
    }

    /// `jwt:` or `jwt.<issuer>:`, if it is from a provider.
    pub fn jwt_prefix(text: &str) -> Option<&str> {
        let (kind, _) = text.split_once(':')?;
        (kind == "jwt" || kind.strip_prefix("jwt.").is_some_and(is_name)).then(|| &text[..=kind.len()])
    }

    pub fn is_name(&self) -> bool {
        !self.0.contains(':')
    }
}

impl std::borrow::Borrow<str> for Identity {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl FromStr for Identity {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let external = Self::jwt_prefix(text).or(text.starts_with(Self::CERTIFICATE).then_some(Self::CERTIFICATE));
        if text.strip_suffix('*') == Some(external.unwrap_or(Self::ADDRESS)) {
            return Ok(Self(text.to_owned()));
        }
        if let Some(kind) = external {
            return Self::external(kind, text[kind.len()..].trim()).ok_or("write a name, or *, after jwt: or cert:");
        }
        if let Some(address) = text.strip_prefix(Self::ADDRESS) {
            let address = parse_ip(address).ok_or("write one IP address after ip:")?;
            return Ok(Self(format!("ip:{}", address.to_canonical())));
        }
        is_name(text).then(|| Self(text.to_owned())).ok_or("a peer's name has 1 to 64 letters, digits or . _ - @ +")
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// A TOML date or time, with or without quotes. A date alone starts at midnight UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Expiry(pub jiff::Timestamp);

impl FromStr for Expiry {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let time = text.parse().or_else(|_| format!("{text}T00:00:00Z").parse());
        time.map(Self).map_err(|_| "write a date, or a time with its zone, such as 2030-01-31T12:00:00Z")
    }
}

impl<'de> Deserialize<'de> for Expiry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match toml::Value::deserialize(deserializer)? {
            toml::Value::Datetime(time) => time.to_string().parse(),
            other => other.as_str().unwrap_or_default().trim().parse(),
        }
        .map_err(D::Error::custom)
    }
}
