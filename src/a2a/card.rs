//! Where things sit in an agent card, in 1.0 and 0.3. One card may hold both.

use std::borrow::Cow;

use super::json::Value;

/// Each version's list of interfaces, and the field that names an interface's binding.
pub const INTERFACE_LISTS: [(&str, &str); 2] =
    [("supportedInterfaces", "protocolBinding"), ("additionalInterfaces", "transport")];

pub fn has_v1_shape(card: Value<'_>) -> bool {
    card.field("supportedInterfaces").is_some()
}

pub fn has_v03_shape(card: Value<'_>) -> bool {
    card.field("url").is_some() || !has_v1_shape(card)
}

/// Whether the guard carries the binding in `field`. The default binding is JSON-RPC.
pub fn is_carried(interface: Value<'_>, field: &str) -> bool {
    interface
        .text_field(field)
        .is_none_or(|binding| ["", "JSONRPC", "HTTP+JSON"].iter().any(|carried| binding.eq_ignore_ascii_case(carried)))
}

/// Every interface's `url`, with whether the guard carries that interface.
pub fn interface_urls(card: Value<'_>) -> impl Iterator<Item = (Value<'_>, bool)> {
    let listed = INTERFACE_LISTS.into_iter().flat_map(move |(list, field)| {
        card.field(list).into_iter().flat_map(Value::items).map(move |interface| (interface, field))
    });
    listed
        .chain([(card, "preferredTransport")])
        .filter_map(|(interface, field)| Some((interface.field("url")?, is_carried(interface, field))))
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
