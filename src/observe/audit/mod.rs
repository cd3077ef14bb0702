//! The audit log: one hash-chained JSON record for each decision, written by a thread of its own.

mod chain;
mod file;
mod queue;
mod record;

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use file::AuditFile;
use parking_lot::Mutex;
use prometheus::IntCounter;
use queue::Queue;
pub use record::Record;

use super::RequestId;

const WRITE_INTERVAL: Duration = Duration::from_millis(50);
const FOLD_INTERVAL: Duration = Duration::from_secs(1);

pub struct AuditLog {
    queue: Arc<Mutex<Queue>>,
    lost: IntCounter,
    /// Dropping the sender stops the thread.
    writer: Mutex<Option<(Sender<()>, JoinHandle<()>)>>,
}

impl AuditLog {
    pub(super) fn open(config: &crate::config::Config, lost: IntCounter) -> Result<Self, String> {
        let path = config.state_dir.join("audit.jsonl");
        let failed = |error| format!("cannot open the audit log {}: {error}", path.display());
        let (file, torn) = AuditFile::open(&path).map_err(failed)?;
        lost.inc_by(torn.into());
        let queue = Arc::<Mutex<Queue>>::default();
        let writer = Writer { file, queue: queue.clone(), lost: lost.clone(), lost_on_record: 0, is_failing: false };
        let (stop, stopped) = channel();
        let thread =
            std::thread::Builder::new().name("audit".into()).spawn(move || writer.run(&stopped)).map_err(failed)?;
        Ok(Self { queue, lost, writer: Mutex::new(Some((stop, thread))) })
    }

    /// Never waits for the disk. Gives the id of the record that stands for this one.
    pub fn append(&self, record: Record) -> RequestId {
        let id = record.request_id;
        self.queue.lock().push(record, Instant::now()).unwrap_or_else(|| {
            self.lost.inc();
            id
        })
    }

    pub(super) fn close(&self) {
        if let Some((stop, thread)) = self.writer.lock().take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

struct Writer {
    file: AuditFile,
    queue: Arc<Mutex<Queue>>,
    lost: IntCounter,
    /// How many of the lost records the log itself tells of.
    lost_on_record: u64,
    is_failing: bool,
}

impl Writer {
    fn run(mut self, stopped: &Receiver<()>) {
        let mut folded_at = Instant::now();
        loop {
            let is_last = stopped.recv_timeout(WRITE_INTERVAL) != Err(RecvTimeoutError::Timeout);
            let with_folds = is_last || folded_at.elapsed() >= FOLD_INTERVAL;
            if with_folds {
                folded_at = Instant::now();
            }
            let records = self.queue.lock().take(with_folds);
            self.write(records);
            if is_last {
                let _ = self.file.sync();
                return;
            }
        }
    }

    fn write(&mut self, mut records: Vec<Record>) {
        let (decisions, lost) = (records.iter().map(|record| record.count).sum(), self.lost.get());
        if lost > self.lost_on_record {
            records.insert(0, Record::of_loss(lost - self.lost_on_record));
        }
        if records.is_empty() {
            return;
        }
        match self.file.append(&records) {
            Ok(()) => (self.lost_on_record, self.is_failing) = (lost, false),
            Err(error) => {
                self.lost.inc_by(decisions);
                if !std::mem::replace(&mut self.is_failing, true) {
                    tracing::error!(%error, "cannot write the audit log: records are lost until there is room");
                }
            }
        }
    }
}
