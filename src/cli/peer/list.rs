//! `a2a-guard peer list`

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::Path;

use jiff::Timestamp;
use serde::Serialize;

use super::List;
use super::tokens::is_in_entry;
use crate::cli::audit::{load_without_listening, unreadable};
use crate::cli::{Failure, note, print};
use crate::config::{Config, Holder, Peer};
use crate::observe::audit::{Snapshot, StoredRecord};

#[derive(Serialize)]
struct Row<'c> {
    name: &'c str,
    status: &'static str,
    expires: Option<Timestamp>,
    /// When the last of the replaced tokens that still work ends.
    overlap_ends: Option<Timestamp>,
    last_use: Option<Timestamp>,
    source: String,
}

pub fn list(list: &List) -> Result<(), Failure> {
    let (config, now) = (load_without_listening(&list.flags)?, Timestamp::now());
    let peers = config.credentials.peers.iter().filter(|(identity, _)| identity.is_name());
    let mut rows: Vec<Row> = peers.map(|(identity, peer)| row(&identity.0, peer, &config, now)).collect();
    if rows.is_empty() {
        note("There are no peers. Give the guard's --config, or make one with `peer add`.");
    } else if let Err(error) = find_last_uses(&mut rows, &config.state_dir) {
        note(&format!("warning: last use is unknown: {}", unreadable(&config.state_dir, &error)));
    }
    if !list.json {
        return print(&table(&rows));
    }
    print(&(serde_json::to_string_pretty(&rows).map_err(|error| Failure::Runtime(error.to_string()))? + "\n"))
}

fn row<'c>(name: &'c str, peer: &Peer, config: &Config, now: Timestamp) -> Row<'c> {
    let holder = Holder::Named(name.into());
    let grants = || config.credentials.grants.values().filter(|grant| grant.holder == holder);
    let status = match (grants().next(), grants().all(|grant| grant.is_expired(now)), peer.settings.trusted) {
        (None, ..) => "revoked",
        (_, true, _) => "expired",
        (_, _, Some(false)) => "untrusted",
        _ => "active",
    };
    let sources = grants().map(|grant| if is_in_entry(&grant.source, name) { "settings" } else { &grant.source });
    let sources = Vec::from_iter(sources.collect::<BTreeSet<_>>());
    Row {
        name,
        status,
        expires: peer.settings.expires.map(|time| time.0),
        overlap_ends: peer.settings.old_tokens.iter().map(|old| old.expires.0).filter(|end| *end > now).max(),
        last_use: None,
        source: if sources.is_empty() { "settings".into() } else { sources.join("; ") },
    }
}

/// Reads from the newest file back, and no further than it must.
fn find_last_uses(rows: &mut [Row], state_dir: &Path) -> io::Result<()> {
    let mut uses: HashMap<&str, &mut Option<Timestamp>> =
        rows.iter_mut().map(|row| (row.name, &mut row.last_use)).collect();
    for mut part in Snapshot::take(state_dir)?.parts.into_iter().rev() {
        while let Some((_, line)) = part.next_line()? {
            let Some(StoredRecord { peer: Some(peer), time, .. }) = StoredRecord::read(line) else { continue };
            if let Some(last) = uses.get_mut(peer.as_str()) {
                **last = (**last).max(Some(time));
            }
        }
        if uses.values().all(|last| last.is_some()) {
            break;
        }
    }
    Ok(())
}

fn table(rows: &[Row]) -> String {
    let time = |time: Option<Timestamp>, none: &str| time.map_or(none.into(), |time| format!("{time:.0}"));
    let cells = |row: &Row| {
        let expires = time(row.expires, if row.status == "revoked" { "-" } else { "never" });
        let (overlap, last_use) = (time(row.overlap_ends, "-"), time(row.last_use, "-"));
        [row.name.into(), row.status.into(), expires, overlap, last_use, row.source.clone()]
    };
    let heading = ["NAME", "STATUS", "EXPIRES", "OVERLAP ENDS", "LAST USE", "SOURCE"].map(String::from);
    let lines: Vec<[String; 6]> = [heading].into_iter().chain(rows.iter().map(cells)).collect();
    let widths: [usize; 6] =
        std::array::from_fn(|column| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0));
    let padded = |line: &[String; 6]| {
        let cells: String = line.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        format!("{}\n", cells.trim_end())
    };
    lines.iter().map(padded).collect()
}
