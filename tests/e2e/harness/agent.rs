//! A mock agent that follows a script and records what it saw.

use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{Request, Response, Wire, in_binding_of};

/// Answers one request. The connection is kept for the next, unless this gives an error such as `hang_up()`.
pub trait Script: Fn(&Request, &mut Wire) -> io::Result<()> + Send + Sync + 'static {}

impl<F: Fn(&Request, &mut Wire) -> io::Result<()> + Send + Sync + 'static> Script for F {}

pub fn hang_up() -> io::Result<()> {
    Err(io::ErrorKind::ConnectionAborted.into())
}

/// Lets a test decide when a script goes on.
#[derive(Clone, Default)]
pub struct Gate(Arc<AtomicUsize>);

impl Gate {
    /// Lets one `pass` return.
    pub fn open_once(&self) {
        self.0.fetch_add(1, SeqCst);
    }

    pub fn pass(&self) {
        super::wait_until("the gate to open", || {
            self.0.fetch_update(SeqCst, SeqCst, |open| open.checked_sub(1)).is_ok()
        });
    }
}

/// Opens a stream and keeps it until the guard closes it. Other requests get `stock`.
pub fn holds_streams(request: &Request, wire: &mut Wire) -> io::Result<()> {
    if !request.text().contains("SendStreamingMessage") {
        return stock(request, wire);
    }
    wire.start_events()?;
    wire.is_closed();
    hang_up()
}

/// A 1.0 event that adds `text` to an artifact.
pub fn artifact_chunk(request: &Request, text: &str) -> Value {
    let artifact = json!({"artifactId": "a1", "parts": [{"text": text}]});
    let update = json!({"taskId": "t1", "contextId": "c1", "append": true, "artifact": artifact});
    in_binding_of(request, json!({"artifactUpdate": update}))
}

/// The text of an `artifact_chunk` that came over JSON-RPC, or nothing for another event.
pub fn chunk_text(event: &str) -> String {
    let data = super::data_of(event);
    data["result"]["artifactUpdate"]["artifact"]["parts"][0]["text"].as_str().unwrap_or_default().to_owned()
}

#[derive(Default)]
struct Record {
    seen: Mutex<Vec<Request>>,
    card_lookups: Mutex<Vec<String>>,
    accepted: AtomicUsize,
    closed: AtomicUsize,
    is_stopped: AtomicBool,
}

pub struct Agent {
    /// What the guard takes as its upstream.
    pub url: String,
    address: Option<SocketAddr>,
    record: Arc<Record>,
}

impl Agent {
    /// An agent that follows `stock`.
    pub fn start() -> Self {
        Self::scripted(stock)
    }

