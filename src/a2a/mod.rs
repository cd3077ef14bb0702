//! The A2A protocol. Its dialects end here: the rest of the guard sees one `Operation`.

pub mod call;
pub mod card;
pub mod content;
pub mod error;
pub mod grpc;
pub mod json;
mod operation;
pub mod push;
pub mod reply;
pub mod request;
pub mod route;
pub mod sse;
pub mod task;
pub mod trim;
pub mod uuid;

pub use operation::{Binding, Dialect, Operation, Version};
