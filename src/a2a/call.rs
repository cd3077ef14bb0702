//! One call, read as every known server could read it, or refused.

use std::borrow::Cow;

use super::json::{Document, JsonError, Value, spells};
use super::{Binding, Dialect, Operation, Version};
use crate::refusal::Refusal;

const LONGEST_ID: usize = 1024;
const MAX_IDS: usize = 256;

/// The objects that hold a webhook in some dialect. They nest in one another.
pub(super) const WEBHOOK_HOLDERS: [&str; 5] =
    ["configuration", "config", "pushNotification", "pushNotificationConfig", "taskPushNotificationConfig"];

/// What an answer to the call must look like.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Envelope {
    pub dialect: Dialect,
    /// The JSON-RPC `id`, as it was spelled.
    pub id: Option<String>,
    pub operation: Option<Operation>,
    /// The client asked for a stream, and takes a JSON error in a 200 for an empty one.
    pub reads_only_events: bool,
}

impl Envelope {
    /// Whether an error in a 200 reaches this client only as an event.
    pub fn needs_event(&self) -> bool {
        match self.operation {
            Some(operation) => {
                operation.is_streamed() && (self.reads_only_events || self.dialect.version == Version::V03)
            }
            None => self.reads_only_events,
        }
    }
}

impl Default for Envelope {
    fn default() -> Self {
        Self { dialect: Dialect::JSON_RPC, id: None, operation: None, reads_only_events: false }
    }
}

/// Everything in a call that names a task, a context or a webhook.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct References {
    /// The task that the call acts on or continues.
    pub task: Option<String>,
    pub other_tasks: Vec<String>,
    /// A push config's id that some server would take for the task's.
    pub possible_task: Option<String>,
    pub context: Option<String>,
    pub message_id: Option<String>,
    pub webhooks: Vec<String>,
}

pub fn parse_body(body: &[u8], max_depth: usize) -> Result<Document<'_>, Refusal> {
    let document = Document::parse(body, max_depth).map_err(|error| match error {
        JsonError::NotJson => Refusal::invalid_call(-32700, "The body is not JSON in UTF-8."),
        JsonError::TooDeep => {
            Refusal::invalid_call(-32600, "The JSON is nested too deeply.").fixed_by("raise limits.json_depth")
        }
    })?;
    if document.repeats_a_key() {
        return Err(Refusal::invalid_call(-32600, "An object has the same key twice. Give each key once."));
    }
    Ok(document)
}

/// Fills in `envelope` as far as it can be read, and gives the operation and its parameters.
pub fn read_json_rpc<'d>(
    body: Value<'d>,
    extra_methods: &[impl AsRef<str>],
    envelope: &mut Envelope,
) -> Result<(Operation, Option<Value<'d>>), Refusal> {
    let invalid = |message| Refusal::invalid_call(-32600, message);
    if !body.is_object() {
        return Err(invalid("Send one JSON-RPC request object. Batches are not supported."));
    }
    if let Some(id) = body.get("id") {
        let is_scalar = id.is_string() || id.is_null() || id.raw().parse::<f64>().is_ok();
        if !is_scalar || id.raw().len() > LONGEST_ID {
            return Err(invalid("The request id must be a short string, a number or null."));
        }
        envelope.id = Some(id.raw().to_owned());
    }
    if body.get("jsonrpc").and_then(Value::as_str).is_none_or(|version| version != "2.0") {
        return Err(invalid("The request must have \"jsonrpc\": \"2.0\"."));
    }
    if body.members().any(|(key, _)| ["method", "params"].iter().any(|name| key != *name && spells(&key, name))) {
        return Err(invalid("Spell \"method\" and \"params\" in lower case, once each."));
    }
    let method =
        body.get("method").and_then(Value::as_str).ok_or_else(|| invalid("The request must name a method."))?;
    let (operation, version) = Operation::from_json_rpc_method(&method)
        .or_else(|| {
            extra_methods.iter().any(|extra| extra.as_ref() == method).then_some((Operation::Extra, Version::V1))
        })
        .ok_or_else(|| {
            Refusal::invalid_call(-32601, "Method not found. Use an A2A method, or ask the operator to list this one.")
                .fixed_by("add the method to routes.methods")
                .about(&*method)
        })?;
    envelope.dialect.version = version;
    envelope.operation = Some(operation);

    let params = body.field("params");
    if operation != Operation::Extra && params.is_some_and(|params| !params.is_object()) {
        return Err(Refusal::invalid_params("\"params\" must be an object."));
    }
    Ok((operation, params))
}

