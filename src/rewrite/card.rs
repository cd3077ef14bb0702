//! Makes the agent's card lead to the guard, and say what the guard requires.

use std::collections::HashSet;

pub use super::card_scopes::ScopeShape;
use super::card_security;
use super::links::Links;
use crate::a2a::card::{self, INTERFACE_LISTS};
use crate::a2a::json::{self, Document, Edits, Members, Value};
use crate::a2a::{Binding, reply};
use crate::config::Config;

pub struct Rewritten {
    pub text: String,
    pub lost_signatures: bool,
    /// The links, other than interfaces, that have come to lead to the guard.
    pub moved_links: Vec<String>,
}

#[derive(Clone, Copy, Default)]
pub struct CardOptions {
    /// The card has been changed already.
    pub was_redacted: bool,
    /// It answers `GET /v1/card`, which some clients read as ProtoJSON and others as 0.3's JSON.
    pub is_old_rest: bool,
    /// Its reader needs no credential.
    pub is_for_local_caller: bool,
    pub scopes: ScopeShape,
}

/// `None` if the card can pass as it is.
pub fn rewrite(reply: &[u8], options: CardOptions, links: Links, config: &Config) -> Option<Rewritten> {
    let Some(card) = lead_to_the_guard(reply, options, links, config) else {
        return respell_scopes(reply, options.scopes);
    };
    let text = respell_scopes(card.text.as_bytes(), options.scopes).map_or(card.text, |respelt| respelt.text);
    Some(Rewritten { text, ..card })
}

fn respell_scopes(reply: &[u8], shape: ScopeShape) -> Option<Rewritten> {
    let document = reply::parse(reply).ok()??;
    let text = document.edited(shape.impose(card_in(&document)?))?;
    let document = reply::parse(text.as_bytes()).ok()??;
    let card = card_in(&document)?;
    // Only Go is sure to fail on the other shape, so only there is a signature worth less than the change.
    unsigned(&document, card, Members::of(Some(card))).filter(|card| !card.lost_signatures || shape == ScopeShape::List)
}

fn lead_to_the_guard(reply: &[u8], options: CardOptions, mut links: Links, config: &Config) -> Option<Rewritten> {
    let document = reply::parse(reply).ok()??;
    let mut moved_links = Vec::new();
    let relinked = document.edited(relink(card_in(&document)?, &mut links, &mut moved_links, config));

    let document = reply::parse(relinked.as_ref().map_or(reply, String::as_bytes)).ok()??;
    let card = card_in(&document)?;
    let mut members = Members::of(Some(card));
    drop_other_bindings(card, &mut members, config);
    if config.credentials.token_mode && !options.is_for_local_caller {
        card_security::require_credentials(card, &mut members, options.is_old_rest, config);
    }
    if !config.can_allow_a_webhook() && !options.is_for_local_caller {
        withdraw_push(card, &mut members);
    }
    if !(options.was_redacted || relinked.is_some() || members.changed()) {
        return None;
    }
    Some(Rewritten { moved_links, ..unsigned(&document, card, members)? })
}

fn unsigned(document: &Document<'_>, card: Value<'_>, mut members: Members) -> Option<Rewritten> {
    let lost_signatures = card.field("signatures").is_some_and(|list| list.items().next().is_some());
    members.remove("signatures");
    let mut edits = Edits::default();
    edits.replace(card, members.to_json());
    Some(Rewritten { text: document.edited(edits)?, lost_signatures, moved_links: Vec::new() })
}

pub(super) fn card_in<'d>(document: &'d Document<'_>) -> Option<Value<'d>> {
    Some(reply::result(document.root())).filter(|card| card.is_object() && card.get("error").is_none())
}

fn relink(card: Value<'_>, links: &mut Links, moved_links: &mut Vec<String>, config: &Config) -> Edits {
    let mut edits = Edits::default();
    let mut interfaces = HashSet::new();
    for interface in card::interfaces(card) {
        interfaces.insert(interface.url.position());
        let Some(url) = interface.url.as_str().filter(|_| config.carries(interface.binding)) else { continue };
        let moved = if interface.binding == Some(Binding::Grpc) {
            links.host_and_port()
        } else {
            links.learn_interface(&url);
            links.interface(&url)
        };
        if moved != url {
            edits.replace_text(interface.url, &moved);
        }
    }
    for_each_link(card, &mut |value| {
        if !interfaces.contains(&value.position())
            && let Some(link) = value.as_str().and_then(|text| links.link(&text))
        {
            edits.replace_text(value, &link);
            moved_links.push(link);
        }
    });
    edits
}

fn for_each_link<'d>(value: Value<'d>, visit: &mut impl FnMut(Value<'d>)) {
    visit(value);
    // An extension's `uri` is its name, not a link.
    let members = value.members().filter(|(key, _)| key != "uri").map(|(_, member)| member);
    members.chain(value.items()).for_each(|child| for_each_link(child, visit));
}

