//! A caller that hangs up on a blocking send has not learned its task's id, and neither has the guard.
//! Until the agent answers, the task is known in a list by its context and its first message.

use std::sync::Arc;

use jiff::Timestamp;

use super::names::Name;
use crate::a2a::json::{Value, quote};
use crate::a2a::{Operation, task};
use crate::config::Config;
use crate::pipeline::request::Call;
use crate::store::{Key, Store, Unavailable};

/// A blocking send that the agent has not answered yet.
pub struct OpenSend {
    call: Arc<Call>,
    sent: Timestamp,
}

impl OpenSend {
    /// `None` for any other call, and where owners are not kept.
    pub fn of(call: &Arc<Call>, config: &Config) -> Option<Self> {
        (call.operation == Operation::SendMessage && config.checks_ownership())
            .then(|| Self { call: call.clone(), sent: Timestamp::now() })
    }

    /// It goes into the store, since the caller's next request may reach another guard of a fleet.
    pub async fn record(self, store: &dyn Store, config: &Config) -> Result<(), Unavailable> {
        let Call { references, caller: Some(caller), .. } = &*self.call else { return Ok(()) };
        let (Some(context), Some(message), None) = (&references.context, &references.message_id, &references.task)
        else {
            return Ok(());
        };
        let sends = AbandonedSends::of(caller.owner(), config);
        let [marker, _] = sends.keys(context, None);
        let [send, _] = sends.keys(context, Some(message));
        let time = format!("{}\n{}", caller.owner(), self.sent);
        store.claim(&[(marker, caller.owner().clone()), (send, time.into())]).await.map(drop)
    }
}

/// The sends that one owner has hung up on lately.
pub struct AbandonedSends<'o> {
    owner: &'o Arc<str>,
    /// Time, counted in the agent's timeouts. A send's records count in its own period and the next.
    period: i64,
}

impl<'o> AbandonedSends<'o> {
    pub fn of(owner: &'o Arc<str>, config: &Config) -> Self {
        Self { owner, period: Timestamp::now().as_second() / i64::from(config.settings.agent.timeout_seconds.get()) }
    }

    fn keys(&self, context: &str, message: Option<&str>) -> [Key; 2] {
        let name = format!(
            "{} {} {}",
            quote(self.owner),
            quote(&Name::standard(context)),
            message.map(quote).unwrap_or_default()
        );
        [self.period, self.period - 1].map(|period| Key::abandoned_send(&format!("{period} {name}")))
    }

    /// Those of `contexts` that have such a send.
    pub async fn among<'c>(&self, contexts: Vec<&'c str>, store: &dyn Store) -> Result<Vec<&'c str>, Unavailable> {
        if contexts.is_empty() {
            return Ok(contexts);
        }
        let keys: Vec<Key> = contexts.iter().flat_map(|context| self.keys(context, None)).collect();
        let markers = store.lookup(&keys).await?;
        let marked = contexts.into_iter().zip(markers.chunks(2)).filter(|(_, pair)| pair.iter().any(Option::is_some));
        Ok(marked.map(|(context, _)| context).collect())
    }

    /// Gives the owner a task that has none, if one of these sends began it. An older task in the same
    /// context has another first message, or has not changed since before the send.
    pub async fn adopt(&self, id: &str, task: Value<'_>, store: &dyn Store) -> Result<(), Unavailable> {
        let (Some(context), Some(message)) = (task.text_field("contextId"), task::first_message_id(task, id)) else {
            return Ok(());
        };
        let sends = store.lookup(&self.keys(&context, Some(&message))).await?;
        let mut times = sends.iter().flatten().filter_map(|send| send.rsplit_once('\n')?.1.parse().ok());
        if times.any(|sent| task::has_changed_since(task, sent)) {
            let keys = Name::task_owner(id).keys_to_write();
            store.claim(&keys.into_iter().map(|key| (key, self.owner.clone())).collect::<Vec<_>>()).await?;
        }
        Ok(())
    }
}
