//! The only way from a caller to the agent. It takes an `Admitted`.

use http::{HeaderValue, header};

use super::request::Admitted;
use crate::config::Config;
use crate::http::{AgentResponse, Connector};
use crate::observe::{AgentFault, RequestId};
use crate::rewrite::headers;

pub struct Agent {
    connector: Connector,
    /// Tells this guard's own requests from those of another guard in front of it.
    via: HeaderValue,
}

impl Agent {
    pub(super) fn new(config: &Config) -> Result<Self, String> {
        let via = format!("1.1 a2a-guard-{:016x}", fastrand::u64(..));
        Ok(Self { connector: Connector::to_upstream(config)?, via: via.try_into().expect("this is plain ASCII") })
    }

    pub(super) fn via(&self) -> &str {
        self.via.to_str().unwrap_or_default()
    }

    pub async fn is_reachable(&self) -> bool {
        self.connector.is_reachable().await
    }

    pub fn close_idle(&self) {
        self.connector.close_idle();
    }

    pub(super) async fn send(
        &self,
        call: Admitted,
        id: RequestId,
        config: &Config,
    ) -> Result<AgentResponse, AgentFault> {
        let mut request = call.into_request(config);
        request.headers_mut().append(header::VIA, self.via.clone());
        request.headers_mut().insert(headers::REQUEST_ID, id.header());
        self.connector.connection().await?.send(request).await
    }

    pub(super) async fn recycle(&self, response: AgentResponse) {
        self.connector.recycle(response).await;
    }
}
