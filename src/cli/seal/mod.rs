//! `a2a-guard seal`

mod nft;
mod rules;

use rules::{Seal, TableName};

use super::user::{PACKAGED_USER, User};
use super::{Failure, note, print};
use crate::config::{Config, Flags, Settings, Sources};
use crate::server::bypass::local_port;
use crate::server::platform::HAS_SEAL;

#[derive(clap::Args)]
pub struct Arguments {
    /// Load the rules instead of printing them. Needs root
    #[arg(long, conflicts_with = "remove")]
    apply: bool,
    /// Take the rules away. Needs root
    #[arg(long)]
    remove: bool,
    /// The user that the guard runs as, by name or number
    #[arg(long, value_name = "NAME", default_value = PACKAGED_USER)]
    user: String,
    #[command(flatten)]
    flags: Flags,
}

pub fn seal(mut arguments: Arguments) -> Result<(), Failure> {
    if !HAS_SEAL {
        let message = "seal needs Linux, since it is made of nftables rules. `a2a-guard doctor` names the ways to close \
                       the agent's port on this system";
        return Err(Failure::Usage(message.into()));
    }
    // The seal keeps no state, and a system unit has no HOME to find the directory by.
    arguments.flags.state_dir.get_or_insert_default();
    let knows_the_agent = arguments.flags.config.is_some() || arguments.flags.upstream.is_some();
    let settings = load_addresses(&Sources::with_environment(arguments.flags))?;
    if arguments.remove {
        return match replace(&settings, None)?.as_str() {
            "" => print("There is no seal for these settings.\n"),
            removed => print(removed),
        };
    }
    let user = arguments.user.trim();
    let seal = Seal::new(&settings, || guard_uid(user)).map_err(Failure::Usage)?;
    if std::env::var("SUDO_UID").is_ok_and(|uid| uid == seal.uid.to_string()) {
        note(&format!(
            "warning: {user} is your own user, so your browser gets past the seal. Give the guard its own user"
        ));
    }
    if !arguments.apply {
        return print(&seal.to_string());
    }
    if !knows_the_agent && let Some(name) = earlier(&settings, Some(&seal)).map_err(Failure::Runtime)?.first() {
        return Err(Failure::Usage(format!(
            "the default settings would replace the table inet {name}, and open port {}. Give the guard's --config, \
             or its --upstream and --listen",
            name.agent_port
        )));
    }
    let removed = replace(&settings, Some(&seal))?;
    let agent_port = seal.ports.iter().map(u16::to_string).collect::<Vec<_>>().join(" and port ");
    let guard_port = seal.name.guard_port;
    print(&format!(
        "{removed}Sealed port {agent_port} with the table inet {}: {user} reaches the agent, and other users reach \
         the guard on port {guard_port}.\n",
        seal.name
    ))
}

/// A slip elsewhere in the settings must not leave the agent's port open.
fn load_addresses(sources: &Sources) -> Result<Settings, Failure> {
    Config::load(sources).map(|config| config.settings).or_else(|error| {
        let settings = Config::addresses(sources).ok_or_else(|| Failure::Usage(error.to_string()))?;
        note(&format!(
            "warning: the guard will not load these settings, so only listen and upstream are read: {error}"
        ));
        Ok(settings)
    })
}

/// This guard's tables, other than `seal`'s.
fn earlier(settings: &Settings, seal: Option<&Seal>) -> Result<Vec<TableName>, String> {
    let names = nft::inet_tables()?.into_iter().filter_map(|name| TableName::parse(&name));
    Ok(names.filter(|name| name.belongs_to(settings) && seal.is_none_or(|seal| seal.name != *name)).collect())
}

/// A port that a seal sends the agent's clients to, and that is not the guard's. Only root can tell.
pub(super) fn stray_port(settings: &Settings) -> Option<u16> {
    let tables = earlier(settings, None).ok()?.into_iter();
    let mut ports =
        tables.filter(|name| Some(name.agent_port) == local_port(&settings.upstream)).map(|name| name.guard_port);
    ports.find(|port| settings.listen.iter().all(|address| address.port() != *port))
}

/// Puts `seal` in the place of this guard's earlier ones, in one transaction. Says which went.
fn replace(settings: &Settings, seal: Option<&Seal>) -> Result<String, Failure> {
    let earlier = earlier(settings, seal).map_err(Failure::Runtime)?;
    let script: String = earlier.iter().map(TableName::deletion).chain(seal.map(Seal::to_string)).collect();
    nft::load(&script).map_err(Failure::Runtime)?;
    Ok(earlier.iter().map(|name| format!("Removed the table inet {name}.\n")).collect())
}

fn guard_uid(user: &str) -> Result<u32, String> {
    match User::look_up(user)?.uid {
        0 => {
            Err("the guard's user is root, so everything that runs as root would get past the seal. Run the guard as \
                  a user of its own, and name it with --user"
                .into())
        }
        uid => Ok(uid),
    }
}
