//! Reads the agent's task list, and keeps the caller's tasks.
//!
//! The first page takes the whole list, for the caller's count. Each later one goes on where its token says.

mod adoption;
mod pages;

use std::collections::HashSet;
use std::pin::pin;

use pages::Pages;

use super::exchange::Exchange;
use super::ownership::{AbandonedSends, owners_of};
use super::reply::BufferedReply;
use super::request::Admitted;
use crate::a2a::json::{Edits, Value};
use crate::a2a::route::path_of;
use crate::a2a::{reply, task};
use crate::capacity::Part;
use crate::check::Caller;
use crate::check::ownership::may_reach;
use crate::observe::{AgentFault, Interruption};
use crate::rewrite::listing::{Cursor, CursorKey, Listing, Page, Scope};
use crate::store::{Key, Store};

const WHOLE_READINGS: usize = 3;
/// New tasks can push the caller's next one past the page that its cursor names.
const PAGES_TO_FIND_START: usize = 3;

/// One caller's request for one page.
struct Reader<'a> {
    admitted: &'a Admitted,
    listing: &'a Listing,
    caller: &'a Caller,
    /// The tasks of all readings so far, the caller's among them, and the contexts searched for abandoned sends.
    all_tasks: HashSet<Key>,
    own_tasks: HashSet<Key>,
    searched: HashSet<String>,
}

/// One pass over the agent's list.
struct Reading<'a> {
    pages: Pages<'a>,
    page: Page<'a>,
    is_resumed: bool,
    /// A task that changes meanwhile can show twice.
    own_tasks: HashSet<Key>,
    /// The least `totalSize` that the agent gave.
    promised: Option<usize>,
}

enum Step {
    Fetch,
    Adopt(String),
    /// The page is ready, in the agent's last reply.
    Done(String),
    /// The agent answered with an error.
    Error,
    Short,
}

pub async fn read(admitted: &Admitted, exchange: &mut Exchange<'_>) -> Result<BufferedReply, Interruption> {
    let (listing, caller) = admitted.listing().zip(admitted.call().caller.as_ref()).ok_or(AgentFault::Unreadable)?;
    let (all_tasks, own_tasks, searched) = Default::default();
    let mut reader = Reader { admitted, listing, caller, all_tasks, own_tasks, searched };
    let key = if listing.has_cursor() { reader.cursor_key(&*exchange.guard.store).await } else { None };
    // A cursor that leads nowhere only costs a whole reading.
    let cursor = key.and_then(|key| listing.cursor(&key));
    for cursor in cursor.map(Some).into_iter().chain([const { None }; WHOLE_READINGS]) {
        if let Some(reply) = reader.read_from(cursor, exchange).await? {
            return Ok(reply);
        }
    }
    Err(AgentFault::ShortList.into())
}

impl<'a> Reader<'a> {
    /// The secret is in the store, so that a token works after a restart and across a fleet.
    async fn cursor_key(&self, store: &dyn Store) -> Option<CursorKey> {
        let owner = self.caller.owner();
        let name = Key::list_secret(owner);
        let secret = match store.lookup(&[name]).await.ok()?.pop()? {
            Some(secret) => secret,
            None => {
                let mut random = [0; 32];
                aws_lc_rs::rand::fill(&mut random).ok()?;
                store.claim(&[(name, format!("{owner}\n{}", hex::encode(random)).into())]).await.ok()?.pop()?
            }
        };
        CursorKey::new(&secret, &format!("{} {}", path_of(&self.admitted.call().head.target), self.listing.filters()))
    }

    /// `None` if this reading is not whole.
    async fn read_from(
        &mut self,
        cursor: Option<Cursor>,
        exchange: &mut Exchange<'_>,
    ) -> Result<Option<BufferedReply>, Interruption> {
        let mut reading = Reading {
            page: self.listing.page(cursor.as_ref()),
            is_resumed: cursor.is_some(),
            pages: Pages::new(self.admitted, Scope::AsAsked, cursor.and_then(|cursor| cursor.agent_token)),
            own_tasks: HashSet::new(),
            promised: None,
        };
        loop {
            let mut reply = reading.pages.fetch(exchange).await?;
            let permit = exchange.permit(&reply.body).await?;
            let step = permit.run(pin!(self.take(&reply, &mut reading, exchange))).await?;
            match step {
                Step::Fetch => {}
                Step::Adopt(context) => {
                    drop(reply);
                    Box::pin(adoption::adopt_in(&context, self.admitted, self.caller, exchange)).await?;
                }
                Step::Done(body) => {
                    reply.replace_body(body);
                    exchange.memory.release(Part::List);
                    exchange.memory.keep(Part::Reply, reply.body.len())?;
                    return Ok(Some(reply));
                }
                Step::Error if reading.pages.agent_token.is_none() => return Ok(Some(reply)),
                // A later page's error could repeat the agent's token.
                Step::Error if !reading.is_resumed => return Err(AgentFault::Unreadable.into()),
                Step::Error | Step::Short => return Ok(None),
            }
        }
    }

