//! Whether a call gets through at each endpoint that the card names.

use http::Method;

use super::ask::{Answer, ask_agent};
use super::front::Front;
use super::report::{Check, quoted};
use crate::a2a::reply;
use crate::check::endpoint;
use crate::config::{Config, Settings};
use crate::server::bypass::calls_in;

const MAX_ENDPOINTS: usize = 8;

pub async fn check(front: &Front<'_>, config: &Config) -> Check {
    let calls = calls_in(front.card.body());
    if calls.is_empty() {
        return Check::skip("the card names none");
    }
    let mut is_tried = true;
    for (method, public_path) in calls.into_iter().take(MAX_ENDPOINTS) {
        let path = config.settings.without_public_path(&public_path).unwrap_or_else(|| public_path.clone());
        let request = quoted(&format!("{method} {path}"));
        if is_left_out(&method, &path, &config.settings) {
            return Check::fail(format!("the guard refuses {request}"), "add the card's endpoint to routes.endpoints");
        }
        // Without a caller's token, the agent can only be asked directly.
        let answer = match config.credentials.token_mode {
            true => ask_agent(method, &path, config).await,
            false => Some(front.ask(method, &public_path).await),
        };
        is_tried &= answer.is_some();
        if let Some(answer) = answer.filter(|answer| !is_from_an_endpoint(answer)) {
            return Check::fail(
                format!("{request} gets {answer}"),
                "have the agent's card name the path that it serves",
            );
        }
    }
    if is_tried { Check::ok("each answers a call") } else { Check::ok("are allowed; only the guard can reach them") }
}

fn is_left_out(method: &Method, path: &str, settings: &Settings) -> bool {
    let mount = endpoint::read_route(method, path, settings).ok().and_then(|route| route.mount(path));
    mount.is_some_and(|mount| endpoint::is_known(mount, settings.routes.endpoints.as_deref()) == Some(false))
}

/// A2A's own 404, for the task that was asked for, is told from a web framework's by its body.
fn is_from_an_endpoint(answer: &Answer) -> bool {
    let is_a2a_error = || {
        let document = reply::parse(answer.body()).ok().flatten();
        document.is_some_and(|body| ["error", "message"].iter().any(|name| body.root().field(name).is_some()))
    };
    match answer.status() {
        _ if answer.refusal().is_some() => false,
        Some(404) => is_a2a_error(),
        None | Some(405 | 502..=504) => false,
        Some(_) => true,
    }
}
