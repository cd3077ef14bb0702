//! What a method and a path ask for, under any prefix.

use std::borrow::Cow;

use http::Method;
use percent_encoding::percent_decode_str;

use super::{Binding, Dialect, Operation, Version, grpc};
use crate::refusal::Refusal;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Route {
    /// A POST whose body names the operation.
    JsonRpc,
    Rest {
        operation: Operation,
        version: Version,
        task: Option<String>,
        /// How much of the path comes before the route's own segments.
        prefix_length: usize,
    },
    /// `None` for a method that the guard does not carry.
    Grpc(Option<&'static grpc::Method>),
    /// Servers would read this path in different ways.
    Ambiguous,
    Unknown,
}

impl Route {
    pub fn plain(operation: Operation) -> Self {
        Self::Rest { operation, version: Version::V1, task: None, prefix_length: 0 }
    }

    pub fn operation(&self) -> Option<Operation> {
        match self {
            Self::Rest { operation, .. } => Some(*operation),
            Self::Grpc(method) => method.map(|method| method.operation),
            _ => None,
        }
    }

    /// The task that the path names.
    pub fn task(&self) -> Option<&str> {
        if let Self::Rest { task, .. } = self { task.as_deref() } else { None }
    }

    /// Where on its port `path` expects an agent. `None` for a route that is no call to one.
    pub fn mount<'p>(&self, path: &'p str) -> Option<Mount<'p>> {
        match self {
            Self::JsonRpc => Some(Mount::JsonRpc(path)),
            Self::Rest { operation: Operation::Index, .. } => Some(Mount::Index(path)),
            Self::Rest { operation: Operation::Card | Operation::Health | Operation::Extra, .. } => None,
            Self::Rest { prefix_length, .. } => Some(Mount::Rest(&path[..*prefix_length])),
            Self::Grpc(_) | Self::Ambiguous | Self::Unknown => None,
        }
    }

    pub fn dialect(&self) -> Dialect {
        match self {
            Self::JsonRpc => Dialect::JSON_RPC,
            Self::Rest { version, .. } => Dialect { binding: Binding::Rest, version: *version },
            Self::Grpc(Some(method)) => Dialect { binding: Binding::Grpc, version: method.version },
            Self::Grpc(None) => Dialect::GRPC,
            Self::Ambiguous | Self::Unknown => Dialect::REST,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mount<'p> {
    JsonRpc(&'p str),
    /// What stands before a REST route.
    Rest(&'p str),
    Index(&'p str),
}

impl<'p> Mount<'p> {
    /// The addresses that a card could give for it. A REST prefix's last `/v1` may be the agent's or 0.3's.
    pub fn paths(self) -> impl Iterator<Item = &'p str> {
        let (path, without_version) = match self {
            Self::Rest(prefix) => (prefix, prefix.strip_suffix("/v1")),
            Self::JsonRpc(path) | Self::Index(path) => (path, None),
        };
        without_version.into_iter().chain([path])
    }
}

/// Whether every server resolves `path` to itself.
pub fn is_normal(path: &str) -> bool {
    segments(path).is_ok()
}

pub fn path_of(target: &str) -> &str {
    target.split_once('?').map_or(target, |(path, _)| path)
}

pub fn query_of(target: &str) -> Vec<(Cow<'_, str>, Cow<'_, str>)> {
    url::form_urlencoded::parse(target.split_once('?').map_or("", |(_, query)| query).as_bytes()).collect()
}

enum Step {
    Word(&'static str),
    /// A task id, and the `:verb` after it if there is one.
    Task(&'static str),
    ConfigId,
}

use Step::{ConfigId, Task, Word};

const CONFIGS: Step = Word("pushNotificationConfigs");
const TASKS: Step = Word("tasks");

/// The ends of the REST paths. HEAD counts as GET.
const REST_ROUTES: &[(&str, &[Step], Operation)] = &[
    ("POST", &[Word("message:send")], Operation::SendMessage),
    ("POST", &[Word("message:stream")], Operation::StreamMessage),
    ("POST", &[TASKS, Task(":cancel")], Operation::CancelTask),
    ("POST", &[TASKS, Task(":subscribe")], Operation::Subscribe),
    ("POST", &[TASKS, Task(""), CONFIGS], Operation::SetPushConfig),
    ("GET", &[TASKS], Operation::ListTasks),
    ("GET", &[TASKS, Task("")], Operation::GetTask),
    ("GET", &[TASKS, Task(":subscribe")], Operation::Subscribe),
    ("GET", &[TASKS, Task(""), CONFIGS], Operation::ListPushConfigs),
    ("GET", &[TASKS, Task(""), CONFIGS, ConfigId], Operation::GetPushConfig),
    ("DELETE", &[TASKS, Task(""), CONFIGS, ConfigId], Operation::DeletePushConfig),
    ("GET", &[Word("extendedAgentCard")], Operation::ExtendedCard),
    ("GET", &[Word("v1"), Word("card")], Operation::ExtendedCard),
    ("GET", &[Word("agent"), Word("authenticatedExtendedCard")], Operation::ExtendedCard),
];

struct Segment<'p> {
    raw: &'p str,
    decoded: Cow<'p, str>,
}

/// Refuses a path that an agent, or a proxy before it, could resolve to another one.
fn segments(path: &str) -> Result<Vec<Segment<'_>>, Refusal> {
    let not_normal = || {
        Refusal::malformed(
            "The path is not in normal form. Send it without dot segments, empty segments, \
             backslashes, control characters or encoded slashes.",
        )
    };
    let inner = path.strip_prefix('/').ok_or_else(not_normal)?;
    if path.contains("//") {
        return Err(not_normal());
    }
    inner
        .split_terminator('/')
        .map(|raw| {
            let decoded = percent_decode_str(raw).decode_utf8().map_err(|_| not_normal())?;
            let unsafe_letter = |letter: char| letter.is_control() || matches!(letter, '/' | '\\');
            let before_parameters = decoded.split(';').next();
            if matches!(before_parameters, Some("." | "..")) || decoded.contains(unsafe_letter) {
                return Err(not_normal());
            }
            Ok(Segment { raw, decoded })
        })
        .collect()
}

fn strip_verb<'s>(segment: &'s str, verb: &str) -> Option<&'s str> {
    let (id, end) = segment.split_at_checked(segment.len().checked_sub(verb.len())?)?;
    end.eq_ignore_ascii_case(verb).then_some(id)
}

/// Matches as the most lenient server would: decoded, and ignoring case. Gives the task id, and
/// whether the strictest server would match too.
fn read<'s>(steps: &[Step], end: &'s [Segment<'_>]) -> Option<(Option<&'s str>, bool)> {
    let (mut task, mut exact) = (None, true);
    for (step, segment) in steps.iter().zip(end) {
        match step {
            Word(word) if segment.decoded.eq_ignore_ascii_case(word) => exact &= segment.raw == *word,
            Word(_) => return None,
            Task(verb) => {
                let id = strip_verb(&segment.decoded, verb).filter(|id| !id.is_empty())?;
                if verb.is_empty() && steps.len() == 2 && strip_verb(id, ":subscribe").is_some() {
                    return None;
                }
                exact &= segment.raw.ends_with(verb);
                task = Some(id);
            }
            ConfigId => {}
        }
    }
    Some((task, exact))
}

pub fn classify(method: &Method, path: &str) -> Result<Route, Refusal> {
    let segments = segments(path)?;
    // Java servers drop what follows a semicolon in a segment, so `/tasks;x/1:cancel` is a REST route to them alone.
    if path.contains(';') {
        return Ok(Route::Ambiguous);
    }
    let method = if method == Method::HEAD { "GET" } else { method.as_str() };
    let trailing_slash = path.ends_with('/');

    let mut readings = REST_ROUTES.iter().filter(|route| route.0 == method).filter_map(|(_, steps, operation)| {
        let (prefix, end) = segments.split_at(segments.len().checked_sub(steps.len())?);
        let (task, exact) = read(steps, end)?;
        let under_v1 = prefix.last().into_iter().chain(end.first()).any(|segment| segment.raw == "v1");
        let version = if under_v1 { Version::V03 } else { Version::V1 };
        let prefix_length = prefix.iter().map(|segment| 1 + segment.raw.len()).sum();
        Some((Route::Rest { operation: *operation, version, task: task.map(str::to_owned), prefix_length }, exact))
    });
    match (readings.next(), readings.next()) {
        (Some((route, true)), None) if !trailing_slash => return Ok(route),
        (Some(_), _) => return Ok(Route::Ambiguous),
        (None, _) => {}
    }

    let names: Vec<&str> = segments.iter().map(|segment| segment.raw).collect();
    Ok(match (method, names.as_slice(), trailing_slash) {
        ("POST", ..) => Route::JsonRpc,
        ("GET", [.., ".well-known", "agent-card.json" | "agent.json"], false) => Route::plain(Operation::Card),
        // Mastra puts each agent's name here.
        ("GET", [.., ".well-known", _, "agent-card.json" | "agent.json"], false) => Route::plain(Operation::Card),
        // Hermes serves these two again under each profile's name.
        ("GET", ["health"] | [_, "health"], false) => Route::plain(Operation::Health),
        ("GET", [], _) => Route::plain(Operation::Index),
        ("GET", [_], true) if !segments[0].decoded.eq_ignore_ascii_case("metrics") => Route::plain(Operation::Index),
        _ => Route::Unknown,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::refusal::Reason;

    fn summary(request: &str) -> String {
        let (method, path) = request.split_once(' ').unwrap();
        match classify(&method.parse().unwrap(), path) {
            Ok(Route::Rest { operation, version, task, .. }) => {
                format!("{} {version:?} {}", operation.label(), task.unwrap_or_default()).trim().to_owned()
            }
            Ok(other) => format!("{other:?}"),
            Err(refusal) => refusal.reason.label().to_owned(),
        }
    }

    #[test]
    fn each_path_has_one_reading() {
        for (request, want) in [
            ("POST /", "JsonRpc"),
            ("POST /a2a/jsonrpc/", "JsonRpc"),
            ("POST /tasks", "JsonRpc"),
            ("POST /message:send", "send_message V1"),
            ("POST /a2a/rest/v1/message:stream", "stream_message V03"),
            ("GET /tenant/a2a/tasks/t1", "get_task V1 t1"),
            ("HEAD /v1/tasks/urn%3At1", "get_task V03 urn:t1"),
            ("GET /tasks", "list_tasks V1"),
            ("POST /tasks/t1:cancel", "cancel_task V1 t1"),
            ("GET /tasks/t1:subscribe", "subscribe V1 t1"),
            ("POST /v1/tasks/t1:subscribe", "subscribe V03 t1"),
            ("POST /tasks/t1/pushNotificationConfigs", "set_push_config V1 t1"),
            ("GET /tasks/t1/pushNotificationConfigs", "list_push_configs V1 t1"),
            ("GET /tasks/t1/pushNotificationConfigs/c", "get_push_config V1 t1"),
            ("DELETE /tasks/t1/pushNotificationConfigs/c", "delete_push_config V1 t1"),
            ("GET /rest/v1/card", "extended_card V03"),
            ("GET /extendedAgentCard", "extended_card V1"),
            ("GET /agent/authenticatedExtendedCard", "extended_card V1"),
            ("GET /bot/.well-known/agent-card.json", "card V1"),
            ("HEAD /.well-known/agent.json", "card V1"),
            ("GET /api/.well-known/notes/agent-card.json", "card V1"),
            ("GET /health", "health V1"),
            ("GET /tasks/health", "get_task V1 health"),
            ("GET /", "index V1"),
            ("GET /research/", "index V1"),
            ("GET /metrics", "Unknown"),
            ("GET /metrics/", "Unknown"),
            ("GET /docs", "Unknown"),
            ("PUT /tasks/t1", "Unknown"),
            ("GET /tasks/tasks", "Ambiguous"),
            ("GET /%74asks/t1", "Ambiguous"),
            ("GET /TASKS/t1", "Ambiguous"),
            ("GET /tasks/", "Ambiguous"),
            ("GET /tasks/t1;x", "Ambiguous"),
            ("GET /tasks/t1%3Bx", "get_task V1 t1;x"),
            ("GET /tasks/;/tasks", "Ambiguous"),
            ("POST /tasks;x/t1:cancel", "Ambiguous"),
            ("POST /tasks/t1:cancel;x", "Ambiguous"),
            ("GET /tasks/t1%3Asubscribe", "Ambiguous"),
            ("POST /tasks/t1:CANCEL", "Ambiguous"),
            ("POST /message:send/", "Ambiguous"),
            ("POST /message%3Asend", "Ambiguous"),
        ] {
            assert_eq!(summary(request), want, "{request}");
        }
    }

    #[test]
    fn a_path_that_could_resolve_elsewhere_is_malformed() {
        for path in [
            "/a/../health",
            "/%2e%2E/health",
            "/..;/health",
            "//tasks",
            "/tasks/a%2Fb",
            "/a\\b",
            "/tasks/x%0A",
            "/%ff",
            "x",
        ] {
            assert_eq!(summary(&format!("GET {path}")), Reason::MalformedRequest.label(), "{path}");
        }
    }
}
