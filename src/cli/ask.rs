//! One request to an address from the settings. A redirect is never followed.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, Response, header, request};
use tokio::time::timeout;

use crate::config::Config;
use crate::http::Connector;
use crate::observe::AgentFault;
use crate::refusal::Reason;
use crate::rewrite::headers::{REFUSAL, REQUEST_ID};
use crate::server::bypass::HARMLESS_CALL;

const ANSWER_TIME: Duration = Duration::from_secs(10);
const LONGEST_QUOTE: usize = 80;

/// For text that another party wrote.
pub fn quoted(text: &str) -> String {
    let start: String = text.chars().take(LONGEST_QUOTE).collect();
    format!("{start:?}{}", if start.len() < text.len() { "..." } else { "" })
}

/// Where this machine reaches a listener.
pub fn reachable(listener: SocketAddr) -> SocketAddr {
    match listener.ip().to_canonical() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => (Ipv4Addr::LOCALHOST, listener.port()).into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => (Ipv6Addr::LOCALHOST, listener.port()).into(),
        address => (address, listener.port()).into(),
    }
}

pub fn get(host: &str, path: &str) -> request::Builder {
    Request::get(path).header(header::HOST, host)
}

/// Every POST carries a call that changes nothing, in case it is let through.
pub fn post(host: &str) -> request::Builder {
    call(host, Method::POST, "/")
}

pub fn call(host: &str, method: Method, path: &str) -> request::Builder {
    get(host, path)
        .method(method)
        .header(header::CONTENT_TYPE, "application/json")
        .header(header::ACCEPT, "application/json")
}

/// Around the guard, with the agent's own token. `None` if the agent cannot be reached so, as under the seal.
pub async fn ask_agent(method: Method, path: &str, config: &Config) -> Option<Answer> {
    let mut request = call(config.settings.upstream.authority(), method, path);
    let token = config.credentials.agent_token.as_ref();
    if let Some((name, value)) = token.and_then(|token| config.settings.agent.header_for(token)) {
        request = request.header(name, value);
    }
    let answer = ask(&Connector::to_upstream(config).ok()?, request).await;
    (answer.status().is_some() && !answer.is_from_a_guard()).then_some(answer)
}

pub async fn ask(server: &Connector, request: request::Builder) -> Answer {
    let body = if request.method_ref() == Some(&Method::POST) { HARMLESS_CALL } else { "" };
    ask_with(body, server, request).await
}

pub async fn ask_with(body: &'static str, server: &Connector, request: request::Builder) -> Answer {
    let request = request.header(header::USER_AGENT, "a2a-guard-doctor").body(Bytes::from(body));
    let Ok(request) = request else { return Answer(Err(AgentFault::Unreadable)) };
    Answer(timeout(ANSWER_TIME, server.fetch(request)).await.unwrap_or(Err(AgentFault::Timeout)))
}

pub struct Answer(pub Result<Response<Vec<u8>>, AgentFault>);

impl Answer {
    pub fn status(&self) -> Option<u16> {
        self.0.as_ref().ok().map(|response| response.status().as_u16())
    }

    pub fn body(&self) -> &[u8] {
        self.0.as_ref().map_or(&[], |response| response.body())
    }

    /// Whether the guard kept back what the agent answered, as it does with a page at a card's path.
    pub fn is_withheld(&self) -> bool {
        let is_unreadable = String::from_utf8_lossy(self.body()).contains(AgentFault::Unreadable.message());
        self.is_from_a_guard() && (is_unreadable || self.refusal() == Some(Reason::RouteUnknown.label()))
    }

    pub fn fault(&self) -> Option<AgentFault> {
        self.0.as_ref().err().copied()
    }

    pub fn is_from_a_guard(&self) -> bool {
        self.0.as_ref().is_ok_and(|response| response.headers().contains_key(REQUEST_ID))
    }

    pub fn refusal(&self) -> Option<&str> {
        self.0.as_ref().ok()?.headers().get(REFUSAL)?.to_str().ok()
    }
}

/// Completes "... gets".
impl std::fmt::Display for Answer {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (&self.0, self.refusal()) {
            (Ok(response), Some(reason)) => write!(formatter, "{} {}", response.status().as_u16(), quoted(reason)),
            (Ok(response), None) => write!(formatter, "status {}", response.status().as_u16()),
            (Err(AgentFault::Connect), _) => formatter.write_str("no connection"),
            (Err(AgentFault::Tls(_)), _) => formatter.write_str("no TLS, or a certificate that is not valid for it"),
            (Err(AgentFault::Timeout), _) => write!(formatter, "no answer in {} s", ANSWER_TIME.as_secs()),
            (Err(_), _) => formatter.write_str("an answer that cannot be read"),
        }
    }
}
