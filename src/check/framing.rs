//! HTTP that the parsers accept and the guard does not, since an agent could read it in another way.

use http::{HeaderMap, Method, Uri, Version, header};

use super::{Head, host};
use crate::refusal::{Reason, Refusal};
use crate::rewrite::headers::list;

pub fn check(head: &Head) -> Result<(), Refusal> {
    let headers = &head.headers;
    // Java's clients offer h2c or TLS, and do without. Such an offer stops here, and the answer is in HTTP/1.1.
    let needs_upgrade = list(headers, header::UPGRADE).any(|offer| offer.to_ascii_lowercase().contains("websocket"));
    if head.method == Method::CONNECT || needs_upgrade {
        return Err(Refusal::malformed("CONNECT and WebSockets are not supported. Send a plain HTTP/1.1 request."));
    }
    if headers.get_all(header::HOST).iter().count() > 1 {
        return Err(Refusal::malformed("The request names two hosts. Send one Host, or one :authority."));
    }
    let has_one_encoding = || list(headers, header::TRANSFER_ENCODING).count() == 1;
    if headers.contains_key(header::TRANSFER_ENCODING) && (!has_one_encoding() || head.has_two_lengths) {
        return Err(Refusal::malformed("Frame the body with Content-Length or as chunked, and in no other way."));
    }
    let target = &head.target;
    let is_plain = target.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'#');
    if !target.starts_with('/') || !is_plain || Uri::try_from(target).is_err() {
        return Err(Refusal::malformed("The request's target must be a path in ASCII, such as /."));
    }
    Ok(())
}

/// For when the Host door is off.
pub fn check_host_syntax(head: &Head) -> Result<(), Refusal> {
    let may_lack_it = head.version == Version::HTTP_10 && !head.headers.contains_key(header::HOST);
    if may_lack_it || host::of(&head.headers).is_some() {
        return Ok(());
    }
    Err(Refusal::malformed("Send one Host header, with a host and at most a port."))
}

pub fn check_loop(headers: &HeaderMap, own_via: &str) -> Result<(), Refusal> {
    if list(headers, header::VIA).any(|hop| hop == own_via) { Err(Reason::ProxyLoop.into()) } else { Ok(()) }
}

/// The body's size, if the head gives it.
pub fn declared_length(headers: &HeaderMap) -> Option<u64> {
    if headers.contains_key(header::TRANSFER_ENCODING) {
        return None;
    }
    Some(list(headers, header::CONTENT_LENGTH).next().map_or(0, |length| length.parse().unwrap_or(u64::MAX)))
}
