//! Where things sit in an agent card, in 1.0 and 0.3. One card may hold both.

use std::borrow::Cow;

use super::json::Value;
use super::{Binding, Version};

/// Where a card is served, under an agent's address. The second is the older name.
pub const PATHS: [&str; 2] = ["/.well-known/agent-card.json", "/.well-known/agent.json"];
/// Some cards say `REST` for `HTTP+JSON`.
const REST_BINDINGS: [&str; 2] = ["HTTP+JSON", "REST"];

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
    let has_text = |name| value.field(name).is_some_and(Value::is_string);
    let is_bare = || value.entries().count() == 1;
    describes_an_agent(value) || (has_text("url") && (has_text("name") || is_bare()))
}

/// Whether it has a field that only a card has. An index page may well have a name and a URL.
pub fn describes_an_agent(value: Value<'_>) -> bool {
    let has = |fields: &[&str]| fields.iter().any(|field| value.field(field).is_some());
    has(&["supportedInterfaces", "preferredTransport", "securitySchemes", "securityRequirements", "defaultInputModes"])
        || (has(&["url"]) && has(&["skills", "capabilities", "protocolVersion", "signatures", "security"]))
        || (has(&["name"]) && has(&["skills"]) && has(&["capabilities"]))
}

/// Whether the guard carries the binding in `field`.
pub fn is_carried(interface: Value<'_>, field: &str) -> bool {
    Interface::binding_of(interface, field).is_some()
}

pub struct Interface<'d> {
    pub url: Value<'d>,
    /// `None` for one that the guard does not carry.
    pub binding: Option<Binding>,
    pub tenant: Option<Cow<'d, str>>,
    pub version: Version,
}

impl Interface<'_> {
    fn binding_of(interface: Value<'_>, field: &str) -> Option<Binding> {
        let name = interface.text_field(field).unwrap_or_default();
        if name.is_empty() || name.eq_ignore_ascii_case("JSONRPC") {
            return Some(Binding::JsonRpc);
        }
        REST_BINDINGS.iter().any(|rest| name.eq_ignore_ascii_case(rest)).then_some(Binding::Rest)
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
            binding: Interface::binding_of(interface, field),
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
