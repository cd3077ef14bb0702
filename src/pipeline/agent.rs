//! The only way from a caller to the agent. It takes an `Admitted`.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Request, Response, header, response};
use tokio::time::timeout;

use super::exchange::Exchange;
use super::grpc;
use super::liveness::LivenessWatch;
use super::request::Admitted;
use crate::a2a::card;
use crate::a2a::route::Route;
use crate::config::{Config, Permissions};
use crate::http::Connector;
use crate::http::h2::AgentConnections;
use crate::observe::{AgentFault, Interruption};
use crate::rewrite::headers;

const CARD_TIME: Duration = Duration::from_secs(10);

pub struct Agent {
    connector: Connector,
    grpc: Option<AgentConnections>,
    /// Tells this guard's own requests from those of another guard in front of it.
    via: HeaderValue,
    pub(super) liveness: LivenessWatch,
}

impl Agent {
    pub(super) fn new(config: &Config) -> Result<Self, String> {
        let via = format!("1.1 a2a-guard-{:016x}", fastrand::u64(..));
        let grpc = config.settings.agent.grpc_upstream.as_ref().map(|port| Connector::to_agent(port, config));
        let grpc = grpc.transpose()?.map(AgentConnections::new);
        Ok(Self {
            connector: Connector::to_upstream(config)?,
            grpc,
            via: via.try_into().expect("this is plain ASCII"),
            liveness: LivenessWatch::default(),
        })
    }

    pub(super) fn via(&self) -> &str {
        self.via.to_str().unwrap_or_default()
    }

    pub(super) async fn is_reachable(&self) -> bool {
        match &self.grpc {
            Some(grpc) if !grpc.is_reachable().await => false,
            _ => self.connector.is_reachable().await,
        }
    }

    pub fn close_idle(&self) {
        self.connector.close_idle();
        self.grpc.iter().for_each(AgentConnections::close_idle);
    }

    /// Gives the agent's response once its head has come.
    pub(super) async fn send(
        &self,
        admitted: Admitted,
        exchange: &mut Exchange<'_>,
    ) -> Result<AgentResponse, Interruption> {
        let (config, call, page_bytes) = (&exchange.policy.config, admitted.call().clone(), admitted.page_bytes());
        let mut request = admitted.into_request(config);
        request.headers_mut().append(header::VIA, self.via.clone());
        request.headers_mut().insert(headers::REQUEST_ID, exchange.outcome.id.header());
        exchange.outcome.pass_trace_on(request.headers_mut());
        if let (Route::Grpc(Some(method)), Some(connections), Some(caller)) = (&call.route, &self.grpc, &call.caller) {
            let send = async {
                let request = grpc::write_request(request, method, exchange).await?;
                let stream = exchange.await_agent(connections.stream(&caller.account())).await?;
                exchange.begin_sending(&call);
                let reader = grpc::Reader::new(method, page_bytes, exchange);
                exchange.await_agent(async { reader.begin(stream.send(request).await?).await }).await
            };
            return Ok(AgentResponse::Grpc(Box::new(Box::pin(send).await?)));
        }
        let connection = exchange.await_agent(self.connector.connection()).await?;
        exchange.begin_sending(&call);
        self.liveness.sent();
        let response = exchange.await_agent(connection.send(request)).await?;
        self.liveness.answered();
        Ok(AgentResponse::Http(response))
    }

    /// Waits for the head of any answer. It asks for the card, since some agents do real work for a health check.
    pub(super) async fn probe(&self, config: &Config) -> Result<(), AgentFault> {
        if let Some(grpc) = &self.grpc
            && !grpc.is_reachable().await
        {
            return Err(AgentFault::Connect);
        }
        let mut request = Request::get(card::PATHS[0])
            .header(header::HOST, config.settings.upstream.authority())
            .header(header::USER_AGENT, "a2a-guard-probe")
            .header(header::VIA, &self.via);
        let token = config.credentials.agent_token.as_ref();
        if let Some((name, value)) = token.and_then(|token| config.settings.agent.header_for(token)) {
            request = request.header(name, value);
        }
        let request = request.body(Bytes::new()).map_err(|_| AgentFault::Unreadable)?;
        self.connector.connection().await?.send(request).await.map(drop)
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
        if let AgentResponse::Http(response) = response {
            self.connector.recycle(response).await;
        }
    }
}

/// JSON, or a stream of events, whichever way it came. Dropping it cancels the call.
pub enum AgentResponse {
    Http(crate::http::AgentResponse),
    Grpc(Box<grpc::Response>),
}

impl AgentResponse {
    pub fn head(&self) -> &response::Parts {
        match self {
            Self::Http(response) => response.head(),
            Self::Grpc(response) => &response.head,
        }
    }

    pub fn is_done(&mut self) -> bool {
        match self {
            Self::Http(response) => response.is_done(),
            Self::Grpc(_) => false,
        }
    }

    /// A read that is dropped loses no bytes.
    pub async fn next_chunk(&mut self) -> Result<Option<&[u8]>, Interruption> {
        match self {
            Self::Http(response) => Ok(response.next_chunk().await?),
            Self::Grpc(response) => Box::pin(response.next_chunk()).await,
        }
    }
}
