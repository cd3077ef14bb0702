//! `a2a-guard validate`

use std::collections::BTreeSet;

use super::user::ServiceUser;
use super::{Failure, load, note, print};
use crate::config::{Flags, Holder, Sources};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    user: ServiceUser,
    #[command(flatten)]
    flags: Flags,
}

pub fn validate(Arguments { user, flags }: Arguments) -> Result<(), Failure> {
    let sources = Sources::with_environment(flags);
    let policy = load(&sources)?;
    let unreadable = user.unreadable_files(&sources)?;
    let config = &policy.config;
    let tokens = config.credentials.grants.values().map(|grant| match &grant.holder {
        Holder::Named(name) => format!("# token of {name}: from {}\n", grant.source),
        Holder::Shared => format!("# shared token: from {}\n", grant.source),
    });
    let tokens: String = tokens.collect::<BTreeSet<_>>().into_iter().collect();
    let settings = toml::to_string(&config.settings)
        .map_err(|error| Failure::Usage(format!("cannot show the settings: {error}")))?;
    print(&format!("# The settings are valid.\n# mode: {}\n{tokens}\n{settings}", config.mode()))?;
    policy
        .warnings(jiff::Timestamp::now())
        .iter()
        .chain(&unreadable)
        .for_each(|warning| note(&format!("warning: {warning}")));
    Ok(())
}
