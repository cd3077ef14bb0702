//! How much of the store is in use, and by whom.

use std::hash::{BuildHasher, RandomState};

use crate::store::Unavailable;

/// Keys are random, so each new record rewrites a page. Small pages make that cheap.
pub const PAGE_BYTES: u32 = 1024;
/// For the schema, the root and one more split.
pub const SPARE_PAGES: u32 = 6;
/// The key, the time and SQLite's own bytes.
const ROW_BYTES: i64 = 29;
/// A longer row spills into pages of its own, each with a link to the next.
const LONGEST_INLINE_ROW: i64 = 230;
const LINK_BYTES: u32 = 4;
const COUNTERS: usize = 4096;

/// Bytes that are added to the usage, or taken from it.
#[derive(Clone, Copy)]
pub struct Charge {
    counters: Option<[usize; 2]>,
    bytes: i64,
}

impl Charge {
    pub fn reversed(self) -> Self {
        Self { bytes: -self.bytes, ..self }
    }
}

pub struct Usage {
    /// Whether each owner is held to half of the store.
    pub has_shares: bool,
    half: i64,
    limit: i64,
    total: i64,
    owned: i64,
    /// A count-min sketch, so its size does not grow with the owners. Each adds to two counters, and
    /// another shares both with a chance of 1 in 16 million.
    by_owner: Vec<i64>,
    hasher: RandomState,
}

/// The room that a record with this much text takes. Pages are nine tenths full, and are taken
/// for four fifths full. The difference is left for the calls that are under way.
pub fn room_for(text_bytes: usize) -> i64 {
    let row = ROW_BYTES + text_bytes as i64;
    let own_pages = if row > LONGEST_INLINE_ROW { 1 + row / i64::from(PAGE_BYTES - LINK_BYTES) } else { 0 };
    row.min(LONGEST_INLINE_ROW) * 5 / 4 + own_pages * i64::from(PAGE_BYTES)
}

impl Usage {
    pub fn new(pages: u32) -> Self {
        let bytes = |pages| i64::from(pages) * i64::from(PAGE_BYTES);
        Self {
            has_shares: false,
            half: bytes(pages) / 2,
            limit: bytes(pages - SPARE_PAGES),
            total: 0,
            owned: 0,
            by_owner: vec![0; 2 * COUNTERS],
            hasher: RandomState::new(),
        }
    }

    fn counters(&self, owner: &str) -> [usize; 2] {
        let hash = self.hasher.hash_one(owner);
        [hash as usize % COUNTERS, COUNTERS + (hash >> 32) as usize % COUNTERS]
    }

    /// An empty `payer` is nobody.
    pub fn charge_for(&self, payer: &str, text_bytes: usize) -> Charge {
        Charge { counters: (!payer.is_empty()).then(|| self.counters(payer)), bytes: room_for(text_bytes) }
    }

    pub fn add(&mut self, Charge { counters, bytes }: Charge) {
        self.total += bytes;
        if let Some(counters) = counters {
            self.owned += bytes;
            counters.into_iter().for_each(|counter| self.by_owner[counter] += bytes);
        }
    }

    pub fn clear(&mut self) {
        self.total = 0;
        self.owned = 0;
        self.by_owner.fill(0);
    }

    /// The pages ran out first, since expired records have left gaps in them.
    pub fn lower_limit(&mut self) {
        self.limit = self.limit.min(self.total - self.total / 32);
    }

    /// Whether there is room for `more` bytes, in the store and in `owner`'s share.
    pub fn check(&self, owner: Option<&str>, more: i64) -> Result<(), Unavailable> {
        if self.total + more >= self.limit {
            return Err(Unavailable("the store is full. Raise ownership.store_bytes".into()));
        }
        match owner {
            Some(owner) if self.has_shares && self.total + more >= self.half && self.of(owner) + more >= self.half => {
                Err(Unavailable("this owner has used its half of the store. Raise ownership.store_bytes".into()))
            }
            _ => Ok(()),
        }
    }

    /// Counts of turns are nobody's, so all owners bear them in proportion.
    fn of(&self, owner: &str) -> i64 {
        let [one, other] = self.counters(owner).map(|counter| self.by_owner[counter]);
        (one.min(other) as f64 * self.total as f64 / self.owned.max(1) as f64) as i64
    }
}
