//! `a2a-guard run`

use super::{Failure, compile};
use crate::config::{Config, Flags, Sources};
use crate::observe::log;
use crate::server::{self, Inheritance, Server, Stamps};

pub fn run(flags: Flags) -> Result<(), Failure> {
    let inherited = Inheritance::receive().map_err(Failure::Usage)?;
    let report = inherited.predecessor.as_ref().map(|predecessor| predecessor.failure_report());
    serve(flags, inherited).inspect_err(|(Failure::Usage(error) | Failure::Runtime(error))| {
        // The old process logs it, in the log's own format.
        if report.is_some_and(|report| report(error)) {
            log::flush();
            std::process::exit(1);
        }
    })
}

fn serve(flags: Flags, inherited: Inheritance) -> Result<(), Failure> {
    let mut sources = Sources::with_environment(flags);
    let activated: Vec<_> = inherited.listeners.iter().map(|listener| listener.bound).collect();
    let mut configured = None;
    if inherited.is_activated {
        configured = Config::load(&sources).ok().map(|config| config.settings.listen);
        // This puts them under the bind rule.
        sources.flags.listen = activated.iter().map(ToString::to_string).collect();
    }
    let stamps = Stamps::of(&sources);
    let policy = compile(match &inherited.protection {
        Some(protection) => Config::take_over(&sources, protection),
        None => Config::load(&sources),
    })?;
    log::init(&policy.config.settings).map_err(Failure::Runtime)?;
    if configured.is_some_and(|listen| listen.iter().any(|address| !activated.contains(&address))) {
        let fix = "give listen the socket unit's addresses, since seal and doctor go by it";
        tracing::warn!(fix, "the inherited sockets take the place of listen, and differ from it");
    }
    let runtime = server::runtime(&policy.config).map_err(Failure::Runtime)?;
    let result = runtime.block_on(async {
        Server::start(policy, sources, stamps, inherited).await?.serve_until_stopped().await;
        Ok(())
    });
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    result.map_err(Failure::Runtime)
}
