//! Screening of everything in a call that can reach the model.

use std::borrow::Cow;
use std::ops::Range;

use super::Policy;
use super::screen::{JOINTS, Screen, disjoint};
use crate::a2a::request::{Body, TextReader};
use crate::config::screening::Action;
use crate::refusal::{Reason, RuleId};

const MASK: &str = "[removed]";

pub enum Screened {
    Clean,
    Found(RuleId),
    Masked(RuleId, Body),
}

pub fn screen(body: &Body, policy: &Policy) -> Screened {
    let screening = &policy.config.settings.screening;
    if !screening.enabled {
        return Screened::Clean;
    }
    let masks = screening.action == Action::Mask && !policy.observes(Reason::PromptInjection);
    let mut search = Search { screen: &policy.screen, masks, rule: None };
    let masked = body.read_texts(&mut search);
    match (search.rule, masked) {
        (None, _) => Screened::Clean,
        (Some(rule), Some(masked)) if search.masks => Screened::Masked(rule, masked),
        (Some(rule), _) => Screened::Found(rule),
    }
}

struct Search<'s> {
    screen: &'s Screen,
    masks: bool,
    rule: Option<RuleId>,
}

impl Search<'_> {
    /// What to mask in `text`. Without masking, the first match settles it.
    fn find(&mut self, text: &str) -> Vec<Range<usize>> {
        if !self.masks {
            self.rule = self.rule.take().or_else(|| Some(self.screen.first_rule(text, &[])?.0));
            return Vec::new();
        }
        let matches = self.screen.find(text, &[]);
        self.rule = self.rule.take().or_else(|| Some(matches.first()?.rule.clone()));
        matches.into_iter().map(|found| found.range).collect()
    }
}

impl TextReader for Search<'_> {
    fn text(&mut self, text: &str, is_id: bool) -> Option<String> {
        let ranges = Some(self.find(text)).filter(|ranges| !ranges.is_empty())?;
        // A masked id would name another task than the one that was checked.
        self.masks &= !is_id;
        Some(mask(text, ranges))
    }

    fn parts(&mut self, texts: &[Cow<'_, str>]) -> Option<Vec<String>> {
        let mut ranges: Vec<_> = texts.iter().map(|text| self.find(text)).collect();
        for joint in JOINTS.into_iter().filter(|_| texts.len() > 1) {
            let found = disjoint(self.find(&texts.join(joint)));
            let mut start = 0;
            for (text, ranges) in texts.iter().zip(&mut ranges) {
                let end = start + text.len();
                let later = &found[found.partition_point(|range| range.end <= start)..];
                let within = later.iter().take_while(|range| range.start < end);
                ranges.extend(within.map(|range| range.start.max(start) - start..range.end.min(end) - start));
                start = end + joint.len();
            }
        }
        let any = ranges.iter().any(|ranges| !ranges.is_empty());
        any.then(|| texts.iter().zip(ranges).map(|(text, ranges)| mask(text, ranges)).collect())
    }
}

fn mask(text: &str, ranges: Vec<Range<usize>>) -> String {
    let (mut masked, mut copied) = (String::new(), 0);
    for range in disjoint(ranges).into_iter().filter(|range| !range.is_empty()) {
        if range.start >= copied {
            masked.extend([&text[copied..range.start], MASK]);
        }
        copied = copied.max(range.end);
    }
    masked + &text[copied..]
}
