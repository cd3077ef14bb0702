//! The settings that a running guard cannot change.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use super::addresses::Address;
use super::settings::Tls;
use super::{Config, Settings};

/// What neither a reload nor a hand-over takes away, since a slip in a file would open the agent unnoticed.
#[derive(Clone, Serialize, Deserialize)]
pub struct Protection {
    pub(super) token_mode: bool,
    tls: Option<Tls>,
    tls_listeners: Vec<SocketAddr>,
    plain_listeners: Vec<SocketAddr>,
}

impl Protection {
    pub fn of(config: &Config) -> Self {
        let settings = &config.settings;
        let (tls_listeners, plain_listeners) =
            settings.listen.iter().partition(|&address| settings.speaks_tls(address));
        Self { token_mode: config.credentials.token_mode, tls: settings.tls.clone(), tls_listeners, plain_listeners }
    }

    /// Puts TLS back where `new` would turn it off, and names that change.
    pub(super) fn keep_tls(&self, new: &mut Settings) -> Option<&'static str> {
        let mut kept = None;
        if new.tls.is_none() && self.tls.is_some() {
            new.tls.clone_from(&self.tls);
            // A listener that is new gets TLS too.
            if let Some(listeners) = new.tls.as_mut().and_then(|tls| tls.listeners.as_mut()) {
                let is_new = |address: &SocketAddr| {
                    ![&self.tls_listeners, &self.plain_listeners].iter().any(|known| known.contains(address))
                };
                listeners.extend(new.listen.iter().filter(is_new).map(Address));
            }
            kept = Some("removing [tls]");
        }
        let is_lost = |address: &SocketAddr| self.tls_listeners.contains(address) && !new.speaks_tls(*address);
        let lost: Vec<Address> = new.listen.iter().filter(is_lost).map(Address).collect();
        if let Some(listeners) = new.tls.as_mut().and_then(|tls| tls.listeners.as_mut()).filter(|_| !lost.is_empty()) {
            listeners.extend(lost);
            kept = Some("removing one of tls.listeners");
        }
        kept
    }
}

/// Puts the running values back, and names the settings that differed.
pub fn keep_running_values(new: &mut Settings, running: &Settings) -> Vec<&'static str> {
    let mut kept = Vec::new();
    macro_rules! keep {
        ($($table:ident $(.$key:ident)?),*) => {$(
            if new.$table$(.$key)? != running.$table$(.$key)? {
                new.$table$(.$key)?.clone_from(&running.$table$(.$key)?);
                kept.push(concat!(stringify!($table) $(, ".", stringify!($key))?));
            }
        )*};
    }
    keep!(
        listen,
        upstream,
        state_dir,
        workers,
        store,
        agent.ca_file,
        agent.grpc_upstream,
        metrics.listen,
        log.format,
        log.level
    );
    keep!(ownership.expire_seconds, ownership.store_bytes, audit.file_bytes, audit.files, audit.head_log_seconds);
    keep!(audit.stdout);
    // A file that is being rewritten can be empty for a while, and the rest of it must still be noticed.
    if running.watch_files {
        keep!(watch_files);
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(text: &str) -> Settings {
        toml::from_str(text).unwrap()
    }

    #[test]
    fn a_listener_that_comes_as_tls_goes_gets_tls() {
        let [plain, old, new] = [1, 2, 3].map(|port| SocketAddr::from(([127, 0, 0, 1], port)));
        let tls = settings(&format!("tls = {{ certificate = 'a', key = 'b', listeners = ['{old}'] }}")).tls;
        let protection = Protection { token_mode: true, tls, tls_listeners: vec![old], plain_listeners: vec![plain] };
        let mut next = settings(&format!("listen = ['{plain}', '{new}']"));
        assert_eq!(protection.keep_tls(&mut next), Some("removing [tls]"));
        assert_eq!([plain, new].map(|address| next.speaks_tls(address)), [false, true]);
    }

    #[test]
    fn a_reload_turns_watching_on_and_never_off() {
        for (running, next) in [("watch_files = true", ""), ("", "watch_files = true")] {
            let mut next = settings(next);
            keep_running_values(&mut next, &settings(running));
            assert!(next.watch_files);
        }
    }
}
