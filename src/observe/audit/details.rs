//! What a request asked for, with which token, and how the agent answered.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::record::keep_if_same;
use crate::rewrite::redact::{Redactor, Tally};

const LONGEST_TEXT: usize = 128;
/// A field's name, quotes and comma.
const FIELD_BYTES: usize = 15;

/// Part of the stored format. A field that is not known is left out.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Details {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<Cow<'static, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credential: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent_error: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task_state: Option<Cow<'static, str>>,
}

/// As much of a caller's or the agent's text as a record holds.
pub fn clipped(text: &str) -> String {
    text[..text.floor_char_boundary(LONGEST_TEXT)].to_owned()
}

impl Details {
    /// Anyone can put a secret where a path or an id belongs.
    pub fn mask(&mut self, redactor: &Redactor) {
        let is_uuid = |id: &str| id.len() == 36 && id.bytes().all(|byte| byte == b'-' || byte.is_ascii_hexdigit());
        let ids = [&mut self.task, &mut self.context].into_iter().flatten().filter(|id| !is_uuid(id));
        for text in ids.chain(self.path.as_mut().filter(|path| path.len() > 1)).chain(&mut self.cause) {
            if let Cow::Owned(masked) = redactor.redact(text, &mut Tally::default()) {
                *text = masked;
            }
        }
    }

    pub(super) fn usual_bytes(&self) -> usize {
        let texts = [&self.path, &self.task, &self.context, &self.credential, &self.cause].map(Option::as_deref);
        let escaped =
            |text: &str| text.bytes().map(|byte| if byte.is_ascii_alphanumeric() { 1 } else { 6 }).sum::<usize>();
        texts.into_iter().chain([self.method.as_deref()]).flatten().map(|text| FIELD_BYTES + escaped(text)).sum()
    }

    pub(super) fn keep_what_holds_for(&mut self, other: &Self) {
        keep_if_same(&mut self.method, &other.method);
        keep_if_same(&mut self.path, &other.path);
        keep_if_same(&mut self.task, &other.task);
        keep_if_same(&mut self.context, &other.context);
        keep_if_same(&mut self.credential, &other.credential);
        keep_if_same(&mut self.cause, &other.cause);
        keep_if_same(&mut self.agent_error, &other.agent_error);
        keep_if_same(&mut self.task_state, &other.task_state);
    }
}