/// An interface that the guard does not carry is a way around it.
fn drop_other_bindings(card: Value<'_>, members: &mut Members, config: &Config) {
    let is_carried = |interface: Value<'_>, field: &str| config.carries(card::binding_of(interface, field));
    let carried = |list, field| {
        card.field(list).into_iter().flat_map(Value::items).filter(move |&entry| is_carried(entry, field))
    };
    for (list, field) in INTERFACE_LISTS {
        if card.field(list).is_some_and(|all| all.items().count() != carried(list, field).count()) {
            members.set(list, json::array(carried(list, field).map(Value::raw)));
        }
    }
    if !is_carried(card, "preferredTransport") {
        let mut others = INTERFACE_LISTS.into_iter().rev().flat_map(|(list, field)| {
            carried(list, field).filter_map(move |entry| Some((entry.field("url")?, entry.field(field))))
        });
        let (url, binding) = others.next().map_or((r#""""#, None), |(url, binding)| (url.raw(), binding));
        // A new `url` would make a 1.0 card pass for a 0.3 one that names no credentials.
        if card.field("url").is_some() {
            members.set("url", url.to_owned());
        }
        members.set("preferredTransport", binding.map_or(r#""JSONRPC""#, Value::raw).to_owned());
    }
}

fn withdraw_push(card: Value<'_>, members: &mut Members) {
    let capabilities = card.field("capabilities");
    if capabilities.and_then(|all| all.field("pushNotifications")).is_some_and(Value::is_true) {
        let mut capabilities = Members::of(capabilities);
        capabilities.set("pushNotifications", "false".into());
        members.set("capabilities", capabilities.to_json());
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn rewritten(card: &Value, settings: &str) -> Option<Value> {
        let config = Config::from_toml(settings);
        let links = Links::new("http://guard:9900".into(), &config.settings.upstream);
        rewrite(card.to_string().as_bytes(), CardOptions::default(), links, &config)
            .map(|card| serde_json::from_str(&card.text).unwrap())
    }

    #[test]
    fn a_card_that_needs_nothing_is_left_alone() {
        let card = json!({
            "url": "http://guard:9900/rpc",
            "securitySchemes": {"mine": {"type": "http", "scheme": "Bearer"}},
            "security": [{"mine": []}],
            "signatures": [{"signature": "s"}],
        });
        assert_eq!(rewritten(&card, "[peers]"), None);
    }

    #[test]
    fn a_preferred_grpc_interface_gives_way() {
        let card = json!({
            "url": "127.0.0.1:50051", "preferredTransport": "GRPC",
            "additionalInterfaces": [
                {"url": "127.0.0.1:50051", "transport": "GRPC"},
                {"url": "http://127.0.0.1:10080/rest", "transport": "HTTP+JSON"},
            ],
            "capabilities": {"extensions": [{"uri": "http://127.0.0.1:10080/ext"}]},
            "signatures": [{"signature": "s"}],
        });
        let want = json!({
            "url": "http://guard:9900/rest", "preferredTransport": "HTTP+JSON",
            "additionalInterfaces": [{"url": "http://guard:9900/rest", "transport": "HTTP+JSON"}],
            "capabilities": card["capabilities"],
        });
        assert_eq!(rewritten(&card, ""), Some(want));
    }

    #[test]
    fn grpc_leads_to_the_guard_once_its_port_is_known() {
        let card = |url| json!({"url": url, "preferredTransport": "GRPC"});
        let settings = "agent.grpc_upstream = 'http://127.0.0.1:50051'";
        assert_eq!(rewritten(&card("http://127.0.0.1:50051"), settings), Some(card("guard:9900")));
    }

    #[test]
    fn rest_is_another_name_for_http_and_json() {
        let card = json!({"url": "http://127.0.0.1:10080/rest", "preferredTransport": "REST"});
        assert_eq!(rewritten(&card, ""), Some(json!({"url": "http://guard:9900/rest", "preferredTransport": "REST"})));
    }

    #[test]
    fn a_card_without_a_url_gains_none() {
        let interface = json!({"url": "http://127.0.0.1:10080", "protocolBinding": "JSONRPC"});
        let card = json!({"preferredTransport": "GRPC", "supportedInterfaces": [interface]});
        assert_eq!(rewritten(&card, "").unwrap().get("url"), None);
    }

    #[test]
    fn the_agents_own_key_keeps_its_name() {
        let key = json!({"type": "apiKey", "in": "header", "name": "X-Key"});
        let card = json!({"url": "/", "securitySchemes": {"bearerAuth": key}, "security": [{"bearerAuth": []}]});
        let card = rewritten(&card, "[peers]").unwrap();
        assert_eq!(
            card["securitySchemes"],
            json!({"bearerAuth": key, "bearerAuth2": {"type": "http", "scheme": "bearer"}})
        );
        assert_eq!(card["security"], json!([{"bearerAuth": [], "bearerAuth2": []}]));
    }

    #[test]
    fn every_way_in_needs_the_token() {
        let card = json!({
            "supportedInterfaces": [],
            "securitySchemes": {"key": {"apiKeySecurityScheme": {"name": "X-Key"}}, "login": {"oauth2SecurityScheme": {}}},
            "securityRequirements": [{"schemes": {"key": {}}}, {"schemes": {"login": {}}}, {}],
            "skills": [{"securityRequirements": [{"schemes": {"login": {}}}]}, {"id": "plain"}],
            "capabilities": {"pushNotifications": true},
        });
        let card = rewritten(&card, "[peers]").unwrap();
        let bearer = json!({"schemes": {"bearerAuth": {"list": []}}});
        assert_eq!(card["securitySchemes"]["bearerAuth"], json!({"httpAuthSecurityScheme": {"scheme": "bearer"}}));
        assert_eq!(card["securityRequirements"], json!([{"schemes": {"key": {}, "bearerAuth": {"list": []}}}, bearer]));
        assert_eq!(card["skills"], json!([{"securityRequirements": [bearer]}, {"id": "plain"}]));
        assert_eq!(card["capabilities"]["pushNotifications"], false);
    }
}
