//! Writes one reply to a caller.

use std::io::{self, Write};

use http::{HeaderMap, HeaderValue, Method, Response, StatusCode, Version, header};
use pingora_core::protocols::http::date::get_cached_date;
use pingora_http::ResponseHeader;
use tokio::io::AsyncWriteExt;

use crate::check::Head;
use crate::http::io::Io;

/// The default suits a request whose head could not be read.
#[derive(Default)]
pub struct Writer {
    pub has_replied: bool,
    /// The connection can carry another request.
    pub keeps_alive: bool,
    omits_body: bool,
    knows_chunks: bool,
    is_chunked: bool,
}

impl Writer {
    pub fn to(head: &Head, keeps_alive: bool) -> Self {
        let (omits_body, knows_chunks) = (head.method == Method::HEAD, head.version == Version::HTTP_11);
        Self { keeps_alive, omits_body, knows_chunks, ..Self::default() }
    }

    /// For a body whose length is not known.
    pub fn frame_as_stream(&mut self, headers: &mut HeaderMap) {
        self.is_chunked = self.knows_chunks;
        self.keeps_alive &= self.is_chunked;
        if self.is_chunked {
            headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
    }

    /// The head leaves with what is written next.
    pub fn head(&mut self, io: &mut Io, status: StatusCode, mut headers: HeaderMap) {
        self.has_replied = true;
        headers.insert(header::DATE, get_cached_date());
        let connection = if self.keeps_alive { "keep-alive" } else { "close" };
        headers.insert(header::CONNECTION, HeaderValue::from_static(connection));
        let (mut head, ()) = Response::new(()).into_parts();
        head.headers = headers;
        let wire = io.gather();
        for piece in ["HTTP/1.1 ", status.as_str(), " ", status.canonical_reason().unwrap_or_default(), "\r\n"] {
            wire.extend_from_slice(piece.as_bytes());
        }
        ResponseHeader::from(head).header_to_h1_wire(wire);
        wire.extend_from_slice(b"\r\n");
    }

    pub async fn body(&mut self, io: &mut Io, bytes: &[u8], is_last: bool) -> io::Result<()> {
        // An empty chunk would end the body.
        if !self.omits_body && !bytes.is_empty() {
            if self.is_chunked {
                write!(io.gather(), "{:X}\r\n", bytes.len())?;
            }
            io.write_all(bytes).await?;
            if self.is_chunked {
                io.gather().extend_from_slice(b"\r\n");
            }
        }
        if is_last && self.is_chunked && !self.omits_body {
            io.gather().extend_from_slice(b"0\r\n\r\n");
        }
        io.flush().await
    }
}
