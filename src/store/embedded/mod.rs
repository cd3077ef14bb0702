//! The default store: allowances in memory, and records in SQLite on a thread of their own.

mod clock;
mod disk;
mod records;
mod usage;
mod worker;

use std::collections::HashMap;
use std::error::Error;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use self::disk::Disk;
use self::records::{Record, Records};
use self::usage::Usage;
use self::worker::{Done, Job, LONGEST_PLAIN_VALUE, Work, Worker};
use super::{Key, Meter, Meters, Store, Unavailable};
use crate::check::Allowance;
use crate::config::Config;

const DEADLINE: Duration = Duration::from_secs(5);
/// How long a job waits for another process's lock. The agent has not seen a call that waits for a probe.
const LOCK_PATIENCE: Duration = Duration::from_secs(4);
const PROBE_LOCK_PATIENCE: Duration = Duration::from_millis(250);
/// The disk can change just after any look at it, so calls that come this close share one.
const DISK_LOOK_TIME: Duration = Duration::from_millis(1);
const MAX_BATCHES: usize = 4096;
const CACHED_RECORDS: usize = 14_000;

/// What the disk's thread shares with the others.
struct Common {
    meters: Meters,
    disk: Disk,
    /// Whether anything has failed since the last good probe.
    is_in_doubt: AtomicBool,
}

pub struct Embedded {
    common: Arc<Common>,
    usage: Arc<Mutex<Usage>>,
    /// Whether the settings have anything recorded.
    is_written: AtomicBool,
    /// When the disk last looked writable.
    looked_well_at: Mutex<Option<Instant>>,
    /// Jobs that have not been handed to the disk's thread yet.
    gathered: Mutex<Vec<Job>>,
    batches: SyncSender<Vec<Job>>,
    /// Spares a busy task the trip to the disk's thread.
    recent: Mutex<HashMap<Key, Record>>,
    /// For how many seconds a record needs no renewing: a small share of its life.
    fresh_for: i64,
}

impl Embedded {
    pub fn open(config: &Config) -> Result<Self, String> {
        let path = config.state_dir.join("store.sqlite");
        Self::at(&path, config).map_err(|error| format!("cannot open the store {}: {error}", path.display()))
    }

    fn at(path: &Path, config: &Config) -> Result<Self, Box<dyn Error>> {
        let ownership = &config.settings.ownership;
        let lifetime = ownership.lifetime().as_secs() as i64;
        let records = Records::open(path, lifetime, ownership.store_bytes.get())?;
        let (batches, queue) = sync_channel(MAX_BATCHES);
        let store = Self {
            common: Arc::new(Common { meters: Meters::default(), disk: Disk::under(path)?, is_in_doubt: false.into() }),
            usage: records.usage.clone(),
            is_written: false.into(),
            looked_well_at: Mutex::default(),
            gathered: Mutex::default(),
            batches,
            recent: Mutex::default(),
            fresh_for: lifetime / 1000,
        };
        store.configure(config);
        let worker = Worker::new(records, store.common.clone())?;
        std::thread::Builder::new().name("store".into()).spawn(move || worker.run(&queue))?;
        Ok(store)
    }

    fn disk_looks_well(&self) -> bool {
        let (mut since, now, disk) = (self.looked_well_at.lock(), Instant::now(), &self.common.disk);
        if since.is_none_or(|since| now - since >= DISK_LOOK_TIME) {
            *since = (!disk.may_be_locked() && !disk.is_full()).then_some(now);
        }
        since.is_some()
    }

    /// The usual case needs no trip to the disk's thread.
    async fn check_writing(&self, owner: Option<&str>) -> Result<(), Unavailable> {
        if self.common.is_in_doubt.load(Relaxed) || !self.disk_looks_well() {
            self.ask(Work::Probe).await?;
        }
        self.usage.lock().check(owner, 0)
    }

