//! Follows the links in a text, so that one which carries its own permission still works.

use std::collections::VecDeque;

use super::looks::ends_with_ignoring_case;
use super::spans::Span;
use super::{LONGEST_UNDECIDED, Window};
use crate::config::redaction::InLinks;

/// A parameter whose name ends in one of these shows that its link is presigned.
const SIGNING_PARAMETERS: [&str; 9] =
    ["signature", "?sig", "&sig", ";sig", "0026sig", "-credential", "-algorithm", "accesskeyid", "key-pair-id"];

#[derive(Clone, Copy)]
struct Link {
    /// Where the host ends. A password before it is no part of what the link needs.
    path: usize,
    has_query: bool,
    signed_at: usize,
    end: usize,
}

const NOT_YET: usize = usize::MAX;

/// In order. Only the last can still be open.
#[derive(Clone, Default)]
pub struct Links(VecDeque<Link>);

impl Links {
    pub fn read(&mut self, window: Window, from: usize) {
        let mut at = from;
        while at < window.end() {
            if let Some(link) = self.0.back_mut().filter(|link| link.end == NOT_YET) {
                link.read(window.before(at), window.bytes_from(at)[0], at);
                at += 1;
                continue;
            }
            let Some(slash) = memchr::memchr(b'/', window.bytes_from(at)) else { return };
            at += slash + 1;
            let has = |scheme| ends_with_ignoring_case(window.before(at), scheme);
            if ["https://", "http://", "wss://", "ws://"].into_iter().any(has) {
                self.0.push_back(Link { path: NOT_YET, has_query: false, signed_at: NOT_YET, end: NOT_YET });
            }
        }
    }

    pub fn close(&mut self, end: usize) {
        if let Some(link) = self.0.back_mut() {
            link.end = link.end.min(end);
        }
    }

    pub fn forget_before(&mut self, position: usize) {
        while self.0.pop_front_if(|link| link.end <= position).is_some() {}
    }

    /// Whether a link needs `span`. `None` while a signature may yet follow the text that ends at `end`.
    pub fn spare(&mut self, span: Span, end: usize) -> Option<bool> {
        self.forget_before(span.start);
        let Some(link) = self.0.front().filter(|link| link.path <= span.start) else { return Some(false) };
        let limit = span.start + LONGEST_UNDECIDED;
        match span.in_links {
            InLinks::Masked => Some(false),
            InLinks::Stays => Some(true),
            InLinks::StaysIfSigned if link.signed_at < limit => Some(true),
            InLinks::StaysIfSigned => (link.end != NOT_YET || end >= limit).then_some(false),
        }
    }

    pub fn held_bytes(&self) -> usize {
        self.0.capacity() * size_of::<Link>()
    }
}

impl Link {
    fn read(&mut self, before: &[u8], byte: u8, at: usize) {
        match byte {
            ..=b' ' | b'"' | b'\'' | b'`' | b'<' | b'>' | b'|' => self.end = at,
            b'n' | b'r' | b't' if before.ends_with(b"\\") => self.end = at,
            b',' | b';' if !self.has_query => self.end = at,
            b'/' | b'?' | b'#' => {
                self.path = self.path.min(at);
                self.has_query |= byte != b'/';
            }
            b'=' if self.has_query && SIGNING_PARAMETERS.iter().any(|name| ends_with_ignoring_case(before, name)) => {
                self.signed_at = self.signed_at.min(at);
            }
            _ => {}
        }
    }
}
