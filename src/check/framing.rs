//! HTTP that pingora accepts and the guard does not, since an agent could read it in another way.

use http::{HeaderMap, Method, Version, header};

use super::{Head, host};
use crate::refusal::{Reason, Refusal};
use crate::rewrite::headers::list;

/// Gives the request's target.
pub fn check<'h>(head: &Head<'h>) -> Result<&'h str, Refusal> {
    let headers = head.headers;
    // Java's client offers h2c with every request. The offer stops here, and the answer is in HTTP/1.1.
    let upgrades = headers.get_all(header::UPGRADE).iter().any(|protocol| protocol != "h2c");
    if head.method == Method::CONNECT || upgrades {
        return Err(Refusal::malformed("CONNECT and Upgrade are not supported. Send a plain HTTP/1.1 request."));
    }
    if headers.contains_key(header::TRANSFER_ENCODING) {
        // pingora drops a Content-Length beside Transfer-Encoding, so only the raw head shows it.
        let names_a_length =
            |line: &[u8]| line.get(..15).is_some_and(|name| name.eq_ignore_ascii_case(b"content-length:"));
        if list(headers, header::TRANSFER_ENCODING).count() != 1
            || head.raw.split(|&byte| byte == b'\n').any(names_a_length)
        {
            return Err(Refusal::malformed("Frame the body with Content-Length or as chunked, and in no other way."));
        }
    }
    let is_path =
        |target: &&str| target.starts_with('/') && target.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'#');
    // pingora gives the path of an absolute target, and escapes one that is not valid.
    let as_sent = head.raw.trim_ascii_start().split(|&byte| byte == b' ').nth(1).unwrap_or_default();
    let target = str::from_utf8(as_sent).ok().filter(is_path);
    target.ok_or_else(|| Refusal::malformed("The request's target must be a path in ASCII, such as /."))
}

/// For when the Host door is off.
pub fn check_host_syntax(head: &Head<'_>) -> Result<(), Refusal> {
    let may_lack_it = head.version == Version::HTTP_10 && !head.headers.contains_key(header::HOST);
    if may_lack_it || host::of(head.headers).is_some() {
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
