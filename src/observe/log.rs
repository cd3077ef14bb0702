//! The operator's log.

use std::collections::HashMap;
use std::io::{self, IsTerminal};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::{Layer, fmt};

use super::bucket::{Bucket, Rate};
use super::journal::Journal;
use crate::config::{LogFormat, LogLevel, Settings};

const LINES_PER_TOPIC: Rate = Rate { burst: 20, then_every: Duration::from_secs(5) };
const QUEUED_LINES: usize = 1024;

pub fn init(settings: &Settings) {
    let level = match settings.log.level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
    };
    let lines = fmt::layer().with_writer(io::stderr).with_target(false).log_internal_errors(false);
    let lines = match settings.log.format {
        LogFormat::Text => match Journal::behind_stderr() {
            Some(journal) => journal.boxed(),
            None => lines.with_ansi(io::stderr().is_terminal()).boxed(),
        },
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    // Only the guard's own lines: pingora's can quote a request, token included.
    let own = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(lines).with(own))
        .expect("the log is set up once");
}

#[derive(Default)]
struct Topic {
    bucket: Bucket,
    skipped: u64,
}

type Line = Box<dyn FnOnce() + Send>;

/// For lines that a request causes. They are limited by topic, and written by another thread, so
/// that a reader who has stalled cannot stall the proxy.
pub struct RequestLog {
    topics: Mutex<HashMap<&'static str, Topic>>,
    lines: SyncSender<Line>,
}

impl RequestLog {
    pub fn start() -> io::Result<Self> {
        let (lines, queue) = sync_channel::<Line>(QUEUED_LINES);
        std::thread::Builder::new().name("log".into()).spawn(move || queue.into_iter().for_each(|write| write()))?;
        Ok(Self { topics: Mutex::default(), lines })
    }

    /// `write` is told how many lines on this topic were skipped before it, if any.
    pub fn say(&self, topic: &'static str, write: impl FnOnce(Option<u64>) + Send + 'static) {
        let mut topics = self.topics.lock();
        let topic = topics.entry(topic).or_default();
        let skipped = Some(topic.skipped).filter(|&count| count > 0);
        let is_said = topic.bucket.take(LINES_PER_TOPIC, Instant::now())
            && self.lines.try_send(Box::new(move || write(skipped))).is_ok();
        topic.skipped = if is_said { 0 } else { topic.skipped + 1 };
    }

    pub fn flush(&self) {
        let (done, wait) = sync_channel::<()>(0);
        if self.lines.try_send(Box::new(move || drop(done))).is_ok() {
            let _ = wait.recv_timeout(Duration::from_secs(1));
        }
    }
}
