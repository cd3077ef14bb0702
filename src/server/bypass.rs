//! Whether the agent can be reached around the guard.

use std::sync::Arc;

use crate::proxy::Proxy;

pub async fn watch(_: Arc<Proxy>) {}
