//! Where things sit in a reply or a stream event, in any dialect.

use super::json::{Document, JsonError, Value, quote};

/// Replies may nest deeper than calls. The bound keeps walks over them off the end of the stack.
const DEEPEST_REPLY: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Task,
    Message,
    StatusUpdate,
    ArtifactUpdate,
    Other,
}

/// A kind's wrapper in ProtoJSON, and its `kind` in 0.3 JSON-RPC.
const KINDS: [(Kind, &str, &str); 4] = [
    (Kind::Task, "task", "task"),
    (Kind::Message, "message", "message"),
    (Kind::StatusUpdate, "statusUpdate", "status-update"),
    (Kind::ArtifactUpdate, "artifactUpdate", "artifact-update"),
];

/// The task and context that a reply is about.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ids {
    pub task: Option<String>,
    pub context: Option<String>,
}

/// `None` for a reply that is not JSON, such as an error page. One that starts as a JSON object and
/// is none is an error: a lenient client could read ids and escaped secrets in it that the guard did not.
pub fn parse(body: &[u8]) -> Result<Option<Document<'_>>, JsonError> {
    let text = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let is_utf16_or_32 = matches!(text, [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [b'{', 0, ..] | [0, b'{', ..]);
    match Document::parse(text, DEEPEST_REPLY) {
        Err(JsonError::NotJson) if !is_utf16_or_32 && !text.trim_ascii_start().starts_with(b"{") => Ok(None),
        document => document.map(Some),
    }
}

/// `result`, or the body itself: Hermes leaves the JSON-RPC envelope off when a call has no id.
pub fn result(root: Value<'_>) -> Value<'_> {
    root.get("result").unwrap_or(root)
}

#[derive(Clone, Copy)]
pub struct Payload<'d> {
    pub kind: Kind,
    pub object: Value<'d>,
    root: Value<'d>,
    wrapped: bool,
}

impl<'d> Payload<'d> {
    pub fn of(root: Value<'d>) -> Self {
        let result = result(root);
        for (kind, wrapper, _) in KINDS {
            if let Some(object) = result.field(wrapper).filter(|object| object.is_object()) {
                return Self { kind, object, root, wrapped: true };
            }
        }
        let tag = result.text_field("kind");
        let has = |name| result.field(name).is_some();
        let kind = match KINDS.iter().find(|(.., name)| tag.as_deref() == Some(name)) {
            Some((kind, ..)) => *kind,
            None if has("artifact") => Kind::ArtifactUpdate,
            None if has("status") && has("taskId") => Kind::StatusUpdate,
            None if has("status") || (has("contextId") && !has("taskId") && !has("messageId")) => Kind::Task,
            None => Kind::Other,
        };
        Self { kind, object: result, root, wrapped: false }
    }

    pub fn ids(self) -> Ids {
        let id = |name| self.object.text_field(name).filter(|id| !id.is_empty()).map(String::from);
        Ids { task: id(if self.kind == Kind::Task { "id" } else { "taskId" }), context: id("contextId") }
    }

    /// Whether a client may stop reading after this event.
    pub fn may_be_last(self) -> bool {
        match self.kind {
            Kind::ArtifactUpdate => false,
            Kind::Message => true,
            Kind::Other => self.root.field("error").is_some(),
            Kind::Task | Kind::StatusUpdate => {
                let state = self.object.field("status").and_then(|status| status.text_field("state"));
                let goes_on = state.is_some_and(|state| {
                    matches!(&*state, "working" | "submitted" | "TASK_STATE_WORKING" | "TASK_STATE_SUBMITTED")
                });
                !goes_on || self.object.field("final").is_some_and(Value::is_true)
            }
        }
    }

    /// The shape of an event in this dialect that appends text to `artifact`.
    pub fn continuation(self, artifact: Value<'_>) -> Continuation {
        let ids = self.ids();
        let id = |id: Option<String>| quote(&id.unwrap_or_default());
        let (task, context) = (id(ids.task), id(ids.context));
        let artifact = id(artifact.text_field("artifactId").map(String::from));
        let (open, part_kind, close) = if self.wrapped {
            (r#"{"artifactUpdate":{"#, "", "}}")
        } else {
            (r#"{"kind":"artifact-update","#, r#""kind":"text","#, "}")
        };
        let mut before = format!(
            r#"{open}"taskId":{task},"contextId":{context},"append":true,"artifact":{{"artifactId":{artifact},"parts":[{{{part_kind}"text":"#
        );
        let mut after = format!("}}]}}{close}");
        if self.root.get("result").is_some() {
            let id = self.root.get("id").map_or("null", Value::raw);
            before = format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{before}"#);
            after.push('}');
        }
        Continuation { before, after }
    }
}

pub struct Continuation {
    before: String,
    after: String,
}

impl Continuation {
    pub fn with_text(&self, text: &str) -> String {
        format!("{}{}{}", self.before, quote(text), self.after)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_found_in_every_dialect() {
        for (reply, task, context) in [
            (r#"{"id":"call","result":{"task":{"id":"t","contextId":"c"}}}"#, Some("t"), Some("c")),
            (r#"{"id":"call","result":{"kind":"task","id":"t","contextId":"c"}}"#, Some("t"), Some("c")),
            (r#"{"id":"t","contextId":"c","status":{}}"#, Some("t"), Some("c")),
            (r#"{"statusUpdate":{"taskId":"t","contextId":"c"}}"#, Some("t"), Some("c")),
            (r#"{"result":{"kind":"artifact-update","taskId":"t","contextId":"c"}}"#, Some("t"), Some("c")),
            (r#"{"message":{"messageId":"m","contextId":"c"}}"#, None, Some("c")),
            (r#"{"id":"config","taskId":"t","url":"u"}"#, Some("t"), None),
            (r#"{"id":"call","error":{"message":"no"}}"#, None, None),
        ] {
            let document = Document::parse(reply.as_bytes(), 64).unwrap();
            let ids = Payload::of(document.root()).ids();
            assert_eq!((ids.task.as_deref(), ids.context.as_deref()), (task, context), "{reply}");
        }
    }
}
