//! Where a request comes from, and which address it was sent to.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use http::{HeaderMap, header};

use super::{Presented, host};
use crate::config::{ForwardedHeader, Settings, is_loopback_host};
use crate::rewrite::headers::list;

/// A client that a proxy hides counts as from elsewhere.
pub const UNKNOWN: IpAddr = IpAddr::V4(Ipv4Addr::UNSPECIFIED);

/// What the connection itself shows.
#[derive(Clone, Debug)]
pub struct Remote {
    pub address: IpAddr,
    pub local: SocketAddr,
    /// As the settings have it.
    pub listener: SocketAddr,
    pub is_tls: bool,
    pub certificate: Option<Arc<Presented>>,
}

impl Remote {
    /// As it is before any TLS handshake.
    pub fn new(peer: IpAddr, local: SocketAddr, listener: SocketAddr) -> Self {
        Self { address: peer.to_canonical(), local, listener, is_tls: false, certificate: None }
    }
}

/// One machine has all of 127/8, and one site has a whole IPv6 /64.
pub fn group(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        address if address.is_loopback() => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

fn is_listed(address: IpAddr, settings: &Settings) -> bool {
    settings.trusted_proxies.iter().any(|network| network.0.contains(&address))
}

/// One value for each hop, from one parameter of `Forwarded`.
fn forwarded<'h>(headers: &'h HeaderMap, parameter: &str) -> Vec<&'h str> {
    let pairs = list(headers, header::FORWARDED).flat_map(|hop| hop.split(';')).filter_map(|pair| pair.split_once('='));
    pairs
        .filter(|(key, _)| key.trim().eq_ignore_ascii_case(parameter))
        .map(|(_, value)| value.trim_matches('"'))
        .collect()
}

/// The hops by `X-Forwarded-*` and by `Forwarded`, of the headers that the proxies may have written.
fn reports<'h>(
    headers: &'h HeaderMap,
    name: &str,
    parameter: &str,
    settings: &Settings,
) -> impl Iterator<Item = Vec<&'h str>> + use<'h> {
    let by_name = || list(headers, name).collect();
    let both = match settings.forwarded_header {
        Some(ForwardedHeader::XForwardedFor) => [by_name(), Vec::new()],
        Some(ForwardedHeader::Forwarded) => [Vec::new(), forwarded(headers, parameter)],
        None => [by_name(), forwarded(headers, parameter)],
    };
    both.into_iter().filter(|hops| !hops.is_empty())
}

/// The last hop that is no listed proxy. Whatever stands before it, that hop could have made up.
fn last_unlisted(hops: &[&str], settings: &Settings) -> IpAddr {
    let mut address = UNKNOWN;
    for hop in hops.iter().rev() {
        let parsed =
            hop.parse::<SocketAddr>().map(|socket| socket.ip()).or_else(|_| hop.trim_matches(['[', ']']).parse());
        address = parsed.map_or(UNKNOWN, |address| address.to_canonical());
        if !is_listed(address, settings) {
            break;
        }
    }
    address
}

/// The caller's address. `None` if the two headers disagree: a proxy wrote one, and the caller may have written the other.
pub fn client(headers: &HeaderMap, remote: &Remote, settings: &Settings) -> Option<IpAddr> {
    if !is_listed(remote.address, settings) {
        return Some(remote.address);
    }
    let mut reported = reports(headers, "x-forwarded-for", "for", settings).map(|hops| last_unlisted(&hops, settings));
    let address = reported.next().unwrap_or(remote.address);
    reported.all(|other| other == address).then_some(address)
}

/// Whether it bears the mark of a proxy or a tunnel.
pub fn is_forwarded(headers: &HeaderMap) -> bool {
    headers.keys().map(|name| name.as_str()).any(|name| {
        name.starts_with("x-forwarded-")
            || matches!(name, "forwarded" | "via" | "x-real-ip" | "true-client-ip" | "cf-connecting-ip")
    })
}

/// Whether it comes straight from a program on this machine, to a listener in `auth.local_callers`.
pub fn is_local(headers: &HeaderMap, remote: &Remote, settings: &Settings) -> bool {
    // A tunnel that adds no header still brings the public name.
    let is_own_name = |host| is_loopback_host(&host) || host::is_listed(&host, &settings.doors.hosts);
    settings.takes_local_callers(remote.listener)
        && remote.address.is_loopback()
        && !is_forwarded(headers)
        && host::of(headers).is_some_and(is_own_name)
}

