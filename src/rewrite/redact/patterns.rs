//! Skips the text in which no pattern can begin, and runs the patterns on the rest.

use super::Window;
use super::masks::Masks;
use super::pattern::{Attempt, Pattern, Scratch};

/// How many of a match's first bytes the filter knows.
const DEPTH: usize = 8;
const LANES: usize = u64::BITS as usize;
const COARSE_DEPTH: usize = 4;
const COARSE_LANES: usize = LANES / COARSE_DEPTH;

/// The attempts that the end of a chunk interrupted, by pattern.
#[derive(Default)]
pub struct Unfinished(Vec<(usize, Vec<Attempt>)>);

impl Unfinished {
    /// Where the first secret that they may yet find starts, or `usize::MAX`.
    pub fn earliest_start(&self) -> usize {
        self.0.iter().flat_map(|(_, attempts)| attempts).filter_map(Attempt::start).min().unwrap_or(usize::MAX)
    }
}

pub struct Patterns {
    patterns: Vec<Pattern>,
    /// Bit `n % LANES` of `filter[depth][byte]` is set if a match of pattern `n` can have that byte at that depth.
    filter: Box<[[u64; 256]; DEPTH]>,
    /// The filter's first rows, folded into one word and inverted, so that `skip` needs one load for a byte.
    coarse: Box<[u64; 256]>,
    shortest: usize,
}

impl Patterns {
    pub fn new(patterns: Vec<Pattern>) -> Self {
        let mut filter = Box::new([[0; 256]; DEPTH]);
        let mut coarse = Box::new([u64::MAX; 256]);
        for (index, pattern) in patterns.iter().enumerate() {
            pattern.first_bytes(DEPTH, |depth, byte| {
                filter[depth][usize::from(byte)] |= 1 << (index % LANES);
                if depth < COARSE_DEPTH {
                    coarse[usize::from(byte)] &= !(1 << (depth * COARSE_LANES + index % COARSE_LANES));
                }
            });
        }
        let shortest = patterns.iter().map(Pattern::shortest).min().unwrap_or(usize::MAX);
        Self { patterns, filter, coarse, shortest }
    }

    /// A quick test that clears most short texts.
    pub fn may_match(&self, text: &[u8]) -> bool {
        text.len() >= self.shortest && self.skip(text) <= text.len() - self.shortest
    }

    /// Reads the window from `from`, where the previous call stopped.
    pub fn find(&self, window: Window, from: usize, unfinished: &mut Unfinished, masks: &mut Masks) {
        let resumed = std::mem::take(&mut unfinished.0);
        let mut scratch = Scratch::default();
        // How far each pattern has read. None reads a byte twice, which keeps the time linear.
        let mut read = Vec::new();
        let mut run = |index: usize, at: usize, mut attempts: Vec<Attempt>| {
            read.resize(self.patterns.len(), 0);
            if at < read[index] {
                return;
            }
            let may_begin = |position| self.lanes(window.bytes_from(position)) >> (index % LANES) & 1 == 1;
            read[index] = self.patterns[index].run(window, at, &mut attempts, may_begin, &mut scratch, masks);
            if !attempts.is_empty() {
                unfinished.0.push((index, attempts));
            }
        };

        for (index, attempts) in resumed {
            run(index, from, attempts);
        }
        let end = if window.is_last { (window.end() + 1).saturating_sub(self.shortest) } else { window.end() };
        let mut at = from;
        while at < end {
            at += self.skip(window.bytes_from(at));
            let mut lanes = self.lanes(window.bytes_from(at));
            while lanes != 0 {
                for index in (lanes.trailing_zeros() as usize..self.patterns.len()).step_by(LANES) {
                    if self.patterns[index].fits_at(window, at) {
                        run(index, at, Vec::new());
                    }
                }
                lanes &= lanes - 1;
            }
            at += 1;
        }
    }

    /// How many bytes begin no match. Nearly all the time on ordinary text is spent here.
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
