//! `a2a-guard demo`

mod agent;
mod tour;

use std::net::Ipv4Addr;
use std::path::PathBuf;

use super::{Failure, load, print};
use crate::config::{Flags, LogLevel, Sources};
use crate::observe::log;
use crate::server::{self, Inheritance, Listener, Server, Stamps, pages};

#[derive(clap::Args)]
pub struct DemoFlags {
    /// Where the guard listens [default: 127.0.0.1:9900]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// Where the built-in agent listens [default: http://127.0.0.1:10080]
    #[arg(long, value_name = "URL")]
    upstream: Option<String>,
    /// Where metrics are served [default: 127.0.0.1:9901]
    #[arg(long, value_name = "ADDR")]
    metrics_listen: Option<String>,
    /// Holds the audit log [default: a temporary directory]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
}

pub fn demo(flags: DemoFlags) -> Result<(), Failure> {
    let temporary =
        tempfile::tempdir().map_err(|error| Failure::Runtime(format!("cannot make a temporary directory: {error}")))?;
    let flags = Flags {
        listen: flags.listen.into_iter().collect(),
        upstream: flags.upstream,
        metrics_listen: flags.metrics_listen,
        state_dir: flags.state_dir.or(Some(temporary.path().into())),
        ..Flags::default()
    };
    // The demo shows the defaults, whatever variables a real agent has left in this shell.
    let mut sources = Sources { flags, variables: Default::default() };
    let config = load(&sources)?.config;
    let agent_address = config.settings.upstream.loopback_address().ok_or_else(|| {
        Failure::Usage(format!(
            "--upstream: the built-in agent needs an address such as http://{}:10080",
            Ipv4Addr::LOCALHOST
        ))
    })?;

    server::runtime(&config).map_err(Failure::Runtime)?.block_on(async {
        let listener = Listener::bind(agent_address, "--upstream").map_err(Failure::Runtime)?;
        let agent_address = listener.bound;
        tokio::spawn(pages::serve(
            listener.for_accepting().map_err(Failure::Runtime)?,
            agent::DemoAgent::new(agent_address),
        ));
        sources.flags.upstream = Some(format!("http://{agent_address}"));
        let policy = load(&sources)?;
        let (mut settings, audit_log) = (policy.config.settings.clone(), policy.config.state_dir.join("audit.jsonl"));
        let started = Server::start(policy, sources, Stamps::default(), Inheritance::default()).await;
        let mut server = started.map_err(Failure::Runtime)?;
        server.can_hand_over = false;

        let tour =
            tour::tour(server.addresses[0], agent_address, server.metrics_address).await.map_err(Failure::Runtime)?;
        print(&format!("{tour}\nThe audit log is {}. Press Ctrl-C to stop.\n", audit_log.display()))?;
        // From here on, each refusal shows with its cure.
        settings.log.level = LogLevel::Warn;
        log::init(&settings).map_err(Failure::Runtime)?;
        server.serve_until_stopped().await;
        Ok(())
    })
}
