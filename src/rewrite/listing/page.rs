//! The page that was asked for, filled from the caller's tasks in the agent's order.

use super::token::{Cursor, CursorKey, Position};
use crate::a2a::json::{self, Value, quote};
use crate::a2a::trim;

struct Next {
    task: String,
    offset: usize,
    agent_token: Option<String>,
}

pub struct Page<'l> {
    size: usize,
    start: Option<&'l Position>,
    /// Set if the agent's list is read from the middle.
    known_total: Option<usize>,
    tasks: Vec<String>,
    bytes: usize,
    next: Option<Next>,
    /// How many of the caller's tasks come before the next one that is offered.
    offset: usize,
    has_found_start: bool,
}

impl<'l> Page<'l> {
    pub(super) fn new(size: usize, start: Option<&'l Position>, known_total: Option<usize>) -> Self {
        Self { size, start, known_total, tasks: Vec::new(), bytes: 0, next: None, offset: 0, has_found_start: false }
    }

    /// Whether one of the tasks that would go into this page has been trimmed. They are the caller's next ones.
    pub fn lacks_any<'t>(&self, tasks: impl Iterator<Item = (&'t str, Value<'t>)>) -> bool {
        let mut trial = Self {
            offset: self.offset,
            has_found_start: self.has_found_start,
            ..Self::new(self.size, self.start, self.known_total)
        };
        trial.tasks.resize(self.tasks.len(), String::new());
        tasks.for_each(|(id, task)| trial.place(id, if trim::is_trimmed(task) { "trimmed" } else { "" }, None));
        trial.bytes > 0
    }

    /// `agent_token` asked for the agent's page that holds `task`.
    pub fn offer(&mut self, id: &str, task: Value<'_>, agent_token: Option<&str>) {
        self.place(id, task.raw(), agent_token);
    }

    fn place(&mut self, id: &str, json: &str, agent_token: Option<&str>) {
        // The id finds the place although tasks have come or gone. The offset serves if that task is gone.
        if let Some(start) = self.start.filter(|start| !self.has_found_start && start.task == id) {
            let offset = if self.known_total.is_some() { start.offset } else { self.offset };
            *self = Self { offset, has_found_start: true, ..Self::new(self.size, self.start, self.known_total) };
        }
        let is_past_offset = |start: &Position| self.known_total.is_none() && self.offset >= start.offset;
        if self.has_found_start || self.start.is_none_or(is_past_offset) {
            if self.tasks.len() < self.size {
                self.tasks.push(json.to_owned());
                self.bytes += json.len();
            } else if self.next.is_none() {
                self.next =
                    Some(Next { task: id.into(), offset: self.offset, agent_token: agent_token.map(Into::into) });
            }
        }
        self.offset = self.offset.saturating_add(1);
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn has_found_start(&self) -> bool {
        self.has_found_start
    }

    /// For a list that is read from the middle: whether the page is full, or holds the caller's last task.
    pub fn is_settled(&self, is_at_end: bool) -> bool {
        let has_all = self.known_total.is_some_and(|total| self.offset >= total);
        self.has_found_start && (self.next.is_some() || (is_at_end && has_all))
    }

    pub fn has_next(&self) -> bool {
        self.next.is_some()
    }

    /// Only the known fields: one that the agent adds could count other tasks.
    pub fn into_result(self, key: Option<&CursorKey>) -> String {
        let total = self.known_total.unwrap_or(self.offset);
        let token = self.next.map(|Next { task, offset, agent_token }| {
            let sealed = key.and_then(|key| key.seal(&Cursor { agent_token, total }));
            Position { task, offset, sealed: sealed.unwrap_or_default() }.token()
        });
        // Java's client insists that `pageSize` is the number of tasks.
        let (size, token) = (self.tasks.len(), quote(&token.unwrap_or_default()));
        let mut result = json::array(self.tasks);
        result.insert_str(0, r#"{"tasks":"#);
        result + &format!(r#","nextPageToken":{token},"pageSize":{size},"totalSize":{total}}}"#)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::a2a::json::Document;

    fn page(ids: &str, token: &str) -> (String, String) {
        let start = Position::read(token);
        let mut page = Page::new(2, start.as_ref(), None);
        for id in ids.split(' ') {
            page.offer(id, Document::parse(quote(id).as_bytes(), 1).unwrap().root(), None);
        }
        let result: serde_json::Value = serde_json::from_str(&page.into_result(None)).unwrap();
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
