//! The way back: the agent's reply is read, inspected, and only then passed on.

mod card;
mod events;
mod inspected;
mod inspector;
mod receive;

pub use inspected::{Inspected, Piece};
pub use inspector::{Inspector, Reply};
pub use receive::{BufferedReply, Gather, read_into, send};
