//! `a2a-guard audit show`. Nothing in the log reaches the terminal as anything but text.

use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::Path;
use std::time::Duration;

use clap::builder::PossibleValuesParser;
use jiff::Timestamp;

use super::times;
use crate::a2a::Operation;
use crate::cli::note;
use crate::observe::audit::{Position, Snapshot, StoredRecord, clipped};
use crate::pipeline::standard_id;
use crate::refusal::Reason;

const VERDICTS: [&str; 11] = [
    "forwarded",
    "refused",
    "preflight",
    "answered",
    "agent_failed",
    "caller_left",
    "stopped",
    "lost",
    "delivered",
    "delivery_failed",
    "dropped",
];
const FOLLOW_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Filter {
    /// Only this identity, such as alice or ip:192.0.2.7
    #[arg(long, value_name = "NAME")]
    peer: Option<String>,
    /// Only requests that were refused or observed for this reason, such as token_invalid
    #[arg(long, hide_possible_values = true)]
    #[arg(value_parser = PossibleValuesParser::new(Reason::ALL.iter().map(|reason| reason.label())))]
    reason: Option<String>,
    /// Only from this time on: 2h (ago), 2030-01-31 or 2030-01-31T12:00:00Z
    #[arg(long, value_name = "WHEN", value_parser = times::past)]
    since: Option<Timestamp>,
    /// Only before this time
    #[arg(long, value_name = "WHEN", value_parser = times::past)]
    until: Option<Timestamp>,
    /// Only the record that a reply's A2A-Guard-Request-Id names
    #[arg(long, value_name = "ID")]
    request_id: Option<String>,
    /// Only calls that asked for this task, or were answered with it
    #[arg(long, value_name = "ID", allow_hyphen_values = true, value_parser = as_recorded)]
    task: Option<String>,
    /// Only calls in this context
    #[arg(long, value_name = "ID", allow_hyphen_values = true, value_parser = as_recorded)]
    context: Option<String>,
    /// Only this operation, such as send_message
    #[arg(long, hide_possible_values = true)]
    #[arg(value_parser = PossibleValuesParser::new(Operation::ALL.map(Operation::label)))]
    operation: Option<String>,
    /// Only requests that ended so
    #[arg(long, value_parser = VERDICTS)]
    verdict: Option<String>,
}

fn as_recorded(id: &str) -> Result<String, std::convert::Infallible> {
    Ok(standard_id(&clipped(id)))
}

impl Filter {
    fn admits(&self, record: &StoredRecord) -> bool {
        let has_reason = |reason| record.reason.iter().chain(&record.observed).any(|known| known == reason);
        let names = |wanted: &Option<String>, id: &Option<String>| {
            wanted.is_none() || *wanted == id.as_deref().map(standard_id)
        };
        (self.peer.is_none() || self.peer == record.peer)
            && self.reason.as_ref().is_none_or(has_reason)
            && self.since.is_none_or(|since| record.time >= since)
            && self.until.is_none_or(|until| record.time < until)
            && self.request_id.as_ref().is_none_or(|id| *id == record.request_id)
            && names(&self.task, &record.details.task)
            && names(&self.context, &record.details.context)
            && (self.operation.is_none() || self.operation == record.operation)
            && self.verdict.as_ref().is_none_or(|verdict| *verdict == record.verdict)
    }
}

struct Printer<'f> {
    filter: &'f Filter,
    as_json: bool,
    last_seq: u64,
    position: Option<Position>,
}

impl Printer<'_> {
    /// Prints the records that it has not seen. Gives the place of the first line that is no record.
    fn print(&mut self, mut log: Snapshot) -> io::Result<Option<String>> {
        if let Some(position) = &self.position {
            log.skip(position, self.last_seq)?;
        }
        let (mut output, mut first_unreadable) = (BufWriter::new(io::stdout().lock()), None);
        for mut part in log.parts {
            let path = part.path.clone();
            while let Some((number, line)) = part.next_line()? {
                let record = StoredRecord::read(line).inspect(|record| self.last_seq = record.seq);
                match record {
                    Some(record) if !self.filter.admits(&record) => {}
                    Some(_) if self.as_json => writeln!(output, "{}", ascii_json(&String::from_utf8_lossy(line)))?,
                    Some(record) => writeln!(output, "{}", row(&record))?,
                    None => _ = first_unreadable.get_or_insert_with(|| format!("{}:{number}", path.display())),
                }
            }
            self.position = part.into_position().ok();
        }
        output.flush()?;
        Ok(first_unreadable)
    }
}

