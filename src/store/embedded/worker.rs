//! The thread that waits for the disk.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use rusqlite::ErrorCode;
use tokio::sync::oneshot;

use super::Common;
use super::clock::{Clock, Now, wall_seconds};
use super::records::{Record, Records};
use super::usage::room_for;
use crate::store::{Key, Unavailable};

const UPKEEP_INTERVAL: Duration = Duration::from_secs(5);
const CLOCK_INTERVAL: Duration = Duration::from_secs(60);
const LOCK_RETRY_INTERVAL: Duration = Duration::from_millis(10);
const CHECKPOINT_RETRY_INTERVAL: Duration = Duration::from_secs(1);
const BATCHES_IN_A_COMMIT: usize = 16;
/// So many slices are counted at once, before any job. The rest are counted between jobs.
const FIRST_SLICES: usize = 50;
/// No room is set aside for a value that is longer.
pub const LONGEST_PLAIN_VALUE: usize = 512;
const LOCKED: &str = "another process has locked store.sqlite. End that process's transaction";
const DISK_FULL: &str = "the state directory's disk is full. Free some space";

pub enum Work {
    Lookup(Vec<Key>),
    Claim(Vec<(Key, Arc<str>)>),
    Turn(Key, u32),
    /// Finds out whether a write succeeds.
    Probe,
    /// Leaves every record in the main file.
    Close,
}

#[derive(Default)]
pub struct Done {
    pub records: Vec<Option<Record>>,
    pub took_turn: bool,
}

type Answer = Result<Done, Unavailable>;

pub struct Job {
    pub work: Work,
    pub reply: oneshot::Sender<Answer>,
    /// Until when it waits for another process's lock.
    pub patient_until: Instant,
}

#[derive(Clone)]
enum Failure {
    Locked,
    Other(String),
}

pub struct Worker {
    records: Records,
    /// After `records`, which must be closed first.
    common: Arc<Common>,
    clock: Clock,
    /// Jobs that met a lock.
    waiting: Vec<Job>,
    next_retry: Instant,
    next_checkpoint: Instant,
    next_clock_note: Instant,
    /// After an error, the count waits for the next upkeep.
    is_counting: bool,
}

impl Worker {
    pub fn new(records: Records, common: Arc<Common>) -> rusqlite::Result<Self> {
        let start = Instant::now();
        let mut worker = Self {
            clock: Clock::new(records.last_known_time()?, wall_seconds(), start),
            records,
            common,
            waiting: Vec::new(),
            next_retry: start,
            next_checkpoint: start,
            next_clock_note: start + CLOCK_INTERVAL,
            is_counting: true,
        };
        worker.count(FIRST_SLICES);
        // On a disk that is full or locked the guard starts all the same, and is not ready.
        let _ = worker.note_time();
        Ok(worker)
    }

