//! With `watch_files`, asks for a reload once the files have changed and settled.
//!
//! It asks the file system each second. That follows a swapped link, and works on every kind of mount.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use crate::config::{Config, Sources};
use crate::pipeline::Guard;

const INTERVAL: Duration = Duration::from_secs(1);

/// Each file's inode, length and time of change, or `None` while it is missing.
#[derive(Clone, Default, PartialEq)]
pub struct Stamps(BTreeMap<PathBuf, Option<(u64, u64, i64, i64)>>);

impl Stamps {
    /// Take them before the files are read, so that no change falls in between.
    pub fn of(sources: &Sources) -> Self {
        Self::of_files(Config::files(sources))
    }

    fn of_files(files: impl IntoIterator<Item = PathBuf>) -> Self {
        let stamp = |path: PathBuf| {
            let file = path.metadata().ok();
            (path, file.map(|file| (file.ino(), file.size(), file.ctime(), file.ctime_nsec())))
        };
        Self(files.into_iter().map(stamp).collect())
    }
}

pub async fn watch(mut loaded: Stamps, changed: Arc<Notify>, sources: Sources, guard: Arc<Guard>) {
    let (mut last, mut policies) = (loaded.clone(), guard.policy.subscribe());
    loop {
        if policies.wait_for(|policy| policy.config.settings.watch_files).await.is_err() {
            return;
        }
        sleep(INTERVAL).await;
        let (before, sources) = (last.clone(), sources.clone());
        // Changed settings may name other files.
        let look =
            move || if Stamps::of_files(before.0.keys().cloned()) == before { before } else { Stamps::of(&sources) };
        let Ok(now) = spawn_blocking(look).await else { return };
        if now == last && now != loaded {
            loaded = now.clone();
            changed.notify_one();
        }
        last = now;
    }
}