/// A line that is no record is an error, but only after all the others are shown. While the log in
/// the directory `followed` is followed, it is only a warning.
pub fn show(log: Snapshot, filter: &Filter, as_json: bool, followed: Option<&Path>) -> io::Result<()> {
    if !as_json {
        let heading = ["SEQ", "TIME", "PEER", "ADDRESS", "OPERATION", "STATUS", "VERDICT", "DETAILS"];
        writeln!(io::stdout(), "{}", columns(heading.map(String::from)))?;
    }
    let mut printer = Printer { filter, as_json, last_seq: 0, position: None };
    let complaint = |place| format!("{place} is no record. Run `audit verify`");
    let mut unreadable = printer.print(log)?;
    let Some(directory) = followed else {
        return unreadable.map_or(Ok(()), |place| Err(io::Error::other(complaint(place))));
    };
    loop {
        if let Some(place) = unreadable {
            note(&complaint(place));
        }
        std::thread::sleep(FOLLOW_INTERVAL);
        unreadable = match Snapshot::take(directory) {
            // The guard makes a deleted file anew with its next record.
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            log => printer.print(log?)?,
        };
    }
}

fn columns([seq, time, peer, address, operation, status, verdict, details]: [String; 8]) -> String {
    format!("{seq:>7}  {time:24}  {peer:12}  {address:15}  {operation:14}  {status:6}  {verdict:9}  {details}")
}

fn row(record: &StoredRecord) -> String {
    let cell = |text: &Option<String>| text.as_deref().map_or("-".into(), word);
    let labelled = |label: &str, text: &str| format!("{label}={}", word(text));
    let mut details: Vec<String> = record.reason.iter().chain(&record.error).map(|text| word(text)).collect();
    details.extend(record.observed.iter().map(|reason| labelled("observed", reason)));
    details.extend(record.rule.iter().map(|rule| labelled("rule", rule)));
    details.extend(record.removed_parts.map(|count| format!("removed_parts={count}")));
    details.extend(record.redactions.iter().map(|(rule, count)| format!("{}:{count}", labelled("masked", rule))));
    details.extend((record.count != 1).then(|| format!("count={}", record.count)));
    let more = &record.details;
    let agent_error = more.agent_error.map(|code| code.to_string());
    // The operation says the same in fewer words.
    let is_unrouted = record.operation.as_deref().is_none_or(|operation| operation == "extra");
    let (method, path) = if is_unrouted { (more.method.as_deref(), more.path.as_deref()) } else { (None, None) };
    let fields = [
        ("method", method),
        ("path", path),
        ("task", more.task.as_deref()),
        ("context", more.context.as_deref()),
        ("state", more.task_state.as_deref()),
        ("agent_error", agent_error.as_deref()),
        ("credential", more.credential.as_deref()),
        ("cause", more.cause.as_deref()),
    ];
    details.extend(fields.into_iter().filter_map(|(label, text)| Some(labelled(label, text?))));
    details.push(format!("{:.1}ms", record.duration_ms));
    columns([
        record.seq.to_string(),
        format!("{:.3}", record.time),
        cell(&record.peer),
        cell(&record.address),
        cell(&record.operation),
        record.status.map_or("-".into(), |status| status.to_string()),
        word(&record.verdict),
        details.join(" "),
    ])
}

/// Anything but a plain word is quoted and escaped, so it can neither steer the terminal nor pass for
/// more columns or lines.
fn word(text: &str) -> String {
    let is_plain = !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || "._-@+:/*|".contains(c));
    if is_plain { text.to_owned() } else { format!("{text:?}") }
}

/// The same JSON value. JSON itself lets C1 controls and direction marks stand unescaped.
fn ascii_json(json: &str) -> String {
    let mut ascii = String::with_capacity(json.len());
    for character in json.chars() {
        match character {
            ' '..='~' => ascii.push(character),
            // Valid JSON has these only between its tokens.
            '\t' | '\r' => ascii.push(' '),
            _ => ascii.extend(character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}"))),
        }
    }
    ascii
}
