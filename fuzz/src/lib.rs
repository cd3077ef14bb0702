//! The guard's own sources, which have no library to link to, and what the targets share.

#![allow(dead_code, unused_imports, reason = "the targets use only a part of the guard")]

#[path = "../../src/a2a/mod.rs"]
pub mod a2a;
#[path = "../../src/config/mod.rs"]
pub mod config;
#[path = "../../src/check/host.rs"]
pub mod host;
#[path = "../../src/refusal.rs"]
pub mod refusal;
#[path = "../../src/rewrite/mod.rs"]
pub mod rewrite;

pub mod input;

use config::{Config, Flags, Sources};

/// The default settings, with these variables set.
pub fn config_with(variables: &[(&str, &str)]) -> Config {
    let flags = Flags { state_dir: Some("unused".into()), ..Flags::default() };
    let variables = variables.iter().map(|(name, value)| (name.into(), value.into())).collect();
    Config::load(&Sources { flags, variables }).unwrap()
}
