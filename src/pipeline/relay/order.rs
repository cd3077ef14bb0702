//! Keeps a configuration's notifications in order when it is set again, which gives it a second queue.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

/// For each configuration, what is cancelled once its newest notification is done with.
#[derive(Clone, Default)]
pub struct Lines(Arc<Mutex<HashMap<String, Arc<CancellationToken>>>>);

impl Lines {
    pub fn join(&self, config: String) -> Place {
        let own = Arc::new(CancellationToken::new());
        let before = self.0.lock().insert(config.clone(), own.clone());
        Place { lines: self.clone(), config, before, own }
    }
}

/// Dropping it lets the next notification go.
pub struct Place {
    lines: Lines,
    config: String,
    before: Option<Arc<CancellationToken>>,
    own: Arc<CancellationToken>,
}

impl Place {
    pub async fn turn(&self) {
        if let Some(before) = &self.before {
            before.cancelled().await;
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.own.cancel();
        let mut lines = self.lines.0.lock();
        if lines.get(&self.config).is_some_and(|newest| Arc::ptr_eq(newest, &self.own)) {
            lines.remove(&self.config);
        }
    }
}
