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

    /// The links of a piece that is read on its own, though it follows `before`. A link that runs into it passes for
    /// signed, since only the reading of the whole text can tell.
    pub fn of_next_piece(&self, before: &str, piece: &str) -> Self {
        let (before, piece) = (before.as_bytes(), piece.as_bytes());
        let seam = [&before[before.len().saturating_sub(7)..], &piece[..piece.len().min(7)]].concat();
        let cuts_scheme = seam.windows(4).any(|bytes| matches!(bytes, b"s://" | b"p://"));
        let open = self.0.back().filter(|link| link.end == NOT_YET).map(|link| link.has_query);
        let link = |has_query: bool| Link { path: usize::from(!has_query), has_query, signed_at: 0, end: NOT_YET };
        Self(open.or(cuts_scheme.then_some(false)).map(link).into_iter().collect())
    }

    /// The same for the piece before, whose last link runs on into `piece`.
    pub fn run_into(&mut self, piece: &str) {
        if let Some(link) = self.0.back_mut().filter(|link| link.end == NOT_YET && link.has_query) {
            let mut longer = *link;
            piece.bytes().take(1).for_each(|byte| longer.read(b"", byte, 0));
            if longer.end == NOT_YET {
                link.signed_at = 0;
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
