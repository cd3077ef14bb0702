//! What a request shows of the client that sent it, where clients need different bytes.

use http::{HeaderMap, header};

use crate::rewrite::headers::{is_from_go, list};

/// Go and .NET read any 200 to a stream call as events. .NET sends no `User-Agent`.
pub fn reads_only_events(headers: &HeaderMap) -> bool {
    (is_from_go(headers) || !headers.contains_key(header::USER_AGENT))
        && list(headers, header::ACCEPT).any(|accepted| accepted.starts_with("text/event-stream"))
}
