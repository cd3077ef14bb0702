//! Spells the scopes of a 1.0 card's requirements as its reader needs them.
//!
//! The specification has `{"list": []}`, which fails the whole card in Go. Go has `[]`, which fails it in .NET.

use http::HeaderMap;

use super::headers;
use crate::a2a::json::{Edits, Value};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum ScopeShape {
    #[default]
    Object,
    List,
}

impl ScopeShape {
    /// A reply that depends on this needs `Vary: User-Agent`.
    pub fn for_request(headers: &HeaderMap) -> Self {
        if headers::is_from_go(headers) { Self::List } else { Self::Object }
    }

    pub(super) fn impose(self, card: Value<'_>) -> Edits {
        let holders = card.field("skills").into_iter().flat_map(Value::items).chain([card]);
        let ways = holders.flat_map(|holder| holder.spellings("securityRequirements")).flat_map(Value::items);
        let mut edits = Edits::default();
        for (_, scopes) in ways.filter_map(|way| way.field("schemes")).flat_map(Value::entries) {
            match self {
                Self::List if scopes.is_object() => {
                    let list = scopes.field("list").filter(|list| list.is_array());
                    edits.replace(scopes, list.map_or("[]", Value::raw).to_owned());
                }
                Self::Object if scopes.is_array() => edits.replace(scopes, format!(r#"{{"list":{}}}"#, scopes.raw())),
                // Go writes no scopes as `null`, which fails the card in Python.
                Self::Object if scopes.is_null() => edits.replace(scopes, r#"{"list":[]}"#.to_owned()),
                Self::List | Self::Object => {}
            }
        }
        edits
    }
}
