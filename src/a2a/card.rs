//! Where things sit in an agent card, in 1.0 and 0.3. One card may hold both.

use std::borrow::Cow;

use super::json::Value;
use super::{Binding, Version};

/// Where a card is served, under an agent's address. The second is the older name.
pub const PATHS: [&str; 2] = ["/.well-known/agent-card.json", "/.well-known/agent.json"];

/// Where the guard serves the keys that it signs cards with.
pub const KEYS_PATH: &str = "/.well-known/jwks.json";

/// Each version's list of interfaces, and the field that names an interface's binding.
pub const INTERFACE_LISTS: [(&str, &str); 2] =
    [("supportedInterfaces", "protocolBinding"), ("additionalInterfaces", "transport")];

pub fn has_v1_shape(card: Value<'_>) -> bool {
    card.field("supportedInterfaces").is_some()
}

pub fn has_v03_shape(card: Value<'_>) -> bool {
    card.field("url").is_some() || !has_v1_shape(card)
}

/// Whether a reply from a card's path is a card. Other routes can end in the same path.
pub fn is_card(value: Value<'_>) -> bool {
    let is_basic = |key: &str| ["name", "description", "url", "version"].contains(&key);
    let is_bare_card =
        value.field("url").is_some_and(Value::is_string) && value.members().all(|(key, _)| is_basic(&key));
    is_bare_card || describes_an_agent(value)
}

/// Whether it has a field that only a card has. An index page may well have a name and a URL.
pub fn describes_an_agent(value: Value<'_>) -> bool {
    let has = |fields: &[&str]| fields.iter().any(|field| value.field(field).is_some());
    has(&["supportedInterfaces", "preferredTransport", "securitySchemes", "securityRequirements", "defaultInputModes"])
        || (has(&["url"])
            && has(&[
                "skills",
                "capabilities",
                "protocolVersion",
                "signatures",
                "security",
                "additionalInterfaces",
                "documentationUrl",
                "iconUrl",
                "provider",
            ]))
        || (has(&["name"]) && has(&["skills"]) && has(&["capabilities"]))
}

/// The binding that `field` names, if it is one of A2A's three.
pub fn binding_of(interface: Value<'_>, field: &str) -> Option<Binding> {
    match interface.text_field(field).unwrap_or_default().to_ascii_uppercase().as_str() {
        "" | "JSONRPC" => Some(Binding::JsonRpc),
        // Some cards say `REST`.
        "HTTP+JSON" | "REST" => Some(Binding::Rest),
        "GRPC" => Some(Binding::Grpc),
        _ => None,
    }
}

pub struct Interface<'d> {
    pub url: Value<'d>,
    pub binding: Option<Binding>,
    pub tenant: Option<Cow<'d, str>>,
    pub version: Version,
}

impl<'d> Interface<'d> {
    /// `None` for gRPC, whose address has no path.
    pub fn web_url(&self) -> Option<Cow<'d, str>> {
        self.binding.filter(|binding| *binding != Binding::Grpc).and(self.url.as_str())
    }
}

/// The interfaces of both versions' lists, and 0.3's main one.
pub fn interfaces(card: Value<'_>) -> impl Iterator<Item = Interface<'_>> {
    let listed = INTERFACE_LISTS.into_iter().flat_map(move |(list, field)| {
        card.field(list).into_iter().flat_map(Value::items).map(move |interface| (interface, field))
    });
    listed.chain([(card, "preferredTransport")]).filter_map(|(interface, field)| {
        let is_v03 = interface.text_field("protocolVersion").is_none_or(|version| version.starts_with("0."));
        Some(Interface {
            version: if is_v03 { Version::V03 } else { Version::V1 },
            url: interface.field("url")?,
            binding: binding_of(interface, field),
            tenant: interface.text_field("tenant").filter(|tenant| !tenant.is_empty()),
        })
    })
}

pub fn is_bearer(scheme: Value<'_>) -> bool {
    let http = scheme.field("httpAuthSecurityScheme").unwrap_or(scheme);
    http.text_field("scheme").is_some_and(|name| name.eq_ignore_ascii_case("bearer"))
}

fn api_key(scheme: Value<'_>) -> Option<Value<'_>> {
    let old = || scheme.text_field("type").is_some_and(|kind| kind == "apiKey").then_some(scheme);
    scheme.field("apiKeySecurityScheme").or_else(old).filter(|key| key.text_field("name").is_some())
}

pub fn is_api_key(scheme: Value<'_>) -> bool {
    api_key(scheme).is_some()
}

/// The header of an API key, unless that goes in the query or in a cookie.
pub fn key_header(scheme: Value<'_>) -> Option<Cow<'_, str>> {
    let key = api_key(scheme)?;
    let place = key.text_field("location").or_else(|| key.text_field("in"));
    key.text_field("name").filter(|_| place.is_none_or(|place| place.eq_ignore_ascii_case("header")))
}
