//! The user that the service runs as, and the files that it could not read.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use super::Failure;
use crate::config::{Config, Sources};

pub const PACKAGED_USER: &str = "a2a-guard";
pub const PACKAGED_SETTINGS: &str = "/etc/a2a-guard";
/// By the unit's `ProtectHome=` and `PrivateTmp=`.
const HIDDEN_FROM_THE_UNIT: [&str; 5] = ["/home", "/root", "/run/user", "/tmp", "/var/tmp"];
const READ: u32 = 0o4;
const SEARCH: u32 = 0o1;

pub struct User {
    pub uid: u32,
    /// The primary one first.
    pub groups: Vec<u32>,
}

impl User {
    /// `id` knows every source of users, not only /etc/passwd.
    pub fn look_up(name: &str) -> Result<Self, String> {
        let ask = |flag| {
            let output = Command::new("id").args([flag, "--", name]).output();
            let output = output.map_err(|error| format!("cannot run id: {error}. Give --user as a number"))?;
            Ok::<Vec<u32>, String>(
                String::from_utf8_lossy(&output.stdout).split_whitespace().flat_map(str::parse).collect(),
            )
        };
        let uid = name.parse().or_else(|_| {
            let unknown = || format!("there is no user {name:?}. Create it, or name the guard's user with --user");
            ask("-u")?.pop().ok_or_else(unknown)
        })?;
        Ok(Self { uid, groups: ask("-G").unwrap_or_default() })
    }

    fn may(&self, right: u32, path: &Path) -> bool {
        path.metadata().is_ok_and(|file| {
            let shift = if file.uid() == self.uid {
                6
            } else if self.groups.contains(&file.gid()) {
                3
            } else {
                0
            };
            self.uid == 0 || file.mode() >> shift & right != 0
        })
    }

    /// What stands in the way, on the path as it is written or as its links lead.
    fn obstacle(&self, file: &Path) -> Option<String> {
        let ways = [std::path::absolute(file).ok()?, file.canonicalize().ok()?];
        let closed = ways.iter().flat_map(|way| way.ancestors().skip(1)).find(|step| !self.may(SEARCH, step));
        let closed = closed.or_else(|| (!self.may(READ, file)).then_some(file))?;
        Some(format!("the owner and mode of {} keep it out", closed.display()))
    }
}

#[derive(clap::Args)]
pub struct ServiceUser {
    /// Warn of files that this user cannot read [default: a2a-guard, when root asks]
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
}

impl ServiceUser {
    /// Root reads every file, so that settings which load for it can still stop the service's next start.
    pub(super) fn unreadable_files(&self, sources: &Sources) -> Result<Vec<String>, Failure> {
        let name = self.user.as_deref().map_or(PACKAGED_USER, str::trim);
        let user = match &self.user {
            Some(_) => Some(User::look_up(name).map_err(Failure::Usage)?),
            None => rustix::process::geteuid().is_root().then(|| User::look_up(name).ok()).flatten(),
        };
        let Some(user) = user else { return Ok(Vec::new()) };
        let is_packaged = sources.flags.config.as_ref().is_some_and(|file| file.starts_with(PACKAGED_SETTINGS));
        let warning = |file: &Path| {
            let target = file.canonicalize().ok()?;
            let cause = match HIDDEN_FROM_THE_UNIT.iter().find(|hidden| is_packaged && target.starts_with(hidden)) {
                Some(hidden) => format!("the unit hides {hidden}. Move it to {PACKAGED_SETTINGS}"),
                None => format!("{}. Give that the user's group, and let the group read it", user.obstacle(file)?),
            };
            Some(format!("the user {name} cannot read {}, so the service will not start: {cause}", file.display()))
        };
        Ok(Config::files(sources).iter().filter_map(|file| warning(file)).collect())
    }
}
