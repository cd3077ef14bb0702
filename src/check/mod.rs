//! The checks, one to a file. They do no I/O: the time and the store's answers are passed in.
//!
//! Each stage can be built only from the one before it, and only an `Admitted` can be forwarded:
//! `Head` -> `Visitor` -> `Identified` -> `Limited` -> `Call` -> `Authorized` -> `Admitted`.

mod address;
mod browser;
mod certificate;
mod credential;
mod findings;
mod framing;
pub mod host;
mod identity;
mod injection;
mod jwt;
mod media_type;
mod ownership;
mod policy;
pub mod screen;
mod stages;
mod webhook;

pub use address::{Remote, group};
pub use browser::check_cross_site;
pub use certificate::Presented;
pub use credential::{Throttle, bearer_token};
pub use findings::Findings;
pub use identity::Caller;
pub use jwt::{JwtCheck, KeySet};
pub use policy::Policy;
pub use stages::{Admitted, Allowance, Call, Head, Identified, Limited, enter};
