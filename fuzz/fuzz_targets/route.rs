//! No router, however it decodes a path, finds another operation or task in it than the guard.

#![no_main]

use a2a_guard::a2a::Operation;
use a2a_guard::a2a::route::{Route, classify};
use a2a_guard_fuzz::input::spell;
use http::Method;
use percent_encoding::percent_decode_str;

const METHODS: [Method; 5] = [Method::GET, Method::HEAD, Method::POST, Method::DELETE, Method::PUT];
#[rustfmt::skip]
const WORDS: &[&str] = &[
    "/tasks", "/TASKS", "/%74asks", "/a", "/v1", "/card", "/message", ":send", ":stream", ":cancel", ":subscribe",
    ":Cancel", "%3Asubscribe", "/pushNotificationConfigs", "/extendedAgentCard", "/.well-known", "/agent.json",
    "/health", "/..", "%2e", "%2F", ";x", "%3B", "%25", "%0A", "%C3%A9", "%ff",
];

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [method, path @ ..] = data else { return };
    let method = &METHODS[usize::from(*method) % METHODS.len()];
    let Ok(path) = String::from_utf8(spell(path, WORDS)) else { return };
    let ours = match classify(method, &path) {
        Err(_) | Ok(Route::Ambiguous | Route::Unknown | Route::Grpc(_)) => return,
        Ok(Route::JsonRpc) => None,
        Ok(Route::Rest { operation, task, .. }) => Some((operation, task)),
    };
    for habits in 0..8 {
        let router = Router { decodes_first: habits & 1 > 0, ignores_case: habits & 2 > 0, is_java: habits & 4 > 0 };
        for theirs in router.readings(method, &path) {
            assert_eq!(Some(theirs), ours, "{router:?}: {method} {path}");
        }
    }
});

#[derive(Debug)]
struct Router {
    /// Starlette decodes the path and then matches. Express decodes only what it has captured.
    decodes_first: bool,
    ignores_case: bool,
    /// Drops what follows a semicolon in each segment.
    is_java: bool,
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

impl Router {
    fn segments(&self, path: &str) -> Vec<String> {
        let kept = path.split('/').map(|segment| segment.split(|letter| self.is_java && letter == ';').next().unwrap());
        let path = kept.collect::<Vec<_>>().join("/");
        let path = if self.decodes_first { decode(&path) } else { path };
        let mut segments = Vec::new();
        for segment in path.split(['/', '\\']) {
            match segment {
                "" | "." => {}
                ".." => _ = segments.pop(),
                _ => segments.push(segment.to_owned()),
            }
        }
        segments
    }

    fn is(&self, text: &str, word: &str) -> bool {
        text == word || (self.ignores_case && text.eq_ignore_ascii_case(word))
    }

    /// The operations of the A2A specification that the path ends in.
    fn readings(&self, method: &Method, path: &str) -> Vec<(Operation, Option<String>)> {
        let segments = self.segments(path);
        let back = |steps: usize| segments.iter().rev().nth(steps).map_or("", String::as_str);
        let (id, verb) = back(0).rsplit_once(':').unwrap_or_default();
        let acts = |name| self.is(back(1), "tasks") && !id.is_empty() && self.is(verb, name);
        let in_configs = |steps| self.is(back(steps), "pushNotificationConfigs") && self.is(back(steps + 2), "tasks");
        let (get, post) = (matches!(*method, Method::GET | Method::HEAD), method == Method::POST);
        let routes = [
            (post && self.is(back(0), "message:send"), Operation::SendMessage, None),
            (post && self.is(back(0), "message:stream"), Operation::StreamMessage, None),
            (post && acts("cancel"), Operation::CancelTask, Some(id)),
            ((get || post) && acts("subscribe"), Operation::Subscribe, Some(id)),
            (get && self.is(back(1), "tasks") && !acts("subscribe"), Operation::GetTask, Some(back(0))),
            (get && self.is(back(0), "tasks"), Operation::ListTasks, None),
            (post && in_configs(0), Operation::SetPushConfig, Some(back(1))),
            (get && in_configs(0), Operation::ListPushConfigs, Some(back(1))),
            (get && in_configs(1), Operation::GetPushConfig, Some(back(2))),
            (method == Method::DELETE && in_configs(1), Operation::DeletePushConfig, Some(back(2))),
            (get && self.is(back(0), "extendedAgentCard"), Operation::ExtendedCard, None),
            (get && self.is(back(0), "card") && self.is(back(1), "v1"), Operation::ExtendedCard, None),
        ];
        let captured = |id: &str| if self.decodes_first { id.to_owned() } else { decode(id) };
        routes.into_iter().filter(|route| route.0).map(|(_, operation, id)| (operation, id.map(captured))).collect()
    }
}
