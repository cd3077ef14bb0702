//! Serves a card that leads to the guard.

use std::sync::atomic::Ordering;

use http::{HeaderValue, Method, StatusCode, header};

use super::receive::BufferedReply;
use crate::a2a::{Binding, Dialect, Operation, Version};
use crate::pipeline::exchange::Exchange;
use crate::pipeline::request::Call;
use crate::rewrite::card::{self, CardOptions, ScopeShape};
use crate::rewrite::headers;

pub fn rewrite(reply: &mut BufferedReply, was_redacted: bool, call: &Call, exchange: &Exchange<'_>) {
    let (guard, config) = (exchange.guard, &exchange.policy.config);
    let is_old_rest = call.operation == Operation::ExtendedCard
        && call.dialect == Dialect { binding: Binding::Rest, version: Version::V03 };
    let scopes = ScopeShape::for_request(&call.head.headers);
    reply.headers.append(header::VARY, HeaderValue::from_static("User-Agent"));
    if let Some(card) =
        card::rewrite(&reply.body, CardOptions { was_redacted, is_old_rest, scopes }, call.links(config), config)
    {
        reply.replace_body(card.text);
        reply.headers.extend(headers::etag_of(&reply.body).map(|etag| (header::ETAG, etag)));
        if card.lost_signatures && !guard.warned_of_signatures.swap(true, Ordering::Relaxed) {
            guard.observer.log.say("signatures", |_| {
                let fix = "have the agent sign a card that already names the guard's URL and its bearer scheme";
                tracing::warn!(fix, "the card had to be changed, so its signatures are removed");
            });
        }
    }
    if call.head.method != Method::POST && headers::is_cached(&call.head.headers, &reply.headers) {
        reply.status = StatusCode::NOT_MODIFIED;
    }
}
