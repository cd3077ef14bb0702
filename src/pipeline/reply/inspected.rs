//! The only thing that can be written to a caller or a webhook.
//! The inspector makes it, and so do the guard's own answers here.

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, StatusCode, header};

use crate::a2a::call::Envelope;
use crate::observe::Stop;
use crate::refusal::{Reason, Refusal};
use crate::rewrite::headers;
use crate::rewrite::signing::CardSigner;

pub struct Inspected(pub(super) Piece);

pub enum Piece {
    /// With no body, the headers' own length stands, as in the answer to a HEAD.
    Whole {
        status: StatusCode,
        headers: HeaderMap,
        body: Option<Bytes>,
    },
    StreamHead {
        status: StatusCode,
        headers: HeaderMap,
    },
    Events(Vec<u8>),
    /// The stream is complete after these.
    LastEvents(Vec<u8>),
}

impl Piece {
    pub fn len(&self) -> usize {
        match self {
            Self::Whole { body, .. } => body.as_ref().map_or(0, Bytes::len),
            Self::StreamHead { .. } => 0,
            Self::Events(bytes) | Self::LastEvents(bytes) => bytes.len(),
        }
    }
}

impl Inspected {
    pub fn into_piece(self) -> Piece {
        self.0
    }

    pub fn preflight(request: &HeaderMap) -> Self {
        Self(Piece::Whole { status: StatusCode::NO_CONTENT, headers: headers::preflight(request), body: None })
    }

    pub fn key_set(signer: &CardSigner, method: &Method) -> Self {
        let headers = HeaderMap::from_iter([
            (header::CONTENT_TYPE, HeaderValue::from_static("application/json")),
            (header::CONTENT_LENGTH, signer.key_set.len().into()),
            // A reload can change the key at any time.
            (header::CACHE_CONTROL, HeaderValue::from_static("no-cache")),
        ]);
        let body = (method != Method::HEAD).then(|| signer.key_set.clone().into());
        Self(Piece::Whole { status: StatusCode::OK, headers, body })
    }

    /// The relay's answer to the agent.
    pub fn accepted() -> Self {
        Self(Piece::Whole { status: StatusCode::OK, headers: HeaderMap::new(), body: Some(Bytes::new()) })
    }

    /// A comment, which no client takes for an event.
    pub fn ping() -> Self {
        Self(Piece::Events(b": ping\n\n".to_vec()))
    }

    /// The error that the caller must be told, if any, with its status.
    pub fn error(stop: &Stop, envelope: &Envelope) -> Option<(u16, Self)> {
        let reply = stop.fault()?.reply(envelope);
        let mut headers = HeaderMap::with_capacity(10);
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(reply.content_type));
        headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
        if let Some(refusal) = stop.refusal() {
            describe(refusal, &mut headers);
        }
        let status = StatusCode::from_u16(reply.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        Some((reply.status, Self(Piece::Whole { status, headers, body: Some(reply.body.into()) })))
    }
}

fn describe(refusal: &Refusal, headers: &mut HeaderMap) {
    headers.insert(headers::REFUSAL, HeaderValue::from_static(refusal.reason.label()));
    if let Some(seconds) = refusal.retry_after {
        headers.insert(header::RETRY_AFTER, seconds.into());
    }
    let challenge = match refusal.reason {
        Reason::TokenMissing => r#"Bearer realm="a2a-guard""#,
        Reason::TokenInvalid | Reason::TokenExpired => r#"Bearer realm="a2a-guard", error="invalid_token""#,
        _ => return,
    };
    headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static(challenge));
}
