//! What all callers share, and each one's part of it.

mod connections;
mod memory;
mod open_calls;

pub use connections::{ConnectionLimit, Slot};
pub use memory::{Budget, Charge};
pub use open_calls::{OpenCall, OpenCalls};
