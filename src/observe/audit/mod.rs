//! The audit log: one hash-chained JSON record for each decision, written by a thread of its own.

mod chain;
mod file;
mod layout;
mod queue;
mod record;
mod snapshot;
mod verify;
mod writer;

use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

pub use chain::Link;
use file::{AuditFiles, Bounds};
use parking_lot::Mutex;
use prometheus::IntCounter;
use queue::Queue;
pub use record::{Record, StoredRecord};
pub use snapshot::Snapshot;
pub use verify::verify;
use writer::Writer;

use super::RequestId;

pub struct AuditLog {
    queue: Arc<Mutex<Queue>>,
    lost: IntCounter,
    /// Dropping the sender stops the thread.
    writer: Mutex<Option<(Sender<()>, JoinHandle<()>)>>,
}

impl AuditLog {
    pub(super) fn open(config: &crate::config::Config, lost: IntCounter) -> Result<Self, String> {
        let (path, settings) = (layout::current_path(&config.state_dir), &config.settings.audit);
        let failed = |error| format!("cannot open the audit log {}: {error}", path.display());
        let bounds = Bounds { file_bytes: settings.file_bytes.get().into(), files: settings.files.get().into() };
        let (files, was_torn) = AuditFiles::open(&config.state_dir, bounds).map_err(failed)?;
        lost.inc_by(was_torn.into());

        let writer = Writer::new(files, lost.clone()).map_err(failed)?;
        let head_interval = Duration::from_secs(settings.head_log_seconds.get().into());
        let (queue, (stop, stopped)) = (Arc::<Mutex<Queue>>::default(), channel());
        let shared = queue.clone();
        let run = move || writer.run(&shared, head_interval, &stopped);
        let thread = std::thread::Builder::new().name("audit".into()).spawn(run).map_err(failed)?;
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
