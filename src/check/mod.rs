//! The checks, one to a file. They do no I/O: the time and the store's answers are passed in.

pub mod address;
mod allowance;
pub mod browser;
mod certificate;
pub mod classifier;
pub mod client;
mod credential;
pub mod endpoint;
mod findings;
pub mod framing;
mod head;
pub mod host;
mod identity;
pub mod injection;
mod jwt;
#[cfg(test)]
mod linear_tests;
mod media_type;
pub mod ownership;
mod policy;
pub mod refused_parts;
pub mod screen;
mod stored_caller;
pub mod webhook;

pub use address::{Remote, group};
pub use allowance::Allowance;
pub use certificate::Presented;
pub use credential::{Credential, Throttle, bearer_token, replace_credentials, short_digest};
pub use findings::Findings;
pub use head::Head;
pub use identity::Caller;
pub use jwt::{Issuer, KeySet};
pub use media_type::{GRPC, MediaType};
pub use policy::Policy;
pub use stored_caller::StoredCaller;
