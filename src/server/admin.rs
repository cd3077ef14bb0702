//! The metrics listener: `/metrics`, `/livez` and `/readyz`.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use http::{HeaderValue, Method, Response, StatusCode, header};
use url::Host;

use super::pages::{Pages, page};
use super::store_watch;
use crate::a2a::route::path_of;
use crate::check::browser::check_cross_site;
use crate::check::{Head, bearer_token, host};
use crate::config::{TokenDigest, is_loopback_host};
use crate::pipeline::Guard;
use crate::pipeline::liveness::{self, Liveness};

pub struct AdminPages(pub Arc<Guard>);

fn text(status: StatusCode, line: &str) -> Response<String> {
    page(status, "text/plain; charset=utf-8", format!("{line}\n"))
}

impl Pages for AdminPages {
    async fn answer(&self, head: Head, _: Bytes) -> Response<String> {
        let (policy, headers) = (self.0.current_policy(), &head.headers);
        // A page can rebind a name to this address, but cannot make its origin an IP literal that it does not own.
        let is_known = |host: Host<&str>| {
            !matches!(host, Host::Domain(_))
                || is_loopback_host(&host)
                || host::is_listed(&host, &policy.config.settings.metrics.hosts)
        };
        if !host::of(headers).is_some_and(is_known) {
            return text(StatusCode::FORBIDDEN, "This Host is not served here. Add the name to metrics.hosts.");
        }
        if check_cross_site(headers).is_err() {
            return text(StatusCode::FORBIDDEN, "Web pages may not read this.");
        }
        let token = policy.config.credentials.metrics_token;
        match (&head.method, path_of(&head.target)) {
            (&Method::GET | &Method::HEAD, "/metrics")
                if token.is_some() && bearer_token(headers).map(TokenDigest::of) != token =>
            {
                let mut response = text(StatusCode::UNAUTHORIZED, "Send metrics.token as a bearer token.");
                response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
                response
            }
            (&Method::GET | &Method::HEAD, "/metrics") => match self.0.observer.metrics.page() {
                Ok(metrics) => page(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", metrics),
                Err(error) => text(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string()),
            },
            (&Method::GET | &Method::HEAD, "/livez") => text(StatusCode::OK, "live"),
            (&Method::GET | &Method::HEAD, "/readyz") => match self.obstacle().await {
                None => text(StatusCode::OK, "ready"),
                Some(obstacle) => text(StatusCode::SERVICE_UNAVAILABLE, obstacle),
            },
            _ => text(StatusCode::NOT_FOUND, "Use GET /metrics, /livez or /readyz."),
        }
    }
}

impl AdminPages {
    async fn obstacle(&self) -> Option<&'static str> {
        let guard = &self.0;
        if guard.draining.is_cancelled() && !guard.has_successor.load(Relaxed) {
            Some("the guard is stopping")
        } else if store_watch::ping(guard).await.is_err() {
            Some("the store does not answer, or takes no writes")
        } else if !guard.current_policy().jwt.has_all_keys() {
            Some("the identity provider's keys have not been fetched")
        } else {
            match liveness::probe(guard).await {
                Liveness::Answers => None,
                Liveness::Unreachable => Some("the agent is not reachable"),
                Liveness::Silent => Some("the agent takes connections, and does not answer"),
            }
        }
    }
}
