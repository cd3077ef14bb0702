//! Reloading the settings on SIGHUP.
