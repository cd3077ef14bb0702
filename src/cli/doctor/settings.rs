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

/// Early example settings spelt out these values, so installed copies keep them. They work, so this never fails.
pub fn limits(config: &Config) -> Check {
    let limits = &config.settings.limits;
    let mut pinned = Vec::new();
    if limits.body_bytes.given() == Some(1 << 20) {
        pinned.push("limits.body_bytes = 1048576 refuses most photos, where the default is 16 MiB");
    }
    if limits.reply_bytes.given() == Some(16 << 20) {
        pinned.push("limits.reply_bytes = 16777216 is a quarter of the default");
    }
    if limits.calls_per_minute.given() == Some(60) && limits.reads_per_minute.is_none() {
        pinned.push("limits.calls_per_minute = 60 counts polls too, which by default have 1,200 a minute of their own");
    }
    match pinned.join("; ").as_str() {
        "" => Check::ok("none is set to an old default"),
        pinned => Check::ok(format!("old defaults are set: {pinned}. Remove them, unless you mean them")),
    }
}
