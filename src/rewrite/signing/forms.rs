//! What the SDKs verify. None takes the specification's form: each reads the card into its own types, and
//! verifies what is left. One valid signature is enough, so the card gets one for each reading.

use serde_json::{Map, Value, json};

use super::canonical::Spelling;
use crate::a2a::grpc::schema::{Field, Kind, Message, Rule, v1};

/// A scheme's `type` in 0.3, and its wrapper in 1.0.
pub const SCHEME_TYPES: [(&str, &str); 5] = [
    ("apiKey", "apiKeySecurityScheme"),
    ("http", "httpAuthSecurityScheme"),
    ("oauth2", "oauth2SecurityScheme"),
    ("openIdConnect", "openIdConnectSecurityScheme"),
    ("mutualTLS", "mtlsSecurityScheme"),
];
/// 0.3 can list several. 1.0 keeps the first of these.
const OLD_FLOWS: [&str; 4] = ["authorizationCode", "clientCredentials", "implicit", "password"];

/// The two ways in which a 0.3 card becomes a 1.0 one.
#[derive(Clone, Copy, PartialEq)]
enum Upgrade {
    /// Python's resolver edits the JSON.
    InPlace,
    /// JavaScript goes through 0.3's types, and so does Python for an extended card.
    ByTypes,
}

pub fn payloads(card: &Value, is_extended: bool) -> Vec<String> {
    let mut card = card.clone();
    remove(&mut card, "signatures");
    let mut readings = vec![upgraded(&card, Upgrade::InPlace)];
    // Read as it is, a 0.3 card has no URL, and a signature over that would hold for any.
    let is_old = card.get("supportedInterfaces").is_none();
    let mut other = if is_old { upgraded(&card, Upgrade::ByTypes) } else { card.clone() };
    if is_extended || !is_old {
        readings.push(other.clone());
    }
    // JavaScript loses the schemes of a card that it has read into its own type.
    if is_extended || is_old {
        remove(&mut other, "securitySchemes");
        readings.push(other);
    }

    let new = readings.iter().map(|card| Spelling::Jcs.write(&as_message(card, &v1::CARD)));
    let old = card.get("url").map(|_| Spelling::Python.write(&as_old_card(&card)));
    let mut payloads = Vec::new();
    for payload in new.chain(old).flatten() {
        if !payloads.contains(&payload) {
            payloads.push(payload);
        }
    }
    payloads
}

fn remove(object: &mut Value, name: &str) -> Option<Value> {
    object.as_object_mut()?.remove(name).filter(|value| !value.is_null())
}

/// Every SDK also reads a field under its name in snake_case.
fn field<'v>(object: &'v Value, name: &str) -> &'v Value {
    let snake_case = || {
        let letter = |letter: char| letter.is_ascii_uppercase().then_some('_').into_iter().chain(letter.to_lowercase());
        name.chars().flat_map(letter).collect::<String>()
    };
    object.get(name).unwrap_or_else(|| &object[snake_case()])
}

fn each_item(list: &Value, read: impl Fn(&Value) -> Value) -> Value {
    list.as_array().into_iter().flatten().map(read).collect()
}

fn each_member(map: &Value, read: impl Fn(&Value) -> Value) -> Value {
    map.as_object().into_iter().flatten().map(|(key, value)| (key.clone(), read(value))).collect()
}

/// What ProtoJSON keeps of `object`.
fn as_message(object: &Value, message: &Message) -> Value {
    let read = |Field { name, rule, kind, .. }: &Field| {
        let one = |value: &Value| match kind {
            Kind::Of(inner) => as_message(value, inner),
            // The other flags are optional, so that false is not their default.
            Kind::Bool if *value == false && matches!(*name, "required" | "pkceRequired") => Value::Null,
            _ => value.clone(),
        };
        let value = field(object, name);
        match rule {
            _ if value.is_null() => Value::Null,
            Rule::One | Rule::Choice => one(value),
            Rule::Many => each_item(value, one),
            Rule::Map => each_member(value, one),
        }
    };
    message.fields().iter().map(|field| (field.name, read(field))).collect()
}

