//! The operator's patterns, and a filter that skips the text in which none of them can begin.

use super::Window;
use super::pattern::Pattern;

/// How many of a match's first bytes the filter knows.
const DEPTH: usize = 8;
const LANES: usize = u64::BITS as usize;
const COARSE_DEPTH: usize = 4;
const COARSE_LANES: usize = LANES / COARSE_DEPTH;

pub struct OwnRules {
    /// Each with its rule.
    patterns: Vec<(usize, Pattern)>,
    /// Bit `n % LANES` of `filter[depth][byte]` is set if a match of pattern `n` can have that byte at that depth.
    filter: Box<[[u64; 256]; DEPTH]>,
    /// The filter's first rows, folded into one word and inverted, so that `skip` needs one load for a byte.
    coarse: Box<[u64; 256]>,
    shortest: usize,
}

impl OwnRules {
    pub fn new(patterns: Vec<(usize, Pattern)>) -> Self {
        let mut filter = Box::new([[0; 256]; DEPTH]);
        let mut coarse = Box::new([u64::MAX; 256]);
        for (index, (_, pattern)) in patterns.iter().enumerate() {
            pattern.first_bytes(DEPTH, |depth, byte| {
                filter[depth][usize::from(byte)] |= 1 << (index % LANES);
                if depth < COARSE_DEPTH {
                    coarse[usize::from(byte)] &= !(1 << (depth * COARSE_LANES + index % COARSE_LANES));
                }
            });
        }
        let shortest = patterns.iter().map(|(_, pattern)| pattern.shortest()).min().unwrap_or(usize::MAX);
        Self { patterns, filter, coarse, shortest }
    }

    /// A quick test that clears most short texts.
    pub fn may_match(&self, text: &[u8]) -> bool {
        text.len() >= self.shortest && self.skip(text) <= text.len() - self.shortest
    }

    pub fn pattern(&self, index: usize) -> &Pattern {
        &self.patterns[index].1
    }

    pub fn may_begin(&self, index: usize, window: Window, at: usize) -> bool {
        let needed = if window.is_last { self.pattern(index).shortest() } else { 1 };
        window.end() - at >= needed && self.lanes(window.bytes_from(at)) >> (index % LANES) & 1 == 1
    }

    /// Calls `found` with each pattern, its rule, and a position from `from` on at which it may begin.
    pub fn find_starts(&self, window: Window, from: usize, mut found: impl FnMut(usize, usize, usize)) {
        let mut at = from;
        while at < window.end() && !self.patterns.is_empty() {
            at += self.skip(window.bytes_from(at));
            let mut lanes = self.lanes(window.bytes_from(at));
            while lanes != 0 {
                for index in (lanes.trailing_zeros() as usize..self.patterns.len()).step_by(LANES) {
                    found(index, self.patterns[index].0, at);
                }
                lanes &= lanes - 1;
            }
            at += 1;
        }
    }

    /// How many bytes begin no match.
    fn skip(&self, bytes: &[u8]) -> usize {
        // Shift-or: a lane reaches the top of `state` as 0 only if it allowed each of the last `COARSE_DEPTH` bytes.
        let mut state = u64::MAX;
        let last = bytes.iter().position(|&byte| {
            state = state << COARSE_LANES | self.coarse[usize::from(byte)];
            state < u64::MAX << (LANES - COARSE_LANES)
        });
        last.unwrap_or(bytes.len()).saturating_sub(COARSE_DEPTH - 1)
    }

    /// The patterns that may match from the start of `bytes`, whatever follows them.
    fn lanes(&self, bytes: &[u8]) -> u64 {
        bytes.iter().zip(self.filter.iter()).fold(u64::MAX, |lanes, (&byte, row)| lanes & row[usize::from(byte)])
    }
}
