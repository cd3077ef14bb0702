//! The only way from a caller to the agent. It takes an `Admitted`.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Request, Response, header};
use tokio::time::timeout;

use super::liveness::LivenessWatch;
use super::request::Admitted;
use crate::a2a::card;
use crate::config::{Config, Permissions};
use crate::http::{AgentConnection, AgentResponse, Connector};
use crate::observe::{AgentFault, RequestId};
use crate::rewrite::headers;

const CARD_TIME: Duration = Duration::from_secs(10);

pub struct Agent {
    connector: Connector,
    /// Tells this guard's own requests from those of another guard in front of it.
    via: HeaderValue,
    pub(super) liveness: LivenessWatch,
}

impl Agent {
    pub(super) fn new(config: &Config) -> Result<Self, String> {
        let via = format!("1.1 a2a-guard-{:016x}", fastrand::u64(..));
        Ok(Self {
            connector: Connector::to_upstream(config)?,
            via: via.try_into().expect("this is plain ASCII"),
            liveness: LivenessWatch::default(),
        })
    }

    pub(super) fn via(&self) -> &str {
        self.via.to_str().unwrap_or_default()
    }

    pub(super) async fn is_reachable(&self) -> bool {
        self.connector.is_reachable().await
    }

    pub fn close_idle(&self) {
        self.connector.close_idle();
    }

    pub(super) async fn connect(&self) -> Result<AgentConnection, AgentFault> {
        self.connector.connection().await
    }

    pub(super) async fn send(
        &self,
        connection: AgentConnection,
        call: Admitted,
        id: RequestId,
        config: &Config,
    ) -> Result<AgentResponse, AgentFault> {
        let mut request = call.into_request(config);
        request.headers_mut().append(header::VIA, self.via.clone());
        request.headers_mut().insert(headers::REQUEST_ID, id.header());
        self.liveness.sent();
        connection.send(request).await.inspect(|_| self.liveness.answered())
    }

    /// Waits for the head of any answer. It asks for the card, since some agents do real work for a health check.
    pub(super) async fn probe(&self, config: &Config) -> Result<(), AgentFault> {
        let mut request = Request::get(card::PATHS[0])
            .header(header::HOST, config.settings.upstream.authority())
            .header(header::USER_AGENT, "a2a-guard-probe")
            .header(header::VIA, &self.via);
        let token = config.credentials.agent_token.as_ref();
        if let Some((name, value)) = token.and_then(|token| config.settings.agent.header_for(token)) {
            request = request.header(name, value);
        }
        let request = request.body(Bytes::new()).map_err(|_| AgentFault::Unreadable)?;
        self.connect().await?.send(request).await.map(drop)
    }

    /// The guard's own request, whose answer no caller sees.
    pub(super) async fn fetch_card(
        &self,
        target: &str,
        names_version: bool,
        permissions: &Permissions,
        config: &Config,
    ) -> Result<Response<Vec<u8>>, AgentFault> {
        let mut request = Request::get(target)
            .header(header::HOST, config.settings.upstream.authority())
            .header(header::ACCEPT, "application/json")
            .header(header::USER_AGENT, "a2a-guard-routes")
            .header(header::VIA, &self.via);
        if names_version {
            request = request.header(headers::A2A_VERSION, "1.0");
        }
        let token = config.credentials.agent_token.as_ref().or(permissions.agent_token.as_ref());
        if let Some((name, value)) = token.and_then(|token| config.settings.agent.header_for(token)) {
            request = request.header(name, value);
        }
        let request = request.body(Bytes::new()).map_err(|_| AgentFault::Unreadable)?;
        let time = CARD_TIME.min(config.settings.agent.timeout());
        timeout(time, self.connector.fetch(request)).await.unwrap_or(Err(AgentFault::Timeout))
    }

    pub(super) async fn recycle(&self, response: AgentResponse) {
        self.connector.recycle(response).await;
    }
}
