//! Runs one regular expression over text that may stop anywhere and go on later.
//!
//! The regex crate cannot pause a search or say where an unfinished match began, so this steps its automaton directly.
//! All attempts advance together, one byte at a time, and two in the same state count as one.

use std::collections::BTreeSet;

use regex_automata::PatternID;
use regex_automata::nfa::thompson::{NFA, State, Transition};
use regex_automata::util::primitives::StateID;

use super::Window;
use super::masks::{Masks, Span};
use crate::config::redaction::compile;

/// An attempt is given up after this many bytes without a match. That bounds what a stream holds back.
pub const LONGEST_UNDECIDED: usize = 16 << 10;
/// Rules see this many bytes before a match.
pub const LOOK_BEHIND: usize = 24;
const UNSET: usize = usize::MAX;

/// A match in progress, and the part of it to mask.
#[derive(Clone, Copy)]
pub struct Attempt {
    state: StateID,
    start: usize,
    end: usize,
}

impl Attempt {
    /// `None` while it reads the context before a secret.
    pub fn start(&self) -> Option<usize> {
        (self.start != UNSET).then_some(self.start)
    }
}

/// Working memory that the runs of one search share.
#[derive(Default)]
pub struct Scratch {
    /// For each state, the last step that reached it.
    reached: Vec<u64>,
    step: u64,
    alternatives: Vec<Attempt>,
    next: Vec<Attempt>,
}

/// What may not stand before a match.
#[derive(Clone, Copy, Default)]
pub struct Start {
    pub starts_word: bool,
    pub unless_after: &'static [String],
}

pub struct Pattern {
    rule: usize,
    nfa: NFA,
    shortest: usize,
    start: Start,
    /// The capture groups to mask. Group 0 is the whole match.
    masked_groups: Vec<usize>,
}

impl Pattern {
    pub fn new(rule: usize, source: &str, start: Start) -> Result<Self, String> {
        let (nfa, shortest) = compile(source)?;
        let names = nfa.group_info().pattern_names(PatternID::ZERO).enumerate();
        let mut masked_groups: Vec<_> =
            names.filter_map(|(group, name)| name?.starts_with("secret").then_some(group)).collect();
        if masked_groups.is_empty() {
            masked_groups.push(0);
        }
        Ok(Self { rule, nfa, shortest, start, masked_groups })
    }

    pub fn shortest(&self) -> usize {
        self.shortest
    }

    /// Calls `allow` with each byte that a match can have, or be followed by, at each depth below `depths`.
    pub fn first_bytes(&self, depths: usize, mut allow: impl FnMut(usize, u8)) {
        let mut states = vec![self.nfa.start_anchored()];
        for depth in 0..depths {
            let (mut seen, mut edges) = (BTreeSet::new(), Vec::new());
            while let Some(id) = states.pop() {
                if !seen.insert(id) {
                    continue;
                }
                match self.nfa.state(id) {
                    State::ByteRange { trans } => edges.push(*trans),
                    State::Sparse(sparse) => edges.extend(&sparse.transitions),
                    State::Dense(dense) => edges.extend((0..=u8::MAX).filter_map(|byte| {
                        dense.matches_byte(byte).map(|next| Transition { start: byte, end: byte, next })
                    })),
                    State::Look { next, .. } | State::Capture { next, .. } => states.push(*next),
                    State::Union { alternates } => states.extend(alternates),
                    State::BinaryUnion { alt1, alt2 } => states.extend([alt1, alt2]),
                    State::Match { .. } => edges.push(Transition { start: 0, end: u8::MAX, next: id }),
                    State::Fail => {}
                }
            }
            for edge in edges {
                (edge.start..=edge.end).for_each(|byte| allow(depth, byte));
                states.push(edge.next);
            }
        }
    }

    /// Whether what precedes `at`, and the room after it, allow a match.
    pub fn fits_at(&self, window: Window, at: usize) -> bool {
        let has_room = if window.is_last { window.end() - at >= self.shortest } else { at < window.end() };
        let offset = at - window.start;
        let before = &window.text.as_bytes()[offset.saturating_sub(LOOK_BEHIND)..offset];
        has_room
            && !(self.start.starts_word && ends_in_word(before))
            && !self.start.unless_after.iter().any(|text| before.ends_with(text.as_bytes()))
    }

