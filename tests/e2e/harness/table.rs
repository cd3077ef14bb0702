//! Tables of requests, and what must become of each.

use super::{Agent, Guard, Request};

/// A status, and the reason if it is a refusal.
pub type Verdict = (u16, Option<&'static str>);

pub const SERVED: Verdict = (200, None);

pub const fn refused(status: u16, reason: &'static str) -> Verdict {
    (status, Some(reason))
}

/// Reports every row that fails. The agent must see each served request once, and no refused one.
#[track_caller]
pub fn assert_rows<N: AsRef<str>>(guard: &Guard, agent: &Agent, rows: impl IntoIterator<Item = (N, Request, Verdict)>) {
    let mut failures = String::new();
    for (name, request, want) in rows {
        let earlier = agent.seen().len();
        let response = guard.send(request);
        let calls = agent.seen().len() - earlier;
        let has_id = response.get("A2A-Guard-Request-Id").is_some();
        if response.verdict() != want || calls != usize::from(want.1.is_none()) || !has_id {
            failures += &format!("\n{}: wanted {want:?}; the agent saw {calls}; got {response:?}", name.as_ref());
        }
    }
    assert!(failures.is_empty(), "{failures}");
}
