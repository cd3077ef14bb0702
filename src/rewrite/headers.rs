//! Which headers cross the guard, in each direction.

use http::header::{self, HeaderMap, HeaderName, HeaderValue};

pub const A2A_VERSION: HeaderName = HeaderName::from_static("a2a-version");
pub const PEER: HeaderName = HeaderName::from_static("a2a-guard-peer");
pub const REFUSAL: HeaderName = HeaderName::from_static("a2a-guard-refusal");
pub const REQUEST_ID: HeaderName = HeaderName::from_static("a2a-guard-request-id");

/// The entries of a header that holds a list, from all its lines.
pub fn list(headers: &HeaderMap, name: impl header::AsHeaderName) -> impl Iterator<Item = &str> {
    let lines = headers.get_all(name).into_iter().map(|value| value.to_str().unwrap_or("?"));
    lines.flat_map(|line| line.split(',')).map(str::trim_ascii).filter(|entry| !entry.is_empty())
}

pub fn is_from_go(headers: &HeaderMap) -> bool {
    headers.get(header::USER_AGENT).is_some_and(|name| name.as_bytes().starts_with(b"Go-http-client"))
}

fn copy(headers: &HeaderMap, is_dropped: impl Fn(&str) -> bool) -> HeaderMap {
    let mut copied = HeaderMap::with_capacity(headers.len() + 6);
    let mut named: Vec<String> = list(headers, header::CONNECTION)
        .filter(|name| !name.eq_ignore_ascii_case("keep-alive"))
        .map(str::to_ascii_lowercase)
        .collect();
    named.sort_unstable();
    for (name, value) in headers {
        let text = name.as_str();
        let is_hop_by_hop =
            matches!(text, "connection" | "keep-alive" | "te" | "trailer" | "transfer-encoding" | "upgrade")
                || text.starts_with("proxy-")
                || named.binary_search_by(|named| named.as_str().cmp(text)).is_ok();
        if !is_hop_by_hop && !is_dropped(text) {
            copied.append(name, value.clone());
        }
    }
    copied
}

fn stays_with_the_guard(name: &str) -> bool {
    // CGI and WSGI read an underscore as a dash.
    if name.contains('_') {
        let dashed = name.replace('_', "-");
        return stays_with_the_guard(&dashed) || matches!(&*dashed, "transfer-encoding" | "content-encoding");
    }
    ["x-forwarded-", "a2a-guard-", "sec-"].iter().any(|prefix| name.starts_with(prefix))
        || matches!(name, "forwarded" | "x-real-ip" | "origin")
        // The guard sets these itself.
        || matches!(name, "host" | "content-length" | "content-type" | "accept-encoding" | "expect")
        // These would make the agent read another call than the guard did.
        || matches!(name, "x-http-method-override" | "x-http-method" | "x-method-override" | "x-original-url" | "x-rewrite-url")
        // A slice of a reply can hold a slice of a secret.
        || matches!(name, "range" | "if-range")
}

pub fn from_caller(headers: &HeaderMap) -> HeaderMap {
    copy(headers, stays_with_the_guard)
}

/// Only the operator says which pages may read a reply.
pub fn from_agent(headers: &HeaderMap) -> HeaderMap {
    copy(headers, |name| name.starts_with("access-control-") || name.starts_with("a2a-guard-") || name == "alt-svc")
}

fn content_type(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    list(headers, header::CONTENT_TYPE).flat_map(|value| value.split(';')).map(str::trim)
}

pub fn is_event_stream(headers: &HeaderMap) -> bool {
    content_type(headers).next().is_some_and(|essence| essence.eq_ignore_ascii_case("text/event-stream"))
}

/// Whether a secret in the reply would show as its ASCII bytes.
pub fn is_searchable(headers: &HeaderMap) -> bool {
    let is_wide = |parameter: &str| {
        let charset =
            parameter.split_once('=').map(|(_, value)| value.trim_matches('"').to_ascii_lowercase().replace('-', ""));
        charset.is_some_and(|charset| ["utf16", "utf32", "utf7", "ucs"].iter().any(|wide| charset.starts_with(wide)))
    };
    list(headers, header::CONTENT_ENCODING).all(|encoding| encoding.eq_ignore_ascii_case("identity"))
        && list(headers, header::TRANSFER_ENCODING).all(|encoding| encoding.eq_ignore_ascii_case("chunked"))
        && !content_type(headers).any(is_wide)
}

/// Removes what describes a body that has been changed.
pub fn forget_body(headers: &mut HeaderMap) {
    for name in ["etag", "last-modified", "content-md5", "digest", "content-digest", "repr-digest"] {
        headers.remove(name);
    }
}

pub fn etag_of(body: &[u8]) -> Option<HeaderValue> {
    let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, body);
    format!("\"{}\"", hex::encode(&digest.as_ref()[..16])).try_into().ok()
}

/// Whether the caller already holds the reply with these headers.
pub fn is_cached(request: &HeaderMap, reply: &HeaderMap) -> bool {
    let strong = |tag: &str| tag.trim_start_matches("W/").to_owned();
    let etag = reply.get(header::ETAG).and_then(|etag| etag.to_str().ok()).map(strong);
    if request.contains_key(header::IF_NONE_MATCH) {
        return list(request, header::IF_NONE_MATCH).any(|tag| tag == "*" || Some(strong(tag)) == etag);
    }
    request.get(header::IF_MODIFIED_SINCE).is_some_and(|since| reply.get(header::LAST_MODIFIED) == Some(since))
}

pub fn allow_origin(origin: HeaderValue, headers: &mut HeaderMap) {
    let exposed =
        "A2A-Guard-Refusal, A2A-Guard-Request-Id, A2A-Extensions, X-A2A-Extensions, Retry-After, WWW-Authenticate";
    headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static(exposed));
}

/// The answer to a preflight from an allowed origin.
pub fn preflight(request: &HeaderMap) -> HeaderMap {
    let mut headers = HeaderMap::new();
    headers
        .insert(header::ACCESS_CONTROL_ALLOW_METHODS, HeaderValue::from_static("GET, HEAD, POST, PUT, PATCH, DELETE"));
    headers.insert(header::ACCESS_CONTROL_MAX_AGE, HeaderValue::from_static("600"));
    if let Some(names) = request.get(header::ACCESS_CONTROL_REQUEST_HEADERS) {
        headers.insert(header::ACCESS_CONTROL_ALLOW_HEADERS, names.clone());
    }
    if request.contains_key("access-control-request-private-network") {
        headers.insert("access-control-allow-private-network", HeaderValue::from_static("true"));
    }
    headers
}
