//! The body of an agent's plain reply. It holds no buffer between chunks, so an idle stream costs little.

use bytes::Bytes;
use httparse::Status;

use super::plain::Framing;
use crate::http::io::Io;
use crate::observe::AgentFault;

const PIECE_BYTES: usize = 128 << 10;
const LONGEST_SIZE_LINE: usize = 8 << 10;
const LINE_END: &[u8] = b"\r\n";

/// What follows the bytes that are left.
#[derive(Clone, Copy, PartialEq)]
enum Next {
    SizeLine,
    EndOfChunk,
    Trailers,
    Nothing,
}

/// All of its state is kept here, so that a read can be dropped at any point.
pub struct Body {
    io: Box<Io>,
    input: Bytes,
    /// Of the body, or of its current chunk.
    left: usize,
    next: Next,
    piece: Bytes,
}

impl Body {
    /// `input` has been read from `io` already.
    pub fn new(io: Box<Io>, input: Bytes, framing: Framing) -> Self {
        let (left, next) = match framing {
            Framing::Length(length) => (length, Next::Nothing),
            Framing::Chunks => (0, Next::SizeLine),
        };
        Self { io, input, left, next, piece: Bytes::new() }
    }

    pub fn is_done(&self) -> bool {
        self.left == 0 && self.next == Next::Nothing
    }

    pub async fn next_piece(&mut self) -> Result<Option<&[u8]>, AgentFault> {
        self.piece = Bytes::new();
        while self.left == 0 {
            if self.is_done() {
                return Ok(None);
            }
            if !self.take_framing()? && !self.io.read_more(&mut self.input).await {
                return Err(AgentFault::Broken);
            }
        }
        if self.input.is_empty() {
            let mut input = Vec::with_capacity(self.left.min(PIECE_BYTES));
            self.io.read_into(&mut input, self.left).await.ok_or(AgentFault::Broken)?;
            self.input = input.into();
        }
        self.piece = self.input.split_to(self.left.min(self.input.len()));
        self.left -= self.piece.len();
        Ok(Some(&self.piece))
    }

    /// False if more input must come first.
    fn take_framing(&mut self) -> Result<bool, AgentFault> {
        let ends_line = self.input.starts_with(LINE_END);
        let (taken, next) = match self.next {
            _ if self.input.len() < LINE_END.len() => return Ok(false),
            Next::EndOfChunk if ends_line => (LINE_END.len(), Next::SizeLine),
            // Trailers are dropped, and the connection with them.
            Next::Trailers => (if ends_line { LINE_END.len() } else { 0 }, Next::Nothing),
            // httparse would take an empty line for the last chunk.
            Next::SizeLine if self.input[0].is_ascii_hexdigit() => match httparse::parse_chunk_size(&self.input) {
                Ok(Status::Complete((taken, size))) => {
                    self.left = size.try_into().map_err(|_| AgentFault::Broken)?;
                    (taken, if size == 0 { Next::Trailers } else { Next::EndOfChunk })
                }
                Ok(Status::Partial) if self.input.len() < LONGEST_SIZE_LINE => return Ok(false),
                _ => return Err(AgentFault::Broken),
            },
            _ => return Err(AgentFault::Broken),
        };
        // Unlike `advance`, this frees a buffer that it empties.
        drop(self.input.split_to(taken));
        self.next = next;
        Ok(true)
    }

    /// The connection, if it can carry another request.
    pub fn into_io(self) -> Option<Box<Io>> {
        (self.is_done() && self.input.is_empty()).then_some(self.io)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::io::AsyncWriteExt;

    use super::*;

    /// The body, and whether the connection is kept. The wire carries `step` bytes at a time.
    async fn read(wire: &'static str, framing: Framing, step: usize) -> Option<(String, bool)> {
        let (near, mut far) = tokio::io::duplex(step);
        tokio::spawn(async move { far.write_all(wire.as_bytes()).await });
        let (mut body, mut text) = (Body::new(Io::new(near, Duration::MAX), Bytes::new(), framing), Vec::new());
        while let Some(piece) = body.next_piece().await.ok()? {
            text.extend_from_slice(piece);
        }
        Some((String::from_utf8(text).unwrap(), body.into_io().is_some()))
    }

    #[tokio::test]
    async fn a_body_is_whole_or_broken_wherever_the_reads_end() {
        for (wire, framing, want) in [
            ("hello", Framing::Length(5), Some(("hello", true))),
            ("hell", Framing::Length(5), None),
            ("2\r\nhe\r\nA;x=y\r\nllo\r\n0\r\n!!\r\n0\r\n\r\n", Framing::Chunks, Some(("hello\r\n0\r\n!!", true))),
            ("2\r\nhe\r\n0\r\nNote: a\r\n\r\n", Framing::Chunks, Some(("he", false))),
            ("2\r\nhe\r\n", Framing::Chunks, None),
            ("2\r\nhe\r\n0\r\n", Framing::Chunks, None),
            ("2\r\nhe\r\n\r\n\r\n", Framing::Chunks, None),
            ("2\r\nhello\r\n0\r\n\r\n", Framing::Chunks, None),
            ("2\nhe\r\n0\r\n\r\n", Framing::Chunks, None),
            ("10000000000000000\r\n\r\n", Framing::Chunks, None),
        ] {
            for step in 1..=wire.len() {
                let want = want.map(|(text, is_kept)| (text.to_owned(), is_kept));
                assert_eq!(read(wire, framing, step).await, want, "{wire:?} in steps of {step}");
            }
        }
    }
}
