//! Who held the tokens that the settings have had, so that the log can say whose a revoked one was.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};

use crate::config::{Config, Holder};

const FILE: &str = "token-holders.json";
const FORMAT_VERSION: u32 = 1;
const MAX_FORMER_TOKENS: usize = 10_000;

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    /// A token's short digest and its holder, newest first.
    tokens: Vec<(String, String)>,
}

pub struct Holders {
    directory: PathBuf,
    by_digest: RwLock<HashMap<String, String>>,
    /// It is locked while the file is written.
    newest_first: Mutex<Vec<(String, String)>>,
}

fn read(directory: &Path) -> Option<Vec<(String, String)>> {
    let text = std::fs::read_to_string(directory.join(FILE)).ok()?;
    let stored: Stored = serde_json::from_str(text.trim_start_matches('\u{feff}')).ok()?;
    (stored.version == FORMAT_VERSION).then_some(stored.tokens)
}

impl Holders {
    /// A file that cannot be read costs only the names in it.
    pub(super) fn open(config: &Config) -> Self {
        let tokens = read(&config.state_dir).unwrap_or_default();
        let by_digest = RwLock::new(tokens.iter().cloned().collect());
        let holders = Self { directory: config.state_dir.clone(), by_digest, newest_first: Mutex::new(tokens) };
        holders.learn(config);
        holders
    }

    /// It also knows the tokens that are in force.
    pub(super) fn of(&self, credential: &str) -> Option<String> {
        self.by_digest.read().get(credential).cloned()
    }

    /// It may wait for the disk.
    pub fn learn(&self, config: &Config) {
        let name = |holder: &Holder| match holder {
            Holder::Named(name) => name.to_string(),
            Holder::Shared => "the callers of the shared token".into(),
        };
        let grants = config.credentials.grants.iter();
        let current: HashMap<String, String> =
            grants.map(|(digest, grant)| (digest.to_short_hex(), name(&grant.holder))).collect();
        let mut tokens = self.newest_first.lock();
        if current.iter().all(|(digest, holder)| self.of(digest).as_ref() == Some(holder)) {
            return;
        }
        tokens.retain(|(digest, _)| !current.contains_key(digest));
        tokens.truncate(MAX_FORMER_TOKENS);
        tokens.splice(0..0, current);
        *self.by_digest.write() = tokens.iter().cloned().collect();
        if let Err(error) = self.write(tokens.clone()) {
            tracing::warn!(%error, "cannot write {FILE}, so after a restart the log may not know a revoked token");
        }
    }

    fn write(&self, tokens: Vec<(String, String)>) -> io::Result<()> {
        let mut draft = tempfile::NamedTempFile::new_in(&self.directory)?;
        draft.write_all(&serde_json::to_vec(&Stored { version: FORMAT_VERSION, tokens })?)?;
        Ok(draft.persist(self.directory.join(FILE)).map(drop)?)
    }
}
