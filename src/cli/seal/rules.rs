//! The seal as an nftables script. Only numbers and addresses go into it.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use crate::config::{Settings, Upstream, is_loopback};
use crate::server::bypass::{PROBE_HOP_LIMIT, PROBE_SOURCE, listeners_on, local_port};

/// Each guard on a machine has a table of its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TableName {
    pub agent_port: u16,
    pub guard_port: u16,
}

impl TableName {
    pub fn parse(text: &str) -> Option<Self> {
        let (agent, guard) = text.strip_prefix("a2a_guard_")?.split_once("_to_")?;
        let name = Self { agent_port: agent.parse().ok()?, guard_port: guard.parse().ok()? };
        (name.to_string() == text).then_some(name)
    }

    /// A table that names one of this guard's ports is its own, from before the other port moved. One that seals
    /// some other port where an agent still listens is another guard's.
    pub fn belongs_to(&self, settings: &Settings) -> bool {
        let listeners = settings.listen.iter().map(|address| address.port());
        let ports: Vec<u16> = listeners.chain(settings.upstreams().filter_map(local_port)).collect();
        let is_abandoned = || listeners_on(self.agent_port, settings).is_ok_and(|found| found.is_empty());
        ports.contains(&self.agent_port) || (ports.contains(&self.guard_port) && is_abandoned())
    }

    /// Declaring the table first lets the deletion succeed when there is none.
    pub fn deletion(&self) -> String {
        format!("table inet {self}\ndelete table inet {self}\n")
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "a2a_guard_{}_to_{}", self.agent_port, self.guard_port)
    }
}

pub struct Seal {
    pub name: TableName,
    pub uid: u32,
    /// The agent's port, and its gRPC port if that is another.
    pub ports: Vec<u16>,
    /// Where other users' connections go: at most one address for each IP version.
    targets: Vec<SocketAddr>,
    /// The guard's own addresses that have one of those ports.
    spared: Vec<SocketAddr>,
}

impl Seal {
    pub fn new(settings: &Settings, uid: impl FnOnce() -> Result<u32, String>) -> Result<Self, String> {
        let upstream = &settings.upstream;
        let mut ports: Vec<u16> = settings.upstreams().filter_map(local_port).collect();
        ports.dedup();
        let agent_port = *ports.first().ok_or_else(|| match upstream {
            Upstream::Unix(_) => "the agent is on a Unix socket, which needs no seal. Let only the guard's user or \
                                  group write to the socket"
                .to_owned(),
            Upstream::Tcp(_) => format!(
                "the upstream, {upstream}, is not local. Give it as 127.0.0.1, [::1] or localhost, or close its \
                 port with a firewall on its own machine"
            ),
        })?;
        let mut listeners: Vec<SocketAddr> = settings.listen.iter().collect();
        // The agent's former clients have no token, and speak no TLS.
        listeners.sort_by_key(|&address| (!settings.takes_local_callers(address), settings.speaks_tls(address)));
        listeners.iter_mut().for_each(|address| address.set_ip(address.ip().to_canonical()));
        if ports.contains(&0) || listeners.iter().any(|address| address.port() == 0) {
            return Err("port 0 cannot be written into a rule. Give the guard and the agent fixed ports".into());
        }
        let spared: Vec<SocketAddr> =
            listeners.iter().filter(|address| ports.contains(&address.port())).copied().collect();
        if let Some(agent_port) = spared.iter().find(|address| address.ip().is_unspecified()).map(SocketAddr::port) {
            return Err(format!(
                "the guard has the agent's port, {agent_port}, on every address. Give it another port"
            ));
        }
        let loopbacks: [IpAddr; 2] = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
        let targets: Vec<SocketAddr> = loopbacks.into_iter().filter_map(|ip| target(ip, &listeners)).collect();
        let guard_port = targets.first().ok_or("the guard listens nowhere. Give an address with --listen")?.port();
        Ok(Self { name: TableName { agent_port, guard_port }, uid: uid()?, ports, targets, spared })
    }
}

/// The guard's best address for the IP version of `loopback`. A loopback listener comes first, since
/// it trusts local callers more than a wide one does.
fn target(loopback: IpAddr, listeners: &[SocketAddr]) -> Option<SocketAddr> {
    // `[::]` takes IPv4 too.
    let serves = |ip: IpAddr| ip.is_ipv4() == loopback.is_ipv4() || ip == Ipv6Addr::UNSPECIFIED;
    let serving = listeners.iter().filter(|address| serves(address.ip()));
    let best = serving.min_by_key(|address| (!is_loopback(address.ip()), !address.ip().is_unspecified()))?;
    Some(if best.ip().is_unspecified() { (loopback, best.port()).into() } else { *best })
}

