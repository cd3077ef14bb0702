//! The settings that name some of the listeners.

use super::addresses::Address;
use super::{Problem, Settings, is_loopback};

/// A slip in one of these lists would leave a listener in plain text, or open it.
pub(super) fn check(settings: &Settings) -> Result<(), Problem> {
    let local = &settings.auth.local_callers;
    check_listed(["auth", "local_callers"], local, settings)?;
    if let Some(address) = local.iter().find(|address| !is_loopback(address.0.ip())) {
        let message =
            format!("auth.local_callers: {address} is not a loopback address. List one such as 127.0.0.1:9900");
        return Err(Problem::at(&["auth", "local_callers"], message));
    }
    match settings.tls.as_ref().and_then(|tls| tls.listeners.as_deref()) {
        Some([]) => Err(Problem::at(&["tls", "listeners"], "tls.listeners is empty. List a listener, or remove [tls]")),
        list => check_listed(["tls", "listeners"], list.unwrap_or_default(), settings),
    }
}

fn check_listed(key: [&str; 2], list: &[Address], settings: &Settings) -> Result<(), Problem> {
    let Some(address) = list.iter().find(|address| settings.listen.iter().all(|own| own != address.0)) else {
        return Ok(());
    };
    Err(Problem::at(&key, format!("{}: {address} is no listener. Write it as listen has it", key.join("."))))
}
