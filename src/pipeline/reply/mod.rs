//! The way back: the agent's reply is read, inspected, and only then passed on.

mod card;
mod events;
mod inspected;
mod inspection;
mod inspector;
mod notifications;
mod receive;

pub use inspected::{Inspected, Piece};
pub use inspection::Owners;
pub use inspector::{Inspector, Reply};
pub use notifications::NotificationInspector;
pub use receive::{BufferedReply, Gather, read_into, send};
