//! Reads the agent's task list page by page, and keeps the caller's tasks.

use std::collections::HashSet;

use super::exchange::Exchange;
use super::reply::{BufferedReply, read_whole, send};
use super::request::Admitted;
use crate::a2a::json::{Edits, Value};
use crate::a2a::reply;
use crate::check::ownership::may_reach;
use crate::observe::{AgentFault, Interruption};
use crate::rewrite::listing::LARGEST_PAGE;
use crate::store::Key;

/// A million tasks, in full pages.
const MAX_PAGES: usize = 10_000;

pub async fn read(admitted: &Admitted, exchange: &mut Exchange<'_>) -> Result<BufferedReply, Interruption> {
    let (call, listing) = (admitted.call(), admitted.listing().ok_or(AgentFault::Unreadable)?);
    let (config, limits) = (&exchange.policy.config, exchange.policy.limits());
    let (mut page, mut charge) = (listing.page(), exchange.guard.budget.charge(limits));
    let mut agent_token: Option<String> = None;
    // A task that changes during the scan can show twice.
    let mut seen = HashSet::new();
    let mut size = LARGEST_PAGE;
    for _ in 0..MAX_PAGES {
        let request = admitted.list_page(agent_token.as_deref(), size).ok_or(AgentFault::Unreadable)?;
        let reply = send(request, exchange).await?;
        let mut whole = match read_whole(reply, call, exchange).await {
            // Another peer's large tasks must not cost this one its list.
            Err(Interruption::AgentFailed(AgentFault::TooLarge)) if size > 1 => {
                size = size.div_ceil(4);
                continue;
            }
            whole => whole?,
        };
        if whole.body.len() < limits.reply_bytes.get() as usize / 4 {
            size = LARGEST_PAGE.min(size * 2);
        }
        let document = reply::parse(&whole.body).map_err(|_| AgentFault::Unreadable)?;
        let is_error = !whole.status.is_success()
            || document.as_ref().is_some_and(|document| document.root().field("error").is_some());
        // A later page's error could repeat the agent's token.
        if is_error && agent_token.is_none() {
            return Ok(whole);
        }
        let document = document.filter(|_| !is_error).ok_or(AgentFault::Unreadable)?;
        let result = reply::result(document.root());

        let tasks = result.field("tasks").unwrap_or(result).items();
        let tasks: Vec<(_, Value<'_>)> = tasks.filter_map(|task| Some((task.text_field("id")?, task))).collect();
        let keys: Vec<Key> = tasks.iter().map(|(id, _)| Key::task_owner(id)).collect();
        let owners = exchange.guard.store.lookup(&keys).await?;
        for (((id, task), key), owner) in tasks.iter().zip(keys).zip(owners) {
            if call.caller.as_ref().is_some_and(|caller| may_reach(caller, owner.as_ref(), config)) && seen.insert(key)
            {
                page.offer(id, *task);
            }
        }
        if page.bytes() > limits.reply_bytes.get() as usize {
            return Err(AgentFault::TooLarge.into());
        }
        charge.set(page.bytes() + seen.len() * size_of::<Key>())?;

        match result.text_field("nextPageToken").filter(|token| !token.is_empty()) {
            Some(token) if agent_token.as_deref() == Some(&token) => return Err(AgentFault::Unreadable.into()),
            Some(token) => agent_token = Some(token.into_owned()),
            None => {
                let mut edits = Edits::default();
                edits.replace(result, page.result());
                let body = document.edited(edits).unwrap_or_default();
                whole.replace_body(body);
                return Ok(BufferedReply { charge, ..whole });
            }
        }
    }
    Err(AgentFault::TooLarge.into())
}
