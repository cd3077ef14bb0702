//! HTTP toward callers and toward the agent. This is the only module that knows pingora.
//!
//! The rest of the guard sees one request as an `Inbound`, and one reply as an `AgentResponse`.

mod client;
mod connector;
mod h1;
pub mod h2;
mod inbound;
mod io;
mod pace;

pub use client::{Client, ClientError, Resolver};
pub use connector::Connector;
pub use h1::{AgentConnection, AgentResponse, CallerConnection};
pub use inbound::{Inbound, has_no_body};
pub use pace::Pace;
