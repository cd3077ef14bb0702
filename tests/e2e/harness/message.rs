//! Requests and responses as plain data. Nothing is checked, so a test can build bad ones.

use std::fmt;
use std::ops::Deref;

use serde_json::{Value, json};

use super::token_of;

/// What a request and a response have in common.
#[derive(Clone, Default)]
pub struct Message {
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Message {
    /// The first header of this name.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.get_all(name).first().copied()
    }

    pub fn get_all(&self, name: &str) -> Vec<&str> {
        self.headers.iter().filter(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| &**value).collect()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }

    fn remove(&mut self, name: &str) {
        self.headers.retain(|(key, _)| !key.eq_ignore_ascii_case(name));
    }

    fn set(&mut self, name: &str, value: &str) {
        self.remove(name);
        self.headers.push((name.into(), value.into()));
    }

    fn set_body(&mut self, body: Vec<u8>) {
        self.set("Content-Length", &body.len().to_string());
        self.body = body;
    }

    fn head_after(&self, first_line: &str) -> Vec<u8> {
        let headers: String = self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        format!("{first_line}\r\n{headers}\r\n").into_bytes()
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let start = String::from_utf8_lossy(&self.body[..self.body.len().min(2000)]);
        write!(formatter, "{:?} {start}", self.headers)
    }
}

/// Gives a request or a response the builders and readers of its `Message`.
macro_rules! message {
    ($name:ident) => {
        impl $name {
            /// Replaces any header of this name.
            pub fn header(mut self, name: &str, value: impl AsRef<str>) -> Self {
                self.message.set(name, value.as_ref());
                self
            }

            /// Keeps other headers of this name.
            pub fn also(mut self, name: &str, value: &str) -> Self {
                self.message.headers.push((name.into(), value.into()));
                self
            }

            pub fn without(mut self, name: &str) -> Self {
                self.message.remove(name);
                self
            }

            /// Sets `Content-Length` too.
            pub fn with_body(mut self, body: impl Into<Vec<u8>>) -> Self {
                self.message.set_body(body.into());
                self
            }

            /// Sends the body in chunks of `size` bytes.
            pub fn chunked(mut self, size: usize) -> Self {
                self.message.body = self.body.chunks(size).chain([&[][..]]).flat_map(chunk).collect();
                self.without("Content-Length").header("Transfer-Encoding", "chunked")
            }

            pub fn bytes(&self) -> Vec<u8> {
                [&self.head_bytes()[..], &self.body].concat()
            }
        }

        impl Deref for $name {
            type Target = Message;

            fn deref(&self) -> &Message {
                &self.message
            }
        }
    };
}

pub fn chunk(bytes: &[u8]) -> Vec<u8> {
    [format!("{:x}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat()
}

/// An A2A 1.0 message from a user.
pub fn user_message(text: &str) -> Value {
    json!({"messageId": "m1", "role": "ROLE_USER", "parts": [{"text": text}]})
}

/// A `user_message` with one more field.
pub fn message_with(field: &str, value: Value) -> Value {
    let mut message = user_message("hello");
    message[field] = value;
    message
}

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub target: String,
    pub message: Message,
}

message!(Request);

impl Request {
    pub fn new(method: &str, target: &str) -> Self {
        Self { method: method.into(), target: target.into(), message: Message::default() }.header("Host", "localhost")
    }

    pub fn fetch(target: &str) -> Self {
        Self::new("GET", target)
    }

    pub fn card() -> Self {
        Self::fetch("/.well-known/agent-card.json")
    }

    pub fn post(target: &str, json: impl ToString) -> Self {
        Self::new("POST", target).header("Content-Type", "application/json").with_body(json.to_string())
    }

    /// A JSON-RPC call with the id 1.
    pub fn rpc(method: &str, params: Value) -> Self {
        Self::post("/", json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}))
    }

    pub fn say(text: &str) -> Self {
        Self::rpc("SendMessage", json!({"message": user_message(text)}))
    }

    pub fn say_with(field: &str, value: Value) -> Self {
        Self::rpc("SendMessage", json!({"message": message_with(field, value)}))
    }

    pub fn stream(text: &str) -> Self {
        Self::rpc("SendStreamingMessage", json!({"message": user_message(text)}))
    }

    pub fn get_task(id: &str) -> Self {
        Self::rpc("GetTask", json!({"id": id}))
    }

    pub fn at(self, target: &str) -> Self {
        Self { target: target.into(), ..self }
    }

    pub fn token(self, token: &str) -> Self {
        self.header("Authorization", format!("Bearer {token}"))
    }

    /// With the token that `Setup::peers` gave to `peer`.
    pub fn by(self, peer: &str) -> Self {
        self.token(&token_of(peer))
    }

    /// The text of a request made by `say` or `stream`.
    pub fn said(&self) -> String {
        self.json()["params"]["message"]["parts"][0]["text"].as_str().unwrap_or_default().to_owned()
    }

    pub fn head_bytes(&self) -> Vec<u8> {
        self.head_after(&format!("{} {} HTTP/1.1", self.method, self.target))
    }
}

#[derive(Clone, Debug)]
pub struct Response {
    pub status: u16,
    pub message: Message,
}

message!(Response);

impl Response {
    pub fn new(status: u16, content_type: &str, body: impl Into<Vec<u8>>) -> Self {
        Self { status, message: Message::default() }.header("Content-Type", content_type).with_body(body)
    }

    pub fn ok(json: impl ToString) -> Self {
        Self::new(200, "application/json", json.to_string())
    }

    /// `result` in the binding that `request` came in.
    pub fn to(request: &Request, result: Value) -> Self {
        Self::ok(in_binding_of(request, result))
    }

    pub fn head_bytes(&self) -> Vec<u8> {
        self.head_after(&format!("HTTP/1.1 {} Status", self.status))
    }

    pub fn refusal(&self) -> Option<&str> {
        self.get("A2A-Guard-Refusal")
    }

    /// The status and the refusal's reason, for comparing in tables.
    pub fn verdict(&self) -> (u16, Option<&str>) {
        (self.status, self.refusal())
    }

    #[track_caller]
    pub fn assert_served(&self) -> &Self {
        assert_eq!(self.verdict(), (200, None), "{self:?}");
        self
    }

    #[track_caller]
    pub fn assert_refused(&self, status: u16, reason: &str) -> &Self {
        assert_eq!(self.verdict(), (status, Some(reason)), "{self:?}");
        self
    }

    /// The id of the task in a 1.0 JSON-RPC reply to `Request::say`.
    #[track_caller]
    pub fn task_id(&self) -> String {
        self.json()["result"]["task"]["id"].as_str().unwrap_or_else(|| panic!("no task in {self:?}")).to_owned()
    }
}

pub fn in_binding_of(request: &Request, result: Value) -> Value {
    match serde_json::from_slice::<Value>(&request.body) {
        Ok(call) if call.get("jsonrpc").is_some() => json!({"jsonrpc": "2.0", "id": call["id"], "result": result}),
        _ => result,
    }
}
