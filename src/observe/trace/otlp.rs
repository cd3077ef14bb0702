//! Spans as an `ExportTraceServiceRequest`. The field numbers are those of `opentelemetry/proto/trace/v1`.

use super::Span;
use crate::a2a::grpc::wire::{FIXED_64, Writer};

const KIND_SERVER: u64 = 2;
const STATUS_ERROR: u64 = 2;

fn nested(writer: &mut Writer, number: u32, write: impl FnOnce(&mut Writer)) {
    let Ok(()) = writer.nested::<std::convert::Infallible>(number, |writer| {
        write(writer);
        Ok(())
    });
}

fn attribute(writer: &mut Writer, number: u32, key: &str, value: impl FnOnce(&mut Writer)) {
    nested(writer, number, |pair| {
        pair.sized(1, key.as_bytes());
        nested(pair, 2, value);
    });
}

pub(super) fn encode(spans: &[Span], resource: &[(String, String)]) -> Vec<u8> {
    let (mut request, mut body) = (Writer::default(), Vec::new());
    nested(&mut request, 1, |of_resource| {
        nested(of_resource, 1, |writer| {
            resource.iter().for_each(|(key, text)| attribute(writer, 1, key, |value| value.sized(1, text.as_bytes())));
        });
        nested(of_resource, 2, |of_scope| {
            nested(of_scope, 1, |scope| {
                scope.sized(1, env!("CARGO_PKG_NAME").as_bytes());
                scope.sized(2, env!("CARGO_PKG_VERSION").as_bytes());
            });
            spans.iter().for_each(|span| nested(of_scope, 2, |writer| write_span(span, writer)));
        });
    });
    request.append_to(&mut body);
    body
}

fn write_span(span: &Span, writer: &mut Writer) {
    writer.sized(1, &span.ids.trace.to_be_bytes());
    writer.sized(2, &span.ids.id.to_be_bytes());
    span.ids.parent.inspect(|parent| writer.sized(4, &parent.to_be_bytes()));
    writer.sized(5, span.operation.unwrap_or("unknown").as_bytes());
    writer.varint(6, KIND_SERVER);
    let end = span.end.as_nanosecond() as u64;
    for (number, time) in [(7, end.saturating_sub(span.duration.as_nanos() as u64)), (8, end)] {
        writer.tag(number, FIXED_64);
        writer.bytes.extend(time.to_le_bytes());
    }
    for (key, text) in [
        ("a2a_guard.operation", span.operation),
        ("a2a_guard.peer", span.peer.as_deref()),
        ("a2a_guard.verdict", Some(span.verdict)),
        ("a2a_guard.reason", span.reason),
        ("a2a_guard.request_id", Some(span.request_id.as_str())),
    ] {
        text.inspect(|text| attribute(writer, 9, key, |value| value.sized(1, text.as_bytes())));
    }
    if let Some(status) = span.status {
        attribute(writer, 9, "http.response.status_code", |value| value.varint(3, status.into()));
    }
    if span.is_error {
        nested(writer, 15, |status| status.varint(3, STATUS_ERROR));
    }
}