/// Hermes takes JSON-RPC on any path, so it would run the body's call instead of the path's.
pub fn check_rest_body(body: Value<'_>) -> Result<(), Refusal> {
    if !body.is_object() {
        return Err(Refusal::invalid_params("The body must be a JSON object."));
    }
    if ["jsonrpc", "method", "params"].iter().any(|name| body.field(name).is_some()) {
        return Err(Refusal::invalid_params("A REST route cannot carry a JSON-RPC body. Use the card's JSON-RPC URL."));
    }
    Ok(())
}

/// Go reads a list of numbers as a file's bytes, which would pass screening unread.
fn check_files(message: Value<'_>) -> Result<(), Refusal> {
    let parts = message.spellings("parts").chain(message.spellings("content")).flat_map(Value::items);
    for holder in parts.flat_map(|part| part.spellings("file").chain([part])) {
        if ["raw", "bytes", "fileWithBytes"].iter().any(|name| holder.spellings(name).any(|bytes| !bytes.is_string())) {
            return Err(Refusal::invalid_params("A file's bytes must be a string in base64."));
        }
    }
    Ok(())
}

fn ambiguous() -> Refusal {
    Refusal::invalid_params("The call gives one field in two ways that disagree. Give it once.")
}

/// The one value of a field, in whichever spelling.
fn only<'d>(object: Value<'d>, name: &str) -> Result<Option<Value<'d>>, Refusal> {
    let mut spellings = object.spellings(name);
    let first = spellings.next();
    if spellings.any(|other| first.is_some_and(|first| first.raw() != other.raw())) {
        return Err(ambiguous());
    }
    Ok(first)
}

/// JavaScript reads `["x"]` as `"x"`, and Python refuses it.
fn string(value: Value<'_>) -> Result<Cow<'_, str>, Refusal> {
    value.as_str().ok_or_else(|| Refusal::invalid_params("Ids and URLs must be strings."))
}

/// The field's text, or the empty string, which ProtoJSON does not tell from an absent field.
fn only_string<'d>(object: Value<'d>, name: &str) -> Result<Cow<'d, str>, Refusal> {
    only(object, name)?.map_or(Ok(Cow::Borrowed("")), string)
}

fn checked_id(id: &str) -> Result<String, Refusal> {
    if id.len() > LONGEST_ID || id.contains(|letter: char| letter.is_control() || letter == '\u{fffd}') {
        return Err(Refusal::invalid_params("An id is too long, or holds characters that are not text."));
    }
    Ok(id.to_owned())
}

fn agree(slot: &mut Option<String>, id: &str) -> Result<(), Refusal> {
    match slot {
        _ if id.is_empty() => {}
        Some(known) if known != id => return Err(ambiguous()),
        Some(_) => {}
        None => *slot = Some(checked_id(id)?),
    }
    Ok(())
}

impl References {
    pub fn read(
        operation: Operation,
        dialect: Dialect,
        path_task: Option<&str>,
        query: &[(Cow<'_, str>, Cow<'_, str>)],
        params: Option<Value<'_>>,
    ) -> Result<Self, Refusal> {
        let mut references = Self::default();
        agree(&mut references.task, path_task.unwrap_or_default())?;
        references.read_query(operation, query)?;
        if let Some(params) = params {
            references.read_params(operation, dialect, params)?;
        }
        if operation.acts_on_one_task() && references.task.is_none() {
            return Err(Refusal::invalid_params("The call must name a task."));
        }
        Ok(references)
    }

    fn read_query(&mut self, operation: Operation, query: &[(Cow<'_, str>, Cow<'_, str>)]) -> Result<(), Refusal> {
        for (key, value) in query {
            // Express reads `taskId[]=x` as a list.
            if key.contains('[') && operation != Operation::Extra {
                return Err(Refusal::invalid_params("A query parameter's name cannot hold brackets."));
            }
            let id_is_the_task = operation.acts_on_one_task() && !operation.is_push_config();
            if spells(key, "taskId") || (id_is_the_task && spells(key, "id")) {
                agree(&mut self.task, value)?;
            } else if spells(key, "contextId") {
                agree(&mut self.context, value)?;
            }
        }
        Ok(())
    }

    fn read_params(&mut self, operation: Operation, dialect: Dialect, params: Value<'_>) -> Result<(), Refusal> {
        self.read_ids(params)?;
        check_files(params)?;
        // 0.3 REST also takes the message as `request`.
        for name in ["message", "request"] {
            if let Some(message) = only(params, name)? {
                self.read_ids(message)?;
                check_files(message)?;
                self.message_id = message.text_field("messageId").and_then(|id| checked_id(&id).ok());
            }
        }
        if operation.acts_on_one_task() {
            self.read_bare_id(operation, dialect, params)?;
            self.read_resource_names(params)?;
        }
        if operation == Operation::SetPushConfig {
            self.read_webhook(params)?;
        }
        self.read_webhook_holders(operation, params)
    }

