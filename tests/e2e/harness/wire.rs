//! Raw HTTP/1.1 over any stream, for both ends of a connection.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};

use super::{Message, PATIENCE, Request, Response, chunk};

pub trait Stream: Read + Write + Send {}

impl<S: Read + Write + Send> Stream for S {}

/// A connection to `address` whose reads and writes give up after `PATIENCE`.
pub fn dial(address: SocketAddr) -> io::Result<TcpStream> {
    let socket = TcpStream::connect_timeout(&address, PATIENCE)?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.set_write_timeout(Some(PATIENCE))?;
    Ok(socket)
}

/// How much is left of the body being read.
enum Rest {
    Bytes(usize),
    Chunks,
    UntilClosed,
}

pub struct Wire {
    stream: BufReader<Box<dyn Stream>>,
    rest: Rest,
    /// Read from an event stream, and not yet a whole event.
    unread: Vec<u8>,
}

fn invalid(what: impl ToString) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, what.to_string())
}

impl Wire {
    pub fn over(stream: impl Stream + 'static) -> Self {
        Self { stream: BufReader::new(Box::new(stream)), rest: Rest::Bytes(0), unread: Vec::new() }
    }

    #[track_caller]
    pub fn to(address: SocketAddr) -> Self {
        Self::over(dial(address).expect("cannot connect"))
    }

    pub fn write(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.stream.get_mut().write_all(bytes.as_ref())?;
        self.stream.get_mut().flush()
    }

    #[track_caller]
    pub fn send(&mut self, request: &Request) -> Response {
        self.try_send(request).expect("no whole response came")
    }

    pub fn try_send(&mut self, request: &Request) -> io::Result<Response> {
        // A refusal may come, and the connection close, before all of the request is written.
        let _ = self.write(request.bytes());
        if request.method == "HEAD" { self.response_head() } else { self.response() }
    }

    pub fn response(&mut self) -> io::Result<Response> {
        let mut response = self.response_head()?;
        response.message.body = self.body()?;
        Ok(response)
    }

    /// Leaves the body to `body` or `event`.
    pub fn response_head(&mut self) -> io::Result<Response> {
        let (line, message) = self.head(Rest::UntilClosed)?;
        let status = line.split(' ').nth(1).and_then(|status| status.parse().ok()).ok_or_else(|| invalid(&line))?;
        if matches!(status, 100..200 | 204 | 304) {
            self.rest = Rest::Bytes(0);
        }
        Ok(Response { status, message })
    }

    pub fn request(&mut self) -> io::Result<Request> {
        let (line, mut message) = self.head(Rest::Bytes(0))?;
        let [method, target, _] = line.split(' ').collect::<Vec<_>>()[..] else { return Err(invalid(line)) };
        message.body = self.body()?;
        Ok(Request { method: method.into(), target: target.into(), message })
    }

    pub fn body(&mut self) -> io::Result<Vec<u8>> {
        let mut body = std::mem::take(&mut self.unread);
        while let Some(piece) = self.piece()? {
            body.extend(piece);
        }
        Ok(body)
    }

    /// The next event, without its blank line. `None` is a clean end, and a stream that was cut is an error.
    pub fn event(&mut self) -> io::Result<Option<String>> {
        loop {
            if let Some(end) = memchr::memmem::find(&self.unread, b"\n\n") {
                let event: Vec<u8> = self.unread.drain(..end + 2).collect();
                return String::from_utf8(event[..end].to_vec()).map(Some).map_err(invalid);
            }
            match self.piece()? {
                Some(piece) => self.unread.extend(piece.iter().filter(|&&byte| byte != b'\r')),
                None if self.unread.is_empty() => return Ok(None),
                None => return Err(invalid("the stream ended inside an event")),
            }
        }
    }

    /// Waits for the other end to close. It is false if that end sends something, or stays open.
    pub fn is_closed(&mut self) -> bool {
        match self.stream.fill_buf() {
            Ok(bytes) => bytes.is_empty(),
            Err(error) => !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut),
        }
    }

    pub fn reply(&mut self, response: Response) -> io::Result<()> {
        self.write(response.bytes())
    }

    pub fn start_events(&mut self) -> io::Result<()> {
        let head = Response::new(200, "text/event-stream; charset=utf-8", "").chunked(1);
        self.write(head.head_bytes())
    }

    pub fn send_event(&mut self, data: impl ToString) -> io::Result<()> {
        self.write(chunk(format!("data: {}\n\n", data.to_string()).as_bytes()))
    }

    pub fn end_events(&mut self) -> io::Result<()> {
        self.write(chunk(b""))
    }

    fn line(&mut self) -> io::Result<String> {
        let mut line = Vec::new();
        self.stream.read_until(b'\n', &mut line)?;
        let line = line.strip_suffix(b"\r\n").ok_or(ErrorKind::UnexpectedEof)?;
        Ok(String::from_utf8_lossy(line).into_owned())
    }

    fn head(&mut self, unframed: Rest) -> io::Result<(String, Message)> {
        let (first_line, mut message) = (self.line()?, Message::default());
        while let Some((name, value)) = self.line()?.split_once(':') {
            message.headers.push((name.into(), value.trim().into()));
        }
        self.rest = match (message.get("Transfer-Encoding"), message.get("Content-Length")) {
            (Some(_), Some(_)) => return Err(invalid("both a length and chunks")),
            (Some(_), None) => Rest::Chunks,
            (None, Some(length)) => Rest::Bytes(length.parse().map_err(invalid)?),
            (None, None) => unframed,
        };
        Ok((first_line, message))
    }

    fn exactly(&mut self, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.stream.read_exact(&mut bytes).map(|()| bytes)
    }

    fn piece(&mut self) -> io::Result<Option<Vec<u8>>> {
        let piece = match self.rest {
            Rest::Bytes(length) => {
                self.rest = Rest::Bytes(0);
                self.exactly(length)?
            }
            Rest::Chunks => {
                let length = usize::from_str_radix(&self.line()?, 16).map_err(invalid)?;
                let piece = self.exactly(length)?;
                self.line()?;
                piece
            }
            Rest::UntilClosed => {
                let piece = self.stream.fill_buf()?.to_vec();
                self.stream.consume(piece.len());
                piece
            }
        };
        if piece.is_empty() {
            self.rest = Rest::Bytes(0);
        }
        Ok(Some(piece).filter(|piece| !piece.is_empty()))
    }
}

/// The JSON in an event's `data:` lines.
#[track_caller]
pub fn data_of(event: &str) -> serde_json::Value {
    let data: String = event.lines().filter_map(|line| line.strip_prefix("data:")).collect();
    serde_json::from_str(&data).unwrap_or_else(|error| panic!("{error} in {event:?}"))
}
