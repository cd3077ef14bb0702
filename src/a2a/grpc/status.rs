//! How a gRPC call ends. An error passes through the guard as JSON too, so that it is redacted like any reply.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, utf8_percent_encode};

use super::schema::common::STATUS;
use super::{from_json, to_json};
use crate::a2a::json::{Value, quote};

const CODE: HeaderName = HeaderName::from_static("grpc-status");
const MESSAGE: HeaderName = HeaderName::from_static("grpc-message");
const DETAILS: HeaderName = HeaderName::from_static("grpc-status-details-bin");
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

pub const OK: u8 = 0;
pub const UNKNOWN: u8 = 2;
pub const INVALID_ARGUMENT: u8 = 3;
pub const DEADLINE_EXCEEDED: u8 = 4;
pub const NOT_FOUND: u8 = 5;
pub const PERMISSION_DENIED: u8 = 7;
pub const RESOURCE_EXHAUSTED: u8 = 8;
pub const FAILED_PRECONDITION: u8 = 9;
pub const UNIMPLEMENTED: u8 = 12;
pub const INTERNAL: u8 = 13;
pub const UNAVAILABLE: u8 = 14;
pub const UNAUTHENTICATED: u8 = 16;

/// `None` if these headers do not end a call.
pub fn code_in(headers: &HeaderMap) -> Option<u8> {
    Some(headers.get(CODE)?.to_str().ok().and_then(|code| code.parse().ok()).unwrap_or(UNKNOWN))
}

/// What the metrics and the audit log give for a call that the agent ended with `code`.
pub fn http_status(code: u8) -> StatusCode {
    match code {
        OK => StatusCode::OK,
        INVALID_ARGUMENT | FAILED_PRECONDITION => StatusCode::BAD_REQUEST,
        UNAUTHENTICATED => StatusCode::UNAUTHORIZED,
        PERMISSION_DENIED => StatusCode::FORBIDDEN,
        NOT_FOUND => StatusCode::NOT_FOUND,
        RESOURCE_EXHAUSTED => StatusCode::TOO_MANY_REQUESTS,
        UNIMPLEMENTED => StatusCode::NOT_IMPLEMENTED,
        UNAVAILABLE => StatusCode::SERVICE_UNAVAILABLE,
        DEADLINE_EXCEEDED => StatusCode::GATEWAY_TIMEOUT,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

/// The guard's own error. The SDKs pick their exception by the reason and its domain.
pub fn own_error(code: u8, message: &str, (reason, domain): (&str, &str), label: &str) -> String {
    let (message, reason, domain) = (quote(message), quote(reason), quote(domain));
    let detail = r#""type":"type.googleapis.com/google.rpc.ErrorInfo""#;
    let info = format!(r#""reason":{reason},"domain":{domain},"metadata":{{"a2a-guard":{}}}"#, quote(label));
    let details = format!(r#"[{{{detail},"errorInfo":{{{info}}}}}]"#);
    format!(
        r#"{{"error":{{"code":{code},"message":{message},"status":{{"code":{code},"message":{message},"details":{details}}}}}}}"#
    )
}

/// Takes the status out of the agent's trailers, and gives it as JSON. Details that cannot be read are dropped.
pub fn take_error(trailers: &mut HeaderMap) -> Vec<u8> {
    let code = code_in(trailers).unwrap_or(UNKNOWN);
    let [_, message, details] = [CODE, MESSAGE, DETAILS].map(|name| trailers.remove(name));
    let message = message.map(|message| percent_decode(message.as_bytes()).decode_utf8_lossy().into_owned());
    let status = details.and_then(|details| {
        let bytes = STANDARD_NO_PAD.decode(details.to_str().ok()?.trim_end_matches('=')).ok()?;
        let mut status = br#","status":"#.to_vec();
        to_json(&bytes, &STATUS, &mut status).ok().map(|()| status)
    });
    let start = format!(r#"{{"error":{{"code":{code},"message":{}"#, quote(&message.unwrap_or_default()));
    [start.as_bytes(), &status.unwrap_or_default(), b"}}"].concat()
}

/// `error` is what `own_error` or `take_error` gave under that name, and `None` for a call that went well.
pub fn put(error: Option<Value<'_>>, trailers: &mut HeaderMap) {
    let code = error.map_or(Some(OK), |error| error.get("code")?.raw().parse().ok()).unwrap_or(UNKNOWN);
    trailers.insert(CODE, u16::from(code).into());
    let Some(error) = error else { return };
    let message = error.text_field("message").unwrap_or_default();
    let message = HeaderValue::try_from(utf8_percent_encode(message.trim(), ESCAPED).to_string());
    trailers.extend(message.ok().map(|message| (MESSAGE, message)));
    let mut details = Vec::new();
    if error.get("status").is_some_and(|status| from_json(status, &STATUS, &mut details).is_ok()) {
        trailers.extend(HeaderValue::try_from(STANDARD_NO_PAD.encode(details)).ok().map(|details| (DETAILS, details)));
    }
}