/// Whether a call that needs no token has come through a proxy that the operator has not listed.
pub fn is_from_unlisted_proxy(headers: &HeaderMap, remote: &Remote, settings: &Settings) -> bool {
    ["x-forwarded-for", "forwarded"].iter().any(|name| headers.contains_key(*name))
        && !is_listed(remote.address, settings)
}

/// The public URL, else the scheme and authority that the caller used.
pub fn base_url(headers: &HeaderMap, remote: &Remote, settings: &Settings) -> String {
    let is_local = is_local(headers, remote, settings);
    // At the public URL, a local caller would need a token.
    if let Some(url) = settings.public_url.as_ref().filter(|_| !is_local) {
        return url.to_string();
    }
    let is_proxied = is_listed(remote.address, settings);
    let reported =
        |name, parameter| if is_proxied { reports(headers, name, parameter, settings).next()?.pop() } else { None };
    let is_https =
        reported("x-forwarded-proto", "proto").map_or(remote.is_tls, |scheme| scheme.eq_ignore_ascii_case("https"));
    let given = headers.get(header::HOST).and_then(|host| host.to_str().ok());
    let authority =
        [reported("x-forwarded-host", "host"), given].into_iter().flatten().find(|text| host::parse(text).is_some());
    let authority = authority.map_or_else(|| remote.local.to_string(), str::to_owned);
    format!("{}://{authority}", if is_https { "https" } else { "http" })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;
    use crate::testing::headers;

    #[test]
    fn only_a_listed_proxy_is_believed() {
        let config = Config::from_toml(r#"trusted_proxies = ["127.0.0.1", "10.0.0.0/8"]"#);
        for (from, header, want) in [
            ("127.0.0.2", "x-forwarded-for: 192.0.2.1", "127.0.0.2"),
            ("127.0.0.1", "x-forwarded-for: 127.0.0.1, 192.0.2.1, 10.1.1.1", "192.0.2.1"),
            ("127.0.0.1", "x-forwarded-for: 192.0.2.1:4711", "192.0.2.1"),
            ("127.0.0.1", "x-forwarded-for: unknown", "0.0.0.0"),
            ("127.0.0.1", r#"forwarded: for=127.0.0.1, For="[2001:db8::1]:80";proto=https"#, "2001:db8::1"),
            ("127.0.0.1", "accept: */*", "127.0.0.1"),
        ] {
            let remote = Remote::new(from.parse().unwrap(), ([127, 0, 0, 1], 1).into(), ([127, 0, 0, 1], 1).into());
            assert_eq!(client(&headers(&[header]), &remote, &config.settings), want.parse().ok(), "{header}");
        }
    }

    #[test]
    fn two_headers_must_agree_unless_one_is_named() {
        let remote = Remote::new([127, 0, 0, 1].into(), ([127, 0, 0, 1], 1).into(), ([127, 0, 0, 1], 1).into());
        for (setting, by_name, by_parameter, want) in [
            ("", "127.0.0.1", "for=192.0.2.1", "disputed"),
            ("", "192.0.2.1", "for=127.0.0.1", "disputed"),
            ("", "192.0.2.1", "for=192.0.2.1", "192.0.2.1"),
            ("", "192.0.2.1", "proto=https", "192.0.2.1"),
            ("forwarded_header = 'forwarded'", "127.0.0.1", "for=192.0.2.1", "192.0.2.1"),
            ("forwarded_header = 'x-forwarded-for'", "192.0.2.1", "for=127.0.0.1", "192.0.2.1"),
        ] {
            let config = Config::from_toml(&format!("trusted_proxies = ['127.0.0.1']\n{setting}"));
            let headers = headers(&[&format!("x-forwarded-for: {by_name}"), &format!("forwarded: {by_parameter}")]);
            assert_eq!(client(&headers, &remote, &config.settings), want.parse().ok(), "{setting} {by_parameter}");
        }
    }

    #[test]
    fn a_machine_or_a_site_is_one_address() {
        for (address, want) in [
            ("127.9.9.9", "127.0.0.1"),
            ("::1", "127.0.0.1"),
            ("2001:db8::7:7", "2001:db8::"),
            ("::ffff:192.0.2.1", "192.0.2.1"),
        ] {
            assert_eq!(group(address.parse().unwrap()).to_string(), want);
        }
    }
}
