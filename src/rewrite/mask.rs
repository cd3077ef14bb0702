//! Redaction of whole replies and of streams, in the places where an agent writes.

use std::borrow::Cow;
use std::sync::Arc;

use super::redact::{Holdback, Redactor, Tally};
use crate::a2a::content::{self, Place, Reader};
use crate::a2a::json::{Document, Edits, Value};
use crate::a2a::reply::{Continuation, Kind, Payload};

/// More artifacts than this, growing at once, lose their place: each is then judged chunk by chunk.
const MOST_OPEN_ARTIFACTS: usize = 64;

struct OpenArtifact {
    id: String,
    holdback: Holdback,
    continuation: Continuation,
}

/// Masks one reply, or the events of one stream.
pub struct Masker {
    redactor: Arc<Redactor>,
    tally: Tally,
    open: Vec<OpenArtifact>,
    /// The data of events that carry text which was held back.
    released: Vec<String>,
}

fn changed(text: Cow<'_, str>) -> Option<String> {
    match text {
        Cow::Borrowed(_) => None,
        Cow::Owned(text) => Some(text),
    }
}

impl Masker {
    pub fn new(redactor: Arc<Redactor>) -> Self {
        Self { redactor, tally: Tally::default(), open: Vec::new(), released: Vec::new() }
    }

    pub fn tally(&self) -> &Tally {
        &self.tally
    }

    /// Each of these three gives `None` if there is nothing to mask.
    pub fn text(&mut self, text: &str) -> Option<String> {
        changed(self.redactor.redact(text, &mut self.tally))
    }

    pub fn reply(&mut self, document: &Document<'_>) -> Option<String> {
        document.edited(self.walk(document.root(), None))
    }

    /// Whatever `take_released` gives afterwards goes before this event.
    pub fn event(&mut self, document: &Document<'_>) -> Option<String> {
        let payload = Payload::of(document.root());
        if payload.may_be_last() {
            self.release_all();
            return self.reply(document);
        }
        document.edited(self.walk(document.root(), Some(payload)))
    }

    pub fn release_all(&mut self) {
        std::mem::take(&mut self.open).into_iter().for_each(|artifact| self.release(artifact));
    }

    pub fn take_released(&mut self) -> Vec<String> {
        std::mem::take(&mut self.released)
    }

    pub fn held_bytes(&self) -> usize {
        self.open.iter().map(|artifact| artifact.holdback.held_bytes()).sum()
    }

    fn walk(&mut self, root: Value<'_>, event: Option<Payload<'_>>) -> Edits {
        content::walk(root, &mut Walk { masker: self, event })
    }

    fn release(&mut self, mut artifact: OpenArtifact) {
        let text = artifact.holdback.finish(&self.redactor, &mut self.tally);
        if !text.is_empty() {
            self.released.push(artifact.continuation.with_text(&text));
        }
    }

