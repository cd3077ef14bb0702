//! Lines for a reader who may stall. A thread of its own waits for that reader, and nobody else does.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{Sender, channel};
use std::time::{Duration, Instant};

use prometheus::IntCounter;

const FLUSH_TIME: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Outlet {
    lines: Sender<Vec<u8>>,
    /// The bytes of the lines that have not been written.
    waiting: Arc<AtomicUsize>,
    max_waiting: usize,
    dropped: IntCounter,
}

impl Outlet {
    /// `dropped` counts the lines that find `max_waiting` bytes before them, and those that `write` fails on.
    pub fn start(
        name: &str,
        max_waiting: usize,
        dropped: IntCounter,
        mut write: impl FnMut(&[u8]) -> io::Result<()> + Send + 'static,
    ) -> io::Result<Self> {
        let (lines, queue) = channel();
        let outlet = Self { lines, waiting: Arc::default(), max_waiting, dropped: dropped.clone() };
        let waiting = outlet.waiting.clone();
        std::thread::Builder::new().name(name.into()).spawn(move || {
            for line in queue {
                dropped.inc_by(write(&line).is_err().into());
                waiting.fetch_sub(line.len(), SeqCst);
            }
        })?;
        Ok(outlet)
    }

    pub fn send(&self, line: Vec<u8>) {
        let grow = |waiting| (waiting < self.max_waiting).then_some(waiting + line.len());
        if self.waiting.fetch_update(SeqCst, SeqCst, grow).is_err() || self.lines.send(line).is_err() {
            self.dropped.inc();
        }
    }

    /// Gives the reader a moment to take the rest.
    pub fn flush(&self) {
        let deadline = Instant::now() + FLUSH_TIME;
        while self.waiting.load(SeqCst) > 0 && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

/// Each write is one line.
impl io::Write for Outlet {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.send(line.to_vec());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
