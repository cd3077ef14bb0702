//! `a2a-guard audit`

mod show;
pub(super) mod times;

use std::io::{self, ErrorKind};
use std::path::Path;

use super::{Failure, print};
use crate::config::{Config, Flags, Sources};
use crate::observe::audit::{Link, Snapshot, verify};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Check the chain. Exits 1 and names the first record that was changed, removed or reordered
    Verify {
        /// A head from the operator's log, which the chain must pass through
        #[arg(long, value_name = "SEQ:HASH")]
        head: Option<Link>,
        #[command(flatten, next_help_heading = "Settings, as for run")]
        flags: Flags,
    },
    /// Print records, oldest first
    Show {
        #[command(flatten)]
        filter: Box<show::Filter>,
        /// Print each record as a line of JSON
        #[arg(long)]
        json: bool,
        /// Go on to print new records as they are written
        #[arg(long, short)]
        follow: bool,
        #[command(flatten, next_help_heading = "Settings, as for run")]
        flags: Flags,
    },
}

pub fn audit(arguments: Arguments) -> Result<(), Failure> {
    let (Action::Verify { flags, .. } | Action::Show { flags, .. }) = &arguments.action;
    let state_dir = match &flags.state_dir {
        // The log can then be read whatever has become of the settings.
        Some(state_dir) => state_dir.clone(),
        None => load_without_listening(flags)?.state_dir,
    };
    let failed = |error| Failure::Runtime(unreadable(&state_dir, &error));
    let log = Snapshot::take(&state_dir).map_err(failed)?;
    match arguments.action {
        Action::Verify { head, .. } => match verify(log, head.as_ref()).map_err(failed)? {
            Ok(intact) => print(&format!("{intact}\n")),
            Err(fault) => Err(Failure::Runtime(fault)),
        },
        Action::Show { filter, json, follow, .. } => match show::show(log, &filter, json, follow.then_some(&state_dir))
        {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => {
                Err(Failure::Runtime(format!("cannot show all of the audit log: {error}")))
            }
            _ => Ok(()),
        },
    }
}

/// The bind rule must not stop a command that binds nothing: the guard's tokens may be in variables
/// that this shell lacks, or the first one may be about to be added.
pub(super) fn load_without_listening(flags: &Flags) -> Result<Config, Failure> {
    let flags = Flags { listen: vec!["127.0.0.1:0".into()], ..flags.clone() };
    Config::load(&Sources::with_environment(flags)).map_err(|error| Failure::Usage(error.to_string()))
}

pub(super) fn unreadable(state_dir: &Path, error: &io::Error) -> String {
    let state_dir = state_dir.display();
    match error.kind() {
        ErrorKind::NotFound => {
            format!(
                "{state_dir} holds no audit log. Give the guard's --state-dir (the package's is /var/lib/a2a-guard)"
            )
        }
        ErrorKind::PermissionDenied => {
            format!("cannot read the audit log in {state_dir}: {error}. Run this as root or as the guard's user")
        }
        _ => format!("cannot read the audit log in {state_dir}: {error}"),
    }
}
