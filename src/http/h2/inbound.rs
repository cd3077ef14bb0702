//! The caller's side of an HTTP/2 connection, and of each request on it.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use h2::server::{Builder, Connection, SendResponse};
use h2::{RecvStream, SendStream};
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode, header, request};
use parking_lot::Mutex;
use pingora_core::protocols::Stream;
use tokio::time::{sleep, timeout};

use super::frames::{Shared, Watched};
use super::{SEND_BUFFER_BYTES, send_some};
use crate::capacity::{Charge, Part};
use crate::check::Head;
use crate::check::framing::declared_length;
use crate::config::Limits;
use crate::http::Pace;
use crate::http::io::HeadLimit;
use crate::observe::Stop;
use crate::refusal::Refusal;

/// The limits on connections and on open calls count streams, and come first.
const MAX_STREAMS: u32 = 256;
/// What a caller may send before the guard reads it.
const STREAM_WINDOW: u32 = 128 << 10;
const CONNECTION_WINDOW: u32 = 256 << 10;
/// As many as an HTTP/1 head may have.
const MAX_HEADERS: usize = 256;
/// A reset discards what is not sent yet, such as the error event before it.
const TIME_BEFORE_RESET: Duration = Duration::from_millis(100);

pub struct CallerConnection {
    connection: Connection<Watched, Bytes>,
    shared: Arc<Mutex<Shared>>,
}

impl CallerConnection {
    /// `charge` pays for a head while it arrives.
    pub(in crate::http) async fn new(
        stream: Stream,
        start: Bytes,
        charge: Arc<Charge>,
        limits: &Limits,
    ) -> Option<Self> {
        let shared = Arc::new(Mutex::new(Shared::new()));
        // h2 answers a larger head by itself. Up to here, the guard gives its reason.
        let max_head_bytes = limits.head_bytes.get().saturating_mul(2).saturating_add(16 << 10);
        let connection = Builder::new()
            .max_concurrent_streams(MAX_STREAMS)
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_send_buffer_size(SEND_BUFFER_BYTES)
            .max_header_list_size(max_head_bytes)
            .handshake(Watched::new(
                stream,
                start,
                shared.clone(),
                charge,
                limits.head_time(),
                max_head_bytes as usize,
            ));
        Some(Self { connection: connection.await.ok()?, shared })
    }

    /// This also moves all the connection's bytes, so it must be awaited for as long as any stream is open.
    /// `Ok(None)` if the caller has closed the connection.
    pub async fn next_request(&mut self) -> Result<Option<(request::Parts, Inbound)>, Refusal> {
        let (request, respond) = match self.connection.accept().await {
            Some(Ok(stream)) => stream,
            Some(Err(error)) if error.is_library() => {
                return Err(Refusal::malformed("This is not well-formed HTTP/2.").about(format!("HTTP/2: {error}")));
            }
            _ => return self.shared.lock().refusal.take().map_or(Ok(None), Err),
        };
        let (head, body) = request.into_parts();
        let inbound = Inbound {
            body,
            respond,
            reply: None,
            has_replied: false,
            has_ended: false,
            has_stalled: false,
            is_head: head.method == Method::HEAD,
            expected: None,
            expects_continue: head.headers.contains_key(header::EXPECT),
            send_time: Duration::ZERO,
            shared: self.shared.clone(),
        };
        Ok(Some((head, inbound)))
    }

    /// Tells the caller to open no more streams here.
    pub fn close_when_done(&mut self) {
        self.connection.graceful_shutdown();
    }

    /// Keeps a finished stream's share of the limits for as long as the caller leaves its reply unread.
    pub fn keep_until_sent(&self, held: impl Send + 'static) {
        self.shared.lock().keep_until_sent(held);
    }
}

pub struct Inbound {
    body: RecvStream,
    respond: SendResponse<Bytes>,
    reply: Option<SendStream<Bytes>>,
    has_replied: bool,
    has_ended: bool,
    has_stalled: bool,
    is_head: bool,
    /// The body's length, if the head gives it.
    expected: Option<usize>,
    expects_continue: bool,
    send_time: Duration,
    shared: Arc<Mutex<Shared>>,
}

fn left<E>(_: E) -> Stop {
    Stop::CallerLeft
}

