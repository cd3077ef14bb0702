//! Turns the spans that rules found into masked text, and counts the masks.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::Window;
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

/// The order of the fields is the order in which spans are written.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub start: usize,
    pub rule: usize,
    pub end: usize,
}

#[derive(Default)]
pub struct Masks {
    waiting: BinaryHeap<Reverse<Span>>,
    /// Everything before this position has been copied or masked.
    written: usize,
}

impl Masks {
    pub fn add(&mut self, span: Span) {
        self.waiting.push(Reverse(span));
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn written(&self) -> usize {
        self.written
    }

    /// The spans of the wanted rules, as they lie in the text without its first `skipped` bytes.
    pub fn after(self, skipped: usize, is_wanted: impl Fn(usize) -> bool) -> Self {
        let kept = self.waiting.into_iter().filter(|Reverse(span)| span.start >= skipped && is_wanted(span.rule));
        let moved = kept.map(|Reverse(span)| Span { start: span.start - skipped, end: span.end - skipped, ..span });
        Self { waiting: moved.map(Reverse).collect(), written: 0 }
    }

    /// Writes the text up to `settled`, before which no further span will start.
    pub fn write(&mut self, window: Window, settled: usize, ids: &[RuleId], tally: &mut Tally) -> String {
        let between = |from: usize, to: usize| &window.text[from - window.start..to - window.start];
        let mut output = String::with_capacity(settled.saturating_sub(self.written));
        while let Some(&Reverse(span)) = self.waiting.peek().filter(|Reverse(span)| span.start < settled) {
            self.waiting.pop();
            // A span that starts under the previous mask only lengthens it.
            if span.start >= self.written {
                output.extend([between(self.written, span.start), "[REDACTED:", &ids[span.rule], "]"]);
                tally.count(&ids[span.rule]);
            }
            self.written = self.written.max(span.end);
        }
        if settled > self.written {
            output.push_str(between(self.written, settled));
            self.written = settled;
        }
        output
    }
}
