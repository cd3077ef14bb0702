//! A request's route and body, read as one operation with its references and its texts.

use std::borrow::Cow;

use bytes::Bytes;

use super::call::{self, Envelope, References};
use super::content::{self, Place};
use super::json::{Document, Edits, Index, Value};
use super::route::{Route, query_of};
use super::{Dialect, Operation};
use crate::refusal::Refusal;

pub struct Parsed {
    pub operation: Operation,
    pub references: References,
    pub body: Body,
}

impl Parsed {
    /// Fills in `envelope` as far as the call can be read, so that a refusal fits it.
    pub fn read(
        route: &Route,
        target: &str,
        body: Bytes,
        max_depth: usize,
        extra_methods: &[String],
        envelope: &mut Envelope,
    ) -> Result<Self, Refusal> {
        let document = (!body.is_empty()).then(|| call::parse_body(&body, max_depth)).transpose()?;
        let root = document.as_ref().map(Document::root);
        let (operation, params) = read_operation(route, root, extra_methods, envelope)?;
        let references = References::read(operation, envelope.dialect, route.task(), &query_of(target), params)?;
        let index = document.map(Document::into_index);
        Ok(Self { operation, references, body: Body { bytes: body, index } })
    }
}

/// Hermes takes JSON-RPC on any path, so a listed route is no way to send a call unchecked.
fn is_json_rpc(body: Value<'_>) -> bool {
    let method = body.get("method").and_then(Value::as_str);
    body.field("jsonrpc").is_some() || method.is_some_and(|method| Operation::from_json_rpc_method(&method).is_some())
}

fn read_operation<'d>(
    route: &Route,
    body: Option<Value<'d>>,
    extra_methods: &[String],
    envelope: &mut Envelope,
) -> Result<(Operation, Option<Value<'d>>), Refusal> {
    match (route.operation(), body) {
        (Some(Operation::Extra), Some(body)) if !is_json_rpc(body) && !body.items().any(is_json_rpc) => {
            Ok((Operation::Extra, Some(body)))
        }
        (Some(Operation::Extra) | None, Some(body)) => {
            envelope.dialect = Dialect::JSON_RPC;
            envelope.operation = None;
            call::read_json_rpc(body, extra_methods, envelope)
        }
        (Some(operation), Some(body)) => call::check_rest_body(body).map(|()| (operation, Some(body))),
        (Some(operation), None) if !operation.sends_message() => Ok((operation, None)),
        (_, None) => Err(Refusal::invalid_call(-32700, "The body is empty. Send the call as JSON.")),
    }
}

/// Reads what a call says. Each method gives a replacement, if one is needed.
pub trait TextReader {
    /// An id is shown too, since an agent may put it before its model.
    fn text(&mut self, text: &str, place: Place<'_>) -> Option<String>;

    /// The text parts of one message, which an agent takes as one text.
    fn parts(&mut self, texts: &[Cow<'_, str>]) -> Option<Vec<String>>;
}

/// A call's body, which shows its texts and hides its JSON.
pub struct Body {
    bytes: Bytes,
    /// `None` if the body is empty, or is only left to be sent.
    index: Option<Index>,
}

impl Body {
    pub fn document(&self) -> Option<Document<'_>> {
        Some(self.index.as_ref()?.of(&self.bytes))
    }

    /// Shows `reader` every text. Gives the body with its replacements, if it made any.
    pub fn read_texts(&self, reader: &mut impl TextReader) -> Option<Self> {
        let document = self.document()?;
        // Frameworks read members beside `params` too.
        let edits = content::walk(document.root(), &mut Texts(reader));
        document.edited(edits).map(Self::from)
    }

    /// The body without the text parts that are unwanted, and how many those are. Every other byte stays.
    pub fn without_parts(&self, mut is_unwanted: impl FnMut(&str) -> bool) -> Option<(Self, usize)> {
        let document = self.document()?;
        let mut edits = Edits::default();
        let count = content::remove_parts(document.root(), &mut is_unwanted, &mut edits);
        let bytes = Bytes::from(document.edited(edits)?);
        // The depth was checked when the body was first read.
        let index = Document::parse(&bytes, usize::MAX).ok()?.into_index();
        Some((Self { bytes, index: Some(index) }, count))
    }

    pub fn forget_structure(&mut self) {
        self.index = None;
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn into_bytes(self) -> Bytes {
        self.bytes
    }
}

/// A body that the guard has edited.
impl From<String> for Body {
    fn from(json: String) -> Self {
        Self { bytes: json.into(), index: None }
    }
}

struct Texts<'r, R>(&'r mut R);

impl<R: TextReader> content::Reader for Texts<'_, R> {
    fn text(&mut self, text: &str, place: Place<'_>) -> Option<String> {
        self.0.text(text, place)
    }

    fn parts(&mut self, _: Value<'_>, texts: &[Cow<'_, str>]) -> Option<Vec<String>> {
        self.0.parts(texts)
    }
}
