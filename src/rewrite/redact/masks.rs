//! Writes masks into text, and counts them.

use std::borrow::Cow;
use std::ops::Range;

use crate::refusal::RuleId;

/// How many masks each rule wrote.
#[derive(Clone, Debug, Default)]
pub struct Tally(Vec<(RuleId, u32)>);

impl Tally {
    pub fn iter(&self) -> impl Iterator<Item = (&RuleId, u32)> {
        self.0.iter().map(|(id, count)| (id, *count))
    }

    fn count(&mut self, rule: &RuleId) {
        match self.0.iter_mut().find(|(id, _)| id == rule) {
            Some((_, count)) => *count = count.saturating_add(1),
            None => self.0.push((rule.clone(), 1)),
        }
    }
}

/// Bytes of a text that a rule hides.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mask {
    pub range: Range<usize>,
    pub rule: RuleId,
    /// The secret began in an earlier piece of the text, which shows the mask. These bytes are only removed.
    pub continues: bool,
}

impl Mask {
    /// What `masks`, which are in order, cover of one piece of the text, counted from that piece's start.
    pub fn all_within(masks: &[Self], piece: &Range<usize>) -> Vec<Self> {
        let later = &masks[masks.partition_point(|mask| mask.range.end <= piece.start)..];
        later.iter().map_while(|mask| mask.within(piece)).collect()
    }

    fn within(&self, piece: &Range<usize>) -> Option<Self> {
        let (start, end) = (self.range.start.max(piece.start), self.range.end.min(piece.end));
        (start < end).then(|| Self {
            range: start - piece.start..end - piece.start,
            rule: self.rule.clone(),
            continues: self.continues || self.range.start < piece.start,
        })
    }
}

/// `masks` are in order, and do not overlap.
pub fn apply<'t>(text: &'t str, masks: &[Mask], tally: &mut Tally) -> Cow<'t, str> {
    if masks.is_empty() {
        return Cow::Borrowed(text);
    }
    let mut masked = String::with_capacity(text.len());
    let mut copied = 0;
    for mask in masks {
        masked.push_str(&text[copied..mask.range.start]);
        copied = mask.range.end;
        if !mask.continues {
            masked.extend(["[REDACTED:", &mask.rule, "]"]);
            tally.count(&mask.rule);
        }
    }
    Cow::Owned(masked + &text[copied..])
}
