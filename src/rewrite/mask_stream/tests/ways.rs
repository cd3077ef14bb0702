//! The ways in which agents send a text in pieces, and what a caller reads in each.

use std::sync::Arc;

use bytes::Bytes;
use serde_json::{Value, json};

use crate::a2a::reply;
use crate::a2a::sse::{Event, Splitter};
use crate::rewrite::mask::Masker;
use crate::rewrite::mask_stream::StreamMasker;
use crate::rewrite::redact::Redactor;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    Whole,
    Parts,
    Chunks,
    Statuses,
    /// Each status has the whole text so far.
    Repeats,
    History,
    /// Statuses, with the agent quiet after each.
    Paused,
}

/// The ways that should all come to the same.
pub const WAYS: [Way; 6] = [Way::Whole, Way::Parts, Way::Chunks, Way::Statuses, Way::Repeats, Way::History];

pub fn message(text: &str) -> Value {
    json!({"role": "ROLE_AGENT", "parts": [{"text": text}]})
}

pub fn status(state: &str, text: &str) -> Value {
    json!({"statusUpdate": {"taskId": "t", "status": {"state": state, "message": message(text)}}})
}

pub fn working(text: &str) -> Value {
    status("TASK_STATE_WORKING", text)
}

pub fn chunk(id: &str, text: &str) -> Value {
    json!({"artifactUpdate": {"append": true, "artifact": {"artifactId": id, "parts": [{"text": text}]}}})
}

/// With the line ends that ADK, Strands and LangGraph write, which a rewritten event loses.
pub fn block(event: &Value) -> String {
    format!("data: {event}\r\n\r\n")
}

pub fn push(masker: &mut StreamMasker, block: &str) {
    let event = Event::read(block);
    let document = reply::parse(event.data.as_bytes()).unwrap();
    masker.push(&Bytes::copy_from_slice(block.as_bytes()), &event, document.as_ref());
}

pub fn relay(redactor: &Arc<Redactor>, events: &[Value]) -> Vec<u8> {
    relay_with(redactor, events, false)
}

fn relay_with(redactor: &Arc<Redactor>, events: &[Value], pauses: bool) -> Vec<u8> {
    let mut masker = StreamMasker::new(redactor.clone());
    for event in events {
        push(&mut masker, &block(event));
        if pauses {
            masker.wait_is_over();
        }
    }
    masker.finish();
    masker.take_ready()
}

/// The text of each event.
pub fn texts(stream: &[u8]) -> Vec<String> {
    let mut splitter = Splitter::default();
    splitter.push(stream);
    let blocks = std::iter::from_fn(|| splitter.next_block());
    blocks
        .map(|block| text_in(&serde_json::from_str(&Event::read(str::from_utf8(&block).unwrap()).data).unwrap()))
        .collect()
}

fn text_in(value: &Value) -> String {
    match value {
        Value::Object(members) if members.contains_key("text") => members["text"].as_str().unwrap().to_owned(),
        Value::Object(members) => members.values().map(text_in).collect(),
        Value::Array(items) => items.iter().map(text_in).collect(),
        _ => String::new(),
    }
}

/// Cuts `text` into pieces of these numbers of characters, over and over.
pub fn cut(text: &str, sizes: &[usize]) -> Vec<String> {
    let mut letters = text.chars();
    let pieces = sizes.iter().cycle().map(|&size| letters.by_ref().take(size).collect::<String>());
    pieces.take_while(|piece| !piece.is_empty()).collect()
}

pub struct Received {
    /// The text as a client puts it together.
    pub text: String,
    /// All the text that came, earlier versions included.
    pub seen: String,
    pub is_identical: bool,
}

impl Way {
    pub fn send(self, redactor: &Arc<Redactor>, pieces: &[String]) -> Received {
        let each = pieces.iter().map(String::as_str);
        let events: Vec<Value> = match self {
            Self::Whole => return send_reply(redactor, &json!({"message": message(&pieces.concat())})),
            Self::Parts => {
                let parts: Vec<_> = each.map(|text| json!({"text": text})).collect();
                return send_reply(redactor, &json!({"message": {"parts": parts}}));
            }
            Self::History => {
                let history: Vec<_> = [json!({"role": "ROLE_USER"})].into_iter().chain(each.map(message)).collect();
                let task = json!({"task": {"status": {"state": "TASK_STATE_COMPLETED"}, "history": history}});
                return send_reply(redactor, &task);
            }
            Self::Chunks => each.map(|text| chunk("a", text)).collect(),
            Self::Statuses | Self::Paused => each.map(working).collect(),
            Self::Repeats => (1..=pieces.len()).map(|count| working(&pieces[..count].concat())).collect(),
        };
        let stream = relay_with(redactor, &events, self == Self::Paused);
        let texts = texts(&stream);
        assert_eq!(texts.len(), events.len());
        Received {
            text: if self == Self::Repeats { texts.last().cloned().unwrap_or_default() } else { texts.concat() },
            seen: texts.join(if self == Self::Repeats { "\n" } else { "" }),
            is_identical: stream == events.iter().map(block).collect::<String>().as_bytes(),
        }
    }
}

pub fn send_reply(redactor: &Arc<Redactor>, reply: &Value) -> Received {
    let body = reply.to_string();
    let masked = Masker::new(redactor.clone()).reply(&reply::parse(body.as_bytes()).unwrap().unwrap());
    let text = text_in(&serde_json::from_str(masked.as_ref().unwrap_or(&body)).unwrap());
    Received { seen: text.clone(), text, is_identical: masked.is_none() }
}
