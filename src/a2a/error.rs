//! Error bodies in the caller's own dialect.

use std::borrow::Cow;

use http::StatusCode;

use super::call::Envelope;
use super::grpc::status;
use super::json::quote;
use super::sse::ERROR_EVENT;
use super::{Binding, Version};
use crate::refusal::{Reason, Refusal};

pub struct ErrorReply {
    pub status: u16,
    pub content_type: &'static str,
    pub body: String,
}

/// A refusal, or a failure of the agent.
pub struct Fault {
    status: u16,
    code: Option<i32>,
    message: Cow<'static, str>,
    /// The guard's own name for it.
    label: &'static str,
    /// `ErrorInfo`'s reason and domain. The Python client picks its exception by the reason.
    info: (&'static str, &'static str),
    /// A stock agent gives this error, so JSON-RPC carries it in a 200.
    stock: bool,
}

impl From<&Refusal> for Fault {
    fn from(refusal: &Refusal) -> Self {
        let stock_reason = match (refusal.reason, refusal.code) {
            (Reason::TaskNotFound, _) => Some("TASK_NOT_FOUND"),
            (Reason::InvalidCall, Some(-32601)) => Some("METHOD_NOT_FOUND"),
            (Reason::InvalidCall, Some(-32602)) => Some("INVALID_PARAMS"),
            (Reason::InvalidCall, _) => Some("INVALID_REQUEST"),
            _ => None,
        };
        Self {
            status: refusal.status,
            code: refusal.code,
            message: refusal.message.clone(),
            label: refusal.reason.label(),
            info: stock_reason.map_or((refusal.reason.label(), "a2a-guard"), |reason| (reason, "a2a-protocol.org")),
            stock: stock_reason.is_some(),
        }
    }
}

impl Fault {
    pub fn of_agent(status: u16, kind: &'static str, message: &'static str) -> Self {
        Self {
            status,
            code: Some(-32603),
            message: message.into(),
            label: kind,
            info: (kind, "a2a-guard"),
            stock: false,
        }
    }

    pub fn reply(&self, envelope: &Envelope) -> ErrorReply {
        let in_a_200 = self.stock && envelope.dialect.binding == Binding::JsonRpc;
        let status = if in_a_200 { 200 } else { self.status };
        if in_a_200 && envelope.needs_event() {
            return ErrorReply {
                status,
                content_type: "text/event-stream",
                body: format!("data: {}\n\n", self.json(envelope)),
            };
        }
        ErrorReply { status, content_type: "application/json", body: self.json(envelope) }
    }

    /// The last event of a stream that breaks.
    pub fn event(&self, envelope: &Envelope) -> String {
        format!("{ERROR_EVENT}\ndata: {}\n\n", self.json(envelope))
    }

    fn json(&self, envelope: &Envelope) -> String {
        let (reason, domain) = (self.info.0.to_ascii_uppercase(), self.info.1);
        if envelope.dialect.binding == Binding::Grpc {
            return status::own_error(self.grpc_code(), &self.message, (&reason, domain), self.label);
        }
        let message = quote(&self.message);
        let info = r#"[{"@type":"type.googleapis.com/google.rpc.ErrorInfo","reason":""#;
        let details = [info, &reason, r#"","domain":""#, domain, r#""}]"#].concat();
        let code = self.code.unwrap_or(-32600);
        if envelope.dialect.binding == Binding::JsonRpc {
            let id = envelope.id.as_deref().unwrap_or("null");
            let (before, data) = match envelope.dialect.version {
                Version::V1 => (r#","data":"#, &*details),
                Version::V03 => ("", ""),
            };
            // A flood of refusals comes this way, and `format!` would grow its text several times.
            let (start, code) = (r#"{"jsonrpc":"2.0","id":"#, code.to_string());
            return [start, id, r#","error":{"code":"#, &code, r#","message":"#, &message, before, data, "}}"].concat();
        }
        let (status, name) = (self.status, self.status_name());
        let error = format!(r#""error":{{"code":{status},"status":"{name}","message":{message},"details":{details}}}"#);
        match envelope.dialect.version {
            Version::V1 => format!("{{{error}}}"),
            // The three SDKs each have a shape for 0.3 REST. This is all of them.
            Version::V03 => format!(r#"{{"code":{code},"message":{message},{error}}}"#),
        }
    }

    fn grpc_code(&self) -> u8 {
        match (self.status, self.code) {
            (404, Some(-32001)) => status::NOT_FOUND,
            (404, _) | (_, Some(-32601)) => status::UNIMPLEMENTED,
            (401, _) => status::UNAUTHENTICATED,
            (403, _) if self.label != Reason::ContentType.label() => status::PERMISSION_DENIED,
            (413 | 429, _) => status::RESOURCE_EXHAUSTED,
            (408 | 504, _) => status::DEADLINE_EXCEEDED,
            (500.., _) => status::UNAVAILABLE,
            _ => status::INVALID_ARGUMENT,
        }
    }

    fn status_name(&self) -> &'static str {
        match StatusCode::from_u16(self.status) {
            Ok(StatusCode::UNAUTHORIZED) => "UNAUTHENTICATED",
            Ok(StatusCode::FORBIDDEN) => "PERMISSION_DENIED",
            Ok(StatusCode::NOT_FOUND) => "NOT_FOUND",
            Ok(StatusCode::TOO_MANY_REQUESTS) => "RESOURCE_EXHAUSTED",
            Ok(StatusCode::REQUEST_TIMEOUT | StatusCode::GATEWAY_TIMEOUT) => "DEADLINE_EXCEEDED",
            Ok(status) if status.is_server_error() => "UNAVAILABLE",
            _ => "INVALID_ARGUMENT",
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::a2a::Dialect;

    #[test]
    fn every_reason_is_json_in_every_dialect() {
        for &reason in Reason::ALL {
            let refusal = Refusal::from(reason);
            for binding in [Binding::JsonRpc, Binding::Rest] {
                for version in [Version::V1, Version::V03] {
                    let dialect = Dialect { binding, version };
                    let envelope = Envelope { dialect, id: Some("1.50".into()), ..Envelope::default() };
                    let reply = Fault::from(&refusal).reply(&envelope);
                    let body: Value = serde_json::from_str(&reply.body).unwrap();
                    assert_eq!(body["error"]["message"], *refusal.message);
                    assert_eq!(reply.body.contains(r#""id":1.50"#), binding == Binding::JsonRpc);
                    let stock = matches!(reason, Reason::InvalidCall | Reason::TaskNotFound);
                    assert_eq!(reply.status == 200, stock && binding == Binding::JsonRpc);
                }
            }
        }
    }
}
