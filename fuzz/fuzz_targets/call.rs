//! The JSON index agrees with serde_json, and the guard knows every id and webhook that a server finds in a call.

#![no_main]

use a2a_guard::a2a::call::{self, Envelope, References};
use a2a_guard::a2a::json::{self, Document, JsonError};
use a2a_guard::a2a::{Binding, Dialect, Operation, Version};
use a2a_guard_fuzz::input::{JsonMaker, spell};
use serde_json::Value;

const DEPTH: usize = 16;
#[rustfmt::skip]
const TOKENS: &[&str] = &[
    r#"{"jsonrpc":"2.0","method":"GetTask","params":"#, r#"{"id":"#, r#","id":"#, r#""a""#, r#""\u0061":"#, "null",
    "true", "1e5", r"\ud83d", r"\ude00", r#"\""#, r"\\", "é", "\u{feff}", "[[[[", "]]]]",
];
#[rustfmt::skip]
const METHODS: &[&str] = &[
    "SendMessage", "message/stream", "GetTask", "tasks/cancel", "SubscribeToTask", "ListTasks",
    "CreateTaskPushNotificationConfig", "GetTaskPushNotificationConfig", "DeleteTaskPushNotificationConfig",
    "tasks/pushNotificationConfig/set", "tasks/pushNotificationConfig/get", "tasks/pushNotificationConfig/list",
];
#[rustfmt::skip]
const KEYS: &[&str] = &[
    "id", "ID", r"\u0069d", "taskId", "task_id", r"tas\u212aId", "contextId", "context_id", "referenceTaskIds",
    "reference_task_ids", "message", "Message", "request", "name", "parent", "url", "URL", "configuration", "config",
    "pushNotification", "pushNotificationConfig", "push_notification_config", "taskPushNotificationConfig", "metadata",
];
const STRINGS: &[&str] = &["a", r"\u0061", "b", "", "tasks/a", "tasks/b/pushNotificationConfigs/a", "tasks/a/b"];

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let body = match data {
        [0, text @ ..] => spell(text, TOKENS),
        _ => {
            let mut maker = JsonMaker { bytes: data.iter(), keys: KEYS, strings: STRINGS };
            let (method, params) = (maker.pick(METHODS), maker.object(4));
            format!(r#"{{"jsonrpc":"2.0","id":1,"method":"{method}","params":{params}}}"#).into_bytes()
        }
    };
    // A serde_json tree has no room for half a surrogate pair or a huge number, which the index takes.
    match (Document::parse(&body, DEPTH), serde_json::from_slice::<Value>(&body)) {
        (Ok(document), Ok(tree)) => {
            assert_eq!(tree_of(document.root()), tree);
            assert!(depth(&tree) <= DEPTH);
            assert_eq!(document.repeats_a_key(), colons(&body) != colons(tree.to_string().as_bytes()));
            check_call(&body, &tree);
        }
        (Ok(_), Err(_)) => check_call(&body, &Value::Null),
        (Err(error), Ok(_)) => assert_eq!(error, JsonError::TooDeep),
        (Err(_), Err(_)) => {}
    }
});

fn tree_of(value: json::Value<'_>) -> Value {
    if value.is_object() {
        value.members().map(|(key, value)| (key.into_owned(), tree_of(value))).collect()
    } else if value.is_array() {
        value.items().map(tree_of).collect()
    } else {
        value.as_str().map_or_else(|| serde_json::from_str(value.raw()).unwrap(), Into::into)
    }
}

