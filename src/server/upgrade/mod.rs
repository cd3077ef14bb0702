//! On SIGUSR2 the guard starts the binary that is now at its path, and hands over to it.
//!
//! The two talk over a socket that is the new process's standard input:
//!
//! 1. The old one sends its descriptors, and an `Offer` that describes them.
//! 2. The new one loads its settings, opens the state, and sends an `Answer`. Up to here it accepts nothing,
//!    so a failure costs no call.
//! 3. The old one stops accepting, and sends its allowances. With those, the new one begins to accept.
//! 4. While the old one finishes its calls, it sends what it still counts, and gets a `Hint` of each reload.
//!
//! Different releases meet here. Add to the messages, and change nothing in them.

mod predecessor;
mod successor;

use std::net::SocketAddr;

pub use predecessor::{Predecessor, Predecessors, receive};
use serde::{Deserialize, Serialize};
pub use successor::{Bequest, Successor};

use crate::config::Protection;

const PROTOCOL_VERSION: u32 = 1;
/// Set for a process that is to take over.
const VARIABLE: &str = "A2A_GUARD_HAND_OVER";
/// As its value: start once more, and exit. systemd sees only its own children end.
const DETACH: &str = "detach";
/// What Linux passes in one message.
const MAX_DESCRIPTORS: usize = 253;

/// The descriptors are the state directory's lock, `listeners`, and the links to yet older processes.
#[derive(Serialize, Deserialize)]
struct Offer {
    version: u32,
    /// As the settings have them. The last is for the metrics.
    listeners: Vec<SocketAddr>,
    /// They came from a socket unit.
    is_activated: bool,
    protection: Protection,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Answer {
    Ready { pid: u32 },
    Failed { error: String },
}

/// One byte, to a process that has handed over.
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Hint {
    Reload = b'r',
    Stop = b's',
    /// It finds out who is still there.
    Ping = b'p',
}

fn line(message: &impl Serialize) -> std::io::Result<Vec<u8>> {
    Ok([serde_json::to_vec(message)?, b"\n".into()].concat())
}
