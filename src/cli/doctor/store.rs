//! Whether a shared store keeps the owners.

use super::report::Check;
use crate::cli::ask::quoted;
use crate::config::Config;
use crate::store::{Retention, Unavailable};

/// `None` for the embedded store.
pub async fn check(config: &Config) -> Option<Check> {
    let settings = &config.settings.store;
    Some(match Retention::of(settings.url.as_ref()?, settings).await {
        Ok(Some(retention)) => judge(&retention),
        Ok(None) => Check::skip("the server does not say whether it keeps its keys. Allow the guard's user INFO"),
        Err(Unavailable(cause)) => {
            Check::fail(format!("the server does not answer: {cause}"), "start it, or correct store.url")
        }
    })
}

fn judge(retention: &Retention) -> Check {
    let mut faults = Vec::new();
    if let Some(policy) = &retention.eviction_policy {
        faults.push((format!("may evict owners, by its policy {}", quoted(policy)), "maxmemory-policy noeviction"));
    }
    if !retention.has_append_only_file && !retention.takes_snapshots {
        faults.push(("does not persist owners: it shows no append-only file or snapshots".into(), "appendonly yes"));
    }
    let (causes, fixes): (Vec<String>, Vec<&str>) = faults.into_iter().unzip();
    if !causes.is_empty() {
        Check::fail(format!("the server {}", causes.join(", and ")), format!("give it `{}`", fixes.join("` and `")))
    } else if retention.has_append_only_file {
        Check::ok("the server keeps its keys, in an append-only file")
    } else {
        Check::ok("the server persists only snapshots, so a crash loses the newest owners")
    }
}
