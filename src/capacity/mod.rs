//! What all callers share, and each one's part of it.

mod connections;
mod ledger;
mod memory;
mod open_calls;
mod pool;

pub use connections::{ConnectionLimit, Slot};
pub use memory::{Budget, Charge, Part};
pub use open_calls::{OpenCall, OpenCalls};
pub use pool::{INLINE_BYTES, Pool, WorkPermit};
