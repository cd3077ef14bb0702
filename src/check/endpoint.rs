//! Where on the agent's port A2A is. A framework goes by the path, and reads a call's body as a request to
//! whichever of its APIs is there.

use http::Method;

use crate::a2a::route::{self, Mount, Route};
use crate::a2a::{Operation, card};
use crate::config::{Endpoint, Permissions, Settings};
use crate::refusal::{Reason, Refusal};

/// Listing a route never takes an A2A operation out of its checks.
pub fn read_route(method: &Method, path: &str, settings: &Settings) -> Result<Route, Refusal> {
    let routes = &settings.routes;
    let is_read = matches!(*method, Method::GET | Method::HEAD);
    let route = route::classify(method, path)?;
    let is_free = matches!(route, Route::JsonRpc | Route::Unknown) || route.operation() == Some(Operation::Index);
    Ok(if !is_free {
        route
    } else if is_read && (is_key_set(path, settings) || routes.cards.iter().any(|card| card.matches(path))) {
        Route::plain(Operation::Card)
    } else if is_read && routes.health.iter().any(|probe| probe.matches(path)) {
        Route::plain(Operation::Health)
    } else if route.operation().is_none() && is_extra(method, path, settings) {
        Route::plain(Operation::Extra)
    } else {
        route
    })
}

/// The keys of a signed card count as a part of it, and the guard serves them itself.
pub fn is_key_set(path: &str, settings: &Settings) -> bool {
    settings.card.has_keys() && path.strip_prefix(settings.agents_root()) == Some(card::KEYS_PATH)
}

pub fn is_extra(method: &Method, path: &str, settings: &Settings) -> bool {
    settings.routes.extra.iter().any(|extra| extra.matches(method, path))
}

/// The paths that are endpoints whatever the cards say.
fn is_usual(path: &str) -> bool {
    let is_plain = |name: &str| {
        !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.~".contains(&byte))
    };
    let inner = path.strip_prefix("/api").unwrap_or(path);
    matches!(path, "" | "/")
        || matches!(inner, "/a2a" | "/rpc" | "/jsonrpc")
        || inner.strip_prefix("/a2a/").is_some_and(is_plain)
}

/// `None` if it depends on the agent's cards.
pub fn is_known(mount: Mount<'_>, listed: Option<&[Endpoint]>) -> Option<bool> {
    match (mount, listed) {
        (Mount::Index("/"), _) => Some(true),
        (_, Some(listed)) => Some(is_listed(mount, listed)),
        (Mount::Index(_), None) => None,
        (_, None) => mount.paths().any(is_usual).then_some(true),
    }
}

fn is_listed(mount: Mount<'_>, listed: &[Endpoint]) -> bool {
    mount.paths().any(|path| listed.iter().any(|endpoint| endpoint.matches(path)))
}

pub fn unknown() -> Refusal {
    Refusal::from(Reason::RouteUnknown)
        .fixed_by("if A2A is served there, list the path in routes.endpoints; list any other route in routes.extra")
}

/// Keeps a peer to its own agents. Cards and probes are open to all.
pub fn check_peer(route: &Route, path: &str, permissions: &Permissions) -> Result<(), Refusal> {
    let Some(allowed) = &permissions.endpoints else { return Ok(()) };
    let is_allowed = match (route.mount(path), route.operation()) {
        (Some(mount), _) => is_listed(mount, allowed),
        (None, Some(operation)) if !operation.is_public() => is_listed(Mount::JsonRpc(path), allowed),
        (None, _) => true,
    };
    if is_allowed {
        return Ok(());
    }
    Err(Refusal::from(Reason::OperationNotAllowed)
        .saying("This peer may not call this endpoint. Ask the operator to allow it.")
        .fixed_by("add the path to peers.NAME.endpoints")
        .about(path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_usual_path_must_match_in_full() {
        for path in ["/", "/a2a", "/rpc", "/jsonrpc", "/a2a/my-agent_1.0", "/api/rpc", "/api/a2a/notes"] {
            assert!(is_usual(path), "{path}");
        }
        for path in ["/api", "/rpc/", "/A2A", "/a2a/", "/a2a/a/b", "/a2a/a:b", "/a2a/%61", "/x/rpc", "/api/api/rpc"] {
            assert!(!is_usual(path), "{path}");
        }
    }

    #[test]
    fn a_list_is_the_whole_list() {
        let listed = ["/notes".parse().unwrap(), "/agents/*".parse().unwrap()];
        for (mount, want) in [
            (Mount::JsonRpc("/notes/"), true),
            (Mount::JsonRpc("/notes2"), false),
            (Mount::JsonRpc("/agents/a/b"), true),
            (Mount::JsonRpc("/agentsx"), false),
            (Mount::JsonRpc("/"), false),
            (Mount::JsonRpc("/a2a"), false),
            (Mount::Rest("/notes/v1"), true),
            (Mount::Rest(""), false),
            (Mount::Index("/notes/"), true),
            (Mount::Index("/admin/"), false),
            (Mount::Index("/"), true),
        ] {
            assert_eq!(is_known(mount, Some(&listed)), Some(want), "{mount:?}");
        }
    }
}