    async fn ask(&self, work: Work) -> Result<Done, Unavailable> {
        let (reply, answer) = oneshot::channel();
        let patience = if matches!(work, Work::Probe) { PROBE_LOCK_PATIENCE } else { LOCK_PATIENCE };
        self.gathered.lock().push(Job { work, reply, patient_until: Instant::now() + patience });
        // The other requests that are ready now add their jobs, and share the wake-up and the commit.
        tokio::task::yield_now().await;
        let batch = std::mem::take(&mut *self.gathered.lock());
        if !batch.is_empty() {
            // A batch that finds no room is dropped, which fails each of its jobs.
            let _ = self.batches.try_send(batch);
        }
        let answer = tokio::time::timeout(DEADLINE, answer).await.ok().and_then(Result::ok);
        answer.ok_or_else(|| {
            self.common.is_in_doubt.store(true, Relaxed);
            Unavailable("the disk is too slow".into())
        })?
    }

    /// The values, if all are known and fresh.
    fn recall(&self, keys: impl Iterator<Item = Key>) -> Option<Vec<Arc<str>>> {
        let (recent, now) = (self.recent.lock(), clock::wall_seconds() as i64);
        let is_fresh = |record: &&Record| now - record.used < self.fresh_for;
        keys.map(|key| Some(recent.get(&key).filter(is_fresh)?.value.clone())).collect()
    }

    fn remember(&self, keys: impl Iterator<Item = Key>, records: Vec<Option<Record>>) -> Vec<Option<Arc<str>>> {
        let mut recent = self.recent.lock();
        if recent.len() + records.len() > CACHED_RECORDS {
            recent.clear();
        }
        let found = keys.zip(&records).filter_map(|(key, record)| Some((key, record.clone()?)));
        recent.extend(found.filter(|(_, record)| record.value.len() <= LONGEST_PLAIN_VALUE));
        records.into_iter().map(|record| Some(record?.value)).collect()
    }
}

#[async_trait]
impl Store for Embedded {
    async fn take(&self, meter: Meter, who: &str, limit: u32) -> Result<Allowance, Unavailable> {
        Ok(self.common.meters.of(meter).take(who, limit, Instant::now()))
    }

    async fn peek(&self, meter: Meter, who: &str, limit: u32) -> Result<Allowance, Unavailable> {
        Ok(self.common.meters.of(meter).peek(who, limit, Instant::now()))
    }

    async fn lookup(&self, keys: &[Key]) -> Result<Vec<Option<Arc<str>>>, Unavailable> {
        if let Some(values) = self.recall(keys.iter().copied()) {
            return Ok(values.into_iter().map(Some).collect());
        }
        let done = self.ask(Work::Lookup(keys.to_vec())).await?;
        Ok(self.remember(keys.iter().copied(), done.records))
    }

    async fn claim(&self, records: &[(Key, Arc<str>)]) -> Result<Vec<Arc<str>>, Unavailable> {
        let keys = || records.iter().map(|(key, _)| *key);
        if let Some(values) = self.recall(keys()) {
            return Ok(values);
        }
        let done = self.ask(Work::Claim(records.to_vec())).await?;
        Ok(self.remember(keys(), done.records).into_iter().flatten().collect())
    }

    async fn take_turn(&self, key: Key, limit: u32) -> Result<bool, Unavailable> {
        Ok(self.ask(Work::Turn(key, limit)).await?.took_turn)
    }

    async fn check_room(&self, owner: &str) -> Result<(), Unavailable> {
        self.check_writing(Some(owner)).await
    }

    async fn ping(&self) -> Result<(), Unavailable> {
        self.ask(Work::Lookup(vec![Key::task_owner("")])).await?;
        if self.is_written.load(Relaxed) { self.check_writing(None).await } else { Ok(()) }
    }

    fn meters(&self) -> Option<&Meters> {
        Some(&self.common.meters)
    }

    fn configure(&self, config: &Config) {
        let counts_turns = config.settings.limits.turns_per_context.is_some();
        self.is_written.store(config.checks_ownership() || counts_turns || config.settings.webhooks.relay, Relaxed);
        self.usage.lock().has_shares = config.checks_ownership() && !config.credentials.has_one_owner;
    }

    async fn close(&self) -> Result<(), Unavailable> {
        self.ask(Work::Close).await.map(drop)
    }
}
