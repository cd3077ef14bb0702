//! The text parts of one message or artifact. Masks count bytes as if the parts were joined.

use std::borrow::Cow;

use crate::rewrite::redact::{self, Mask, Redactor, Scanner, Tally, Urgency};

/// A reader may take the parts one by one or joined, and neither may show a secret.
pub fn find(redactor: &Redactor, texts: &[Cow<'_, str>]) -> Vec<Mask> {
    if let [text] = texts {
        return redactor.find(text);
    }
    let mut joined = Scanner::default();
    for text in texts {
        joined.mark_seam();
        joined.push(redactor, text);
    }
    joined.hurry(redactor, Urgency::Ended);
    merge([joined.masks().to_vec(), find_in_each(redactor, texts)].concat())
}

pub fn find_in_each(redactor: &Redactor, texts: &[Cow<'_, str>]) -> Vec<Mask> {
    let (mut masks, mut start) = (Vec::new(), 0);
    for text in texts {
        let moved = |mask: Mask| Mask { range: start + mask.range.start..start + mask.range.end, ..mask };
        masks.extend(redactor.find(text).into_iter().map(moved));
        start += text.len();
    }
    masks
}

/// Puts the masks of several readings in order, and makes one of those that overlap.
pub fn merge(mut masks: Vec<Mask>) -> Vec<Mask> {
    masks.sort_by_key(|mask| (mask.range.start, mask.continues));
    masks.dedup_by(|next, kept| {
        let overlaps = next.range.start < kept.range.end;
        if overlaps {
            kept.range.end = kept.range.end.max(next.range.end);
        }
        overlaps
    });
    masks
}

pub fn apply(texts: &[Cow<'_, str>], masks: &[Mask], tally: &mut Tally) -> Vec<String> {
    let mut end = 0;
    let mask = |text: &Cow<'_, str>| {
        let part = end..end + text.len();
        end = part.end;
        redact::apply(text, &Mask::all_within(masks, &part), tally).into_owned()
    };
    texts.iter().map(mask).collect()
}
