//! The audit log: one hash-chained JSON record for each decision, written by a thread of its own.

mod chain;
mod details;
mod file;
mod layout;
mod lock;
mod long_calls;
mod queue;
mod record;
mod snapshot;
mod strangers;
mod verify;
mod writer;

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::time::{Duration, Instant};

pub use chain::Link;
pub use details::{Details, clipped};
use file::{AuditFiles, Bounds};
use lock::Turn;
use long_calls::Change;
use parking_lot::Mutex;
use prometheus::IntCounter;
use queue::Queue;
pub use record::{Record, StoredRecord};
pub use snapshot::{Position, Snapshot};
use tokio::sync::oneshot;
pub use verify::verify;
use writer::Writer;

use super::outlet::Outlet;
use super::{RequestId, log};

/// How long a stop waits for the disk.
const CLOSE_TIME: Duration = Duration::from_secs(5);
const MAX_UNREAD_COPY_BYTES: usize = 4 << 20;

/// It has a descriptor of its own, since a stalled write must not hold the lock of `io::stdout`.
fn standard_output() -> io::Result<Outlet> {
    let mut output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    Outlet::start("audit-copy", MAX_UNREAD_COPY_BYTES, log::DROPPED.clone(), move |line| output.write_all(line))
}

pub struct AuditLog {
    queue: Arc<Mutex<Queue>>,
    lost: IntCounter,
    /// Dropping the sender stops the thread, which the receiver then tells of.
    writer: Mutex<Option<(Sender<()>, oneshot::Receiver<()>)>>,
}

impl AuditLog {
    pub(super) fn open(config: &crate::config::Config, lost: IntCounter) -> Result<Self, String> {
        let (path, settings) = (layout::current_path(&config.state_dir), &config.settings.audit);
        let failed = |error| format!("cannot open the audit log {}: {error}", path.display());
        let bounds = Bounds { file_bytes: settings.file_bytes.get().into(), files: settings.files.get().into() };
        // The guard starts on a full disk, where no other process writes either.
        let _turn = Turn::take(&config.state_dir);
        let (mut files, was_torn) = AuditFiles::open(&config.state_dir, bounds).map_err(failed)?;
        lost.inc_by(was_torn.into());
        files.copy = settings.stdout.then(standard_output).transpose().map_err(failed)?;
        for (list, records) in long_calls::left_behind(&config.state_dir).map_err(failed)? {
            // What cannot be written now waits for the next start.
            let _ = files.append(&mut &records[..]).and_then(|()| std::fs::remove_file(list));
        }

        let queue = Arc::new(Mutex::new(Queue::new(files.strangers_room(), Instant::now())));
        let writer = Writer::new(files, &config.state_dir, lost.clone());
        let head_interval = Duration::from_secs(settings.head_log_seconds.get().into());
        let ((stop, stopped), (end, ended)) = (channel(), oneshot::channel());
        let shared = queue.clone();
        let run = move || {
            writer.run(&shared, head_interval, &stopped);
            let _ = end.send(());
        };
        std::thread::Builder::new().name("audit".into()).spawn(run).map_err(failed)?;
        Ok(Self { queue, lost, writer: Mutex::new(Some((stop, ended))) })
    }

    /// Never waits for the disk. Gives the id of the record that stands for this one.
    pub fn append(&self, record: Record) -> RequestId {
        let id = record.request_id;
        self.queue.lock().push(record, Instant::now()).unwrap_or_else(|| {
            self.lost.inc();
            id
        })
    }

    /// Until `close_long_call`, the next start records this call if the guard is killed. Says whether it was taken.
    pub(super) fn open_long_call(&self, record: Record) -> bool {
        self.queue.lock().push_change(Change::Opened(record.into()))
    }

    pub(super) fn close_long_call(&self, id: RequestId) {
        self.queue.lock().push_change(Change::Closed(id));
    }

    /// Writes out what is still queued.
    pub async fn close(&self) {
        let Some((stop, ended)) = self.writer.lock().take() else { return };
        drop(stop);
        if tokio::time::timeout(CLOSE_TIME, ended).await.is_err() {
            tracing::error!("the audit log's disk does not answer, so the last records may be lost");
        }
    }
}
