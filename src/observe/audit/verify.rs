//! Walking the chain, to find the first record that was changed, removed or reordered.

use std::{fmt, io};

use super::Snapshot;
use super::chain::{Claim, FORMAT_VERSION, Link};

pub struct Intact {
    first_seq: u64,
    head: Option<Link>,
    ends_unfinished: bool,
}

impl fmt::Display for Intact {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.head {
            Some(head) => {
                write!(formatter, "Records {} to {} are intact.\nThe head is {head}", self.first_seq, head.seq)?
            }
            None => write!(formatter, "The audit log has no records.")?,
        }
        if self.ends_unfinished {
            write!(formatter, "\nAn unfinished last line was left out: it is being written, or a crash tore it.")?;
        }
        Ok(())
    }
}

/// Why a line does not carry the chain on.
#[derive(Clone, Copy)]
enum Break {
    Changed,
    NewerFormat(u32),
    /// The line holds a later record than is due.
    Gap {
        found: u64,
        due_comes_later: bool,
    },
    Earlier {
        found: u64,
    },
    /// The line is sound, but names another hash before it.
    Unlinked,
    NotTheHead,
}

#[derive(Default)]
struct Walk {
    /// The last record before any break.
    last: Option<Link>,
    first_break: Option<(Break, String)>,
    lowest_seq: Option<u64>,
    pruned_through: u64,
}

/// The inner error names the fault.
pub fn verify(log: Snapshot, known_head: Option<&Link>) -> io::Result<Result<Intact, String>> {
    let mut walk = Walk::default();
    for mut part in log.parts {
        let path = part.path.clone();
        while let Some((number, line)) = part.next_line()? {
            if let Err(fault) = walk.step(line, known_head) {
                walk.first_break = Some((fault, format!("{}:{number}", path.display())));
            }
        }
    }
    let intact =
        Intact { first_seq: walk.lowest_seq.unwrap_or(1), head: walk.last, ends_unfinished: log.ends_unfinished };
    Ok(walk.fault(known_head).map_or(Ok(intact), Err))
}

impl Walk {
    /// Past the first break, lines only help to tell what it was.
    fn step(&mut self, line: &[u8], known_head: Option<&Link>) -> Result<(), Break> {
        let claim = Claim::read(line);
        // Also from a changed line, which fails the walk anyway: it may be all that tells the first record's number.
        self.pruned_through =
            self.pruned_through.max(claim.as_ref().and_then(|claim| claim.pruned_through).unwrap_or(0));
        let claim = claim.filter(|claim| claim.fits(line));
        if let Some(claim) = &claim {
            self.lowest_seq = Some(claim.link.seq.min(self.lowest_seq.unwrap_or(u64::MAX)));
        }
        let due = self.due();
        if let Some((fault, _)) = &mut self.first_break {
            if let Break::Gap { due_comes_later, .. } = fault {
                *due_comes_later |= claim.is_some_and(|claim| claim.link.seq == due);
            }
            return Ok(());
        }
        let Claim { version, link, previous, .. } = claim.ok_or(Break::Changed)?;
        let last = self.last.unwrap_or(if link.seq == 1 { Link::START } else { previous });
        if version != FORMAT_VERSION {
            return Err(Break::NewerFormat(version));
        } else if previous.seq > last.seq {
            return Err(Break::Gap { found: link.seq, due_comes_later: false });
        } else if previous.seq < last.seq {
            return Err(Break::Earlier { found: link.seq });
        } else if previous != last {
            return Err(Break::Unlinked);
        } else if known_head.is_some_and(|head| head.seq == link.seq && *head != link) {
            return Err(Break::NotTheHead);
        }
        self.last = Some(link);
        Ok(())
    }

    fn due(&self) -> u64 {
        self.last.map_or(self.pruned_through, |last| last.seq).saturating_add(1)
    }

    fn fault(&self, known_head: Option<&Link>) -> Option<String> {
        let (due, first_seq) = (self.due(), self.lowest_seq.unwrap_or(1));
        if self.last.is_some() && first_seq - 1 > self.pruned_through {
            let removed = removed(self.pruned_through + 1, first_seq - 1);
            return Some(format!(
                "{removed} from the start of the log, and not by rotation, or the newer records that told of it are gone"
            ));
        }
        if let Some((fault, place)) = &self.first_break {
            return Some(format!("{place}: {}", fault.describe(due)));
        }
        match known_head?.seq {
            seq if seq >= due => Some(format!("{} from the end of the log", removed(due, seq))),
            seq if seq < first_seq => Some(format!(
                "cannot check the head: rotation has dropped record {seq}. Give a head from record {first_seq} on"
            )),
            _ => None,
        }
    }
}

impl Break {
    fn describe(self, due: u64) -> String {
        match self {
            Self::Changed => format!("record {due} was changed"),
            Self::NewerFormat(version) => {
                format!("record {due} has format version {version}, which this release cannot check. Upgrade a2a-guard")
            }
            Self::Gap { found, due_comes_later: true } => {
                format!("record {due} was reordered: {found} is in its place")
            }
            Self::Gap { found, .. } => format!("{} before this line", removed(due, found - 1)),
            Self::Earlier { found } => format!("record {found} was reordered or repeated: {due} is due here"),
            Self::Unlinked if due == 1 => "record 1 was changed".into(),
            Self::Unlinked => format!("record {} was changed and hashed anew, or else record {due} was", due - 1),
            Self::NotTheHead => format!("record {due} is not the given head: the chain was rewritten at or before it"),
        }
    }
}

fn removed(first: u64, last: u64) -> String {
    if first == last {
        format!("record {first} was removed")
    } else {
        format!("records {first} to {last} were removed")
    }
}