    /// `id` names the task, except in a push call that names the task in another field.
    fn read_bare_id(&mut self, operation: Operation, dialect: Dialect, params: Value<'_>) -> Result<(), Refusal> {
        if operation.is_push_config() && dialect.binding != Binding::JsonRpc {
            return Ok(());
        }
        let is_given = |id: Option<Value<'_>>| id.and_then(Value::as_str).is_some_and(|id| !id.is_empty());
        let may_name_a_config =
            operation.is_push_config() && (dialect.version == Version::V1 || operation == Operation::SetPushConfig);
        if !may_name_a_config || !is_given(params.field("taskId")) {
            return agree(&mut self.task, &only_string(params, "id")?);
        }
        // Hermes knows only this very spelling, and without it takes `id` for the task's.
        if !is_given(params.get("taskId")) {
            agree(&mut self.possible_task, &only_string(params, "id")?)?;
        }
        Ok(())
    }

    fn read_ids(&mut self, object: Value<'_>) -> Result<(), Refusal> {
        agree(&mut self.task, &only_string(object, "taskId")?)?;
        agree(&mut self.context, &only_string(object, "contextId")?)?;
        let Some(references) = only(object, "referenceTaskIds")? else { return Ok(()) };
        if !references.is_array() {
            return Err(Refusal::invalid_params("\"referenceTaskIds\" must be a list."));
        }
        references.items().try_for_each(|reference| self.add_other_task(&string(reference)?))
    }

    fn add_other_task(&mut self, id: &str) -> Result<(), Refusal> {
        if self.other_tasks.len() == MAX_IDS {
            return Err(Refusal::invalid_params("The call names too many tasks. Name 256 at most."));
        }
        if !id.is_empty() {
            self.other_tasks.push(checked_id(id)?);
        }
        Ok(())
    }

    /// 0.3 REST repeats the task as `tasks/{id}` or `tasks/{id}/pushNotificationConfigs/{config}`.
    fn read_resource_names(&mut self, object: Value<'_>) -> Result<(), Refusal> {
        for field in ["name", "parent"] {
            let name = only_string(object, field)?;
            match name.splitn(5, '/').collect::<Vec<_>>()[..] {
                [""] => {}
                // Java leaves out the id of a config that has none.
                ["tasks", id]
                | ["tasks", id, "pushNotificationConfigs"]
                | ["tasks", id, "pushNotificationConfigs", _]
                    if !id.is_empty() =>
                {
                    agree(&mut self.task, id)?
                }
                _ => {
                    return Err(Refusal::invalid_params(
                        "A resource name must be \"tasks/{id}\", or a push config under it.",
                    ));
                }
            }
        }
        Ok(())
    }

    fn read_webhook_holders(&mut self, operation: Operation, object: Value<'_>) -> Result<(), Refusal> {
        for name in WEBHOOK_HOLDERS {
            let Some(holder) = only(object, name)? else { continue };
            self.read_webhook(holder)?;
            if operation.acts_on_one_task() {
                agree(&mut self.task, &only_string(holder, "taskId")?)?;
                self.read_resource_names(holder)?;
            } else {
                self.add_other_task(&only_string(holder, "taskId")?)?;
            }
            self.read_webhook_holders(operation, holder)?;
        }
        Ok(())
    }

