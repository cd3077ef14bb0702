//! Log lines as native journal entries: https://systemd.io/JOURNAL_NATIVE_PROTOCOL/
//!
//! Each field is also written into `MESSAGE`, which `tracing-journald` does not do. That is all
//! that `journalctl` shows, and a refusal's line must name its cure.

use std::fmt::{Debug, Write};
use std::io;
use std::os::unix::net::UnixDatagram;

use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::field::Visit;
use tracing_subscriber::layer::Context;

use super::outlet::Outlet;

const SOCKET: &str = "/run/systemd/journal/socket";

pub struct Journal(pub Outlet);

/// `None` unless standard error leads to the journal.
pub fn behind_stderr() -> Option<UnixDatagram> {
    let stderr = rustix::fs::fstat(io::stderr()).ok()?;
    std::env::var("JOURNAL_STREAM").ok().filter(|stream| *stream == format!("{}:{}", stderr.st_dev, stderr.st_ino))?;
    let socket = UnixDatagram::unbound().ok()?;
    socket.connect(SOCKET).ok().map(|()| socket)
}

pub fn send(socket: &UnixDatagram, entry: &[u8]) -> io::Result<()> {
    socket.send_to(entry, SOCKET).map(drop)
}

#[derive(Default)]
struct Entry {
    fields: Vec<u8>,
    message: String,
    details: String,
}

impl Entry {
    /// The form with a length, in which a value cannot pass for another field.
    fn put(&mut self, name: &str, value: &str) {
        let length = (value.len() as u64).to_le_bytes();
        self.fields.extend([name.as_bytes(), b"\n", &length, value.as_bytes(), b"\n"].concat());
    }
}

impl Visit for Entry {
    fn record_str(&mut self, field: &Field, value: &str) {
        let _ = write!(self.details, " {field}={value:?}");
        self.put(&field.name().to_ascii_uppercase(), value);
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        let value = format!("{value:?}");
        if field.name() == "message" {
            self.message = value;
        } else {
            let _ = write!(self.details, " {field}={value}");
            self.put(&field.name().to_ascii_uppercase(), &value);
        }
    }
}

impl<S: Subscriber> Layer<S> for Journal {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut entry = Entry::default();
        event.record(&mut entry);
        let priority = match *event.metadata().level() {
            Level::ERROR => "3",
            Level::WARN => "4",
            _ => "6",
        };
        entry.put("PRIORITY", priority);
        entry.put("SYSLOG_IDENTIFIER", "a2a-guard");
        entry.put("MESSAGE", &format!("{}{}", entry.message, entry.details));
        self.0.send(entry.fields);
    }
}
