//! A task list with one caller's tasks only.
//!
//! The agent's counts and page tokens tell of other tasks, so the guard reads all the agent's pages
//! and cuts pages of its own. Its token holds nothing but one of the caller's ids and that task's place.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use url::form_urlencoded::Serializer;

use crate::a2a::json::{self, Members, Value, quote, spells};
use crate::a2a::request::Body;
use crate::a2a::route::{path_of, query_of};
use crate::a2a::{Binding, Dialect};
use crate::refusal::Refusal;

const DEFAULT_PAGE: usize = 50;
pub const LARGEST_PAGE: usize = 100;

fn is_paging(key: &str) -> bool {
    spells(key, "pageSize") || spells(key, "pageToken")
}

struct Position {
    task: String,
    offset: usize,
}

impl Position {
    fn read(token: &str) -> Option<Self> {
        let text = String::from_utf8(URL_SAFE_NO_PAD.decode(token).ok()?).ok()?;
        let (offset, task) = text.strip_prefix("1:")?.split_once(':')?;
        Some(Self { task: task.to_owned(), offset: offset.parse().ok()? })
    }

    fn token(&self) -> String {
        URL_SAFE_NO_PAD.encode(format!("1:{}:{}", self.offset, self.task))
    }
}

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
}

/// The caller's request.
enum Filters {
    Query(Vec<(String, String)>),
    JsonRpc { call: Members, params: Members },
}

pub struct Listing {
    filters: Filters,
    size: usize,
    start: Option<Position>,
}

impl Listing {
    pub fn of(target: &str, body: &Body, dialect: Dialect) -> Result<Self, Refusal> {
        let document = body.document().filter(|_| dialect.binding == Binding::JsonRpc);
        Self::read(document.as_ref().map(|document| document.root()), &query_of(target))
    }

    /// `call` is the JSON-RPC request, if it is one.
    fn read(call: Option<Value<'_>>, query: &[(Cow<'_, str>, Cow<'_, str>)]) -> Result<Self, Refusal> {
        let params = call.and_then(|call| call.field("params"));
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
        let filters = match call {
            Some(_) => Filters::JsonRpc { call: Members::of(call), params: Members::of(params) },
            None => Filters::Query(query.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()),
        };
        Ok(Self { filters, size, start: start.transpose()? })
    }

    /// The target and body that ask the agent for one of its pages.
    pub fn request(&self, target: &str, page: PageRequest<'_>) -> (String, String) {
        let is_dropped = |key: &str| match page.scope {
            Scope::AsAsked => is_paging(key),
            Scope::Context { .. } => !spells(key, "tenant") && !key.eq_ignore_ascii_case("A2A-Version"),
        };
        let (context, history_length) = match page.scope {
            Scope::AsAsked => (None, None),
            Scope::Context { id, history_length } => (Some(id), history_length),
        };
        let numbers = [("pageSize", Some(page.size)), ("historyLength", history_length)];
        let numbers = numbers.into_iter().filter_map(|(key, number)| Some((key, number?.to_string())));
        let texts = [("pageToken", page.agent_token), ("contextId", context)];
        let texts = texts.into_iter().filter_map(|(key, text)| Some((key, text?)));
        match &self.filters {
            Filters::Query(pairs) => {
                let mut query = Serializer::new(String::new());
                query.extend_pairs(pairs.iter().filter(|(key, _)| !is_dropped(key)));
                query.extend_pairs(numbers).extend_pairs(texts);
                (format!("{}?{}", path_of(target), query.finish()), String::new())
            }
            Filters::JsonRpc { call, params } => {
                let (mut call, mut params) = (call.clone(), params.clone());
                params.remove_if(is_dropped);
                numbers
                    .chain(texts.map(|(key, text)| (key, quote(text))))
                    .for_each(|(key, json)| params.set(key, json));
                call.set("params", params.to_json());
                (target.to_owned(), call.to_json())
            }
        }
    }

    pub fn page(&self) -> Page<'_> {
        Page { listing: self, tasks: Vec::new(), next: None, total: 0, found_start: false }
    }
}

/// The page that was asked for, filled from the caller's tasks in the agent's order.
pub struct Page<'l> {
    listing: &'l Listing,
    tasks: Vec<String>,
    next: Option<Position>,
    total: usize,
    found_start: bool,
}

impl Page<'_> {
    pub fn offer(&mut self, id: &str, task: Value<'_>) {
        let start = self.listing.start.as_ref();
        // The id finds the place although tasks have come or gone. The offset serves if that task is gone.
        if !self.found_start && start.is_some_and(|start| start.task == id) {
            (self.tasks, self.next, self.found_start) = (Vec::new(), None, true);
        }
        if self.found_start || start.is_none_or(|start| self.total >= start.offset) {
            if self.tasks.len() < self.listing.size {
                self.tasks.push(task.raw().to_owned());
            } else {
                self.next.get_or_insert_with(|| Position { task: id.to_owned(), offset: self.total });
            }
        }
        self.total += 1;
    }

    pub fn bytes(&self) -> usize {
        self.tasks.iter().map(String::len).sum()
    }

    /// Only the known fields: one that the agent adds could count other tasks.
    pub fn result(&self) -> String {
        let token = quote(&self.next.as_ref().map(Position::token).unwrap_or_default());
        // Java's client insists that `pageSize` is the number of tasks.
        let (tasks, size, total) = (json::array(&self.tasks), self.tasks.len(), self.total);
        format!(r#"{{"tasks":{tasks},"nextPageToken":{token},"pageSize":{size},"totalSize":{total}}}"#)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::a2a::json::Document;

    fn page(ids: &str, token: &str) -> (String, String) {
        let listing =
            Listing::read(None, &[("page_size".into(), "2".into()), ("pageToken".into(), token.into())]).unwrap();
        let mut page = listing.page();
        for id in ids.split(' ') {
            page.offer(id, Document::parse(quote(id).as_bytes(), 1).unwrap().root());
        }
        let result: serde_json::Value = serde_json::from_str(&page.result()).unwrap();
        (result["tasks"].to_string(), result["nextPageToken"].as_str().unwrap().to_owned())
    }

    #[test]
    fn paging_keeps_its_place_while_the_list_changes() {
        let (first, token) = page("a b c d", "");
        assert_eq!(first, r#"["a","b"]"#);
        assert_eq!(page("a b c d", &token), (r#"["c","d"]"#.into(), String::new()));
        assert_eq!(page("x y z a b c d", &token).0, r#"["c","d"]"#);
        assert_eq!(page("b c d", &token).0, r#"["c","d"]"#);
        assert_eq!(page("a b d", &token).0, r#"["d"]"#);
    }
}
