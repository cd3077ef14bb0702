//! A task list with one caller's tasks only.
//!
//! The agent's counts and page tokens tell of other tasks, so the guard reads the agent's pages and cuts its own.

mod page;
mod token;

pub use page::Page;
use token::Position;
pub use token::{Cursor, CursorKey};
use url::form_urlencoded::Serializer;

use crate::a2a::json::{Value, quote, spells};
use crate::a2a::request::Body;
use crate::a2a::route::{path_of, query_of};
use crate::a2a::{Binding, Dialect};
use crate::refusal::Refusal;

const DEFAULT_PAGE: usize = 50;
pub const LARGEST_PAGE: usize = 100;

#[derive(Clone, Copy)]
pub enum Scope<'c> {
    /// With the caller's own filters.
    AsAsked,
    /// All the tasks of one context.
    Context { id: &'c str, history_length: Option<usize> },
}

#[derive(Clone, Copy)]
pub struct PageRequest<'p> {
    pub scope: Scope<'p>,
    pub agent_token: Option<&'p str>,
    pub size: usize,
    /// What may be kept of the reply.
    pub max_bytes: usize,
}

/// The caller's request, as text that each of the guard's own requests begins with.
pub struct Listing {
    binding: Binding,
    /// JSON-RPC's members beside `params`.
    envelope: String,
    /// All parameters but those for paging.
    filters: String,
    /// Only those that say which agent is meant.
    addressing: String,
    size: usize,
    start: Option<Position>,
}

fn is_filter(key: &str) -> bool {
    !spells(key, "pageSize") && !spells(key, "pageToken")
}

fn is_addressing(key: &str) -> bool {
    spells(key, "tenant") || key.eq_ignore_ascii_case("A2A-Version")
}

/// The members that are `kept`, each with a comma after it.
fn members(object: Option<Value<'_>>, kept: fn(&str) -> bool) -> String {
    let entries =
        object.into_iter().flat_map(Value::entries).filter(|(key, _)| key.as_str().is_some_and(|key| kept(&key)));
    entries.flat_map(|(key, value)| [key.raw(), ":", value.raw(), ","]).collect()
}

impl Listing {
    pub fn of(target: &str, body: &Body, dialect: Dialect) -> Result<Self, Refusal> {
        let (binding, document, query) = (dialect.binding, body.document(), query_of(target));
        let call = document.as_ref().map(|document| document.root()).filter(|_| binding != Binding::Rest);
        let params = if binding == Binding::Grpc { call } else { call.and_then(|call| call.field("params")) };
        let given = |name| match call {
            Some(_) => params?.field(name).map(|value| value.as_str().unwrap_or(value.raw().into())),
            None => query.iter().find(|(key, _)| spells(key, name)).map(|(_, value)| value.clone()),
        };
        let size = given("pageSize").map_or(Some(DEFAULT_PAGE), |size| {
            let size = size.strip_suffix(".0").unwrap_or(&size).parse().ok();
            size.filter(|size| (1..=LARGEST_PAGE).contains(size))
        });
        let size = size.ok_or_else(|| Refusal::invalid_params("\"pageSize\" must be from 1 to 100."))?;
        let start = given("pageToken").filter(|token| !token.is_empty()).map(|token| {
            Position::read(&token).ok_or_else(|| Refusal::invalid_params("\"pageToken\" is not from an earlier page."))
        });
        let parameters = |kept: fn(&str) -> bool| match call {
            Some(_) => members(params, kept),
            None => Serializer::new(String::new()).extend_pairs(query.iter().filter(|(key, _)| kept(key))).finish(),
        };
        Ok(Self {
            binding,
            envelope: members(call.filter(|_| binding == Binding::JsonRpc), |key| key != "params"),
            filters: parameters(is_filter),
            addressing: parameters(is_addressing),
            size,
            start: start.transpose()?,
        })
    }

    pub fn bytes(&self) -> usize {
        let start = self.start.as_ref().map_or(0, |start| start.task.len() + start.sealed.len());
        self.envelope.len() + self.filters.len() + self.addressing.len() + start
    }

    pub fn filters(&self) -> &str {
        &self.filters
    }

    /// The target and body that ask the agent for one of its pages.
    pub fn request(&self, target: &str, page: PageRequest<'_>) -> (String, String) {
        let (given, context, history_length) = match page.scope {
            Scope::AsAsked => (&self.filters, None, None),
            Scope::Context { id, history_length } => (&self.addressing, Some(id), history_length),
        };
        let numbers = [("pageSize", Some(page.size)), ("historyLength", history_length)];
        let numbers = numbers.into_iter().filter_map(|(key, number)| Some((key, number?.to_string())));
        let texts = [("pageToken", page.agent_token), ("contextId", context)];
        let texts = texts.into_iter().filter_map(|(key, text)| Some((key, text?)));
        if self.binding == Binding::Rest {
            let query = Serializer::for_suffix(given.clone(), 0).extend_pairs(numbers).extend_pairs(texts).finish();
            return (format!("{}?{query}", path_of(target)), String::new());
        }
        let own = numbers.chain(texts.map(|(key, text)| (key, quote(text))));
        let own: Vec<String> = own.map(|(key, json)| format!(r#""{key}":{json}"#)).collect();
        let params = format!("{{{given}{}}}", own.join(","));
        let body =
            if self.binding == Binding::Grpc { params } else { format!(r#"{{{}"params":{params}}}"#, self.envelope) };
        (target.to_owned(), body)
    }

    pub fn has_cursor(&self) -> bool {
        self.start.as_ref().is_some_and(|start| !start.sealed.is_empty())
    }

    pub fn cursor(&self, key: &CursorKey) -> Option<Cursor> {
        key.open(&self.start.as_ref()?.sealed)
    }

    /// With a cursor, the agent's list is read from there. Without one, it is read whole.
    pub fn page(&self, cursor: Option<&Cursor>) -> Page<'_> {
        Page::new(self.size, self.start.as_ref(), cursor.map(|cursor| cursor.total))
    }
}