    fn read_webhook(&mut self, holder: Value<'_>) -> Result<(), Refusal> {
        let url = only_string(holder, "url")?;
        if !url.is_empty() {
            self.webhooks.push(url.into_owned());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(body: &str) -> Result<References, Refusal> {
        let document = parse_body(body.as_bytes(), 64)?;
        let mut envelope = Envelope::default();
        let (operation, params) = read_json_rpc(document.root(), &["custom/ping"], &mut envelope)?;
        References::read(operation, envelope.dialect, None, &[], params)
    }

    fn call(method: &str, params: &str) -> Result<References, Refusal> {
        read(&format!(r#"{{"jsonrpc":"2.0","id":1,"method":"{method}","params":{params}}}"#))
    }

    #[test]
    fn a_bad_envelope_gets_the_stock_code() {
        for (body, code) in [
            ("{", -32700),
            ("\u{feff}{}", -32700),
            (r#"[{"jsonrpc":"2.0","method":"GetTask"}]"#, -32600),
            (r#"{"method":"GetTask"}"#, -32600),
            (r#"{"jsonrpc":"2.0","id":[1],"method":"ListTasks"}"#, -32600),
            (r#"{"jsonrpc":"2.0","method":"ListTasks","method":"GetTask"}"#, -32600),
            (r#"{"jsonrpc":"2.0","method":"ListTasks","Method":"GetTask"}"#, -32600),
            (r#"{"jsonrpc":"2.0","method":"listtasks"}"#, -32601),
            (r#"{"jsonrpc":"2.0","method":"ListTasks","params":[]}"#, -32602),
            (r#"{"jsonrpc":"2.0","method":"GetTask"}"#, -32602),
        ] {
            assert_eq!(read(body).unwrap_err().code, Some(code), "{body}");
        }
        assert_eq!(call("custom/ping", "[1]"), Ok(References::default()));
    }

    #[test]
    fn the_task_is_found_wherever_a_server_reads_it() {
        for (method, params) in [
            ("GetTask", r#"{"id":"t"}"#),
            ("tasks/cancel", r#"{"taskId":"t"}"#),
            ("GetTask", r#"{"id":"t","taskId":"t"}"#),
            ("GetTaskPushNotificationConfig", r#"{"taskId":"t","id":"config"}"#),
            ("GetTaskPushNotificationConfig", r#"{"id":"t"}"#),
            ("CreateTaskPushNotificationConfig", r#"{"task_id":"t","id":"config"}"#),
            ("ListTaskPushNotificationConfig", r#"{"taskId":"t"}"#),
            ("tasks/pushNotification/set", r#"{"config":{"name":"tasks/t/pushNotificationConfigs"}}"#),
            ("tasks/pushNotificationConfig/get", r#"{"id":"t","pushNotificationConfigId":"c"}"#),
            ("SendMessage", r#"{"message":{"task_id":"t"}}"#),
            ("message/send", r#"{"request":{"TASKID":"t"}}"#),
            ("SendMessage", r#"{"message\u0000":{"task_id\u0000more":"t"}}"#),
            ("tasks/pushNotification/set", r#"{"config":{"name":"tasks/t/pushNotificationConfigs/c"}}"#),
        ] {
            assert_eq!(call(method, params).unwrap().task.as_deref(), Some("t"), "{method} {params}");
        }
    }

    #[test]
    fn what_servers_read_differently_is_refused() {
        for (method, params) in [
            ("GetTask", r#"{"id":"mine","taskId":"theirs"}"#),
            ("GetTask", r#"{"id":["x"]}"#),
            ("GetTask", r#"{"id":7}"#),
            ("GetTask", r#"{"id":"a\u0000b"}"#),
            ("tasks/pushNotificationConfig/get", r#"{"task_id":"mine","id":"theirs"}"#),
            ("SendMessage", r#"{"message":{"parts":[{"raw":[73,103]}]}}"#),
            ("message/send", r#"{"message":{"parts":[{"file":{"Bytes":[73]}}]}}"#),
            ("SendMessage", r#"{"message":{"taskId":"a","task_id":"b"}}"#),
            ("GetTask", r#"{"id":"mine","id\u0000":"theirs"}"#),
            ("SendMessage", r#"{"message":{"contextId":"a"},"contextId":"b"}"#),
            ("SendMessage", r#"{"message":{"referenceTaskIds":"a"}}"#),
            ("SendMessage", r#"{"configuration":{"pushNotificationConfig":{"url":["http://a"]}}}"#),
            ("tasks/pushNotificationConfig/set", r#"{"taskId":"a","name":"x/tasks/b"}"#),
        ] {
            assert_eq!(call(method, params).unwrap_err().code, Some(-32602), "{method} {params}");
        }
    }

    #[test]
    fn webhooks_are_found_in_every_dialect() {
        for (method, params) in [
            ("SendMessage", r#"{"configuration":{"taskPushNotificationConfig":{"url":"u"}}}"#),
            (
                "SendMessage",
                r#"{"configuration":{"taskPushNotificationConfig":{"pushNotificationConfig":{"url":"u"}}}}"#,
            ),
            ("message/send", r#"{"configuration":{"push_notification_config":{"url":"u"}}}"#),
            ("message/send", r#"{"configuration":{"pushNotification":{"url":"u"}}}"#),
            ("message/send", r#"{"configuration\u0000":{"pushNotification":{"url\u0000":"u"}}}"#),
            ("CreateTaskPushNotificationConfig", r#"{"taskId":"t","id":"c","url":"u"}"#),
            ("tasks/pushNotificationConfig/set", r#"{"taskId":"t","config":{"pushNotificationConfig":{"url":"u"}}}"#),
        ] {
            assert_eq!(call(method, params).unwrap().webhooks, ["u"], "{method} {params}");
        }
        assert!(call("SendMessage", r#"{"message":{"parts":[{"url":"u"}]}}"#).unwrap().webhooks.is_empty());
    }
}