/// The card with 0.3's fields turned into 1.0's.
fn upgraded(old: &Value, upgrade: Upgrade) -> Value {
    let mut card = old.clone();
    let has_extended = &old["supportsAuthenticatedExtendedCard"];
    if (*has_extended == true || (upgrade == Upgrade::ByTypes && has_extended.is_boolean()))
        && let Some(capabilities) = card["capabilities"].as_object_mut()
    {
        capabilities.entry("extendedAgentCard").or_insert(has_extended.clone());
    }
    if old.get("supportedInterfaces").is_none() {
        card["supportedInterfaces"] = interfaces(old, upgrade);
    }
    upgrade_requirements(&mut card);
    card["skills"].as_array_mut().into_iter().flatten().for_each(upgrade_requirements);
    card["securitySchemes"].as_object_mut().into_iter().flat_map(Map::values_mut).for_each(upgrade_scheme);
    card
}

fn interfaces(card: &Value, upgrade: Upgrade) -> Value {
    let default_version = json!(if upgrade == Upgrade::InPlace { "0.3.0" } else { "0.3" });
    let version = card.get("protocolVersion").unwrap_or(&default_version);
    let binding = card.get("preferredTransport").cloned().unwrap_or("JSONRPC".into());
    let main = json!({"url": card["url"], "protocolBinding": binding, "protocolVersion": version});
    let version = if upgrade == Upgrade::InPlace { version } else { &default_version };
    let other =
        |old: &Value| json!({"url": old["url"], "protocolBinding": old["transport"], "protocolVersion": version});
    [main].into_iter().chain(card["additionalInterfaces"].as_array().into_iter().flatten().map(other)).collect()
}

fn upgrade_requirements(holder: &mut Value) {
    if let Some(old) = remove(holder, "security").filter(|_| holder.get("securityRequirements").is_none()) {
        let way = |way: &Value| json!({"schemes": each_member(way, |scopes| json!({"list": scopes}))});
        holder["securityRequirements"] = each_item(&old, way);
    }
}

fn upgrade_scheme(scheme: &mut Value) {
    let Some((_, wrapper)) = SCHEME_TYPES.iter().find(|(old_type, _)| scheme["type"] == *old_type) else { return };
    if let Some(place) = remove(scheme, "in") {
        scheme["location"] = place;
    }
    if let Some(flow) = OLD_FLOWS.into_iter().find(|flow| !scheme["flows"][flow].is_null()) {
        scheme["flows"] = json!({flow: scheme["flows"][flow]});
    }
    *scheme = json!({*wrapper: scheme.take()});
}

fn pick(object: &Value, names: &str) -> Value {
    names.split(' ').map(|name| (name, field(object, name).clone())).collect()
}

/// What Python 0.3's models keep of a card, without the fields that have their default.
fn as_old_card(card: &Value) -> Value {
    let mut old = pick(
        card,
        "name description url version documentationUrl iconUrl defaultInputModes defaultOutputModes security \
         supportsAuthenticatedExtendedCard",
    );
    for (name, default) in [("preferredTransport", "JSONRPC"), ("protocolVersion", "0.3.0")] {
        old[name] = Some(field(card, name)).filter(|value| *value != default).cloned().into();
    }
    let (capabilities, list) = (&card["capabilities"], |list, names| each_item(list, |item| pick(item, names)));
    old["capabilities"] = pick(capabilities, "streaming pushNotifications stateTransitionHistory");
    old["capabilities"]["extensions"] = list(&capabilities["extensions"], "uri description required params");
    old["additionalInterfaces"] = list(field(card, "additionalInterfaces"), "url transport");
    old["skills"] = list(&card["skills"], "id name description tags examples inputModes outputModes security");
    old["provider"] = pick(&card["provider"], "organization url");
    old["securitySchemes"] = each_member(field(card, "securitySchemes"), as_old_scheme);
    old
}

fn as_old_scheme(scheme: &Value) -> Value {
    match scheme["type"].as_str().unwrap_or_default() {
        "apiKey" => pick(scheme, "description in name"),
        "http" => pick(scheme, "description scheme bearerFormat"),
        "openIdConnect" => pick(scheme, "description openIdConnectUrl"),
        "oauth2" => {
            let mut old = pick(scheme, "description oauth2MetadataUrl");
            let urls = ["authorizationUrl tokenUrl", "tokenUrl", "authorizationUrl", "tokenUrl"];
            let flow = |(name, urls)| (name, pick(field(&scheme["flows"], name), &format!("{urls} refreshUrl scopes")));
            old["flows"] = OLD_FLOWS.into_iter().zip(urls).map(flow).collect();
            old
        }
        _ => pick(scheme, "description"),
    }
}
