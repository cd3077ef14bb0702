//! What the fuzz targets share.

pub mod input;

use a2a_guard::config::{Config, Flags, Sources};

/// The default settings, with these variables set.
pub fn config_with(variables: &[(&str, &str)]) -> Config {
    let flags = Flags { state_dir: Some("unused".into()), ..Flags::default() };
    let variables = variables.iter().map(|(name, value)| (name.into(), value.into())).collect();
    Config::load(&Sources { flags, variables }).unwrap()
}
