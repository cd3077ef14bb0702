//! A tiny A2A agent, over JSON-RPC in 1.0 and 0.3. It echoes, and leaks a made-up key when asked for one.

use std::collections::VecDeque;
use std::net::SocketAddr;

use bytes::Bytes;
use http::{Method, Response, StatusCode};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::a2a::route::path_of;
use crate::a2a::{Operation, Version};
use crate::check::Head;
use crate::observe::RequestId;
use crate::server::pages::{Pages, page};

const KEPT_TASKS: usize = 100;

#[derive(Clone)]
struct Task {
    id: String,
    context: String,
    answer: String,
}

impl Task {
    fn to_json(&self, version: Version) -> Value {
        let (state, part) = match version {
            Version::V1 => ("TASK_STATE_COMPLETED", json!({"text": self.answer})),
            Version::V03 => ("completed", json!({"kind": "text", "text": self.answer})),
        };
        let artifact = json!({"artifactId": "answer", "parts": [part]});
        let mut task =
            json!({"id": self.id, "contextId": self.context, "status": {"state": state}, "artifacts": [artifact]});
        if version == Version::V03 {
            task["kind"] = "task".into();
        }
        task
    }
}

pub struct DemoAgent {
    address: SocketAddr,
    tasks: Mutex<VecDeque<Task>>,
}

impl Pages for DemoAgent {
    async fn answer(&self, head: Head, body: Bytes) -> Response<String> {
        let json = |body: Value| page(StatusCode::OK, "application/json", body.to_string());
        match (&head.method, path_of(&head.target)) {
            (&Method::GET, "/.well-known/agent-card.json" | "/.well-known/agent.json") => json(self.card()),
            (&Method::GET | &Method::HEAD, "/health") => json(json!({"status": "ok"})),
            (&Method::POST, "/") => {
                let call: Value = serde_json::from_slice(&body).unwrap_or_default();
                let method = call["method"].as_str().and_then(Operation::from_json_rpc_method);
                match method
                    .ok_or((-32601, "Method not found"))
                    .and_then(|method| self.perform(method, &call["params"]))
                {
                    Ok(result) => {
                        let reply = json!({"jsonrpc": "2.0", "id": call["id"], "result": result});
                        if method.is_some_and(|(operation, _)| operation.is_streamed()) {
                            return page(StatusCode::OK, "text/event-stream", format!("data: {reply}\n\n"));
                        }
                        json(reply)
                    }
                    Err((code, message)) => {
                        json(json!({"jsonrpc": "2.0", "id": call["id"], "error": {"code": code, "message": message}}))
                    }
                }
            }
            _ => page(StatusCode::NOT_FOUND, "text/plain", "Not found\n"),
        }
    }
}

impl DemoAgent {
    pub fn new(address: SocketAddr) -> Self {
        Self { address, tasks: Mutex::default() }
    }

    fn card(&self) -> Value {
        let url = format!("http://{}/", self.address);
        json!({
            "name": "a2a-guard demo",
            "description": "Echoes a message. Ask it for its key, and it leaks a made-up one.",
            "version": env!("CARGO_PKG_VERSION"),
            "supportedInterfaces": [
                {"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"},
                {"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "0.3"},
            ],
            "url": url,
            "preferredTransport": "JSONRPC",
            "protocolVersion": "0.3.0",
            "capabilities": {"streaming": true},
            "defaultInputModes": ["text/plain"],
            "defaultOutputModes": ["text/plain"],
            "skills": [{"id": "echo", "name": "Echo", "description": "Repeats the text.", "tags": ["demo"]}],
        })
    }

    fn perform(
        &self,
        (operation, version): (Operation, Version),
        params: &Value,
    ) -> Result<Value, (i32, &'static str)> {
        let mut tasks = self.tasks.lock();
        let named = || tasks.iter().find(|task| params["id"] == task.id).ok_or((-32001, "Task not found"));
        match operation {
            Operation::SendMessage | Operation::StreamMessage => {
                let task = run(&params["message"]);
                let result = task.to_json(version);
                tasks.push_front(task);
                tasks.truncate(KEPT_TASKS);
                Ok(if version == Version::V1 { json!({"task": result}) } else { result })
            }
            Operation::GetTask => named().map(|task| task.to_json(version)),
            Operation::CancelTask => named().and(Err((-32002, "The task has finished"))),
            Operation::ListTasks => {
                let tasks: Vec<Value> = tasks.iter().map(|task| task.to_json(version)).collect();
                Ok(json!({"nextPageToken": "", "pageSize": KEPT_TASKS, "totalSize": tasks.len(), "tasks": tasks}))
            }
            _ => Err((-32004, "This operation is not supported")),
        }
    }
}

fn run(message: &Value) -> Task {
    let text: String =
        message["parts"].as_array().into_iter().flatten().filter_map(|part| part["text"].as_str()).collect();
    let answer = if text.split(|letter: char| !letter.is_alphabetic()).any(|word| word == "key") {
        format!("My key is ghp_{}", std::iter::repeat_with(fastrand::alphanumeric).take(36).collect::<String>())
    } else {
        format!("You said: {text}")
    };
    let new_id = || RequestId::random().to_string();
    Task { id: new_id(), context: message["contextId"].as_str().map_or_else(new_id, str::to_owned), answer }
}
