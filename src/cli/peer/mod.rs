//! `a2a-guard peer`

mod entry;
mod list;
mod settings_file;
mod tokens;

use std::num::NonZeroU32;
use std::time::Duration;

use jiff::Timestamp;

use super::Failure;
use super::audit::times;
use crate::config::{Allowed, Flags, Identity};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a token for a new peer, and trust that peer. Only the token goes to standard output
    Add(Add),
    /// Show each peer's expiry and last use
    List(List),
    /// Make a new token for a peer. The old one works until the overlap ends
    Rotate(Rotate),
    /// End all of a peer's tokens
    Revoke(Target),
}

#[derive(clap::Args)]
struct Target {
    /// The peer's name
    name: String,
    #[command(flatten, next_help_heading = "Settings, as for run")]
    flags: Flags,
}

#[derive(clap::Args)]
struct Add {
    /// When the token ends: 90d, 12h, 2030-01-31 or 2030-01-31T12:00:00Z [default: never]
    #[arg(long, value_name = "WHEN", value_parser = end)]
    expires: Option<End>,
    /// The peer's own rate limit [default: limits.calls_per_minute]
    #[arg(long, value_name = "COUNT")]
    calls_per_minute: Option<NonZeroU32>,
    /// All that the peer may do, such as send_message,get_task [default: what its entry allows, else everything]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = |text: &str| text.trim().parse::<Allowed>())]
    operations: Vec<Allowed>,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
struct Rotate {
    /// How long the old token still works: 7d, 30m, or 0 to end it with the next reload
    #[arg(long, value_name = "SPAN", default_value = "24h", value_parser = times::span)]
    overlap: Duration,
    /// When the new token ends: 90d, 2030-01-31 or never [default: when the old one would have]
    #[arg(long, value_name = "WHEN", value_parser = end)]
    expires: Option<End>,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
struct List {
    /// Print JSON in place of the table
    #[arg(long)]
    json: bool,
    #[command(flatten, next_help_heading = "Settings, as for run")]
    flags: Flags,
}

/// When a token ends, if ever.
#[derive(Clone, Copy)]
struct End(Option<Timestamp>);

fn end(text: &str) -> Result<End, String> {
    if text.trim() == "never" {
        return Ok(End(None));
    }
    let now = Timestamp::now();
    let time = times::moment(text, |span| times::after(now, span))?;
    (time > now).then_some(End(Some(time))).ok_or_else(|| "that time has passed. Give a later one".into())
}

impl Target {
    /// The name is checked here and not by clap, which would repeat a token that was pasted in its place.
    fn name(&self) -> Result<&str, Failure> {
        let name = self.name.trim();
        if name.starts_with(tokens::PREFIX) {
            return Err(Failure::Usage("that is a token. Give the peer's name, which `peer list` shows".into()));
        }
        if !name.parse().is_ok_and(|identity: Identity| identity.is_name()) {
            return Err(Failure::Usage("a peer's name has 1 to 64 letters, digits or . _ - @ +".into()));
        }
        Ok(name)
    }
}

pub fn peer(arguments: Arguments) -> Result<(), Failure> {
    match arguments.action {
        Action::Add(add) => tokens::add(&add),
        Action::List(list) => list::list(&list),
        Action::Rotate(rotate) => tokens::rotate(&rotate),
        Action::Revoke(target) => tokens::revoke(&target),
    }
}
