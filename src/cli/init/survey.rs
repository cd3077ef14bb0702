//! What an agent shows of itself. Every request here only reads, and goes to the upstream.

use std::collections::BTreeSet;

use http::Method;
use serde_json::Value;
use url::Url;

use crate::a2a::{Binding, card, reply};
use crate::cli::ask::{Answer, ask_with, call};
use crate::config::{Config, Endpoint, Upstream};
use crate::http::Connector;
use crate::pipeline::paths_in;

/// `/health` needs no setting, and is not tried: LiteLLM calls its models for it.
const HEALTH_PATHS: [&str; 4] = ["/healthz", "/ping", "/ok", "/health/liveliness"];
const MAX_AGENTS: usize = 32;

#[derive(Default)]
pub struct Survey {
    pub cards: Vec<String>,
    pub endpoints: BTreeSet<String>,
    pub health: Option<&'static str>,
    pub grpc_upstream: Option<String>,
    /// It answered a request for its card with 401 or 403.
    pub wants_a_token: bool,
}

struct Agent<'c> {
    connector: Connector,
    config: &'c Config,
}

impl Agent<'_> {
    async fn ask(&self, method: Method, path: &str, body: &'static str) -> Answer {
        ask_with(body, &self.connector, call(self.config.settings.upstream.authority(), method, path)).await
    }

    async fn json(&self, method: Method, path: &str, body: &'static str) -> Value {
        let answer = self.ask(method, path, body).await;
        serde_json::from_slice(answer.body()).ok().filter(|_| answer.status() == Some(200)).unwrap_or_default()
    }

    /// Where ADK's `api_server`, Mastra and LangGraph serve the cards of the agents that they list.
    async fn listed_cards(&self) -> Vec<String> {
        let (apps, agents) =
            (self.json(Method::GET, "/list-apps", "").await, self.json(Method::GET, "/api/agents", "").await);
        // To another server, a POST there could mean anything.
        let is_langgraph = self.json(Method::GET, "/ok", "").await["ok"] == true;
        let assistants = if is_langgraph {
            self.json(Method::POST, "/assistants/search", r#"{"limit":32}"#).await
        } else {
            Value::Null
        };
        let apps = apps.as_array().into_iter().flatten();
        let assistants = assistants.as_array().into_iter().flatten().map(|assistant| &assistant["assistant_id"]);
        let mounted = apps.chain(assistants).filter_map(Value::as_str).filter(|name| is_plain(name));
        let agents = agents.as_object().into_iter().flat_map(|agents| agents.keys()).filter(|name| is_plain(name));
        mounted
            .map(|name| format!("/a2a/{name}{}", card::PATHS[0]))
            .chain(agents.map(|name| format!("/api/.well-known/{name}/agent-card.json")))
            .take(MAX_AGENTS)
            .collect()
    }
}

fn is_plain(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

impl Survey {
    pub async fn of(config: &Config) -> Result<Self, String> {
        let agent = Agent { connector: Connector::to_upstream(config)?, config };
        let (mut survey, upstream) = (Self::default(), &config.settings.upstream);
        for path in card::PATHS {
            let answer = agent.ask(Method::GET, path, "").await;
            if answer.status().is_none() {
                return Err(format!("a request to {upstream} gets {answer}. Start the agent, or correct --upstream"));
            }
            if answer.is_from_a_guard() {
                return Err(format!("a guard answers at {upstream}. Give the agent's own address with --upstream"));
            }
            survey.wants_a_token |= matches!(answer.status(), Some(401 | 403));
            survey.read_card(path, &answer, config);
            if !survey.cards.is_empty() {
                break;
            }
        }
        if survey.cards.is_empty() {
            for path in agent.listed_cards().await {
                survey.read_card(&path, &agent.ask(Method::GET, &path, "").await, config);
            }
        }
        let status = async |path| agent.ask(Method::GET, path, "").await.status();
        // A server that answers every path has shown no probe.
        if status("/a2a-guard-init").await != Some(200) {
            for path in HEALTH_PATHS {
                if status(path).await == Some(200) {
                    survey.health = Some(path);
                    break;
                }
            }
        }
        Ok(survey)
    }

    fn read_card(&mut self, path: &str, answer: &Answer, config: &Config) {
        let Ok(Some(document)) = reply::parse(answer.body()) else { return };
        let root = document.root();
        if answer.status() != Some(200) || !card::is_card(root) {
            return;
        }
        self.cards.push(path.to_owned());
        let is_one_path = |path: &String| !path.contains('*') && path.parse::<Endpoint>().is_ok();
        self.endpoints.extend(paths_in(root, &config.settings).into_iter().filter(is_one_path));
        for interface in card::interfaces(root) {
            let url = interface.url.as_str().unwrap_or_default();
            if interface.binding == Some(Binding::Grpc) {
                self.grpc_upstream =
                    self.grpc_upstream.take().or_else(|| grpc_upstream(&url, &config.settings.upstream));
            } else if Url::parse(&url).is_ok_and(|url| url.path() == "/") || url == "/" {
                self.endpoints.insert("/".into());
            }
        }
    }
}

/// Only the port is taken from the card, which must not send the guard to another machine.
fn grpc_upstream(address: &str, upstream: &Upstream) -> Option<String> {
    let Upstream::Tcp(url) = upstream else { return None };
    let port: u16 = address.trim_end_matches('/').rsplit_once(':')?.1.parse().ok()?;
    Some(format!("{}://{}:{port}", url.scheme(), url.host_str()?))
}
