//! HTTP/1. A plain message, which nearly all are, is read with httparse, the parser under pingora.
//! Any other gets a pingora session.

mod body;
mod connection;
mod inbound;
mod outbound;
mod plain;
mod reply;
mod session;

pub use connection::CallerConnection;
pub use inbound::Inbound;
pub use outbound::{AgentConnection, AgentResponse};
