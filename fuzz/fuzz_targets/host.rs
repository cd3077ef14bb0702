//! A `Host` that passes the door is, to a browser's URL parser, this machine or a name that the operator gave.

#![no_main]

use std::sync::LazyLock;

use a2a_guard::check::host;
use a2a_guard::config::Config;
use a2a_guard_fuzz::config_with;
use a2a_guard_fuzz::input::spell;
use http::{HeaderMap, HeaderValue, header};
use url::{Host, Url};

#[rustfmt::skip]
const WORDS: &[&str] = &[
    "localhost", "LOCALHOST", "agent.example", "127.0.0.1", "127.", "0x7f", "[::1]", "[::", "ffff:", ":80", ":65536",
    "%2e", "xn--", "。", "ſ",
];

static CONFIG: LazyLock<Config> = LazyLock::new(|| config_with(&[("A2A_PUBLIC_URL", "https://agent.example")]));

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Ok(authority) = String::from_utf8(spell(data, WORDS)) else { return };
    let url = Url::parse(&format!("http://{authority}/path"));
    let parsed = host::parse(&authority);
    if let Some(ours) = &parsed {
        match (ours, &url) {
            // Browsers read more as a number, such as `127.1`, and refuse bad Punycode. No such name is let in below.
            (Host::Domain(_), Err(_)) => {}
            (Host::Domain(_), Ok(url)) if url.domain().is_none() => {}
            (_, url) => {
                let url = url.as_ref().unwrap();
                assert_eq!(bare(url.host().unwrap().to_string()), bare(ours.to_string()));
                assert_eq!((url.username(), url.path()), ("", "/path"));
            }
        }
    }

    let Ok(value) = HeaderValue::from_str(&authority) else { return };
    if host::check(&HeaderMap::from_iter([(header::HOST, value)]), &CONFIG.settings).is_ok() {
        assert!(parsed.is_some());
        match url.unwrap().host().unwrap() {
            Host::Domain(name) => assert!(["localhost", "agent.example"].contains(&&*bare(name.into())), "{name}"),
            Host::Ipv4(address) => assert!(address.is_loopback()),
            Host::Ipv6(address) => assert!(address.is_loopback()),
        }
    }
});

fn bare(name: String) -> String {
    name.strip_suffix('.').unwrap_or(&name).to_ascii_lowercase()
}
