//! `a2a-guard run`

use super::{Failure, load};
use crate::config::{Config, Flags, Sources};
use crate::observe::log;
use crate::server::{self, Server};

pub fn run(flags: Flags) -> Result<(), Failure> {
    let inherited = server::inherited_listeners().map_err(Failure::Usage)?;
    let mut sources = Sources::with_environment(flags);
    let mut configured = None;
    if !inherited.is_empty() {
        configured = Config::load(&sources).ok().map(|config| config.settings.listen);
        // This puts them under the bind rule.
        sources.flags.listen = inherited.iter().map(|(_, address)| address.to_string()).collect();
    }
    let policy = load(&sources)?;
    log::init(&policy.config.settings).map_err(Failure::Runtime)?;
    if configured.is_some_and(|listen| listen.iter().any(|address| inherited.iter().all(|(_, own)| *own != address))) {
        let fix = "give listen the socket unit's addresses, since seal and doctor go by it";
        tracing::warn!(fix, "the inherited sockets take the place of listen, and differ from it");
    }
    let runtime = server::runtime(&policy.config).map_err(Failure::Runtime)?;
    let result = runtime.block_on(async {
        Server::start(policy, sources, inherited)?.serve_until_stopped().await;
        Ok(())
    });
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    result.map_err(Failure::Runtime)
}