fn family(address: IpAddr) -> &'static str {
    if address.is_ipv4() { "ip" } else { "ip6" }
}

impl fmt::Display for Seal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, uid) = (self.name, self.uid);
        let port = match self.ports[..] {
            [main, grpc] => format!("{{ {main}, {grpc} }}"),
            _ => name.agent_port.to_string(),
        };
        // Every address of this machine is reached through `lo`, not only 127.0.0.1.
        let to_agent = format!("oif \"lo\" tcp dport {port}");
        let spare =
            |own: &SocketAddr| format!("\n\t\t{} daddr {} tcp dport {} accept", family(own.ip()), own.ip(), own.port());
        let spared: String = self.spared.iter().map(spare).collect();
        let redirect =
            |to: &SocketAddr| format!("\n\t\t{to_agent} meta skuid != {uid} dnat {} to {to}", family(to.ip()));
        let redirects: String = self.targets.iter().map(redirect).collect();
        write!(
            formatter,
            r#"{deletion}table inet {name} {{
	chain to_guard {{
		type nat hook output priority -110; policy accept;{spared}
		# The guard and doctor test the seal with these two kinds of connection.
		{to_agent} ip saddr {PROBE_SOURCE} accept
		{to_agent} ip6 hoplimit {PROBE_HOP_LIMIT} accept{redirects}
	}}
	chain from_this_machine {{
		type filter hook output priority filter; policy accept;{spared}
		{to_agent} ip saddr {PROBE_SOURCE} reject with tcp reset
		{to_agent} ip6 hoplimit {PROBE_HOP_LIMIT} reject with tcp reset
		{to_agent} meta skuid {uid} accept
		{to_agent} meta skuid != {uid} reject with tcp reset
		# What is left has no owner. It may end a connection, but not begin one.
		{to_agent} tcp flags & (syn | ack) == syn reject with tcp reset
	}}
	chain from_outside {{
		type filter hook input priority filter; policy accept;{spared}
		iif != "lo" tcp dport {port} drop
	}}
}}
"#,
            deletion = name.deletion()
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    fn settings(listen: &str, agent_port: u16) -> Settings {
        Config::from_toml(&format!("listen = {listen}\nupstream = 'http://127.0.0.1:{agent_port}'\n[peers]")).settings
    }

    #[test]
    fn each_ip_version_goes_to_the_guards_nearest_address() {
        for (listen, want) in [
            ("'127.0.0.1:2'", &["127.0.0.1:2"][..]),
            ("'127.0.0.5:2'", &["127.0.0.5:2"]),
            ("'[::ffff:127.0.0.1]:2'", &["127.0.0.1:2"]),
            ("'[::1]:2'", &["[::1]:2"]),
            ("'0.0.0.0:2'", &["127.0.0.1:2"]),
            ("'[::]:2'", &["127.0.0.1:2", "[::1]:2"]),
            ("'192.0.2.1:2'", &["192.0.2.1:2"]),
            ("['192.0.2.1:2', '[::]:3', '127.0.0.1:4']", &["127.0.0.1:4", "[::1]:3"]),
        ] {
            let seal = Seal::new(&settings(listen, 1), || Ok(7)).unwrap();
            assert_eq!(seal.targets.iter().map(SocketAddr::to_string).collect::<Vec<_>>(), want, "{listen}");
        }
    }

    #[test]
    fn a_table_is_this_guards_if_it_names_one_of_its_ports() {
        let settings = settings("'127.0.0.1:9902'", 9900);
        for (name, want) in [
            ("a2a_guard_9900_to_9902", true),
            ("a2a_guard_9900_to_8000", true),
            ("a2a_guard_8000_to_9902", true),
            ("a2a_guard_9902_to_8000", true),
            ("a2a_guard_8000_to_8002", false),
            ("a2a_guard_09900_to_9902", false),
            ("a2a_guard_9900_to_9902_mine", false),
            ("filter", false),
        ] {
            assert_eq!(TableName::parse(name).is_some_and(|name| name.belongs_to(&settings)), want, "{name}");
        }
    }

    #[test]
    fn a_table_for_another_running_agent_is_not_this_guards() {
        let agent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let running = agent.local_addr().unwrap().port();
        for (name, agent_port, guard_port, is_own) in [
            ("its own", 1, 9900, true),
            ("the guard has moved", 1, 9800, true),
            ("the agent has moved", 2, 9900, true),
            ("the file is a copy of another guard's", running, 9900, false),
            ("no port in common", 2, 9800, false),
        ] {
            assert_eq!(
                TableName { agent_port, guard_port }.belongs_to(&settings("'127.0.0.1:9900'", 1)),
                is_own,
                "{name}"
            );
        }
    }
}
