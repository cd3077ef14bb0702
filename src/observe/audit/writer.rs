//! The thread that takes records from the queue to the disk, and the head to the operator's log.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prometheus::IntCounter;

use super::Record;
use super::chain::Link;
use super::file::AuditFiles;
use super::lock::Turn;
use super::long_calls::{Change, LongCalls};
use super::queue::Queue;
use crate::observe::log::RequestLog;

const WRITE_INTERVAL: Duration = Duration::from_millis(50);

pub struct Writer {
    files: AuditFiles,
    directory: PathBuf,
    long_calls: LongCalls,
    lost: IntCounter,
    log: RequestLog,
    /// How many of the lost records the log itself tells of.
    lost_on_record: u64,
    is_failing: bool,
}

impl Writer {
    pub fn new(files: AuditFiles, directory: &Path, lost: IntCounter) -> Self {
        let (long_calls, directory) = (LongCalls::new(directory), directory.to_owned());
        Self { files, directory, long_calls, lost, log: RequestLog::default(), lost_on_record: 0, is_failing: false }
    }

    pub fn run(mut self, queue: &Mutex<Queue>, head_interval: Duration, stopped: &Receiver<()>) {
        // The head at the start shows what was cut off while the guard was down.
        self.tell_head("head");
        let (mut told_at, mut records) = (Instant::now(), Vec::new());
        loop {
            let is_last = stopped.recv_timeout(WRITE_INTERVAL) != Err(RecvTimeoutError::Timeout);
            // Room for as many as last time, so that no request has to grow the queue.
            let spare = Vec::with_capacity(records.len().next_multiple_of(64));
            // Taken first, so that a call leaves the list only once its record is written.
            let changes = std::mem::take(&mut queue.lock().changes);
            records = queue.lock().take(spare, Instant::now(), is_last);
            self.write(&mut records);
            self.list_long_calls(changes);
            if is_last {
                break;
            }
            let room = self.files.strangers_room();
            queue.lock().set_strangers_room(room);
            if told_at.elapsed() >= head_interval {
                told_at = Instant::now();
                self.tell_head("head");
            }
        }
        self.tell_head("last head");
        self.files.copy.as_ref().inspect(|copy| copy.flush());
        let _ = self.files.sync();
    }

    fn tell_head(&self, topic: &'static str) {
        let head = self.files.head();
        if head != Link::START {
            self.log.say(topic, move |_| tracing::info!(%head, "audit head"));
        }
    }

    fn list_long_calls(&mut self, changes: Vec<Change>) {
        // The turn keeps a starting process from taking a new list for a dead one's.
        if !changes.is_empty() {
            let _turn = Turn::take(&self.directory);
            if let Err(error) = self.long_calls.note(changes) {
                self.log.say("long calls", move |_| tracing::error!(%error, "cannot list the open calls on the disk"));
            }
        }
    }

    fn write(&mut self, records: &mut Vec<Record>) {
        let untold = self.lost.get() - self.lost_on_record;
        if untold > 0 {
            records.insert(0, Record::of_loss(untold));
        }
        if records.is_empty() {
            return;
        }
        let mut unwritten = &records[..];
        let result = Turn::take(&self.directory).and_then(|_turn| self.files.append(&mut unwritten));
        let written = records.len() - unwritten.len();
        if written > 0 {
            self.lost_on_record += untold;
        }
        self.lost.inc_by(records.iter().skip(written.max((untold > 0).into())).map(|record| record.count).sum());
        match (std::mem::replace(&mut self.is_failing, result.is_err()), result) {
            (false, Err(error)) => self.log.say("failing", move |_| {
                tracing::error!(%error, "cannot write the audit log: records are lost until there is room");
            }),
            (true, Ok(())) => self.log.say("recovered", |_| tracing::info!("the audit log is written again")),
            _ => {}
        }
    }
}
