//! Turns what the rules found into masks, sparing what a link needs and what a disabled rule lets through.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use super::links::Links;
use super::{Breadth, Mask, Redactor, Window};
use crate::config::redaction::InLinks;

/// The order of the fields is the order in which spans are judged.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub start: usize,
    pub rule: usize,
    pub end: usize,
    pub in_links: InLinks,
}

/// Before these positions no further span will start.
#[derive(Clone, Copy)]
pub struct Settled {
    pub rules_on: usize,
    pub all_rules: usize,
}

#[derive(Clone, Default)]
pub struct Spans {
    waiting: BinaryHeap<Reverse<Span>>,
    /// The matches of rules that are off.
    allowed: BTreeSet<Span>,
    /// For each breadth, the end of the allowed matches that have left that set.
    allowed_until: [usize; 3],
    pub links: Links,
    pub masks: Vec<Mask>,
    /// What becomes of the text before this position is known, and will not change.
    pub decided: usize,
}

impl Spans {
    pub fn add(&mut self, redactor: &Redactor, span: Span) {
        if redactor.is_on[span.rule] {
            self.waiting.push(Reverse(span));
        } else {
            self.allowed.insert(span);
        }
    }

    pub fn read_links(&mut self, window: Window, from: usize) {
        if !window.is_last || self.waiting.iter().any(|Reverse(span)| span.in_links != InLinks::Masked) {
            self.links.read(window, from);
        }
    }

    /// Judges the spans that are left as if the text ended at `end`.
    pub fn decide_all(&mut self, redactor: &Redactor, end: usize) {
        self.links.close(end);
        self.decide(redactor, Settled { rules_on: end, all_rules: end }, end);
    }

    pub fn decide(&mut self, redactor: &Redactor, settled: Settled, end: usize) {
        let mut decided = settled.rules_on;
        while let Some(&Reverse(span)) = self.waiting.peek().filter(|Reverse(span)| span.start < decided) {
            let stays = self.is_allowed(redactor, span, settled).zip(self.links.spare(span, end));
            let Some((is_allowed, link_needs_it)) = stays else {
                decided = span.start;
                break;
            };
            self.waiting.pop();
            if !is_allowed && !link_needs_it {
                self.mask(Mask {
                    range: span.start..span.end,
                    rule: redactor.rules.all[span.rule].id.clone(),
                    continues: false,
                });
            }
        }
        self.pass_allowed(redactor, decided);
        self.links.forget_before(decided);
        self.decided = self.decided.max(decided);
    }

    /// Masks what has not been let go of `mask`. One that starts under the previous mask only lengthens that.
    pub fn mask(&mut self, mut mask: Mask) {
        let end = mask.range.end;
        match self.masks.last_mut() {
            _ if end <= self.decided => return,
            Some(last) if mask.range.start < last.range.end && last.range.end == self.decided => last.range.end = end,
            _ => {
                mask.range.start = mask.range.start.max(self.decided);
                self.masks.push(mask);
            }
        }
        self.decided = end;
    }

    pub fn held_bytes(&self) -> usize {
        (self.waiting.capacity() + 2 * self.allowed.len()) * size_of::<Span>()
            + self.masks.capacity() * size_of::<Mask>()
            + self.links.held_bytes()
    }

    /// Whether a narrower rule that is off matches any of `span`. `None` until that is known.
    fn is_allowed(&mut self, redactor: &Redactor, span: Span, settled: Settled) -> Option<bool> {
        let breadth_of = |span: &Span| redactor.rules.all[span.rule].breadth;
        let breadth = breadth_of(&span);
        if breadth <= redactor.narrowest_off {
            return Some(false);
        }
        if settled.all_rules < span.end {
            return None;
        }
        self.pass_allowed(redactor, span.start);
        let mut inside = self.allowed.iter().take_while(|allowed| allowed.start < span.end);
        let mut narrower = self.allowed_until[..breadth as usize].iter();
        Some(narrower.any(|&until| span.start < until) || inside.any(|allowed| breadth_of(allowed) < breadth))
    }

    fn pass_allowed(&mut self, redactor: &Redactor, position: usize) {
        while let Some(&span) = self.allowed.first().filter(|span| span.start < position) {
            self.allowed.pop_first();
            let breadth: Breadth = redactor.rules.all[span.rule].breadth;
            let until = &mut self.allowed_until[breadth as usize];
            *until = span.end.max(*until);
        }
    }
}
