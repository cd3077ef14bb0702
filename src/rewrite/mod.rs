//! What the guard changes on the way: headers, the card, task lists and secrets. No I/O.

pub mod card;
mod card_scopes;
mod card_security;
pub mod headers;
pub mod links;
pub mod listing;
pub mod mask;
pub mod mask_stream;
pub mod redact;
pub mod relay_secret;
pub mod signing;
