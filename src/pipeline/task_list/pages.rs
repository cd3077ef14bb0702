//! The agent's pages of one list, one after another.

use std::borrow::Cow;

use crate::a2a::json::{Document, Value};
use crate::a2a::trim::Trimmer;
use crate::a2a::{reply, task};
use crate::observe::{AgentFault, Interruption};
use crate::pipeline::exchange::Exchange;
use crate::pipeline::reply::{BufferedReply, Gather, read_into, send};
use crate::pipeline::request::Admitted;
use crate::rewrite::listing::{LARGEST_PAGE, PageRequest, Scope};

/// A million tasks, in full pages.
const MAX_PAGES: usize = 10_000;
/// A page of several tasks is kept up to this size. Most of it may be other peers', and the caller's share pays.
const SHARED_PAGE_BYTES: usize = 8 << 20;
/// What is read of one page, kept or not.
const MAX_PAGE_BYTES: usize = 4 << 30;

struct PageBody {
    trimmer: Trimmer,
    read: usize,
}

impl Gather for PageBody {
    fn push(&mut self, chunk: &[u8]) -> Result<(), AgentFault> {
        self.read += chunk.len();
        if self.read <= MAX_PAGE_BYTES && self.trimmer.push(chunk).is_ok() { Ok(()) } else { Err(AgentFault::TooLarge) }
    }

    fn bytes_with(&self, more: usize) -> usize {
        self.trimmer.bytes_with(more)
    }

    fn into_body(self) -> Vec<u8> {
        self.trimmer.into_bytes()
    }
}

pub struct Pages<'a> {
    admitted: &'a Admitted,
    scope: Scope<'a>,
    /// Asks for the current page.
    pub agent_token: Option<String>,
    size: usize,
    pub fetched: usize,
}

impl<'a> Pages<'a> {
    pub fn new(admitted: &'a Admitted, scope: Scope<'a>, agent_token: Option<String>) -> Self {
        Self { admitted, scope, agent_token, size: LARGEST_PAGE, fetched: 0 }
    }

    pub async fn fetch(&mut self, exchange: &mut Exchange<'_>) -> Result<BufferedReply, Interruption> {
        self.fetched += 1;
        if self.fetched > MAX_PAGES {
            return Err(AgentFault::TooLarge.into());
        }
        let limits = exchange.policy.limits();
        let mut max_bytes = limits.reply_bytes.get() as usize;
        if self.size > 1 {
            max_bytes = max_bytes.min(SHARED_PAGE_BYTES).min(limits.buffered_bytes.get() as usize / 8);
        }
        let page =
            PageRequest { scope: self.scope, agent_token: self.agent_token.as_deref(), size: self.size, max_bytes };
        let response = send(self.admitted.list_page(page).ok_or(AgentFault::Unreadable)?, exchange).await?;
        let body = PageBody { trimmer: Trimmer::new(max_bytes), read: 0 };
        read_into(body, response, self.admitted.call(), exchange).await
    }

    /// Asks for the same place again with fewer tasks, so that more of each fits.
    pub fn narrow(&mut self) -> Result<(), AgentFault> {
        if self.size == 1 {
            return Err(AgentFault::TooLarge);
        }
        self.size /= 4;
        self.size = self.size.max(1);
        Ok(())
    }

    /// Moves past `page`. False if it was the last.
    pub fn advance(&mut self, page: Value<'_>) -> Result<bool, AgentFault> {
        let Some(token) = page.text_field("nextPageToken").filter(|token| !token.is_empty()) else { return Ok(false) };
        if self.agent_token.as_deref() == Some(&token) {
            return Err(AgentFault::Unreadable);
        }
        self.agent_token = Some(token.into_owned());
        self.size = LARGEST_PAGE.min(self.size * 2);
        Ok(true)
    }
}

/// `None` if the agent answered with an error.
pub fn parse(page: &BufferedReply) -> Result<Option<Document<'_>>, AgentFault> {
    let document = reply::parse(&page.body).map_err(|_| AgentFault::Unreadable)?;
    if !page.status.is_success() {
        return Ok(None);
    }
    let document = document.ok_or(AgentFault::Unreadable)?;
    Ok(document.root().field("error").is_none().then_some(document))
}

pub fn tasks_in(page: Value<'_>) -> Vec<(Cow<'_, str>, Value<'_>)> {
    task::listed(page).filter_map(|task| Some((task.text_field("id")?, task))).collect()
}
