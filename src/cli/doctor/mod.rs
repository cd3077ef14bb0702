//! `a2a-guard doctor`

mod ask;
mod bypass;
mod card;
mod endpoints;
mod front;
mod metrics;
mod report;
mod secret_files;
mod settings;
mod store;

use front::Front;
use metrics::MetricsPage;
use report::{Check, Report};

use super::{Failure, load, print};
use crate::check::Policy;
use crate::config::{Flags, Sources};

#[derive(clap::Args)]
pub struct Arguments {
    /// Print one JSON object, for scripts
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    flags: Flags,
}

pub fn doctor(Arguments { json, mut flags }: Arguments) -> Result<(), Failure> {
    // No check reads the state, and a system unit has no HOME to find the directory by.
    flags.state_dir.get_or_insert_default();
    let policy = load(&Sources::with_environment(flags))?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| Failure::Runtime(format!("cannot start: {error}")))?;
    let report = runtime.block_on(examine(&policy));
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    print(&if json { report.to_json() } else { report.to_lines() })?;
    match report.failures() {
        0 => Ok(()),
        count => Err(Failure::Runtime(format!("{count} of the checks failed"))),
    }
}

/// Causes come before their effects, so the first failure is the one to mend.
async fn examine(policy: &Policy) -> Report {
    let config = &policy.config;
    let (guard, front) = Front::find(config).await;
    let (metrics, page) = MetricsPage::check(config).await;
    let no_guard = || Check::skip("the guard does not answer");
    let [agent, host_door, browser_door, token] = match &front {
        Some(front) => [front.agent(), front.host_door().await, front.browser_door().await, front.token().await],
        None => std::array::from_fn(|_| no_guard()),
    };
    let no_agent = || if front.is_some() { Check::skip("the agent does not answer") } else { no_guard() };
    let ([card, card_urls, endpoints], ready) = match front.as_ref().filter(|_| agent.passed()) {
        Some(front) => (card::check(front, config).await, metrics::ready(config, page.is_some()).await),
        None => (std::array::from_fn(|_| no_agent()), no_agent()),
    };
    let bypass = bypass::check(config, agent.passed()).await;
    let mut checks = vec![
        ("guard", guard),
        ("certificate", settings::certificate(policy)),
        ("metrics", metrics),
        ("settings", page.map_or_else(|| Check::skip("the metrics do not answer"), |page| page.agrees_with(config))),
        ("agent", agent),
        ("ready", ready),
        ("card", card),
        ("card_urls", card_urls),
        ("endpoints", endpoints),
        ("grpc", endpoints::grpc(config).await),
        ("host_door", host_door),
        ("browser_door", browser_door),
        ("token", token),
        ("bypass", bypass),
        ("agent_address", bypass::agent_address(config)),
        ("trust", settings::trust(config)),
        ("observe", settings::observe(config)),
        ("limits", settings::limits(config)),
        ("public_url", settings::public_url(config)),
        ("secret_files", secret_files::check(config)),
    ];
    checks.extend(store::check(config).await.map(|check| ("store", check)));
    Report(checks)
}
