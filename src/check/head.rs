//! A request's head, whichever version of HTTP brought it.

use http::{HeaderMap, Method, Version};

pub struct Head {
    pub method: Method,
    pub version: Version,
    /// As it was sent, with its query.
    pub target: String,
    pub headers: HeaderMap,
    /// It came with both `Content-Length` and `Transfer-Encoding`, of which `headers` keeps only the second.
    pub has_two_lengths: bool,
}
