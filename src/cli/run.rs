//! `a2a-guard run`

use super::{Failure, load};
use crate::config::{Flags, Sources};
use crate::observe::log;
use crate::server::{self, Server};

pub fn run(flags: Flags) -> Result<(), Failure> {
    let policy = load(&Sources::with_environment(flags))?;
    log::init(&policy.config.settings);
    let runtime = server::runtime(&policy.config).map_err(Failure::Runtime)?;
    let result = runtime.block_on(async {
        Server::start(policy)?.serve_until_stopped().await;
        Ok(())
    });
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    result.map_err(Failure::Runtime)
}