fn depth(tree: &Value) -> usize {
    match tree {
        Value::Object(members) => 1 + members.values().map(depth).max().unwrap_or(0),
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// Counts members by the colons outside strings. A tree has fewer than its text if a key was repeated.
fn colons(json: &[u8]) -> usize {
    let (mut count, mut in_string, mut bytes) = (0, false, json.iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => in_string = !in_string,
            b':' if !in_string => count += 1,
            _ => {}
        }
    }
    count
}

/// Every value at a dotted path, for a server that takes snake_case and ignores case.
fn find<'t>(tree: &'t Value, path: &str) -> Vec<&'t Value> {
    path.split('.').fold(vec![tree], |holders, name| {
        let is_named = |key: &str| !key.starts_with('_') && key.replace('_', "").to_lowercase() == name.to_lowercase();
        let members = holders.into_iter().filter_map(Value::as_object).flatten();
        members.filter(|(key, value)| is_named(key) && !value.is_null()).map(|(_, value)| value).collect()
    })
}

fn texts<'t>(tree: &'t Value, paths: &[&str]) -> Vec<&'t str> {
    let values = paths.iter().flat_map(|path| find(tree, path));
    values.map(|value| value.as_str().expect("only a string is admitted")).filter(|text| !text.is_empty()).collect()
}

fn check_call(body: &[u8], tree: &Value) {
    let Ok(document) = call::parse_body(body, DEPTH) else { return };
    let mut envelope = Envelope::default();
    let Ok((operation, params)) = call::read_json_rpc(document.root(), &[""; 0], &mut envelope) else { return };
    if let Some(method) = tree["method"].as_str() {
        assert_eq!(Operation::from_json_rpc_method(method), Some((operation, envelope.dialect.version)));
    }
    for binding in [Binding::JsonRpc, Binding::Rest] {
        let dialect = Dialect { binding, ..envelope.dialect };
        let path_task = (binding == Binding::Rest && operation.acts_on_one_task()).then_some("a");
        if let Ok(names) = References::read(operation, dialect, path_task, &[], params) {
            assert!(path_task.is_none() || names.task.as_deref() == path_task);
            check_names(&names, operation, dialect, &tree["params"]);
        }
    }
}

/// The places are those where the SDKs and Hermes look.
fn check_names(names: &References, operation: Operation, dialect: Dialect, params: &Value) {
    let mut tasks = texts(params, &["taskId", "message.taskId", "request.taskId"]);
    if operation.acts_on_one_task() {
        assert!(names.task.is_some());
        let hermes_falls_back = params["taskId"].as_str().is_none_or(str::is_empty);
        let is_old_read = dialect.version == Version::V03 && operation != Operation::SetPushConfig;
        if !operation.is_push_config() || (dialect.binding == Binding::JsonRpc && (hermes_falls_back || is_old_read)) {
            tasks.extend(texts(params, &["id"]));
        }
        let resources = texts(params, &["name", "parent", "config.name"]);
        tasks.extend(resources.into_iter().map(|name| name.split('/').nth(1).unwrap()));
    }
    let is_checked = |task: &&str| names.task.iter().chain(&names.possible_task).any(|known| known == task);
    assert!(tasks.iter().all(is_checked), "{tasks:?} {names:?}");

    let contexts = texts(params, &["contextId", "message.contextId", "request.contextId"]);
    assert!(contexts.iter().all(|context| names.context.as_deref() == Some(context)), "{contexts:?} {names:?}");

    let references = find(params, "message.referenceTaskIds").into_iter().flat_map(|list| list.as_array().unwrap());
    let references = references.map(|id| id.as_str().unwrap()).filter(|id| !id.is_empty());
    for id in references.chain(texts(params, &["configuration.taskPushNotificationConfig.taskId"])) {
        assert!(names.task.iter().chain(&names.other_tasks).any(|known| known == id), "{id} {names:?}");
    }

    let webhooks: &[&str] = match operation {
        Operation::SetPushConfig => {
            &["url", "config.url", "pushNotificationConfig.url", "config.pushNotificationConfig.url"]
        }
        _ => &[
            "configuration.pushNotification.url",
            "configuration.pushNotificationConfig.url",
            "configuration.taskPushNotificationConfig.url",
            "configuration.taskPushNotificationConfig.pushNotificationConfig.url",
        ],
    };
    for url in texts(params, webhooks) {
        assert!(names.webhooks.iter().any(|known| known == url), "{url} {names:?}");
    }
}
