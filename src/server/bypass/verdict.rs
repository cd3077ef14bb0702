//! The one rule by which the running guard and `doctor` judge the way around the guard.

use std::io;
use std::path::Path;

use url::Url;

use super::{challenge, listeners, local_port, probe, socket_file};
use crate::config::{Config, Upstream};
use crate::server::platform::HAS_SEAL;

/// Ports above 1023 that Chromium and Firefox both refuse: https://fetch.spec.whatwg.org/#port-blocking
const BROWSERS_BLOCK: [u16; 17] =
    [1719, 1720, 1723, 2049, 3659, 4045, 5060, 5061, 6000, 6566, 6665, 6666, 6667, 6668, 6669, 6697, 10080];

#[derive(Clone, Debug, PartialEq)]
pub enum Bypass {
    /// With the reason.
    Closed(String),
    /// A stranger's connection fails. That is the seal at work, if the agent is up.
    Unreachable,
    /// A stranger can connect, and the agent turns it away.
    NeedsToken,
    Open {
        cause: String,
        cures: String,
    },
}

impl Bypass {
    /// `was_challenged` takes it as known that the agent demands its token, which spares it the HTTP.
    pub async fn judge(config: &Config, was_challenged: bool) -> Self {
        let main = Self::of(&config.settings.upstream, false, config, was_challenged).await;
        let Some(grpc) = config.settings.agent.grpc_upstream.as_ref().filter(|_| !matches!(main, Self::Open { .. }))
        else {
            return main;
        };
        match Self::of(grpc, true, config, was_challenged).await {
            verdict @ (Self::Open { .. } | Self::NeedsToken) => verdict,
            _ => main,
        }
    }

    async fn of(upstream: &Upstream, is_grpc: bool, config: &Config, was_challenged: bool) -> Self {
        let demands = async |token| match is_grpc {
            true => challenge::grpc_demands_a_token(upstream, config).await,
            false => challenge::demands_a_token(config, token).await,
        };
        let by_address = match upstream {
            Upstream::Unix(path) => Self::of_socket(path, config),
            Upstream::Tcp(url) => Self::of_port(upstream, url, config).await,
        };
        match (by_address, challenge::token_only_the_guard_knows(config)) {
            (Ok(Self::Open { .. }), Some(token)) if was_challenged || demands(token).await => Self::NeedsToken,
            (Ok(verdict), _) => verdict,
            (Err(error), _) => Self::Open {
                cause: format!("the way to the agent cannot be tested, so it counts as open: {error}"),
                cures: format!("let this process bind to {}, read /proc and see the upstream", probe::PROBE_SOURCE),
            },
        }
    }

    fn of_socket(path: &Path, config: &Config) -> io::Result<Self> {
        if !config.credentials.token_mode {
            return Ok(Self::Closed("web pages cannot reach a Unix socket".into()));
        }
        Ok(match socket_file::kept_for(path) {
            Ok(Some(users)) => Self::Closed(users),
            Ok(None) => Self::Open {
                cause: format!("every local user can connect to {} and skip the token", path.display()),
                cures: "give the socket mode 0660 and the guard's group, or keep it in a directory of mode 0750".into(),
            },
            Err(error) if error.kind() == io::ErrorKind::NotFound => Self::Unreachable,
            Err(error) => return Err(error),
        })
    }

    async fn of_port(upstream: &Upstream, url: &Url, config: &Config) -> io::Result<Self> {
        let (settings, token_mode) = (&config.settings, config.credentials.token_mode);
        let (local_port, port) = (local_port(upstream), url.port_or_known_default().unwrap_or_default());
        let is_wide = local_port.is_some() && !listeners::outside_listeners(port, settings)?.is_empty();
        // Without tokens a local program gains nothing by going around: the guard lets it in too.
        if !token_mode && !is_wide && BROWSERS_BLOCK.contains(&port) {
            return Ok(Self::Closed(format!("browsers refuse to connect to port {port}")));
        }
        if !probe::connects(url).await? {
            return Ok(Self::Unreachable);
        }
        let who = match (is_wide, token_mode) {
            (true, _) => "other machines and every local user",
            (false, true) => "every local user",
            (false, false) => "web pages",
        };
        let seal = format!("run {}", config.command("seal --apply"));
        // The agent's main port may have the best-known one already.
        let is_taken = super::local_port(&settings.upstream) == Some(10080) && port != 10080;
        let free_port = if is_taken { 6697 } else { 10080 };
        let moving = format!("move the agent to a port that browsers block, such as 127.0.0.1:{free_port}");
        let cures = [
            (!token_mode).then_some(&*moving),
            local_port.filter(|_| HAS_SEAL).map(|_| seal.as_str()),
            local_port.map(|_| "put the agent on a Unix socket"),
            Some("have the agent demand a token that only the guard knows (agent.token_file)"),
        ];
        Ok(Self::Open {
            cause: format!("{who} can connect to {upstream} without passing the guard"),
            cures: cures.into_iter().flatten().collect::<Vec<_>>().join(", or "),
        })
    }
}
