//! Runs one regular expression over text that may stop anywhere and go on later.
//!
//! The regex crate cannot pause a search or say where an unfinished match began, so this steps its automaton directly.
//! All attempts advance together, one byte at a time, and two in the same state count as one.

use std::collections::BTreeSet;
use std::ops::Range;

use regex_automata::PatternID;
use regex_automata::nfa::thompson::{NFA, State, Transition};
use regex_automata::util::primitives::StateID;

use super::{LONGEST_UNDECIDED, Window, looks};
use crate::config::redaction::{Check, compile};

/// A match that has grown to this length is reported, and the rest of it follows. So a secret can be of any length.
const LONGEST_UNREPORTED: usize = 4 << 10;
const UNSET: usize = usize::MAX;

/// A match in progress, and the part of it to mask. `start` is `UNSET` while it reads the context before a secret.
#[derive(Clone, Copy)]
struct Attempt {
    state: StateID,
    start: usize,
    end: usize,
}

/// What one pattern has begun to match.
#[derive(Clone, Default)]
pub struct Run {
    /// In order of preference.
    attempts: Vec<Attempt>,
    /// A match that they may yet lengthen.
    growing: Option<Range<usize>>,
    reported_until: usize,
}

impl Run {
    pub fn is_over(&self) -> bool {
        self.attempts.is_empty()
    }

    /// Where the secrets that it may yet report start.
    pub fn starts(&self) -> impl Iterator<Item = usize> {
        let attempts = self.attempts.iter().map(|attempt| attempt.start).filter(|&start| start != UNSET);
        self.growing.iter().map(|growing| growing.start).chain(attempts)
    }

    pub fn earliest_start(&self) -> usize {
        self.starts().min().unwrap_or(UNSET)
    }

    /// Whether a match from `start` is the rest of one that has been reported.
    pub fn continues(&self, start: usize) -> bool {
        start < self.reported_until
    }

    pub fn held_bytes(&self) -> usize {
        self.attempts.capacity() * size_of::<Attempt>()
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

pub struct Pattern {
    nfa: NFA,
    shortest: usize,
    check: Check,
    /// The capture groups to mask. Group 0 is the whole match.
    masked_groups: Vec<usize>,
}

impl Pattern {
    pub fn new(source: &str, check: Check) -> Result<Self, String> {
        let (nfa, shortest) = compile(source)?;
        let names = nfa.group_info().pattern_names(PatternID::ZERO).enumerate();
        let mut masked_groups: Vec<_> =
            names.filter_map(|(group, name)| name?.starts_with("secret").then_some(group)).collect();
        if masked_groups.is_empty() {
            masked_groups.push(0);
        }
        Ok(Self { nfa, shortest, check, masked_groups })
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

    /// Reads from `from` until no attempt is left or the window ends, and gives the position of the first unread byte.
    /// `begin` says whether a match may begin at a position, and where its mask would start: a prefix may precede it.
    pub fn run(
        &self,
        window: Window,
        from: usize,
        run: &mut Run,
        begin: impl Fn(usize) -> Option<usize>,
        scratch: &mut Scratch,
        mut found: impl FnMut(usize, usize),
    ) -> usize {
        scratch.reached.resize(scratch.reached.len().max(self.nfa.states().len()), 0);
        let mut report = |run: &mut Run| {
            let Some(Range { start, end }) = run.growing.take() else { return };
            let (secret, after) = window.bytes_from(start).split_at(end - start);
            if run.continues(start) || looks::passes(self.check, secret, after) {
                found(start, end);
                run.reported_until = end;
            }
        };
        let mut at = from;
        // The end of the whole text is a step too: a match can finish there.
        while at < window.end() + usize::from(window.is_last) {
            scratch.step += 1;
            let live = run.attempts.iter().filter(|attempt| at.saturating_sub(attempt.start) < LONGEST_UNDECIDED);
            // A match ends the attempts that are less preferred.
            let matched = live.copied().find_map(|attempt| self.advance(attempt, window, at, scratch));
            if let Some(Attempt { start, end, .. }) = matched.filter(|found| found.start < found.end) {
                match &mut run.growing {
                    Some(growing) if growing.contains(&start) => growing.end = growing.end.max(end),
                    _ => {
                        report(run);
                        run.growing = Some(start..end);
                    }
                }
                // The others can only lengthen this match, so they need no text before its last character.
                let last = window.start + window.text.floor_char_boundary(end - 1 - window.start);
                scratch.next.iter_mut().filter(|other| other.start == start).for_each(|other| other.start = last);
            }
            if let Some(start) = begin(at) {
                let start = if self.masked_groups == [0] { start } else { UNSET };
                self.advance(Attempt { state: self.nfa.start_anchored(), start, end: 0 }, window, at, scratch);
            }
            run.attempts.clear();
            std::mem::swap(&mut run.attempts, &mut scratch.next);
            at += 1;
            if let Some(growing) = &run.growing
                && (growing.len() >= LONGEST_UNREPORTED || run.attempts.iter().all(|other| other.start >= growing.end))
            {
                report(run);
            }
            if run.is_over() {
                break;
            }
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
