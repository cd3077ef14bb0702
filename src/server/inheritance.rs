//! What a starting guard gets from a socket unit, or from the process that it takes over from.

use std::fs::File;

use super::upgrade::{self, Predecessor};
use super::{Listener, systemd};
use crate::config::Protection;

#[derive(Default)]
pub struct Inheritance {
    pub listeners: Vec<Listener>,
    /// The listeners are a socket unit's, and take the place of those in the settings.
    pub is_activated: bool,
    pub protection: Option<Protection>,
    pub predecessor: Option<Predecessor>,
    pub(super) metrics: Vec<Listener>,
    pub(super) state_lock: Option<File>,
}

impl Inheritance {
    /// Call this before any thread starts.
    pub fn receive() -> Result<Self, String> {
        match upgrade::receive().map_err(|error| format!("cannot take over from the old process: {error}"))? {
            Some(inheritance) => Ok(inheritance),
            None => {
                let listeners = systemd::inherited_listeners()?;
                Ok(Self { is_activated: !listeners.is_empty(), listeners, ..Self::default() })
            }
        }
    }
}
