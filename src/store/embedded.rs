//! The default store: allowances in memory, and records in SQLite on a thread of their own.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::records::{Record, Records};
use super::window::Windows;
use super::{Key, Meter, Store, Unavailable};
use crate::check::Allowance;
use crate::config::Config;

const DEADLINE: Duration = Duration::from_secs(5);
const UPKEEP_INTERVAL: Duration = Duration::from_secs(5);
const MAX_BATCHES: usize = 4096;
const BATCHES_IN_A_COMMIT: usize = 16;
const CACHED_RECORDS: usize = 14_000;

enum Work {
    Lookup(Vec<Key>),
    Claim(Vec<(Key, Arc<str>)>),
    Turn(Key, u32),
}

#[derive(Default)]
struct Done {
    records: Vec<Option<Record>>,
    took_turn: bool,
}

type Job = (Work, oneshot::Sender<Result<Done, Unavailable>>);
type Meters = [Mutex<Windows>; Meter::COUNT];

pub struct Embedded {
    meters: Arc<Meters>,
    /// Jobs that have not been handed to the disk's thread yet.
    gathered: Mutex<Vec<Job>>,
    batches: SyncSender<Vec<Job>>,
    /// Spares a busy task the trip to the disk's thread.
    recent: Mutex<HashMap<Key, Record>>,
    /// For how many seconds a record needs no renewing: a small share of its life.
    fresh_for: i64,
}

fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

impl Embedded {
    pub fn open(config: &Config) -> Result<Self, String> {
        let (path, ownership) = (config.state_dir.join("store.sqlite"), &config.settings.ownership);
        let lifetime = ownership.lifetime().as_secs() as i64;
        let records = Records::open(&path, lifetime, ownership.store_bytes.get())
            .map_err(|error| format!("cannot open the store {}: {error}", path.display()))?;
        let (batches, queue) = sync_channel(MAX_BATCHES);
        let meters = Arc::<Meters>::default();
        let shared = meters.clone();
        std::thread::Builder::new()
            .name("store".into())
            .spawn(move || serve(records, &queue, &shared))
            .map_err(|error| format!("cannot start the store's thread: {error}"))?;
        Ok(Self { meters, gathered: Mutex::default(), batches, recent: Mutex::default(), fresh_for: lifetime / 1000 })
    }

    async fn ask(&self, work: Work) -> Result<Done, Unavailable> {
        let (reply, answer) = oneshot::channel();
        self.gathered.lock().push((work, reply));
        // The other requests that are ready now add their jobs, and share the wake-up and the commit.
        tokio::task::yield_now().await;
        let batch = std::mem::take(&mut *self.gathered.lock());
        if !batch.is_empty() {
            // A batch that finds no room is dropped, which fails each of its jobs.
            let _ = self.batches.try_send(batch);
        }
        let answer = tokio::time::timeout(DEADLINE, answer).await.ok().and_then(Result::ok);
        answer.ok_or_else(|| Unavailable("the disk is too slow".into()))?
    }

    /// The values, if all are known and fresh.
    fn recall(&self, keys: impl Iterator<Item = Key>) -> Option<Vec<Arc<str>>> {
        let (recent, now) = (self.recent.lock(), now());
        let is_fresh = |record: &&Record| now - record.used < self.fresh_for;
        keys.map(|key| Some(recent.get(&key).filter(is_fresh)?.value.clone())).collect()
    }

    fn remember(&self, keys: impl Iterator<Item = Key>, records: Vec<Option<Record>>) -> Vec<Option<Arc<str>>> {
        let mut recent = self.recent.lock();
        if recent.len() + records.len() > CACHED_RECORDS {
            recent.clear();
        }
        recent.extend(keys.zip(&records).filter_map(|(key, record)| Some((key, record.clone()?))));
        records.into_iter().map(|record| Some(record?.value)).collect()
    }
}

#[async_trait]
impl Store for Embedded {
    async fn take(&self, meter: Meter, who: &str, limit: u32) -> Result<Allowance, Unavailable> {
        Ok(self.meters[meter as usize].lock().take(who, limit, Instant::now()))
    }

    async fn peek(&self, meter: Meter, who: &str, limit: u32) -> Result<Allowance, Unavailable> {
        Ok(self.meters[meter as usize].lock().peek(who, limit, Instant::now()))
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

    async fn check_room(&self, _: &str) -> Result<(), Unavailable> {
        Ok(())
    }

    async fn ping(&self) -> Result<(), Unavailable> {
        self.ask(Work::Lookup(vec![Key::task_owner("")])).await.map(drop)
    }
}

fn serve(mut records: Records, queue: &Receiver<Vec<Job>>, meters: &Meters) {
    let mut upkeep = Instant::now() + UPKEEP_INTERVAL;
    loop {
        match queue.recv_timeout(upkeep.saturating_duration_since(Instant::now())) {
            Ok(first) => {
                let batches = std::iter::once(first).chain(queue.try_iter()).take(BATCHES_IN_A_COMMIT);
                commit(&records, batches.flatten().collect());
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        if Instant::now() >= upkeep {
            upkeep = Instant::now() + UPKEEP_INTERVAL;
            meters.iter().for_each(|windows| windows.lock().forget_idle(Instant::now()));
            // A disk that fails here also fails the next call, which reports it.
            let _ = records.sweep(now());
        }
    }
}

/// Whatever is waiting shares one commit.
fn commit(records: &Records, jobs: Vec<Job>) {
    let now = now();
    match records
        .transaction(|| jobs.iter().map(|(work, _)| perform(records, work, now)).collect::<Result<Vec<_>, _>>())
    {
        Ok(results) => jobs.into_iter().zip(results).for_each(|((_, reply), done)| drop(reply.send(Ok(done)))),
        // A full disk must not fail the lookups in the batch.
        Err(_) => jobs.into_iter().for_each(|(work, reply)| {
            let result = records.transaction(|| perform(records, &work, now));
            let result = result.or_else(|error| without_renewing(records, &work, now).ok_or(error));
            drop(reply.send(result.map_err(|error| Unavailable(error.to_string()))));
        }),
    }
}

/// A claim on records that all exist needs no write, so a full disk keeps nobody from their tasks.
fn without_renewing(records: &Records, work: &Work, now: i64) -> Option<Done> {
    let Work::Claim(claims) = work else { return None };
    let found = claims.iter().map(|(key, _)| records.get(*key, now).ok().flatten().map(Some));
    Some(Done { records: found.collect::<Option<_>>()?, took_turn: false })
}

fn perform(records: &Records, work: &Work, now: i64) -> rusqlite::Result<Done> {
    let found: Result<_, _> = match work {
        Work::Lookup(keys) => keys.iter().map(|&key| records.get(key, now)).collect(),
        Work::Claim(claims) => claims.iter().map(|(key, value)| records.claim(*key, value, now).map(Some)).collect(),
        Work::Turn(key, limit) => {
            return Ok(Done { took_turn: records.take_turn(*key, *limit, now)?, ..Done::default() });
        }
    };
    Ok(Done { records: found?, took_turn: false })
}
