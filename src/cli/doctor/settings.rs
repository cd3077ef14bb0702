//! What the settings alone show.

use jiff::Timestamp;

use super::report::Check;
use crate::check::Policy;
use crate::config::Config;

pub fn certificate(policy: &Policy) -> Check {
    match policy.tls.as_ref().map(|tls| tls.expires) {
        None => Check::skip("the guard serves no TLS"),
        Some(time) if time <= Timestamp::now() => Check::fail(format!("expired at {time}"), "renew it, and reload"),
        Some(time) => Check::ok(format!("is valid until {time}")),
    }
}

pub fn trust(config: &Config) -> Check {
    let credentials = &config.credentials;
    let has_live_token = credentials.grants.values().any(|grant| !grant.is_expired(Timestamp::now()));
    if !credentials.token_mode {
        Check::ok("local programs are trusted")
    } else if !has_live_token && !config.takes_external_identities() {
        Check::fail(
            "tokens are required, and none is valid now",
            "issue one with `a2a-guard peer add` or `peer rotate`",
        )
    } else if config.trusts_nobody() {
        Check::fail("nobody is trusted", "name peers in A2A_TRUSTED_PEERS, or set A2A_ALLOW_ALL_USERS=true")
    } else {
        Check::ok("someone is trusted")
    }
}

pub fn observe(config: &Config) -> Check {
    match config.observed_doors().collect::<Vec<_>>().join(", ").as_str() {
        "" => Check::ok("no door is only observed"),
        doors => Check::fail(format!("web pages get through what is only observed: {doors}"), "take it out of observe"),
    }
}

pub fn public_url(config: &Config) -> Check {
    match &config.settings.public_url {
        Some(url) if config.is_open_to_the_outside() => Check::fail(
            format!("whoever reaches {url} is let in, since no token is configured"),
            "issue tokens with `a2a-guard peer add`, or remove public_url (A2A_PUBLIC_URL)",
        ),
        _ if config.credentials.token_mode => Check::ok("callers from outside need a token"),
        _ => Check::ok("the guard has no outside URL"),
    }
}
