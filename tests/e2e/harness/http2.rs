//! HTTP/2 for both ends, behind blocking calls.

use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use h2::server::SendResponse;
use h2::{RecvStream, SendStream};
use parking_lot::Mutex;
use tokio::runtime::Runtime;

use super::{Message, PATIENCE, Request, Response};

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

#[track_caller]
fn wait<T>(work: impl Future<Output = T>) -> T {
    RUNTIME.block_on(async { tokio::time::timeout(PATIENCE, work).await }).expect("HTTP/2 took too long")
}

fn pairs(headers: &http::HeaderMap) -> Vec<(String, String)> {
    headers.iter().map(|(name, value)| (name.to_string(), value.to_str().unwrap().to_owned())).collect()
}

fn header_map(headers: &[(&str, &str)]) -> http::HeaderMap {
    headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
}

fn next_piece(body: &mut RecvStream) -> Result<Option<Bytes>, h2::Error> {
    let piece = wait(body.data()).transpose()?;
    let _ = body.flow_control().release_capacity(piece.as_ref().map_or(0, Bytes::len));
    Ok(piece)
}

pub struct Http2(h2::client::SendRequest<Bytes>);

impl Http2 {
    pub fn to(address: SocketAddr) -> Self {
        wait(async {
            let socket = tokio::net::TcpStream::connect(address).await.unwrap();
            socket.set_nodelay(true).unwrap();
            let (sender, connection) = h2::client::handshake(socket).await.unwrap();
            tokio::spawn(connection);
            Self(sender)
        })
    }

    /// The first `Host` goes as `:authority`.
    pub fn start(&self, request: &Request) -> Call {
        let mut headers = request.headers.clone();
        let authority = headers.remove(headers.iter().position(|(name, _)| name == "Host").unwrap()).1;
        let head =
            http::Request::builder().method(&*request.method).uri(format!("http://{authority}{}", request.target));
        let head = headers.iter().fold(head, |head, (name, value)| head.header(name, value)).body(()).unwrap();
        let mut sender = wait(self.0.clone().ready()).unwrap();
        let (response, mut stream) = sender.send_request(head, request.body.is_empty()).unwrap();
        if !request.body.is_empty() {
            let _ = stream.send_data(request.body.clone().into(), true);
        }
        Call { response, _request: stream }
    }

    /// The trailers follow the headers.
    pub fn send(&self, request: &Request) -> Response {
        self.start(request).response().finish().expect("the stream was reset")
    }
}

/// Dropping it cancels the call.
pub struct Call {
    response: h2::client::ResponseFuture,
    _request: SendStream<Bytes>,
}

impl Call {
    pub fn response(self) -> OpenResponse {
        let (head, body) = wait(self.response).unwrap().into_parts();
        let message = Message { headers: pairs(&head.headers), body: Vec::new() };
        OpenResponse { so_far: Response { status: head.status.as_u16(), message }, body }
    }
}

pub struct OpenResponse {
    pub so_far: Response,
    body: RecvStream,
}

impl OpenResponse {
    /// False at the end.
    pub fn read_more(&mut self) -> Result<bool, h2::Error> {
        Ok(next_piece(&mut self.body)?.map(|piece| self.so_far.message.body.extend(piece)).is_some())
    }

    pub fn finish(&mut self) -> Result<Response, h2::Error> {
        while self.read_more()? {}
        self.so_far.message.headers.extend(pairs(&wait(self.body.trailers())?.unwrap_or_default()));
        Ok(self.so_far.clone())
    }
}

/// One field of a protobuf message.
pub fn field(number: u32, payload: impl AsRef<[u8]>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for mut value in [number as usize * 8 + 2, payload.as_ref().len()] {
        while value >= 128 {
            bytes.push(value as u8 | 128);
            value /= 128;
        }
        bytes.push(value as u8);
    }
    [&bytes, payload.as_ref()].concat()
}

pub fn frame(message: impl AsRef<[u8]>) -> Vec<u8> {
    [&[0][..], &(message.as_ref().len() as u32).to_be_bytes(), message.as_ref()].concat()
}

/// How a mock gRPC agent answers one call.
pub struct GrpcReply {
    respond: SendResponse<Bytes>,
    stream: Option<SendStream<Bytes>>,
}

impl GrpcReply {
    fn head(&mut self, headers: &[(&str, &str)], is_last: bool) -> Option<SendStream<Bytes>> {
        let mut head = http::Response::new(());
        *head.headers_mut() = header_map(&[headers, &[("content-type", "application/grpc")]].concat());
        self.respond.send_response(head, is_last).ok()
    }

    pub fn send(&mut self, bytes: Vec<u8>) {
        self.stream = self.stream.take().or_else(|| self.head(&[], false));
        let _ = self.stream.as_mut().map(|stream| stream.send_data(bytes.into(), false));
    }

    pub fn end(mut self, trailers: &[(&str, &str)]) {
        match &mut self.stream {
            Some(stream) => drop(stream.send_trailers(header_map(trailers))),
            None => drop(self.head(trailers, true)),
        }
    }

    pub fn with(mut self, message: Vec<u8>) {
        self.send(frame(message));
        self.end(&[("grpc-status", "0")]);
    }

    /// After `send`.
    pub fn wait_for_cancel(mut self) {
        let _ = wait(std::future::poll_fn(|context| self.stream.as_mut().unwrap().poll_reset(context)));
    }
}

pub struct GrpcAgent {
    pub url: String,
    seen: Arc<Mutex<Vec<Request>>>,
}

impl GrpcAgent {
    pub fn scripted(script: impl Fn(&Request, GrpcReply) + Send + Sync + 'static) -> Self {
        let listener = wait(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let agent = Self { url: format!("http://{}", listener.local_addr().unwrap()), seen: Arc::default() };
        let (seen, script) = (agent.seen.clone(), Arc::new(script));
        let answer = move |call: http::Request<RecvStream>, respond| {
            let (head, mut body) = call.into_parts();
            let body = std::iter::from_fn(|| next_piece(&mut body).ok()?).flatten().collect();
            let message = Message { headers: pairs(&head.headers), body };
            let request = Request { method: head.method.to_string(), target: head.uri.path().into(), message };
            seen.lock().push(request.clone());
            script(&request, GrpcReply { respond, stream: None });
        };
        RUNTIME.spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let answer = answer.clone();
                tokio::spawn(async move {
                    let Ok(mut connection) = h2::server::handshake(socket).await else { return };
                    while let Some(Ok((call, respond))) = connection.accept().await {
                        let answer = answer.clone();
                        std::thread::spawn(move || answer(call, respond));
                    }
                });
            }
        });
        agent
    }

    pub fn seen(&self) -> Vec<Request> {
        self.seen.lock().clone()
    }
}
