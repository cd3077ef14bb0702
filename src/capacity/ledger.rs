//! Who holds how much of the memory budget, and who may have more.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Account {
    Strangers,
    Peer(Arc<str>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortage {
    /// The identity's own calls are the cause.
    OverShare,
    /// Others are.
    Crowded,
}

/// What the memory is wanted for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Growth {
    NewCall,
    NewReply,
    /// More of something that is partly there.
    Rest,
    /// So many bytes, for as long as one large text is read.
    Work(usize),
}

/// One request's line in the ledger.
pub struct Entry {
    pub account: Account,
    /// The whole budget, by the settings that judge this request.
    pub limit: usize,
    pub bytes: usize,
    has_overdraft: bool,
    /// A stranger's place in the queue.
    ticket: Option<u64>,
    crowded_out: CancellationToken,
}

impl Entry {
    pub fn new(crowded_out: CancellationToken) -> Self {
        Self { account: Account::Strangers, limit: 0, bytes: 0, has_overdraft: false, ticket: None, crowded_out }
    }

    fn share(&self) -> usize {
        if self.account == Account::Strangers { self.limit / 8 } else { self.limit / 2 }
    }
}

#[derive(Clone, Copy, Default)]
struct Holding {
    bytes: usize,
    /// No more than its share, so that an overdraft takes nothing from the others.
    within_share: usize,
}

#[derive(Default)]
pub struct Ledger {
    holdings: HashMap<Account, Holding>,
    total: Holding,
    /// One request at a time may hold more than the rules give it.
    is_overdrawn: bool,
    /// What that request's identity holds beyond its share.
    overdraft_bytes: usize,
    /// The strangers that hold memory, oldest first.
    strangers: BTreeMap<u64, CancellationToken>,
    tickets: u64,
}

impl Ledger {
    fn holding(&self, entry: &Entry) -> Holding {
        self.holdings.get(&entry.account).copied().unwrap_or_default()
    }

    /// What an identity may hold now. Each leaves an eighth of what is free, so there is always some for the next.
    fn room(&self, entry: &Entry) -> usize {
        let others = self.total.within_share - self.holding(entry).within_share;
        entry.share().min(entry.limit.saturating_sub(others) / 8 * 7)
    }

    /// Work is over in a moment, so it may go beyond a share. What does leaves an eighth of the budget to the others.
    fn has_room_for_work(&self, entry: &Entry, bytes: usize) -> bool {
        let is_within_share = self.holding(entry).bytes - entry.bytes + bytes <= entry.share();
        let total = self.total.bytes - entry.bytes + bytes;
        if is_within_share {
            total.saturating_sub(self.overdraft_bytes) <= entry.limit
        } else {
            total <= entry.limit / 8 * 7
        }
    }

    /// Whether `entry` may grow to `bytes`.
    pub fn admit(&mut self, entry: &mut Entry, bytes: usize, growth: Growth) -> Result<(), Shortage> {
        let in_other_calls = self.holding(entry).bytes - entry.bytes;
        let (held, is_only_call) = (in_other_calls + bytes, in_other_calls == 0);
        if entry.account == Account::Strangers {
            return self.admit_stranger(entry, held, is_only_call);
        }
        let (fits, is_over_share) = match growth {
            Growth::Work(work) => (self.has_room_for_work(entry, bytes), work > entry.share()),
            _ => (held <= self.room(entry), held > entry.share()),
        };
        if fits || entry.has_overdraft {
            return Ok(());
        }
        // Calls that each hold a part would otherwise wait for one another.
        let is_stuck = !is_over_share && matches!(growth, Growth::Rest | Growth::Work(_));
        if !self.is_overdrawn && (is_only_call || is_stuck) {
            self.is_overdrawn = true;
            entry.has_overdraft = true;
            return Ok(());
        }
        // What the agent has already produced waits for the overdraft, and a new call does not.
        let waits_for_others = !is_over_share || (is_only_call && growth != Growth::NewCall);
        Err(if waits_for_others { Shortage::Crowded } else { Shortage::OverShare })
    }

    /// A peer is a stranger until its head is read, so holding on must not keep newcomers out.
    fn admit_stranger(&mut self, entry: &Entry, held: usize, is_only_call: bool) -> Result<(), Shortage> {
        if held > entry.share() / 2
            && let Some(oldest) = self.strangers.first_entry().filter(|oldest| Some(*oldest.key()) != entry.ticket)
        {
            oldest.remove().cancel();
        }
        if held <= entry.share() || is_only_call { Ok(()) } else { Err(Shortage::OverShare) }
    }

    pub fn book(&mut self, entry: &mut Entry, bytes: usize) {
        let before = self.holding(entry);
        let held = before.bytes - entry.bytes + bytes;
        let after = Holding { bytes: held, within_share: held.min(entry.share()) };
        self.total.bytes = self.total.bytes - before.bytes + after.bytes;
        self.total.within_share = self.total.within_share - before.within_share + after.within_share;
        if held == 0 {
            self.holdings.remove(&entry.account);
        } else {
            self.holdings.insert(entry.account.clone(), after);
        }
        let is_paid_back = bytes == 0 || (bytes < entry.bytes && held <= self.room(entry));
        if entry.has_overdraft {
            (entry.has_overdraft, self.is_overdrawn) = (!is_paid_back, !is_paid_back);
            self.overdraft_bytes = if is_paid_back { 0 } else { after.bytes - after.within_share };
        }
        entry.bytes = bytes;
        self.queue_stranger(entry);
    }

    fn queue_stranger(&mut self, entry: &mut Entry) {
        match entry.ticket {
            Some(ticket) if entry.bytes == 0 => {
                self.strangers.remove(&ticket);
                entry.ticket = None;
            }
            None if entry.bytes > 0 && entry.account == Account::Strangers => {
                self.tickets += 1;
                self.strangers.insert(self.tickets, entry.crowded_out.clone());
                entry.ticket = Some(self.tickets);
            }
            _ => {}
        }
    }
}
