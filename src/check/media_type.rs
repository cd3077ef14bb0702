//! A body must be JSON in UTF-8. A page can send a few other types with no preflight.

use http::{HeaderMap, HeaderValue, Method, Version, header};
use mime::Mime;

use super::framing;
use super::head::Head;
use crate::a2a::Operation;
use crate::refusal::{Reason, Refusal};
use crate::rewrite::headers::list;

const JSON: HeaderValue = HeaderValue::from_static("application/json");

pub const GRPC: HeaderValue = HeaderValue::from_static("application/grpc");

pub enum MediaType {
    Missing,
    NotJson,
    Protobuf,
    /// Without parameters, as the agent gets it.
    Json {
        essence: HeaderValue,
        is_utf8: bool,
    },
}

impl MediaType {
    /// The type is parsed, not searched: `text/plain; application/json` needs no preflight.
    pub fn of(headers: &HeaderMap) -> Self {
        let mut values = headers.get_all(header::CONTENT_TYPE).iter();
        match (values.next(), values.next()) {
            (None, _) => Self::Missing,
            (Some(value), None) if *value == JSON => Self::Json { essence: JSON, is_utf8: true },
            (Some(value), None) => Self::parse(value).unwrap_or(Self::NotJson),
            (Some(_), Some(_)) => Self::NotJson,
        }
    }

    /// `None` unless the request is a gRPC call. A page can send none: it needs a preflight, and trailers.
    pub fn of_grpc(head: &Head) -> Option<Self> {
        let value = head.headers.get(header::CONTENT_TYPE).filter(|_| head.version == Version::HTTP_2)?;
        match value.as_bytes().strip_prefix(GRPC.as_bytes())? {
            _ if head.method != Method::POST => None,
            b"" | b"+proto" => Some(Self::Protobuf),
            [b'+' | b';', ..] => Some(Self::NotJson),
            _ => None,
        }
    }

    fn parse(value: &HeaderValue) -> Option<Self> {
        // The mime crate does not take the spaces that HTTP allows before a semicolon.
        let pieces: Vec<&str> = value.to_str().ok()?.split(';').map(str::trim).collect();
        let mime: Mime = pieces.join(";").parse().ok()?;
        let is_json = mime.type_() == mime::APPLICATION && mime.suffix().unwrap_or(mime.subtype()) == mime::JSON;
        let is_utf8 = mime.params().all(|(name, value)| name != mime::CHARSET || value == "utf-8" || value == "utf8");
        is_json.then_some(Self::Json { essence: mime.essence_str().try_into().ok()?, is_utf8 })
    }

    pub fn for_agent(&self, has_body: bool) -> Option<HeaderValue> {
        match self {
            Self::Json { essence, .. } => Some(essence.clone()),
            Self::Protobuf => Some(GRPC),
            Self::Missing | Self::NotJson => has_body.then_some(JSON),
        }
    }

    pub fn check_for(&self, head: &Head, operation: Option<Operation>) -> Result<(), Refusal> {
        let is_empty = framing::declared_length(&head.headers) == Some(0);
        if is_empty && head.method != Method::POST {
            return Ok(());
        }
        let needs_no_body = matches!(operation, Some(Operation::CancelTask | Operation::Subscribe));
        self.check(is_empty && needs_no_body, &head.headers)
    }

    /// `may_lack_type` is for a request with no body, where none is needed.
    fn check(&self, may_lack_type: bool, headers: &HeaderMap) -> Result<(), Refusal> {
        match self {
            Self::Json { .. } | Self::Protobuf => Ok(()),
            Self::Missing if may_lack_type => Ok(()),
            _ => Err(refusal(headers.get(header::CONTENT_TYPE))),
        }
    }

    /// Some servers inflate a body or decode UTF-7, and would read what the guard did not.
    pub fn check_encoding(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        if list(headers, header::CONTENT_ENCODING).any(|encoding| !encoding.eq_ignore_ascii_case("identity")) {
            return Err(refusal(headers.get(header::CONTENT_ENCODING)));
        }
        match self {
            Self::Json { is_utf8: false, .. } => Err(refusal(headers.get(header::CONTENT_TYPE))),
            _ => Ok(()),
        }
    }
}

fn refusal(value: Option<&HeaderValue>) -> Refusal {
    Refusal::from(Reason::ContentType).about(value.map_or(&b"no Content-Type"[..], HeaderValue::as_bytes))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::headers;

    #[test]
    fn only_json_in_utf8_passes() {
        for (value, passes) in [
            ("application/json", true),
            ("Application/JSON ; Charset=\"UTF-8\"", true),
            ("application/a2a+json;charset=utf8", true),
            ("application/json;", true),
            ("text/plain; application/json", false),
            ("text/plain; x=application/json", false),
            ("text/json", false),
            ("application/json-seq", false),
            ("application/json, text/plain", false),
            ("application/json; charset=utf-7", false),
            ("application/json; charset=utf-8; charset=utf-16", false),
        ] {
            let headers = headers(&[&format!("content-type: {value}")]);
            let media_type = MediaType::of(&headers);
            assert_eq!(
                media_type.check(false, &headers).and(media_type.check_encoding(&headers)).is_ok(),
                passes,
                "{value}"
            );
        }
    }
}
