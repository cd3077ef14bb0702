//! Keeps deliveries away from the agent's ports and the guard's own, whatever a webhook's host is called.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, StatusCode};
use tokio::net::lookup_host;
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;
use url::{Host, Url};

use crate::config::{Settings, Upstream, is_loopback_host};
use crate::http::{Client, ClientError, Resolver};
use crate::observe::Undelivered;
use crate::refusal::{Reason, Refusal};

const ATTEMPT_TIME: Duration = Duration::from_secs(10);

pub struct Targets {
    ports: Vec<u16>,
    agent_hosts: Arc<[Host]>,
    /// They are made when first needed, since they read the system's CAs.
    client: OnceCell<Client>,
    /// For a webhook on one of `ports`. It connects to no address of this machine or of the agent.
    wary_client: OnceCell<Client>,
}

fn refusal() -> Refusal {
    Refusal::from(Reason::WebhookNotAllowed)
        .saying("A webhook cannot be on the agent's port, or on the guard's.")
        .fixed_by("no setting allows this; the webhook needs another port")
}

/// A datagram socket that is connected sends nothing, and shows which of this machine's addresses would be used.
fn is_own(address: IpAddr) -> bool {
    let any: IpAddr = if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let source = || UdpSocket::bind((any, 0)).and_then(|socket| socket.connect((address, 9)).and(socket.local_addr()));
    address.is_loopback() || address.is_unspecified() || source().is_ok_and(|source| source.ip() == address)
}

async fn addresses(host: &Host) -> Result<Vec<IpAddr>, ClientError> {
    let all = match host {
        Host::Domain(name) => {
            lookup_host((name.as_str(), 0)).await.map_err(|_| ClientError::Connect)?.map(|found| found.ip()).collect()
        }
        Host::Ipv4(address) => vec![IpAddr::from(*address)],
        Host::Ipv6(address) => vec![IpAddr::from(*address)],
    };
    Ok(all.iter().map(IpAddr::to_canonical).collect())
}

/// The addresses of `host`, unless one is this machine's or the agent's.
async fn addresses_elsewhere(host: &Host, agent_hosts: &[Host]) -> Result<Vec<IpAddr>, ClientError> {
    let found = addresses(host).await?;
    let mut is_closed = found.iter().copied().any(is_own);
    for agent in agent_hosts {
        is_closed = is_closed || addresses(agent).await?.iter().any(|address| found.contains(address));
    }
    if is_closed { Err(ClientError::Url) } else { Ok(found) }
}

impl Targets {
    pub fn new(own: &[SocketAddr], settings: &Settings) -> Self {
        let agent_urls = || {
            settings.upstreams().filter_map(|upstream| if let Upstream::Tcp(url) = upstream { Some(url) } else { None })
        };
        Self {
            ports: own
                .iter()
                .map(SocketAddr::port)
                .chain(agent_urls().filter_map(Url::port_or_known_default))
                .collect(),
            agent_hosts: agent_urls().filter_map(|url| Some(url.host()?.to_owned())).collect(),
            client: OnceCell::new(),
            wary_client: OnceCell::new(),
        }
    }

    fn shares_a_port(&self, url: &Url) -> bool {
        url.port_or_known_default().is_some_and(|port| self.ports.contains(&port))
    }

    /// Refuses what shows without a name lookup, so that a caller hears of it.
    pub fn check(&self, url: &Url) -> Result<(), Refusal> {
        let is_closed = |host: Host<&str>| is_loopback_host(&host) || self.agent_hosts.contains(&host.to_owned());
        if self.shares_a_port(url) && url.host().is_none_or(is_closed) { Err(refusal()) } else { Ok(()) }
    }

    pub async fn send(&self, url: &Url, request: Request<Bytes>) -> Result<StatusCode, Undelivered> {
        self.try_send(url, request).await.map_err(|error| match error {
            ClientError::Url => refusal().into(),
            ClientError::Connect => Undelivered::NoAnswer("webhook_connect"),
            ClientError::Tls(_) => Undelivered::NoAnswer("webhook_tls"),
            ClientError::Timeout => Undelivered::NoAnswer("webhook_timeout"),
            ClientError::TooLarge | ClientError::Broken => Undelivered::NoAnswer("webhook_broken"),
        })
    }

    async fn try_send(&self, url: &Url, request: Request<Bytes>) -> Result<StatusCode, ClientError> {
        let (client, resolver) = if self.shares_a_port(url) {
            addresses_elsewhere(&url.host().ok_or(ClientError::Url)?.to_owned(), &self.agent_hosts).await?;
            // A name may lead elsewhere when the client looks it up, so the client's own lookup is judged too.
            let agent_hosts = self.agent_hosts.clone();
            let resolver: Resolver = Arc::new(move |name| {
                let agent_hosts = agent_hosts.clone();
                Box::pin(async move { addresses_elsewhere(&Host::Domain(name), &agent_hosts).await })
            });
            (&self.wary_client, Some(resolver))
        } else {
            (&self.client, None)
        };
        let make = || async {
            let client = spawn_blocking(|| Client::resolving(resolver, None, ATTEMPT_TIME, 0)).await;
            client.ok().and_then(Result::ok).ok_or(ClientError::Tls("the system's CAs cannot be read"))
        };
        client.get_or_try_init(make).await?.status_of(request).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn this_machine_and_the_agents_are_closed_under_every_name() {
        let agent = [Host::parse("127.0.0.1").unwrap()];
        for host in ["localhost", "127.0.0.2", "0.0.0.0", "[::]", "[::1]", "[::ffff:127.0.0.1]"] {
            for agents in [&agent[..], &[]] {
                let found = addresses_elsewhere(&Host::parse(host).unwrap(), agents).await;
                assert_eq!(found, Err(ClientError::Url), "{host}");
            }
        }
    }

    #[test]
    fn a_remote_agent_is_closed_only_on_its_ports() {
        let settings: Settings = toml::from_str("upstream = 'https://agent.example'").unwrap();
        let targets = Targets::new(&["127.0.0.1:9900".parse().unwrap()], &settings);
        for (url, is_open) in [
            ("https://agent.example/hook", false),
            ("https://agent.example:8443/hook", true),
            ("https://hooks.example/hook", true),
            ("http://localhost:9900/hook", false),
            ("http://localhost:9901/hook", true),
        ] {
            assert_eq!(targets.check(&url.parse().unwrap()).is_ok(), is_open, "{url}");
        }
    }
}
