//! The Host door. A page that rebinds its own name to this machine still sends that name.

use std::net::{Ipv4Addr, Ipv6Addr};

use http::{HeaderMap, header};
use url::Host;

use crate::config::{HostName, Settings, is_loopback_host};
use crate::refusal::{Reason, Refusal};

/// Reads `host[:port]` and nothing looser. A name comes back without its last dot.
pub fn parse(authority: &str) -> Option<Host<&str>> {
    let (host, port) = authority.rsplit_once(':').filter(|_| !authority.ends_with(']')).unwrap_or((authority, "0"));
    if !port.bytes().all(|byte| byte.is_ascii_digit()) || port.parse::<u16>().is_err() {
        return None;
    }
    if let Some(literal) = host.strip_prefix('[') {
        return literal.strip_suffix(']')?.parse::<Ipv6Addr>().ok().map(Host::Ipv6);
    }
    let name = host.strip_suffix('.').unwrap_or(host);
    let is_label = |label: &str| {
        !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    let as_name = || (name.len() <= 253 && name.split('.').all(is_label)).then_some(Host::Domain(name));
    host.parse::<Ipv4Addr>().ok().map(Host::Ipv4).or_else(as_name)
}

pub fn of(headers: &HeaderMap) -> Option<Host<&str>> {
    parse(headers.get(header::HOST)?.to_str().ok()?)
}

pub fn is_listed(host: &Host<&str>, names: &[HostName]) -> bool {
    !names.is_empty() && names.contains(&HostName(host.to_string().to_ascii_lowercase()))
}

pub fn check(headers: &HeaderMap, settings: &Settings) -> Result<(), Refusal> {
    let is_public = |host: &Host<&str>| {
        let public = settings.public_url.as_ref().and_then(|url| url.0.host_str());
        public.is_some_and(|public| public.trim_end_matches('.').eq_ignore_ascii_case(&host.to_string()))
    };
    match of(headers) {
        Some(host) if is_loopback_host(&host) || is_public(&host) || is_listed(&host, &settings.doors.hosts) => Ok(()),
        _ => Err(Refusal::from(Reason::HostNotAllowed)
            .about(headers.get(header::HOST).map_or(&b""[..], |host| host.as_bytes()))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;
    use crate::testing::headers;

    #[test]
    fn a_host_must_match_in_full() {
        let config = Config::from_toml(
            "public_url = 'https://Agent.example./a'\ndoors.hosts = [' BUILDBOX ', 'fd00::1', 'notes']",
        );
        let passes = |host: &str| check(&headers(&[&format!("host: {host}")]), &config.settings).is_ok();
        for host in [
            "localhost",
            "LOCALHOST.:1",
            "127.3.2.1:9900",
            "[::1]",
            "[0:0::1]:80",
            "agent.example:443",
            "AGENT.example.",
            "buildbox:9900",
            "NOTES",
            "[FD00::1]:9",
        ] {
            assert!(passes(host), "{host}");
        }
        for host in [
            "",
            "[::1",
            "::1",
            "127.0.0.1:notaport",
            "127.0.0.1:+80",
            "127.0.0.1:65536",
            "127.0.0.1:",
            "user@127.0.0.1",
            "127.0.0.1, other.example",
            "127.0.0.1.other.example",
            "0.0.0.0",
            "[::]",
            "[::ffff:127.0.0.1]",
            "127.1",
            "2130706433",
            "a.localhost",
            "localhost..",
            "agent.example.test",
            "notes-agent:9900",
            "localhost/x",
        ] {
            assert!(!passes(host), "{host}");
        }
        assert!(check(&HeaderMap::new(), &config.settings).is_err());
    }
}