    pub fn run(mut self, queue: &Receiver<Vec<Job>>) {
        let mut next_upkeep = Instant::now() + UPKEEP_INTERVAL;
        loop {
            let wake = if self.waiting.is_empty() { next_upkeep } else { self.next_retry };
            let pause = if self.is_counting { Duration::ZERO } else { wake.saturating_duration_since(Instant::now()) };
            match queue.recv_timeout(pause) {
                Ok(first) => {
                    let batches = std::iter::once(first).chain(queue.try_iter()).take(BATCHES_IN_A_COMMIT);
                    self.serve(batches.flatten().collect());
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            let now = Instant::now();
            if !self.waiting.is_empty() && now >= self.next_retry {
                self.next_retry = now + LOCK_RETRY_INTERVAL;
                let jobs = std::mem::take(&mut self.waiting);
                self.serve(jobs);
            }
            if now >= next_upkeep {
                next_upkeep = now + UPKEEP_INTERVAL;
                self.upkeep(now);
            }
            self.count(1);
        }
    }

    fn count(&mut self, slices: usize) {
        for _ in 0..slices {
            self.is_counting = self.is_counting && self.records.count().is_ok() && !self.records.is_counted();
        }
    }

    fn upkeep(&mut self, now: Instant) {
        self.common.meters.forget_idle(now);
        if let Err(error) = self.records.sweep(self.clock.now()).and(self.records.forget_stale_count()) {
            self.failure(&error);
        }
        if !self.is_counting && !self.records.is_counted() {
            self.is_counting = true;
            self.count(FIRST_SLICES);
        }
        if now >= self.next_clock_note {
            self.next_clock_note = now + CLOCK_INTERVAL;
            let _ = self.note_time();
        }
    }

    fn serve(&mut self, mut jobs: Vec<Job>) {
        let upkeep: Vec<Job> = jobs.extract_if(.., |job| matches!(job.work, Work::Probe | Work::Close)).collect();
        if !jobs.is_empty() {
            self.commit(jobs);
        }
        let mut probed = None;
        for job in upkeep {
            let result = match job.work {
                Work::Close => self.close(),
                _ => probed.get_or_insert_with(|| self.probe()).clone(),
            };
            self.finish(job, result.map(|()| Ok(Done::default())));
        }
    }

    /// Whatever is waiting shares one commit.
    fn commit(&mut self, jobs: Vec<Job>) {
        let now = self.clock.now();
        let all = |records: &mut Records| jobs.iter().map(|job| perform(records, &job.work, now)).collect();
        match self.records.transaction::<Vec<Answer>>(all) {
            Ok(answers) => jobs.into_iter().zip(answers).for_each(|(job, answer)| drop(job.reply.send(answer))),
            // One write that fails must not fail the other jobs.
            Err(_) => {
                for job in jobs {
                    let result = self.records.transaction(|records| perform(records, &job.work, now));
                    let result = result.map_err(|error| self.failure(&error));
                    let result = result.or_else(|cause| without_renewing(&self.records, &job.work, now).ok_or(cause));
                    self.finish(job, result);
                }
            }
        }
    }

    fn finish(&mut self, job: Job, result: Result<Answer, Failure>) {
        let answer = match result {
            Ok(answer) => answer,
            Err(Failure::Locked) if Instant::now() < job.patient_until => return self.waiting.push(job),
            Err(Failure::Locked) => Err(Unavailable(LOCKED.into())),
            Err(Failure::Other(cause)) => Err(Unavailable(cause)),
        };
        let _ = job.reply.send(answer);
    }

    /// From here on, calls that need room wait for a probe.
    fn failure(&self, error: &rusqlite::Error) -> Failure {
        self.common.is_in_doubt.store(true, Relaxed);
        let code = error.sqlite_error_code();
        if code == Some(ErrorCode::DiskFull) && self.records.is_counted() && self.records.is_out_of_pages() == Ok(true)
        {
            self.records.usage.lock().lower_limit();
        }
        if code == Some(ErrorCode::DatabaseBusy) { Failure::Locked } else { Failure::Other(error.to_string()) }
    }

    fn note_time(&mut self) -> Result<(), Failure> {
        self.records.note_time(self.clock.now()).map_err(|error| self.failure(&error))
    }

    fn probe(&mut self) -> Result<(), Failure> {
        if self.common.disk.is_full() {
            // On a small disk, the write-ahead log may be what fills it.
            let is_due = Instant::now() >= self.next_checkpoint;
            if is_due {
                let _ = self.records.checkpoint();
            }
            if self.common.disk.is_full() {
                if is_due {
                    self.next_checkpoint = Instant::now() + CHECKPOINT_RETRY_INTERVAL;
                }
                return Err(Failure::Other(DISK_FULL.into()));
            }
        }
        self.note_time()?;
        self.common.is_in_doubt.store(false, Relaxed);
        Ok(())
    }

    /// The connection stays open, which keeps the side files. On a full disk, the next start could not make them.
    fn close(&mut self) -> Result<(), Failure> {
        let _ = self.note_time();
        let is_whole = self.records.checkpoint().map_err(|error| self.failure(&error))?;
        if is_whole { Ok(()) } else { Err(Failure::Locked) }
    }
}

/// A claim on records that all exist needs no write, so a full disk keeps nobody from their tasks.
fn without_renewing(records: &Records, work: &Work, now: Now) -> Option<Answer> {
    let Work::Claim(claims) = work else { return None };
    let found = claims.iter().map(|(key, _)| records.get(*key, now).ok().flatten().map(Some));
    Some(Ok(Done { records: found.collect::<Option<_>>()?, took_turn: false }))
}

fn perform(records: &mut Records, work: &Work, now: Now) -> rusqlite::Result<Answer> {
    let mut done = Done::default();
    match work {
        Work::Lookup(keys) => done.records = keys.iter().map(|&key| records.get(key, now)).collect::<Result<_, _>>()?,
        Work::Claim(claims) => {
            let payer = claims.first().map_or("", |(_, value)| value);
            for (key, value) in claims {
                if value.len() > LONGEST_PLAIN_VALUE
                    && records.get(*key, now)?.is_none()
                    && let Err(cause) = records.usage.lock().check(Some(payer), room_for(value.len()))
                {
                    return Ok(Err(cause));
                }
                done.records.push(Some(records.claim(*key, value, payer, now)?));
            }
        }
        Work::Turn(key, limit) => done.took_turn = records.take_turn(*key, *limit, now)?,
        Work::Probe | Work::Close => {}
    }
    Ok(Ok(done))
}
