//! Redaction of replies and events, in the places where an agent writes.

mod interrupted;
mod parts;
mod pieces;
mod sequence;
mod texts;

use std::borrow::Cow;
use std::sync::Arc;

pub(super) use texts::Texts;

use super::redact::{Mask, Redactor, Tally, Urgency};
use crate::a2a::content::{self, Place, Reader};
use crate::a2a::json::{Document, Edits, Value};
use crate::a2a::reply::Payload;

/// Masks what can be judged without waiting for more.
pub struct Masker {
    redactor: Arc<Redactor>,
    tally: Tally,
}

/// A message or an artifact whose text is a piece of a longer one, and what to mask in it.
pub(super) type JudgedPiece<'d> = (Value<'d>, Vec<Mask>);

fn changed(text: Cow<'_, str>) -> Option<String> {
    match text {
        Cow::Borrowed(_) => None,
        Cow::Owned(text) => Some(text),
    }
}

impl Masker {
    pub fn new(redactor: Arc<Redactor>) -> Self {
        Self { redactor, tally: Tally::default() }
    }

    pub fn tally(&self) -> &Tally {
        &self.tally
    }

    /// `None` if there is nothing to mask.
    pub fn text(&mut self, text: &str) -> Option<String> {
        changed(self.redactor.redact(text, &mut self.tally))
    }

    /// `None` if there is nothing to mask.
    pub fn reply(&mut self, document: &Document<'_>) -> Option<String> {
        let pieces: Vec<_> = Payload::tasks(document.root()).flat_map(|task| self.judge_task(task)).collect();
        self.with_pieces(document, &pieces)
    }

    /// Masks `pieces` as they were judged, and judges every other string on its own.
    pub(super) fn with_pieces(&mut self, document: &Document<'_>, pieces: &[JudgedPiece<'_>]) -> Option<String> {
        let mut judged: Vec<_> = pieces.iter().map(|(holder, _)| holder.position()).collect();
        judged.sort_unstable();
        let mut edits: Edits = content::walk(document.root(), &mut Walk { masker: self, judged });
        for (holder, masks) in pieces.iter().filter(|(_, masks)| !masks.is_empty()) {
            let (values, texts): (Vec<_>, Vec<_>) = content::text_parts(*holder).unzip();
            let masked = parts::apply(&texts, masks, &mut self.tally);
            for ((value, text), masked) in values.into_iter().zip(&texts).zip(masked) {
                if *text != masked {
                    edits.replace_text(value, &masked);
                }
            }
        }
        document.edited(edits)
    }

    /// A task's history holds the pieces that were streamed, and a task at work may end in half a secret.
    fn judge_task<'d>(&self, task: Payload<'d>) -> Vec<JudgedPiece<'d>> {
        let mut pieces = task.pieces();
        let is_at_work = !task.may_be_last();
        if !is_at_work {
            pieces.retain(|piece| piece.artifact_id.is_none());
            if pieces.len() < 2 {
                return Vec::new();
            }
        }
        let mut texts = Texts::new(self.redactor.clone());
        texts.read(task, &pieces);
        texts.hurry(if is_at_work { Urgency::Abandoned } else { Urgency::Ended }, 0);
        pieces.iter().map(|piece| piece.holder).zip(texts.take_masks(pieces.len())).collect()
    }
}

struct Walk<'w> {
    masker: &'w mut Masker,
    /// The positions of the holders whose text parts have been judged, in order.
    judged: Vec<usize>,
}

impl Reader for Walk<'_> {
    fn text(&mut self, text: &str, place: Place<'_>) -> Option<String> {
        let key = match place {
            Place::Id => return None,
            Place::Credential => "",
            Place::Text(key) => key,
        };
        changed(self.masker.redactor.redact_value(key, text, &mut self.masker.tally))
    }

    fn parts(&mut self, holder: Value<'_>, texts: &[Cow<'_, str>]) -> Option<Vec<String>> {
        if self.judged.binary_search(&holder.position()).is_ok() {
            return None;
        }
        let masks = parts::find(&self.masker.redactor, texts);
        (!masks.is_empty()).then(|| parts::apply(texts, &masks, &mut self.masker.tally))
    }
}