    pub fn answering(answer: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Self {
        Self::scripted(move |request, wire| wire.reply(answer(request)))
    }

    pub fn scripted(script: impl Script) -> Self {
        Self::wrapped(Wire::over, script)
    }

    /// `wrap` can put TLS around each connection.
    pub fn wrapped(wrap: impl Fn(TcpStream) -> Wire + Send + 'static, script: impl Script) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        socket2::SockRef::from(&listener).listen(4096).unwrap();
        Self::on_listener(listener, wrap, script)
    }

    pub fn on_listener(
        listener: TcpListener,
        wrap: impl Fn(TcpStream) -> Wire + Send + 'static,
        script: impl Script,
    ) -> Self {
        let address = listener.local_addr().unwrap();
        let accept = move || {
            let (socket, _) = listener.accept()?;
            socket.set_nodelay(true)?;
            Ok(wrap(socket))
        };
        Self { url: format!("http://{address}"), address: Some(address), record: serve(accept, script) }
    }

    pub fn on_unix_socket(path: &Path, script: impl Script) -> Self {
        let listener = UnixListener::bind(path).unwrap();
        let record = serve(move || Ok(Wire::over(listener.accept()?.0)), script);
        Self { url: format!("unix:{}", path.display()), address: None, record }
    }

    pub fn address(&self) -> SocketAddr {
        self.address.expect("this agent is on a Unix socket")
    }

    /// Every request so far, but for `card_lookups`.
    pub fn seen(&self) -> Vec<Request> {
        self.record.seen.lock().clone()
    }

    /// The targets at which the guard has looked for a card, to learn the agent's endpoints or whether it answers.
    pub fn card_lookups(&self) -> Vec<String> {
        self.record.card_lookups.lock().clone()
    }

    #[track_caller]
    pub fn last(&self) -> Request {
        self.record.seen.lock().last().expect("the agent saw no request").clone()
    }

    /// How many connections have carried a request.
    pub fn connections(&self) -> usize {
        self.record.accepted.load(SeqCst)
    }

    pub fn open_connections(&self) -> usize {
        let closed = self.record.closed.load(SeqCst);
        self.connections() - closed
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.record.is_stopped.store(true, SeqCst);
        // Wakes the thread that accepts, so that it ends.
        let _ = self.address.map(TcpStream::connect);
    }
}

fn serve(accept: impl Fn() -> io::Result<Wire> + Send + 'static, script: impl Script) -> Arc<Record> {
    let (record, script) = (Arc::<Record>::default(), Arc::new(script));
    let shared = record.clone();
    thread::spawn(move || {
        while !shared.is_stopped.load(SeqCst) {
            let Ok(wire) = accept() else { continue };
            let (record, script) = (shared.clone(), script.clone());
            thread::spawn(move || converse(wire, &*script, &record));
        }
    });
    record
}

fn converse(mut wire: Wire, script: &impl Script, record: &Record) {
    let mut is_counted = false;
    while let Ok(request) = wire.request() {
        if !std::mem::replace(&mut is_counted, true) {
            record.accepted.fetch_add(1, SeqCst);
        }
        match request.get("User-Agent") {
            Some("a2a-guard-routes" | "a2a-guard-probe") => record.card_lookups.lock().push(request.target.clone()),
            _ => record.seen.lock().push(request.clone()),
        }
        if record.is_stopped.load(SeqCst) || script(&request, &mut wire).is_err() {
            break;
        }
    }
    drop(wire);
    record.closed.fetch_add(is_counted.into(), SeqCst);
}

/// A 1.0 card that names `url` for JSON-RPC.
pub fn card_at(url: &str) -> Value {
    json!({
        "name": "Mock", "description": "Repeats what it is told.", "version": "1", "skills": [],
        "supportedInterfaces": [{"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
        "capabilities": {"streaming": true}, "defaultInputModes": ["text/plain"], "defaultOutputModes": ["text/plain"],
    })
}

/// Serves a card. A message gets a new task that repeats its first text, as one event if a stream was asked for.
/// Any other request gets `{}` as its result.
pub fn stock(request: &Request, wire: &mut Wire) -> io::Result<()> {
    if request.method == "HEAD" {
        return wire.write(Response::ok("{}").head_bytes());
    }
    if request.target.contains("/.well-known/agent") {
        return wire.reply(Response::ok(card_at(&format!("http://{}/", request.get("Host").unwrap_or_default()))));
    }
    let call: Value = serde_json::from_slice(&request.body).unwrap_or_default();
    let Some(message) = call.get("params").unwrap_or(&call).get("message") else {
        return wire.reply(Response::to(request, json!({})));
    };
    let given_or_new = |key: &str| message.get(key).cloned().unwrap_or_else(|| fastrand::u64(..).to_string().into());
    let result = json!({"task": {
        "id": given_or_new("taskId"), "contextId": given_or_new("contextId"),
        "status": {"state": "TASK_STATE_COMPLETED"},
        "artifacts": [{"artifactId": "a1", "parts": [{"text": message["parts"][0]["text"]}]}],
    }});
    if !call["method"].as_str().unwrap_or(&request.target).to_lowercase().contains("stream") {
        return wire.reply(Response::to(request, result));
    }
    wire.start_events()?;
    wire.send_event(in_binding_of(request, result))?;
    wire.end_events()
}
