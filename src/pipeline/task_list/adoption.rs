//! Looks in one context for the tasks of sends that the caller has hung up on.

use std::pin::pin;

use super::pages::{self, Pages};
use crate::a2a::reply;
use crate::check::Caller;
use crate::observe::Interruption;
use crate::pipeline::exchange::Exchange;
use crate::pipeline::ownership::{AbandonedSends, owners_of};
use crate::pipeline::request::Admitted;
use crate::rewrite::listing::Scope;

/// More messages than a task that is still on its first send has.
const WHOLE_HISTORY: usize = 10_000;

/// It lists them anew, since the caller's own filters may cut their histories short.
pub async fn adopt_in(
    context: &str,
    admitted: &Admitted,
    caller: &Caller,
    exchange: &mut Exchange<'_>,
) -> Result<(), Interruption> {
    let store = &*exchange.guard.store;
    let sends = AbandonedSends::of(caller.owner(), &exchange.policy.config);
    // Some agents list a history only when asked, and others refuse to be asked for a long one.
    for history_length in [Some(WHOLE_HISTORY), None] {
        let mut pages = Pages::new(admitted, Scope::Context { id: context, history_length }, None);
        loop {
            let page = pages.fetch(exchange).await?;
            let read = async {
                let Some(document) = pages::parse(&page)? else { return Ok(None) };
                let result = reply::result(document.root());
                let tasks = pages::tasks_in(result);
                let owners = owners_of(tasks.iter().map(|(id, _)| &**id), caller, store).await?;
                for ((id, task), _) in tasks.iter().zip(owners).filter(|(_, owner)| owner.is_none()) {
                    sends.adopt(id, *task, store).await?;
                }
                Ok::<_, Interruption>(Some(pages.advance(result)?))
            };
            match exchange.permit(&page.body).await?.run(pin!(read)).await? {
                Some(true) => {}
                Some(false) => return Ok(()),
                None => break,
            }
        }
    }
    Ok(())
}