    async fn take(
        &mut self,
        reply: &BufferedReply,
        reading: &mut Reading<'a>,
        exchange: &Exchange<'_>,
    ) -> Result<Step, Interruption> {
        let (store, config) = (&*exchange.guard.store, &exchange.policy.config);
        let Some(document) = pages::parse(reply)? else { return Ok(Step::Error) };
        let result = reply::result(document.root());
        let tasks = pages::tasks_in(result);
        let owners = owners_of(tasks.iter().map(|(id, _)| &**id), self.caller, store).await?;

        let unowned = tasks.iter().zip(&owners).filter(|(_, owner)| owner.is_none());
        let contexts: Vec<_> = unowned.filter_map(|((_, task), _)| task.text_field("contextId")).collect();
        let unsearched = contexts.iter().map(|id| &**id).filter(|id| !self.searched.contains(*id)).collect();
        if let Some(context) = AbandonedSends::of(self.caller.owner(), config).among(unsearched, store).await?.pop() {
            self.searched.insert(context.to_owned());
            return Ok(Step::Adopt(context.to_owned()));
        }

        let own = tasks.iter().zip(&owners).filter(|(_, owner)| may_reach(self.caller, owner.as_ref(), config));
        let own: Vec<(&str, Value<'_>, Key)> = own.map(|((id, task), _)| (&**id, *task, Key::task_owner(id))).collect();
        let new = own.iter().filter(|(.., key)| !reading.own_tasks.contains(key));
        if reading.page.lacks_any(new.map(|(id, task, _)| (*id, *task))) {
            reading.pages.narrow()?;
            return Ok(Step::Fetch);
        }
        for (id, task, key) in own {
            if reading.own_tasks.insert(key) {
                reading.page.offer(id, task, reading.pages.agent_token.as_deref());
            }
        }
        if !reading.is_resumed {
            self.all_tasks.extend(tasks.iter().map(|(id, _)| Key::task_owner(id)));
            reading.promised = reading.promised.into_iter().chain(task::total_size(result)).min();
        }
        self.charge(reading, exchange)?;

        let is_at_end = !reading.pages.advance(result)?;
        match self.is_whole(reading, is_at_end) {
            None => Ok(Step::Fetch),
            Some(false) => Ok(Step::Short),
            Some(true) => {
                let page = std::mem::replace(&mut reading.page, self.listing.page(None));
                let key = if page.has_next() { self.cursor_key(store).await } else { None };
                let mut edits = Edits::default();
                edits.replace(result, page.into_result(key.as_ref()));
                Ok(Step::Done(document.edited(edits).unwrap_or_default()))
            }
        }
    }

    fn charge(&self, reading: &Reading<'_>, exchange: &Exchange<'_>) -> Result<(), Interruption> {
        if reading.page.bytes() > exchange.policy.limits().reply_bytes.get() as usize {
            return Err(AgentFault::TooLarge.into());
        }
        let keys = self.all_tasks.capacity() + self.own_tasks.capacity() + reading.own_tasks.capacity();
        exchange.memory.release(Part::Work);
        Ok(exchange.memory.keep(Part::List, reading.page.bytes() + keys * size_of::<Key>())?)
    }

    /// `None` while more pages are needed to tell.
    fn is_whole(&mut self, reading: &Reading<'_>, is_at_end: bool) -> Option<bool> {
        if reading.is_resumed {
            let is_lost = !reading.page.has_found_start() && reading.pages.fetched >= PAGES_TO_FIND_START;
            let is_settled = reading.page.is_settled(is_at_end);
            return (is_settled || is_lost || is_at_end).then_some(is_settled);
        }
        if !is_at_end {
            return None;
        }
        // A task that changes jumps to the front, past the reading. The next one finds it there, so readings add
        // up, and another peer's busy tasks cannot spoil them all.
        self.own_tasks.extend(&reading.own_tasks);
        let has_all_own = reading.own_tasks.len() == self.own_tasks.len();
        Some(has_all_own && reading.promised.is_none_or(|promised| self.all_tasks.len() >= promised))
    }
}
