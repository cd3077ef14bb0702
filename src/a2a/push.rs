//! Where a webhook sits in a call, and a push configuration in a reply, in any dialect.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use super::call::WEBHOOK_HOLDERS;
use super::json::{Members, Value, quote, spells};
use super::route::path_of;
use super::{Binding, Version, reply};

/// A webhook as its caller gave it. An empty text stands for an absent one, as in ProtoJSON.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Webhook {
    pub url: String,
    pub token: String,
    pub schemes: Vec<String>,
    pub credentials: String,
}

fn text(holder: Value<'_>, name: &str) -> String {
    holder.text_field(name).unwrap_or_default().into_owned()
}

impl Webhook {
    pub fn at(url: String) -> Self {
        Self { url, ..Self::default() }
    }

    fn read(holder: Value<'_>) -> Self {
        let mut webhook = Self { token: text(holder, "token"), ..Self::at(text(holder, "url")) };
        if let Some(authentication) = holder.field("authentication") {
            let listed = authentication.field("schemes").into_iter().flat_map(Value::items);
            let schemes = authentication.field("scheme").into_iter().chain(listed).filter_map(Value::as_str);
            webhook.schemes = schemes.filter(|scheme| !scheme.is_empty()).map(Cow::into_owned).collect();
            webhook.credentials = text(authentication, "credentials");
        }
        webhook
    }

    /// Puts this webhook in the place of the one that `holder` has, and leaves nothing of that.
    pub fn write(&self, holder: &mut Members, version: Version) {
        holder.set("url", quote(&self.url));
        holder.remove("token");
        holder.remove("authentication");
        if !self.token.is_empty() {
            holder.set("token", quote(&self.token));
        }
        if self.schemes.is_empty() && self.credentials.is_empty() {
            return;
        }
        let mut authentication = Members::default();
        match version {
            Version::V1 => authentication.set("scheme", quote(self.schemes.first().map_or("", String::as_str))),
            Version::V03 => authentication.set("schemes", serde_json::Value::from(&self.schemes[..]).to_string()),
        }
        if !self.credentials.is_empty() {
            authentication.set("credentials", quote(&self.credentials));
        }
        holder.set("authentication", authentication.to_json());
    }

    /// The value of `Authorization`, if there are credentials.
    pub fn authorization(&self) -> Option<String> {
        let scheme = self.schemes.first().map_or("Bearer", String::as_str);
        (!self.credentials.is_empty()).then(|| format!("{scheme} {}", self.credentials))
    }
}

pub fn params(body: Value<'_>, binding: Binding) -> Option<Value<'_>> {
    if binding == Binding::JsonRpc { body.field("params") } else { Some(body) }
}

/// An object that has a webhook's URL.
pub struct PushConfig<'d> {
    pub holder: Value<'d>,
    pub url: Cow<'d, str>,
    pub id: Option<Cow<'d, str>>,
}

impl PushConfig<'_> {
    pub fn webhook(&self) -> Webhook {
        Webhook::read(self.holder)
    }
}

