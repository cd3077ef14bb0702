//! Where things sit in a reply or a stream event, in any dialect.

use std::borrow::Cow;

use super::json::{Document, JsonError, Value};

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

const STATES: [&str; 8] =
    ["working", "submitted", "completed", "failed", "canceled", "rejected", "input_required", "auth_required"];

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
}

impl<'d> Payload<'d> {
    pub fn of(root: Value<'d>) -> Self {
        let result = result(root);
        for (kind, wrapper, _) in KINDS {
            if let Some(object) = result.field(wrapper).filter(|object| object.is_object()) {
                return Self { kind, object, root };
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
        Self { kind, object: result, root }
    }

    pub fn ids(self) -> Ids {
        let id = |name| self.object.text_field(name).filter(|id| !id.is_empty()).map(String::from);
        Ids { task: id(if self.kind == Kind::Task { "id" } else { "taskId" }), context: id("contextId") }
    }

    /// The task that a reply is, or those that it lists.
    pub fn tasks(root: Value<'d>) -> impl Iterator<Item = Self> {
        let listed = result(root).field("tasks").unwrap_or(result(root)).items().map(Self::of);
        std::iter::once(Self::of(root)).chain(listed).filter(|payload| payload.kind == Kind::Task)
    }

    /// Whether a client may stop reading after this event.
    pub fn may_be_last(self) -> bool {
        match self.kind {
            Kind::ArtifactUpdate => false,
            Kind::Message => true,
            Kind::Other => self.root.field("error").is_some(),
            Kind::Task | Kind::StatusUpdate => {
                !self.has_state(&["working", "submitted"]) || self.object.field("final").is_some_and(Value::is_true)
            }
        }
    }

    /// Whether the task is over, so that no text of it can go on.
    pub fn is_last(self) -> bool {
        self.has_state(&["completed", "failed", "canceled", "cancelled", "rejected"])
    }

    /// The messages and artifacts whose text other events may continue, in the order in which the agent wrote them.
    pub fn pieces(self) -> Vec<Piece<'d>> {
        let says = |name| self.object.field(name).is_some_and(Value::is_true);
        let message =
            |holder, is_progress| Piece { holder, artifact_id: None, is_progress, appends: false, is_last: false };
        let artifact = |holder: Value<'d>| Piece {
            artifact_id: Some(holder.text_field("artifactId").unwrap_or_default()),
            ..message(holder, false)
        };
        let status = || {
            let holder = self.object.field("status")?.field("message")?;
            Some(message(holder, self.has_state(&["working", "submitted"])))
        };
        let items = |name| self.object.field(name).into_iter().flat_map(Value::items);
        match self.kind {
            Kind::Other => Vec::new(),
            Kind::Message => vec![message(self.object, false)],
            Kind::StatusUpdate => status().into_iter().collect(),
            Kind::ArtifactUpdate => {
                let update = |holder| Piece { appends: says("append"), is_last: says("lastChunk"), ..artifact(holder) };
                self.object.field("artifact").map(update).into_iter().collect()
            }
            Kind::Task => {
                let history =
                    items("history").filter(|holder| !is_callers(*holder)).map(|holder| message(holder, true));
                history.chain(status()).chain(items("artifacts").map(artifact)).collect()
            }
        }
    }

    /// A whole history begins with the caller's message. `historyLength` cuts it anywhere.
    pub fn may_lack_early_history(self) -> bool {
        self.object.field("history").and_then(|history| history.items().next()).is_some_and(|first| !is_callers(first))
    }

    /// The task's state, in one spelling for every dialect.
    pub fn state(self) -> Option<&'static str> {
        let state = self.object.field("status")?.text_field("state")?;
        let state = state.strip_prefix("TASK_STATE_").unwrap_or(&state);
        let plain = |byte: u8| if byte == b'-' { b'_' } else { byte.to_ascii_lowercase() };
        let is_it = |name: &&str| state.bytes().map(plain).eq(name.bytes());
        Some(if is_it(&"cancelled") { "canceled" } else { STATES.into_iter().find(is_it).unwrap_or("unknown") })
    }

    fn has_state(self, names: &[&str]) -> bool {
        self.object.field("status").and_then(|status| status.text_field("state")).is_some_and(|state| {
            let state = state.strip_prefix("TASK_STATE_").unwrap_or(&state);
            names.iter().any(|name| state.eq_ignore_ascii_case(name))
        })
    }
}

fn is_callers(message: Value<'_>) -> bool {
    message.text_field("role").is_some_and(|role| matches!(&*role, "user" | "ROLE_USER"))
}

/// A message or an artifact whose text may be a piece of a longer one.
pub struct Piece<'d> {
    pub holder: Value<'d>,
    /// `None` for a message.
    pub artifact_id: Option<Cow<'d, str>>,
    /// It is the status message of a task at work, which is how most frameworks stream tokens.
    pub is_progress: bool,
    pub appends: bool,
    pub is_last: bool,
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
