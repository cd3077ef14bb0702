//! The settings of a shared store.

use serde::{Deserialize, Serialize};

use super::Secret;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StoreSettings {
    pub url: Option<Secret>,
}

impl StoreSettings {
    /// For `--store`.
    pub fn set_url(&mut self, url: &str) -> Result<(), String> {
        self.url = Some(Secret::new(url));
        Ok(())
    }

    /// Anchors paths to the settings file's directory.
    pub fn anchor_paths(&mut self, _directory: &std::path::Path) {}

    /// Reads the files that the settings name. Gives the secrets that no reply may hold.
    pub fn resolve(&mut self) -> Result<Vec<Secret>, String> {
        Ok(Vec::new())
    }
}
