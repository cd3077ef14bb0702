//! What tasks a reply holds, and what a listed task says of its start.

use std::borrow::Cow;

use jiff::Timestamp;

use super::json::Value;
use super::reply;

/// The tasks of a list's page.
pub fn listed(result: Value<'_>) -> impl Iterator<Item = Value<'_>> {
    result.field("tasks").unwrap_or(result).items()
}

/// How many tasks the agent says that the whole list has.
pub fn total_size(result: Value<'_>) -> Option<usize> {
    result.field("totalSize")?.raw().trim_matches('"').parse().ok()
}

/// The id of every task that a reply carries, or whose update, message or push config it carries.
/// Ids inside a task do not count: some agents give each task the whole context's history.
pub fn held_ids(root: Value<'_>) -> Vec<Cow<'_, str>> {
    let result = reply::result(root);
    let mut ids = Vec::new();
    let mut add = |holder| ids.extend(id_in(holder));
    add(result);
    result.items().for_each(&mut add);
    for (key, value) in result.members() {
        let is = |name: &&str| super::json::spells(&key, name);
        if ["task", "message", "statusUpdate", "artifactUpdate"].iter().any(is) {
            add(value);
        } else if ["tasks", "configs"].iter().any(is) {
            value.items().for_each(&mut add);
        }
    }
    ids
}

fn id_in(holder: Value<'_>) -> Option<Cow<'_, str>> {
    let is_task = || holder.field("status").is_some() || holder.field("contextId").is_some();
    match holder.text_field("taskId") {
        None if is_task() => holder.text_field("id"),
        id => id,
    }
    .filter(|id| !id.is_empty())
}

/// The id of the message that began the task, if its history is there.
pub fn first_message_id<'d>(task: Value<'d>, id: &str) -> Option<Cow<'d, str>> {
    // LangGraph's history has the context's earlier tasks too.
    let is_own = |message: &Value<'_>| message.text_field("taskId").is_none_or(|task| task.is_empty() || task == id);
    task.field("history")?.items().find(is_own)?.text_field("messageId")
}

/// Whether the task's status is dated `time` or later, as far as the digits of its timestamp can tell.
pub fn has_changed_since(task: Value<'_>, time: Timestamp) -> bool {
    let Some(text) = task.field("status").and_then(|status| status.text_field("timestamp")) else { return false };
    let Ok(changed) = text.parse::<Timestamp>() else { return false };
    let digits = text.split_once('.').map_or(0, |(_, end)| end.bytes().take_while(u8::is_ascii_digit).count());
    let step = 10_i128.pow(9 - digits.min(9) as u32);
    changed.as_nanosecond() + step > time.as_nanosecond()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::a2a::json::Document;

    #[test]
    fn every_held_task_is_found_and_no_other_id() {
        for (reply, want) in [
            (r#"{"id":"call","result":{"id":"a","status":{},"history":[{"taskId":"x"}]}}"#, "a"),
            (r#"{"result":{"task":{"id":"a","contextId":"c"},"status_update":{"taskId":"b"}}}"#, "a b"),
            (r#"{"tasks":[{"id":"a","status":{}},{"id":"b","status":{}}]}"#, "a b"),
            (r#"{"configs":[{"id":"x","taskId":"a"}]}"#, "a"),
            (r#"{"result":[{"taskId":"a"}]}"#, "a"),
            (r#"{"id":"call","error":{"data":{"taskId":"x"}}}"#, ""),
        ] {
            assert_eq!(held_ids(Document::parse(reply.as_bytes(), 9).unwrap().root()).join(" "), want, "{reply}");
        }
    }

    #[test]
    fn a_timestamp_is_compared_at_its_own_precision() {
        let sent = "2030-01-01T00:00:10.500400Z".parse().unwrap();
        for (timestamp, want) in [
            ("2030-01-01T00:00:10Z", true),
            ("2030-01-01T00:00:09Z", false),
            ("2030-01-01T00:00:10.500Z", true),
            ("2030-01-01T00:00:10.499Z", false),
            ("2030-01-01T00:00:10.500399+00:00", false),
            ("2030-01-01T01:00:10.500400+01:00", true),
            ("later", false),
        ] {
            let task = format!(r#"{{"status":{{"timestamp":"{timestamp}"}}}}"#);
            assert_eq!(
                has_changed_since(Document::parse(task.as_bytes(), 9).unwrap().root(), sent),
                want,
                "{timestamp}"
            );
        }
    }
}
