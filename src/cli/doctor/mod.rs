//! `a2a-guard doctor`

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

use super::user::ServiceUser;
use super::{Failure, block_on, load, print};
use crate::check::Policy;
use crate::config::{Flags, Sources};

#[derive(clap::Args)]
pub struct Arguments {
    /// Print one JSON object, for scripts
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    user: ServiceUser,
    #[command(flatten)]
    flags: Flags,
}

pub fn doctor(Arguments { json, user, mut flags }: Arguments) -> Result<(), Failure> {
    // No check reads the state, and a system unit has no HOME to find the directory by.
    flags.state_dir.get_or_insert_default();
    let sources = Sources::with_environment(flags);
    let policy = load(&sources)?;
    let unreadable = user.unreadable_files(&sources)?;
    let mut report = block_on(examine(&policy))?;
    if !unreadable.is_empty() {
        report.0.push(("service_user", Check::warn(unreadable.join(". "))));
    }
    print(&if json { report.to_json() } else { report.to_lines() })?;
    match report.failures() {
        0 => Ok(()),
        count => Err(Failure::Runtime(format!("{count} of the checks failed"))),
    }
}

/// Causes come before their effects, so the first failure is the one to mend.
async fn examine(policy: &Policy) -> Report {
    let config = &policy.config;
    let (guard, fronts) = Front::find(config).await;
    let (metrics, page) = MetricsPage::check(config).await;
    let no_guard = || Check::skip("the guard does not answer");
    let front = fronts.first();
    let [agent, host_door, browser_door, token] = match front.zip(fronts.last()) {
        Some((front, doors)) => {
            [front.agent(), doors.host_door().await, doors.browser_door().await, front.token().await]
        }
        None => std::array::from_fn(|_| no_guard()),
    };
    let no_agent = || if front.is_some() { Check::skip("the agent does not answer") } else { no_guard() };
    let ([card, card_urls, endpoints], ready) = match front.filter(|_| agent.passed()) {
        Some(front) => (card::check(front, config).await, metrics::ready(config, page.is_some()).await),
        None => (std::array::from_fn(|_| no_agent()), no_agent()),
    };
    let grpc = endpoints::grpc(front.filter(|_| card.passed()).map(|front| &*front.card_path), config).await;
    let bypass = bypass::check(config, agent.passed()).await;
    let unlisted_proxy = page.as_ref().and_then(MetricsPage::unlisted_proxy);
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
        ("grpc", grpc),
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
    checks.extend(unlisted_proxy.map(|check| ("proxy", check)));
    Report(checks)
}
