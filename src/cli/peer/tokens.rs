//! Issuing, replacing and ending a peer's tokens.

use std::io::IsTerminal;
use std::path::Path;

use aws_lc_rs::rand::{SecureRandom, SystemRandom};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jiff::Timestamp;
use toml_edit::{Array, InlineTable, Value};

use super::entry::Entry;
use super::{Add, End, Rotate, Target, settings_file};
use crate::cli::ask::reachable;
use crate::cli::audit::{load_without_listening, times};
use crate::cli::{Failure, note, print};
use crate::config::{Config, Flags, Holder, Secret, Sources, TokenDigest};

pub const PREFIX: &str = "a2ag_";
const TOKEN_KEYS: [&str; 4] = ["token", "token_file", "token_sha256", "old_tokens"];
const HOW_TO_RELOAD: &str = "`systemctl reload a2a-guard`, or send it SIGHUP";

/// A peer before the edit.
struct Before {
    tokens: Vec<(TokenDigest, Option<Timestamp>)>,
    expires: Option<Timestamp>,
    has_entry: bool,
    token_mode: bool,
}

pub fn add(add: &Add) -> Result<(), Failure> {
    let (name, token) = (add.target.name()?, new_token()?);
    let (expires, had_token_mode) = edit(&add.target, |entry, before| {
        if !before.tokens.is_empty() {
            return Err(format!("{name} has a token already. Use `peer rotate` for a new one, or another name"));
        }
        let expires = add.expires.map_or(before.expires.filter(|time| *time > Timestamp::now()), |End(time)| time);
        entry.remove(&["token_file"]);
        set_token(entry, &token, expires);
        entry.set("trusted", true);
        if let Some(count) = add.calls_per_minute {
            entry.set("calls_per_minute", i64::from(count.get()));
        }
        if !add.operations.is_empty() {
            entry.set("operations", add.operations.iter().map(ToString::to_string).collect::<Array>());
        }
        Ok((expires, before.token_mode))
    })?;
    let mode = match had_token_mode {
        true => "",
        false => {
            "\nWith a peer in its settings, the guard asks every caller for a token. To spare the programs on this \
             machine, list their listener in auth.local_callers."
        }
    };
    hand_over(&add.target, &token, expires, &format!("Added {name} as a trusted peer.{mode}"))
}

pub fn rotate(rotate: &Rotate) -> Result<(), Failure> {
    let (name, token, now) = (rotate.target.name()?, new_token()?, Timestamp::now());
    let overlap_end = times::after(now, rotate.overlap);
    let (expires, old_end) = edit(&rotate.target, |entry, before| {
        if before.tokens.is_empty() {
            return Err(format!("{name} has no token in the settings. Use `peer add`, or see `peer list`"));
        }
        let expires = rotate.expires.map_or(before.expires, |End(time)| time);
        if expires.is_some_and(|time| time <= now) {
            return Err(format!("the token of {name} has expired. Give --expires for the new one, such as 90d"));
        }
        // No token lives longer for being replaced.
        let ends = before.tokens.iter().map(|(digest, end)| (end.unwrap_or(overlap_end).min(overlap_end), digest));
        let mut old: Vec<_> = ends.filter(|(end, _)| *end > now).map(|(end, digest)| (end, digest.to_hex())).collect();
        old.sort();
        entry.remove(&["token", "token_file", "old_tokens"]);
        set_token(entry, &token, expires);
        if !old.is_empty() {
            let table = |(end, digest): &(Timestamp, String)| {
                InlineTable::from_iter([("sha256", digest.into()), ("expires", time_value(*end))])
            };
            entry.set("old_tokens", old.iter().map(table).collect::<Array>());
        }
        Ok((expires, old.last().map(|(end, _)| *end)))
    })?;
    let old = old_end.map_or("ends with the reload".into(), |end| format!("works until {end}"));
    hand_over(&rotate.target, &token, expires, &format!("Made a new token for {name}. The old one {old}."))
}

pub fn revoke(target: &Target) -> Result<(), Failure> {
    let name = target.name()?;
    edit(target, |entry, before| {
        if !before.has_entry {
            return Err(format!(
                "the settings have no peer named {name}. See `peer list`. If the guard gets this peer from \
                 A2A_PEER_TOKENS, remove it there and restart the guard"
            ));
        }
        // The entry stays. It keeps the guard in token mode, and it shuts out a token from a variable
        // that the guard sees and this shell does not.
        entry.remove(&TOKEN_KEYS);
        entry.remove(&["expires"]);
        entry.set("trusted", false);
        Ok(())
    })?;
    note(&format!("Revoked {name}. Its tokens STILL WORK until the guard reloads: {HOW_TO_RELOAD}."));
    Ok(())
}

