//! The header that carries a token.

use std::fmt;
use std::str::FromStr;

use http::{HeaderName, HeaderValue, header};

use super::text::as_text;

as_text!(TokenHeader);

/// These are set, read or logged for another purpose.
const RESERVED_PREFIXES: [&str; 6] = ["a2a-", "x-a2a-", "accept", "content-", "grpc-", "sec-"];
const RESERVED_NAMES: &str = "connection cookie expect forwarded host keep-alive origin te trailer transfer-encoding \
    upgrade user-agent via x-forwarded-for x-forwarded-host x-forwarded-proto x-real-ip traceparent tracestate";

/// A header whose whole value is the token.
#[derive(Clone, Debug)]
pub struct TokenHeader {
    pub name: HeaderName,
    /// As the operator spells it, for the card.
    spelling: String,
}

impl TokenHeader {
    /// How `token` is sent: in `header`, or else as a bearer token.
    pub fn carrying(header: Option<&Self>, token: &[u8]) -> Option<(HeaderName, HeaderValue)> {
        let (name, scheme) = header.map_or((header::AUTHORIZATION, "Bearer "), |header| (header.name.clone(), ""));
        let mut value = HeaderValue::try_from([scheme.as_bytes(), token].concat()).ok()?;
        value.set_sensitive(true);
        Some((name, value))
    }

    /// Whether a server could read `name` as this header. CGI and WSGI read an underscore as a dash.
    pub fn is_read_from(&self, name: &str) -> bool {
        let fold = |byte: u8| if byte == b'_' { b'-' } else { byte.to_ascii_lowercase() };
        self.spelling.bytes().map(fold).eq(name.bytes().map(fold))
    }
}

impl FromStr for TokenHeader {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        let name = HeaderName::from_str(text).ok().filter(|_| is_plain);
        let name = name.ok_or("write a header's name alone, such as X-API-Key")?;
        let dashed = name.as_str().replace('_', "-");
        if RESERVED_PREFIXES.iter().any(|prefix| dashed.starts_with(prefix))
            || RESERVED_NAMES.split(' ').any(|reserved| dashed == reserved)
        {
            return Err("this header has another purpose. Choose one such as X-API-Key");
        }
        Ok(Self { name, spelling: text.to_owned() })
    }
}

impl fmt::Display for TokenHeader {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.spelling)
    }
}
