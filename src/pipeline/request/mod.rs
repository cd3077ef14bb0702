//! The stages that a request passes before the agent sees it.

mod admitted;
mod body;
mod head;
mod route;

pub use admitted::{Admitted, Call};
pub use body::{admit, authorize, divert, parse, read_body, screen};
pub use head::{Entry, doors, identify, limit};
pub use route::route;