fn settings_path(flags: &Flags) -> Result<&Path, Failure> {
    let fix = "Give --config FILE, the one that the guard runs with (the package's is /etc/a2a-guard/config.toml)";
    flags.config.as_deref().ok_or_else(|| Failure::Usage(format!("peers are kept in the settings file. {fix}")))
}

fn edit<T>(target: &Target, change: impl Fn(&mut Entry, Before) -> Result<T, String>) -> Result<T, Failure> {
    let (name, path) = (target.name()?, settings_path(&target.flags)?);
    settings_file::edit(path, |text| {
        let config = text.is_some().then(|| path.to_owned());
        // An edit needs no state, so it needs no HOME either.
        let flags = Flags { config, state_dir: Some(".".into()), ..target.flags.clone() };
        let before = look_up(name, &load_without_listening(&flags)?).map_err(Failure::Usage)?;
        let mut entry = Entry::open(text.unwrap_or("version = 1\n"), name).map_err(Failure::Usage)?;
        let result = change(&mut entry, before).map_err(Failure::Usage)?;
        Ok((entry.into_text().map_err(Failure::Runtime)?, result))
    })
}

/// Whether a token's source is the peer's own entry in the settings file.
pub fn is_in_entry(source: &str, name: &str) -> bool {
    source.strip_prefix(&format!("peers.{name}.")).is_some_and(|key| TOKEN_KEYS.contains(&key))
}

fn look_up(name: &str, config: &Config) -> Result<Before, String> {
    let holder = Holder::Named(name.into());
    let grants = || config.credentials.grants.iter().filter(|(_, grant)| grant.holder == holder);
    if let Some(source) = grants().map(|(_, grant)| &grant.source).find(|source| !is_in_entry(source, name)) {
        let then = if source.starts_with("A2A_") { "restart" } else { "reload" };
        return Err(format!(
            "{name} has a token from {source}, which this command cannot edit. Change it there, and {then} the guard"
        ));
    }
    let entry = config.settings.peers.as_ref().and_then(|peers| peers.get(name));
    Ok(Before {
        tokens: grants().map(|(digest, grant)| (*digest, grant.expires)).collect(),
        expires: entry.and_then(|entry| entry.expires).map(|time| time.0),
        has_entry: entry.is_some(),
        token_mode: config.credentials.token_mode,
    })
}

fn new_token() -> Result<Secret, Failure> {
    let mut bytes = [0; 32];
    SystemRandom::new().fill(&mut bytes).map_err(|_| Failure::Runtime("the system gives no random bytes".into()))?;
    Ok(Secret::new(&format!("{PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(bytes))))
}

fn set_token(entry: &mut Entry, token: &Secret, expires: Option<Timestamp>) {
    entry.set("token_sha256", TokenDigest::of(token.expose().as_bytes()).to_hex());
    match expires {
        Some(time) => entry.set("expires", time_value(time)),
        None => entry.remove(&["expires"]),
    }
}

fn time_value(time: Timestamp) -> Value {
    time.to_string().into()
}

fn hand_over(target: &Target, token: &Secret, expires: Option<Timestamp>, summary: &str) -> Result<(), Failure> {
    let path = settings_path(&target.flags)?.display();
    let end = expires.map_or("does not expire".into(), |time| format!("expires at {time}"));
    note(&format!("{summary}\nThe token {end}. It is shown only now: {path} holds its digest."));
    print(&format!("{}\n", token.expose()))?;
    note(&format!("It works once the guard reloads ({HOW_TO_RELOAD}) or starts with --config {path}."));
    // Where a script captures the token, standard error is often a log.
    let token = if std::io::stdout().is_terminal() { token.expose() } else { "$TOKEN" };
    match Config::load(&Sources::with_environment(target.flags.clone())) {
        Ok(config) => note(&format!(
            "Then try this, adding the path that the agent's card names, if any:\n\n{}",
            curl_line(&config, token)
        )),
        Err(error) => note(&format!("warning: the guard will not load these settings: {error}")),
    }
    Ok(())
}

fn curl_line(config: &Config, token: &str) -> String {
    let own_url = || {
        let settings = &config.settings;
        let listener = settings.listen.iter().min_by_key(|&listener| settings.takes_local_callers(listener))?;
        Some(format!("{}://{}", if settings.speaks_tls(listener) { "https" } else { "http" }, reachable(listener)))
    };
    let url = config.settings.public_url.as_ref().map(ToString::to_string).or_else(own_url).unwrap_or_default();
    let header =
        config.settings.auth.token_header.as_ref().map_or("Authorization: Bearer".into(), |name| format!("{name}:"));
    let message = r#"{"messageId":"hello-1","role":"ROLE_USER","parts":[{"text":"Hello"}]}"#;
    format!(
        "curl '{}/' -H \"{header} {token}\" -H 'Content-Type: application/json' -H 'A2A-Version: 1.0' \
         -d '{{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"SendMessage\",\"params\":{{\"message\":{message}}}}}'",
        url.replace('\'', "%27")
    )
}
