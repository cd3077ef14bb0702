//! How the agent's answer to a call went, for the metrics.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

const REMEMBERED_TASKS: usize = 4096;

/// Who is at fault when the agent answers with an error. A caller can bring about the first kind at will.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ErrorKind {
    Request,
    Server,
}

impl ErrorKind {
    pub const ALL: [Self; 2] = [Self::Request, Self::Server];

    pub fn label(self) -> &'static str {
        match self {
            Self::Request => "request",
            Self::Server => "server",
        }
    }

    /// By a JSON-RPC code, or the HTTP status that a REST error repeats.
    pub fn of_code(code: Option<i64>) -> Self {
        match code {
            // JSON-RPC's codes for a bad call, and A2A's but for an invalid response of the agent's.
            Some(-32700 | -32602..=-32600 | -32009..=-32007 | -32005..=-32001) => Self::Request,
            Some(400..=499 | 501) => Self::Request,
            _ => Self::Server,
        }
    }

    pub fn of_status(status: u16) -> Option<Self> {
        (status >= 400).then(|| Self::of_code(Some(status.into())))
    }
}

/// The latest tasks that were seen to fail, so that polling one does not count it again.
#[derive(Default)]
pub struct FailedTasks {
    newer: HashSet<u64>,
    older: HashSet<u64>,
    hasher: RandomState,
}

impl FailedTasks {
    pub fn is_new(&mut self, task: &str) -> bool {
        if self.newer.len() == REMEMBERED_TASKS {
            self.older = std::mem::take(&mut self.newer);
        }
        let hash = self.hasher.hash_one(task);
        self.newer.insert(hash) && !self.older.contains(&hash)
    }
}