/// Those at and under `object`, outermost first.
pub fn configs(object: Value<'_>) -> Vec<PushConfig<'_>> {
    let mut found = Vec::new();
    gather(object, None, &mut found);
    found
}

/// The one that a reply is, or those that it lists.
pub fn configs_in_reply(root: Value<'_>) -> Vec<PushConfig<'_>> {
    let result = reply::result(root);
    result.field("configs").unwrap_or(result).items().chain([result]).flat_map(configs).collect()
}

fn gather<'d>(holder: Value<'d>, outer_id: Option<Cow<'d, str>>, found: &mut Vec<PushConfig<'d>>) {
    let given = |name| holder.text_field(name).filter(|text| !text.is_empty());
    let id = named_id(holder).or(outer_id);
    if let Some(url) = given("url") {
        found.push(PushConfig { holder, url, id: given("id").or_else(|| id.clone()) });
    }
    for inner in WEBHOOK_HOLDERS.into_iter().filter_map(|name| holder.field(name)) {
        gather(inner, id.clone(), found);
    }
}

/// A configuration's id in one of 0.3's fields, which can mean nothing else.
fn named_id(object: Value<'_>) -> Option<Cow<'_, str>> {
    let given = |name| object.text_field(name).filter(|id| !id.is_empty());
    let named = || Some(id_in_path(&given("name")?)?.to_owned().into());
    given("pushNotificationConfigId").or_else(|| given("configId")).or_else(named)
}

fn id_in_path(path: &str) -> Option<&str> {
    let (parent, id) = path.trim_end_matches('/').rsplit_once('/')?;
    parent.ends_with("/pushNotificationConfigs").then_some(id)
}

/// The configuration that a get or a delete names. Python takes one with no id to have its task's.
pub fn named_config(target: &str, params: Option<Value<'_>>) -> Option<String> {
    if let Some(id) = id_in_path(path_of(target)) {
        return Some(percent_decode_str(id).decode_utf8_lossy().into_owned());
    }
    named_id(params?).or_else(|| params?.text_field("id")).filter(|id| !id.is_empty()).map(Cow::into_owned)
}

/// `object` with `webhook` in the place of each that `configs` finds.
pub fn with_webhook(object: Value<'_>, webhook: &Webhook) -> String {
    if !object.is_object() {
        return object.raw().to_owned();
    }
    let mut members = Members::of(Some(object));
    for name in WEBHOOK_HOLDERS {
        // The caller's spelling stays, and the others go.
        if let Some((key, inner)) = object.members().find(|(key, inner)| spells(key, name) && !inner.is_null()) {
            members.remove_if(|other| other != key && spells(other, name));
            members.set(&key, with_webhook(inner, webhook));
        }
    }
    if object.text_field("url").is_some_and(|url| !url.is_empty()) {
        webhook.write(&mut members, Version::V1);
    }
    members.to_json()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::a2a::json::Document;

    #[test]
    fn nothing_of_the_callers_webhook_is_left_in_any_spelling() {
        let hook = r#"{"id":"c","URL":"own","url":"own","Token":"own","authentication":{"credentials":"own"}}"#;
        for (name, params) in [
            ("1.0", hook.to_owned()),
            ("0.3", format!(r#"{{"taskId":"t","pushNotificationConfig":{hook}}}"#)),
            ("twice", format!(r#"{{"configuration":{{"push_notification":{hook},"pushNotification":{hook}}}}}"#)),
            ("nested", format!(r#"{{"url":"own","id":"c","config":{{"pushNotificationConfig":{hook}}}}}"#)),
        ] {
            let document = Document::parse(params.as_bytes(), 9).unwrap();
            let edited = with_webhook(document.root(), &Webhook::at("relay".into()));
            assert!(!edited.contains("own"), "{name}: {edited}");
            let document = Document::parse(edited.as_bytes(), 9).unwrap();
            let found = configs(document.root());
            assert_eq!((&*found[0].url, found[0].id.as_deref()), ("relay", Some("c")), "{name}");
        }
    }

    #[test]
    fn a_deleted_configuration_is_named_in_every_dialect() {
        for (target, params, want) in [
            ("/", r#"{"taskId":"t","id":"c"}"#, Some("c")),
            ("/", r#"{"id":"t","pushNotificationConfigId":"c"}"#, Some("c")),
            ("/", r#"{"name":"tasks/t/pushNotificationConfigs/c"}"#, Some("c")),
            ("/v1/tasks/t/pushNotificationConfigs/c%20d?x=/y", "{}", Some("c d")),
            ("/", r#"{"taskId":"t"}"#, None),
        ] {
            let document = Document::parse(params.as_bytes(), 9).unwrap();
            assert_eq!(named_config(target, Some(document.root())).as_deref(), want, "{target} {params}");
        }
    }
}
