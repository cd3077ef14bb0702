//! The operator's log. No line waits for its reader.

use std::collections::HashMap;
use std::io::{self, IsTerminal, Write};
use std::sync::{LazyLock, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prometheus::IntCounter;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::{Layer, fmt};

use super::bucket::{Bucket, Rate};
use super::journal::{self, Journal};
use super::outlet::Outlet;
use crate::config::{LogFormat, LogLevel, Settings};

const LINES_PER_TOPIC: Rate = Rate { burst: 20, then_every: Duration::from_secs(5) };
const MAX_WAITING_BYTES: usize = 256 << 10;

static OUTLET: OnceLock<Outlet> = OnceLock::new();
/// The log is set up before the metrics are.
pub(super) static DROPPED: LazyLock<IntCounter> = LazyLock::new(|| {
    let help = "Lines that the log's reader did not take.";
    IntCounter::new("a2a_guard_log_lines_dropped_total", help).expect("the name is valid")
});

pub fn init(settings: &Settings) -> Result<(), String> {
    let level = match settings.log.level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
    };
    let socket = journal::behind_stderr().filter(|_| settings.log.format == LogFormat::Text);
    let is_journal = socket.is_some();
    let outlet = start_outlet(move |line| match &socket {
        Some(socket) => journal::send(socket, line),
        None => io::stderr().write_all(line),
    })?;
    let writer = outlet.clone();
    let lines = fmt::layer().with_writer(move || writer.clone()).with_target(false).log_internal_errors(false);
    let lines = match settings.log.format {
        LogFormat::Text if is_journal => Journal(outlet.clone()).boxed(),
        LogFormat::Text => lines.with_ansi(io::stderr().is_terminal()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    OUTLET.get_or_init(|| outlet);
    // Only the guard's own lines: pingora's can quote a request, token included.
    let own = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(lines).with(own))
        .map_err(|error| format!("cannot set up the log: {error}"))
}

fn start_outlet(write: impl Fn(&[u8]) -> io::Result<()> + Send + 'static) -> Result<Outlet, String> {
    let (mut told, mut told_at) = (0, None::<Instant>);
    let write_and_tell = move |line: &[u8]| {
        write(line)?;
        // This line can be dropped too, and is then told of later.
        let count = DROPPED.get() - told;
        if count > 0 && told_at.is_none_or(|time| time.elapsed() >= LINES_PER_TOPIC.then_every) {
            tracing::error!(count, "log lines were dropped, since nobody read them");
            if DROPPED.get() == told + count {
                told += count;
            }
            told_at = Some(Instant::now());
        }
        Ok(())
    };
    Outlet::start("log", MAX_WAITING_BYTES, DROPPED.clone(), write_and_tell)
        .map_err(|error| format!("cannot start the log's thread: {error}"))
}

/// For the end of the process.
pub fn flush() {
    OUTLET.get().inspect(|outlet| outlet.flush());
}

#[derive(Default)]
struct Topic {
    bucket: Bucket,
    skipped: u64,
}

/// For lines that a request causes. They are limited by topic.
#[derive(Default)]
pub struct RequestLog {
    topics: Mutex<HashMap<&'static str, Topic>>,
}

impl RequestLog {
    /// `write` is told how many lines on this topic were skipped before it, if any.
    pub fn say(&self, topic: &'static str, write: impl FnOnce(Option<u64>)) {
        let mut topics = self.topics.lock();
        let topic = topics.entry(topic).or_default();
        if topic.bucket.take(LINES_PER_TOPIC, Instant::now()) {
            let skipped = std::mem::take(&mut topic.skipped);
            drop(topics);
            write((skipped > 0).then_some(skipped));
        } else {
            topic.skipped += 1;
        }
    }
}
