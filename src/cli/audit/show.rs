//! `a2a-guard audit show`. Nothing in the log reaches the terminal as anything but text.

use std::io::{self, BufWriter, Write};

use clap::builder::PossibleValuesParser;
use jiff::Timestamp;

use super::times;
use crate::observe::audit::{Snapshot, StoredRecord};
use crate::refusal::Reason;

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
}

impl Filter {
    fn admits(&self, record: &StoredRecord) -> bool {
        let has_reason = |reason| record.reason.iter().chain(&record.observed).any(|known| known == reason);
        (self.peer.is_none() || self.peer == record.peer)
            && self.reason.as_ref().is_none_or(has_reason)
            && self.since.is_none_or(|since| record.time >= since)
            && self.until.is_none_or(|until| record.time < until)
            && self.request_id.as_ref().is_none_or(|id| *id == record.request_id)
    }
}

/// A line that is no record is an error, but only after all the others are shown.
pub fn show(log: Snapshot, filter: &Filter, as_json: bool) -> io::Result<()> {
    let mut output = BufWriter::new(io::stdout().lock());
    if !as_json {
        let heading = ["SEQ", "TIME", "PEER", "ADDRESS", "OPERATION", "STATUS", "VERDICT", "DETAILS"];
        writeln!(output, "{}", columns(heading.map(String::from)))?;
    }
    let mut first_unreadable = None;
    for mut part in log.parts {
        let path = part.path.clone();
        while let Some((number, line)) = part.next_line()? {
            match StoredRecord::read(line) {
                Some(record) if !filter.admits(&record) => {}
                Some(_) if as_json => writeln!(output, "{}", ascii_json(&String::from_utf8_lossy(line)))?,
                Some(record) => writeln!(output, "{}", row(&record))?,
                None => _ = first_unreadable.get_or_insert_with(|| format!("{}:{number}", path.display())),
            }
        }
    }
    output.flush()?;
    first_unreadable.map_or(Ok(()), |place| Err(io::Error::other(format!("{place} is no record. Run `audit verify`"))))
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
    details.extend(record.redactions.iter().map(|(rule, count)| format!("{}:{count}", labelled("masked", rule))));
    details.extend((record.count != 1).then(|| format!("count={}", record.count)));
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
