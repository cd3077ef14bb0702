//! HTTP/1, on pingora's sessions.

mod inbound;
mod outbound;

pub use inbound::{CallerConnection, Inbound};
pub use outbound::{AgentConnection, AgentResponse};