    /// Reads from `from` until no attempt is left or the window ends, and gives the position of the first unread byte.
    /// `attempts` is in order of preference.
    pub fn run(
        &self,
        window: Window,
        from: usize,
        attempts: &mut Vec<Attempt>,
        may_begin: impl Fn(usize) -> bool,
        scratch: &mut Scratch,
        masks: &mut Masks,
    ) -> usize {
        scratch.reached.resize(scratch.reached.len().max(self.nfa.states().len()), 0);
        let mut growing: Option<Span> = None;
        let mut at = from;
        // The end of the whole text is a step too: a match can finish there.
        while at < window.end() + usize::from(window.is_last) {
            scratch.step += 1;
            let live = attempts.iter().filter(|attempt| at.saturating_sub(attempt.start) < LONGEST_UNDECIDED);
            // A match ends the attempts that are less preferred.
            let matched = live.copied().find_map(|attempt| self.advance(attempt, window, at, scratch));
            if let Some(Attempt { start, end, .. }) = matched.filter(|found| found.start < found.end) {
                match &mut growing {
                    Some(span) if (span.start..span.end).contains(&start) => span.end = span.end.max(end),
                    _ => growing
                        .replace(Span { start, end, rule: self.rule })
                        .into_iter()
                        .for_each(|span| masks.add(span)),
                }
                // The others can only lengthen this mask. Moving them to its last byte lets it be written now, and
                // lets a secret be of any length.
                scratch.next.iter_mut().filter(|other| other.start == start).for_each(|other| other.start = end - 1);
            }
            if self.fits_at(window, at) && may_begin(at) {
                self.advance(Attempt { state: self.nfa.start_anchored(), start: UNSET, end: 0 }, window, at, scratch);
            }
            attempts.clear();
            std::mem::swap(attempts, &mut scratch.next);
            at += 1;
            if attempts.is_empty() {
                break;
            }
        }
        if let Some(span) = growing {
            masks.add(span);
        }
        at
    }

    /// Puts the ways for `attempt` to take the byte at `at` into `scratch.next`, best first. Stops at one that matches.
    fn advance(&self, mut attempt: Attempt, window: Window, at: usize, scratch: &mut Scratch) -> Option<Attempt> {
        let (text, offset) = (window.text.as_bytes(), at - window.start);
        loop {
            let is_new =
                std::mem::replace(&mut scratch.reached[attempt.state.as_usize()], scratch.step) != scratch.step;
            let mut take = |next: Option<StateID>| {
                scratch.next.extend(next.map(|state| Attempt { state, ..attempt }));
                None
            };
            let without_a_byte = match self.nfa.state(attempt.state) {
                _ if !is_new => None,
                State::ByteRange { trans } => take(trans.matches(text, offset).then_some(trans.next)),
                State::Sparse(sparse) => take(sparse.matches(text, offset)),
                State::Dense(dense) => take(dense.matches(text, offset)),
                State::Look { look, next } => self.nfa.look_matcher().matches(*look, text, offset).then_some(*next),
                State::Union { alternates } => {
                    scratch.alternatives.extend(alternates.iter().rev().map(|&state| Attempt { state, ..attempt }));
                    None
                }
                State::BinaryUnion { alt1, alt2 } => {
                    scratch.alternatives.push(Attempt { state: *alt2, ..attempt });
                    Some(*alt1)
                }
                State::Capture { next, group_index, .. } => {
                    if self.masked_groups.contains(&group_index.as_usize()) {
                        (attempt.start, attempt.end) = (attempt.start.min(at), at);
                    }
                    Some(*next)
                }
                State::Match { .. } => {
                    scratch.alternatives.clear();
                    return Some(attempt);
                }
                State::Fail => None,
            };
            attempt = match without_a_byte {
                Some(state) => Attempt { state, ..attempt },
                None => scratch.alternatives.pop()?,
            };
        }
    }
}

/// An escape such as `\n`, `%20` or a terminal's `ESC[1;31m` ends in a letter or a digit, but is no part of the next word.
fn ends_in_word(text: &[u8]) -> bool {
    match text {
        [] | [.., b'\\', b'n' | b'r' | b't'] => false,
        [.., b'%', high, low] if high.is_ascii_hexdigit() && low.is_ascii_hexdigit() => false,
        [code @ .., b'm' | b'K'] => code.iter().rfind(|byte| !matches!(byte, b'0'..=b'9' | b';')) != Some(&b'['),
        [.., last] => last.is_ascii_alphanumeric(),
    }
}
