//! The relay for push notifications.
//!
//! The agent gets a URL of the guard's in place of a caller's webhook (`configs`), and the store keeps the webhook
//! (`registration`). What the agent posts there (`receive`) is inspected in its webhook's `queue`, and then sent
//! (`deliver`).

mod backlog;
pub mod configs;
mod deliver;
mod order;
mod queue;
pub mod receive;
mod registration;
mod targets;

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, OnceLock, Weak};

use backlog::Backlogs;
use parking_lot::Mutex;
use targets::Targets;

use super::guard::Guard;
use crate::config::Settings;

#[derive(Default)]
pub struct Relay {
    started: OnceLock<Started>,
    /// By the name of their registration.
    queues: Mutex<HashMap<String, queue::Handle>>,
    backlogs: Backlogs,
    lines: order::Lines,
}

struct Started {
    guard: Weak<Guard>,
    first_listener: SocketAddr,
    targets: Targets,
}

impl Relay {
    /// `addresses` are all that the guard has bound, with its first listener first.
    pub fn start(guard: &Arc<Guard>, addresses: &[SocketAddr]) {
        let targets = Targets::new(addresses, &guard.current_policy().config.settings);
        let _ =
            guard.relay.started.set(Started { guard: Arc::downgrade(guard), first_listener: addresses[0], targets });
    }

    /// Whether no notification waits, once the guard is draining.
    pub fn is_idle(&self) -> bool {
        self.queues.lock().is_empty()
    }

    fn started(&self) -> &Started {
        self.started.get().expect("the relay starts before the listeners")
    }

    /// The guard's URL, as the agent reaches it.
    fn base_url(&self, settings: &Settings) -> String {
        if let Some(url) = &settings.webhooks.relay_url {
            return url.to_string();
        }
        let mut address = self.started().first_listener;
        match address.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
            _ => {}
        }
        format!("http://{address}")
    }
}
