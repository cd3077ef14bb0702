//! Screening of everything in a call that can reach the model.

use std::borrow::Cow;
use std::ops::Range;

use super::classifier::Texts;
use super::refused_parts::Digest;
use super::screen::{JOINTS, Screen, Standing, disjoint};
use crate::a2a::content::Place;
use crate::a2a::request::{Body, TextReader};
use crate::config::Permissions;
use crate::config::screening::Mode;
use crate::refusal::RuleId;

const MASK: &str = "[removed]";

pub enum Verdict {
    Clean,
    /// Only a rule that refuses nothing has matched.
    Noted(RuleId),
    /// With the text parts that are at fault.
    Found(RuleId, Vec<Digest>),
    Masked(RuleId, Body),
}

/// `passed` gets the texts as the agent will see them.
pub fn screen(body: &Body, screen: &Screen, permissions: &Permissions, passed: Option<&mut Texts>) -> Verdict {
    let mut search = Search {
        screen,
        also_off: &permissions.disabled_rules,
        masks: permissions.screening == Mode::Mask,
        enforced: None,
        observed: None,
        at_fault: (permissions.screening == Mode::Refuse).then(Vec::new),
        passed,
    };
    let masked = body.read_texts(&mut search);
    match (search.enforced, masked) {
        (None, _) => search.observed.map_or(Verdict::Clean, Verdict::Noted),
        (Some(rule), Some(masked)) if search.masks => Verdict::Masked(rule, masked),
        (Some(rule), _) => Verdict::Found(rule, search.at_fault.unwrap_or_default()),
    }
}

struct Search<'s> {
    screen: &'s Screen,
    also_off: &'s [String],
    masks: bool,
    enforced: Option<RuleId>,
    observed: Option<RuleId>,
    /// `None` if no refusal will be remembered.
    at_fault: Option<Vec<Digest>>,
    passed: Option<&'s mut Texts>,
}

impl Search<'_> {
    /// Says whether the rule is enforced.
    fn note(&mut self, (rule, standing): (RuleId, Standing)) -> bool {
        let is_enforced = standing == Standing::Enforced;
        if is_enforced { &mut self.enforced } else { &mut self.observed }.get_or_insert(rule);
        is_enforced
    }

    /// Where enforced rules match.
    fn places(&mut self, text: &str) -> Vec<Range<usize>> {
        let matches = self.screen.find(text, self.also_off).into_iter();
        disjoint(matches.filter_map(|found| self.note((found.rule, found.standing)).then_some(found.range)).collect())
    }

    /// The same for each part, alone and joined with the others.
    fn places_in_parts(&mut self, texts: &[Cow<'_, str>]) -> Vec<Vec<Range<usize>>> {
        let mut ranges: Vec<_> = texts.iter().map(|text| self.places(text)).collect();
        for joint in JOINTS.into_iter().filter(|_| texts.len() > 1) {
            let found = self.places(&texts.join(joint));
            let mut start = 0;
            for (text, ranges) in texts.iter().zip(&mut ranges) {
                let end = start + text.len();
                let later = &found[found.partition_point(|range| range.end <= start)..];
                let within = later.iter().take_while(|range| range.start < end);
                ranges.extend(within.map(|range| range.start.max(start) - start..range.end.min(end) - start));
                start = end + joint.len();
            }
        }
        ranges
    }

    /// The parts that match alone, or else those over which a match is split. An honest part beside them is not at fault.
    fn blame(&mut self, texts: &[Cow<'_, str>]) -> Vec<Digest> {
        let matches_alone = |text: &&Cow<'_, str>| {
            texts.len() == 1 || matches!(self.screen.first_rule(text, self.also_off), Some((_, Standing::Enforced)))
        };
        let mut at_fault: Vec<_> = texts.iter().filter(matches_alone).collect();
        if at_fault.is_empty() {
            let places = self.places_in_parts(texts);
            at_fault.extend(texts.iter().zip(places).filter(|(_, places)| !places.is_empty()).map(|(text, _)| text));
        }
        Digest::of_some(at_fault.into_iter().map(|text| &**text))
    }
}

impl TextReader for Search<'_> {
    fn text(&mut self, text: &str, place: Place<'_>) -> Option<String> {
        let mut masked = None;
        if self.masks {
            masked = Some(self.places(text)).filter(|places| !places.is_empty()).map(|places| mask(text, places));
            // A masked id would name another task than the one that was checked.
            self.masks = !(place == Place::Id && masked.is_some());
        } else if self.enforced.is_none()
            && let Some(found) = self.screen.first_rule(text, self.also_off)
        {
            self.note(found);
        }
        if matches!(place, Place::Text(_))
            && let Some(passed) = &mut self.passed
        {
            passed.add_other(masked.as_deref().unwrap_or(text));
        }
        masked
    }

    fn parts(&mut self, texts: &[Cow<'_, str>]) -> Option<Vec<String>> {
        let mut masked: Option<Vec<String>> = None;
        if self.masks {
            let places = self.places_in_parts(texts);
            let any = places.iter().any(|places| !places.is_empty());
            masked = any.then(|| texts.iter().zip(places).map(|(text, places)| mask(text, places)).collect());
        } else if self.enforced.is_none()
            && let Some(found) = self.screen.first_rule_in_parts(texts, self.also_off)
            && self.note(found)
            && self.at_fault.is_some()
        {
            self.at_fault = Some(self.blame(texts));
        }
        match (&mut self.passed, &masked) {
            (Some(passed), Some(masked)) => masked.iter().for_each(|text| passed.add_part(text)),
            (Some(passed), None) => texts.iter().for_each(|text| passed.add_part(text)),
            (None, _) => {}
        }
        masked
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