impl Inbound {
    /// The head as HTTP/1 would have it, so that the same checks judge it.
    pub fn read_head(&mut self, parts: request::Parts, charge: &Charge, limits: &Limits) -> Result<Head, Stop> {
        self.send_time = limits.send_time();
        let request::Parts { method, uri, version, mut headers, .. } = parts;
        let target = uri.path_and_query().map_or("", |target| target.as_str()).to_owned();
        let size =
            target.len() + headers.iter().map(|(name, value)| name.as_str().len() + value.len() + 4).sum::<usize>();
        if size > limits.head_bytes.get() as usize || headers.len() > MAX_HEADERS {
            return Err(HeadLimit::too_large().into());
        }
        charge.try_set(Part::Head, HeadLimit::cost(size, headers.len()))?;

        if let Some(authority) = uri.authority().and_then(|authority| HeaderValue::from_str(authority.as_str()).ok()) {
            let is_same = |host: &HeaderValue| host.as_bytes().eq_ignore_ascii_case(authority.as_bytes());
            if !headers.get(header::HOST).is_some_and(is_same) {
                headers.append(header::HOST, authority);
            }
        }
        let cookies: Vec<&[u8]> = headers.get_all(header::COOKIE).iter().map(HeaderValue::as_bytes).collect();
        if cookies.len() > 1
            && let Ok(joined) = HeaderValue::from_bytes(&cookies.join(&b"; "[..]))
        {
            headers.insert(header::COOKIE, joined);
        }
        let may_have_body = !self.body.is_end_stream() && !matches!(method, Method::GET | Method::HEAD);
        if may_have_body && !headers.contains_key(header::CONTENT_LENGTH) {
            headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
        self.expected = declared_length(&headers).map(|length| length as usize);
        Ok(Head { method, version, target, headers, has_two_lengths: false })
    }

    pub(in crate::http) async fn read_body(
        &mut self,
        max_bytes: usize,
        charge: &Charge,
        patience: Duration,
    ) -> Result<Bytes, Stop> {
        let expected = self.expected.unwrap_or(0).min(max_bytes);
        charge.set(Part::Body, expected, patience).await?;
        if self.expects_continue && !self.body.is_end_stream() {
            let mut go_on = Response::new(());
            *go_on.status_mut() = StatusCode::CONTINUE;
            self.respond.send_informational(go_on).map_err(left)?;
        }
        let (mut body, mut pace) = (Vec::with_capacity(expected), Pace::default());
        while let Some(chunk) = self.body.data().await.transpose().map_err(left)? {
            let length = body.len() + chunk.len();
            if length > max_bytes {
                return Err(Refusal::body_too_large(max_bytes).into());
            }
            if self.expected.is_some_and(|expected| length > expected) {
                return Err(Refusal::malformed("A GET or HEAD request takes no body.").into());
            }
            charge.set(Part::Body, expected.max(length), patience).await?;
            body.extend_from_slice(&chunk);
            self.body.flow_control().release_capacity(chunk.len()).map_err(left)?;
            pace.after(chunk.len()).await;
        }
        Ok(body.into())
    }

    pub(in crate::http) async fn hung_up(&mut self) {
        let _ = poll_fn(|context| match &mut self.reply {
            Some(reply) => reply.poll_reset(context),
            None => self.respond.poll_reset(context),
        })
        .await;
    }

    pub(in crate::http) fn has_replied(&self) -> bool {
        self.has_replied
    }

    pub(in crate::http) fn write_head(
        &mut self,
        status: StatusCode,
        headers: HeaderMap,
        is_last: bool,
    ) -> Result<(), Stop> {
        let mut head = Response::new(());
        (*head.status_mut(), *head.headers_mut()) = (status, headers);
        self.has_replied = true;
        self.has_ended = is_last || self.is_head;
        self.reply = Some(self.respond.send_response(head, self.has_ended).map_err(left)?);
        self.shared.lock().earn(0);
        Ok(())
    }

    pub(in crate::http) async fn write(&mut self, mut bytes: &[u8], is_last: bool) -> Result<(), Stop> {
        let reply = self.reply.as_mut().ok_or(Stop::CallerLeft)?;
        while !self.has_ended && (is_last || !bytes.is_empty()) {
            let sent = timeout(self.send_time, send_some(reply, bytes, is_last)).await;
            self.has_stalled = sent.is_err();
            let sent = sent.ok().flatten().ok_or(Stop::CallerLeft)?;
            self.shared.lock().earn(sent);
            bytes = &bytes[sent..];
            self.has_ended = is_last && bytes.is_empty();
        }
        Ok(())
    }

    pub(in crate::http) fn write_trailers(&mut self, trailers: HeaderMap) -> Result<(), Stop> {
        self.has_ended = true;
        self.reply.as_mut().ok_or(Stop::CallerLeft)?.send_trailers(trailers).map_err(left)
    }

    /// Tells the caller that nothing was done, so that it may ask again on another connection.
    pub fn refuse(mut self) {
        self.respond.send_reset(h2::Reason::REFUSED_STREAM);
    }

    /// A reply that has not ended is reset, so that it cannot pass for a whole one. Says whether the caller
    /// stopped taking it.
    pub async fn close(self) -> bool {
        if self.has_replied && !self.has_ended && !self.has_stalled {
            sleep(TIME_BEFORE_RESET).await;
        }
        self.has_stalled
    }
}