    fn push_all(&mut self, holdback: &mut Holdback, texts: &[Cow<'_, str>], is_last: bool) -> Vec<String> {
        let mut masked: Vec<String> =
            texts.iter().map(|text| holdback.push(&self.redactor, text, &mut self.tally)).collect();
        if let Some(last) = masked.last_mut().filter(|_| is_last) {
            last.push_str(&holdback.finish(&self.redactor, &mut self.tally));
        }
        masked
    }

    /// A reader may take the parts one by one or joined, and neither may show a secret.
    fn whole_parts(&mut self, texts: &[Cow<'_, str>]) -> Option<Vec<String>> {
        if let [text] = texts {
            return self.text(text).map(|text| vec![text]);
        }
        let preview = |text: &str| self.redactor.redact(text, &mut Tally::default()).into_owned();
        let joined = texts.concat();
        let (together, apart) = (preview(&joined), texts.iter().map(|text| preview(text)).collect::<String>());
        let parts = if together == apart || together == joined {
            texts.iter().map(|text| text.to_string()).collect()
        } else {
            self.push_all(&mut Holdback::default(), texts, true)
        };
        Some(parts.into_iter().map(|part| self.text(&part).unwrap_or(part)).collect())
    }

    fn growing_parts(&mut self, event: Payload<'_>, holder: Value<'_>, texts: &[Cow<'_, str>]) -> Option<Vec<String>> {
        let says = |name| event.object.field(name).is_some_and(Value::is_true);
        let id = holder.text_field("artifactId").unwrap_or_default();
        let mut known = self.open.iter().position(|artifact| artifact.id == id).map(|index| self.open.remove(index));
        let (appends, is_last) = (says("append"), says("lastChunk"));
        if let Some(ended) = known.take_if(|_| !appends || (is_last && texts.is_empty())) {
            self.release(ended);
        }
        if known.is_none() && is_last {
            return self.whole_parts(texts);
        }
        let mut artifact = known.unwrap_or_else(|| OpenArtifact {
            id: id.into_owned(),
            holdback: Holdback::default(),
            continuation: event.continuation(holder),
        });
        let masked = self.push_all(&mut artifact.holdback, texts, is_last);
        if !is_last {
            if self.open.len() == MOST_OPEN_ARTIFACTS {
                let oldest = self.open.remove(0);
                self.release(oldest);
            }
            self.open.push(artifact);
        }
        Some(masked)
    }
}

struct Walk<'w> {
    masker: &'w mut Masker,
    /// The event, if later ones may append to its artifacts.
    event: Option<Payload<'w>>,
}

impl Reader for Walk<'_> {
    fn text(&mut self, text: &str, place: Place<'_>) -> Option<String> {
        let Place::Text(key) = place else { return None };
        changed(self.masker.redactor.redact_value(key, text, &mut self.masker.tally))
    }

    fn parts(&mut self, holder: Value<'_>, texts: &[Cow<'_, str>]) -> Option<Vec<String>> {
        match self.event.filter(|event| event.kind == Kind::ArtifactUpdate || holder.field("artifactId").is_some()) {
            Some(event) => self.masker.growing_parts(event, holder, texts),
            None => self.masker.whole_parts(texts),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    fn redactor() -> Arc<Redactor> {
        static REDACTOR: std::sync::OnceLock<Arc<Redactor>> = std::sync::OnceLock::new();
        REDACTOR.get_or_init(|| Redactor::new(&Default::default(), &[]).unwrap().into()).clone()
    }

    fn key() -> String {
        format!("ghp_{}", "a1B2".repeat(9))
    }

    fn pieces(text: &str, sizes: &[usize]) -> Vec<String> {
        let mut letters = text.chars();
        let pieces = sizes.iter().cycle().map(|&size| letters.by_ref().take(size).collect::<String>());
        pieces.take_while(|piece| !piece.is_empty()).collect()
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(128))]

        #[test]
        fn interleaved_artifacts_each_assemble_to_their_redaction(
            sizes in prop::collection::vec(1..30_usize, 1..6),
            marks_last_chunk: bool,
        ) {
            let text = format!("use {} — or ghp", key());
            let mut masker = Masker::new(redactor());
            let (mut sent, pieces) = (Vec::new(), pieces(&text, &sizes));
            for (index, piece) in pieces.iter().enumerate() {
                for id in ["a", "b"] {
                    let event = json!({"artifactUpdate": {
                        "append": index > 0,
                        "lastChunk": marks_last_chunk && index + 1 == pieces.len(),
                        "artifact": {"artifactId": id, "parts": [{"text": piece}]},
                    }}).to_string();
                    let masked = masker.event(&Document::parse(event.as_bytes(), 64).unwrap());
                    sent.extend(masker.take_released());
                    sent.push(masked.unwrap_or(event));
                }
            }
            masker.release_all();
            sent.extend(masker.take_released());
            for id in ["a", "b"] {
                let artifacts = sent.iter().map(|event| serde_json::from_str::<Value>(event).unwrap()["artifactUpdate"]["artifact"].take());
                let assembled: String = artifacts
                    .filter(|artifact| artifact["artifactId"] == id)
                    .map(|artifact| artifact["parts"][0]["text"].as_str().unwrap().to_owned())
                    .collect();
                prop_assert_eq!(assembled, redactor().redact(&text, &mut Tally::default()));
            }
        }

        #[test]
        fn a_secret_split_across_parts_is_masked(sizes in prop::collection::vec(1..30_usize, 1..6)) {
            let text = format!("use {} now", key());
            let parts: Vec<Value> = pieces(&text, &sizes).iter().map(|text| json!({"text": text})).collect();
            let reply = json!({"message": {"parts": parts}}).to_string();
            let masked = Masker::new(redactor()).reply(&Document::parse(reply.as_bytes(), 64).unwrap());
            let masked: Value = serde_json::from_str(&masked.unwrap()).unwrap();
            let joined: String = masked["message"]["parts"].as_array().unwrap().iter().map(|part| part["text"].as_str().unwrap()).collect();
            prop_assert_eq!(joined, redactor().redact(&text, &mut Tally::default()));
        }
    }
}
