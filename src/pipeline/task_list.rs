//! Reads the agent's task list page by page, and keeps the caller's tasks.

use std::borrow::Cow;
use std::collections::HashSet;

use super::exchange::Exchange;
use super::ownership::{AbandonedSends, owners_of};
use super::reply::{BufferedReply, read_whole, send};
use super::request::Admitted;
use crate::a2a::json::{Document, Edits, Value};
use crate::a2a::{reply, task};
use crate::check::Caller;
use crate::check::ownership::may_reach;
use crate::observe::{AgentFault, Interruption};
use crate::rewrite::listing::{LARGEST_PAGE, PageRequest, Scope};
use crate::store::Key;

/// A million tasks, in full pages.
const MAX_PAGES: usize = 10_000;
/// More messages than a task that is still on its first send has.
const WHOLE_HISTORY: usize = 10_000;

/// The agent's pages, one after another.
struct Pages<'a> {
    admitted: &'a Admitted,
    scope: Scope<'a>,
    agent_token: Option<String>,
    size: usize,
    count: usize,
}

impl<'a> Pages<'a> {
    fn new(admitted: &'a Admitted, scope: Scope<'a>) -> Self {
        Self { admitted, scope, agent_token: None, size: LARGEST_PAGE, count: 0 }
    }

    async fn fetch(&mut self, exchange: &mut Exchange<'_>) -> Result<BufferedReply, Interruption> {
        while self.count < MAX_PAGES {
            self.count += 1;
            let page = PageRequest { scope: self.scope, agent_token: self.agent_token.as_deref(), size: self.size };
            let response = send(self.admitted.list_page(page).ok_or(AgentFault::Unreadable)?, exchange).await?;
            match read_whole(response, self.admitted.call(), exchange).await {
                // Another peer's large tasks must not cost this one its list.
                Err(Interruption::AgentFailed(AgentFault::TooLarge)) if self.size > 1 => {
                    self.size = self.size.div_ceil(4)
                }
                Ok(whole) if whole.body.len() < exchange.policy.limits().reply_bytes.get() as usize / 4 => {
                    self.size = LARGEST_PAGE.min(self.size * 2);
                    return Ok(whole);
                }
                whole => return whole,
            }
        }
        Err(AgentFault::TooLarge.into())
    }

    /// Moves past `page`. False if it was the last.
    fn advance(&mut self, page: Value<'_>) -> Result<bool, AgentFault> {
        let Some(token) = page.text_field("nextPageToken").filter(|token| !token.is_empty()) else { return Ok(false) };
        if self.agent_token.as_deref() == Some(&token) {
            return Err(AgentFault::Unreadable);
        }
        self.agent_token = Some(token.into_owned());
        Ok(true)
    }
}

/// `None` if the agent answered with an error.
fn parse_page(whole: &BufferedReply) -> Result<Option<Document<'_>>, AgentFault> {
    let document = reply::parse(&whole.body).map_err(|_| AgentFault::Unreadable)?;
    if !whole.status.is_success() {
        return Ok(None);
    }
    let document = document.ok_or(AgentFault::Unreadable)?;
    Ok(document.root().field("error").is_none().then_some(document))
}

fn tasks_in(page: Value<'_>) -> Vec<(Cow<'_, str>, Value<'_>)> {
    task::listed(page).filter_map(|task| Some((task.text_field("id")?, task))).collect()
}

pub async fn read(admitted: &Admitted, exchange: &mut Exchange<'_>) -> Result<BufferedReply, Interruption> {
    let (listing, caller) = admitted.listing().zip(admitted.call().caller.as_ref()).ok_or(AgentFault::Unreadable)?;
    let (store, config, limits) = (&*exchange.guard.store, &exchange.policy.config, exchange.policy.limits());
    let (mut page, mut charge) = (listing.page(), exchange.guard.budget.charge(limits));
    let mut pages = Pages::new(admitted, Scope::AsAsked);
    // A task that changes during the scan can show twice.
    let mut seen = HashSet::new();
    let mut searched_contexts = HashSet::new();
    loop {
        let mut whole = pages.fetch(exchange).await?;
        let Some(document) = parse_page(&whole)? else {
            // A later page's error could repeat the agent's token.
            return if pages.agent_token.is_none() { Ok(whole) } else { Err(AgentFault::Unreadable.into()) };
        };
        let result = reply::result(document.root());
        let tasks = tasks_in(result);
        let ids = || tasks.iter().map(|(id, _)| &**id);
        let mut owners = owners_of(ids(), caller, store).await?;

        let unowned = tasks.iter().zip(&owners).filter(|(_, owner)| owner.is_none());
        let contexts: Vec<_> = unowned.filter_map(|((_, task), _)| task.text_field("contextId")).collect();
        let sends = AbandonedSends::of(caller.owner(), config);
        for context in sends.among(contexts.iter().map(|id| &**id).collect(), store).await? {
            if searched_contexts.insert(context.to_owned()) {
                Box::pin(adopt_in(context, admitted, caller, exchange)).await?;
                owners = owners_of(ids(), caller, store).await?;
            }
        }

        for ((id, task), owner) in tasks.iter().zip(owners) {
            if may_reach(caller, owner.as_ref(), config) && seen.insert(Key::task_owner(id)) {
                page.offer(id, *task);
            }
        }
        if page.bytes() > limits.reply_bytes.get() as usize {
            return Err(AgentFault::TooLarge.into());
        }
        charge.set(page.bytes() + seen.len() * size_of::<Key>())?;
        if !pages.advance(result)? {
            let mut edits = Edits::default();
            edits.replace(result, page.result());
            let body = document.edited(edits).unwrap_or_default();
            whole.replace_body(body);
            return Ok(BufferedReply { charge, ..whole });
        }
    }
}

/// Looks in one context for the tasks of sends that the caller has hung up on. It lists them anew, since
/// the caller's own filters may cut their histories short.
async fn adopt_in(
    context: &str,
    admitted: &Admitted,
    caller: &Caller,
    exchange: &mut Exchange<'_>,
) -> Result<(), Interruption> {
    let store = &*exchange.guard.store;
    let sends = AbandonedSends::of(caller.owner(), &exchange.policy.config);
    // Some agents list a history only when asked, and others refuse to be asked for a long one.
    for history_length in [Some(WHOLE_HISTORY), None] {
        let mut pages = Pages::new(admitted, Scope::Context { id: context, history_length });
        loop {
            let whole = pages.fetch(exchange).await?;
            let Some(document) = parse_page(&whole)? else { break };
            let result = reply::result(document.root());
            let tasks = tasks_in(result);
            let owners = owners_of(tasks.iter().map(|(id, _)| &**id), caller, store).await?;
            for ((id, task), _) in tasks.iter().zip(owners).filter(|(_, owner)| owner.is_none()) {
                sends.adopt(id, *task, store).await?;
            }
            if !pages.advance(result)? {
                return Ok(());
            }
        }
    }
    Ok(())
}
