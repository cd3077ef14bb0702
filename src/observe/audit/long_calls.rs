//! A call's record is written at its end. So the long ones are listed on the disk while they run, and the next
//! start records those that a kill has ended.
//!
//! Each process has a file of its own, which it keeps locked. A line opens a call, or closes one.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::{Details, Record, StoredRecord};
use crate::a2a::Operation;
use crate::observe::RequestId;

const FORMAT_VERSION: u32 = 1;
const PREFIX: &str = "open-calls.";
/// So many lines of closed calls are tolerated, beyond one for each open call.
const SPARE_LINES: usize = 1000;

pub enum Change {
    Opened(Box<Record>),
    Closed(RequestId),
}

#[derive(Serialize, Deserialize)]
struct Line<R> {
    version: u32,
    request_id: String,
    /// `None` closes the call.
    opened: Option<R>,
}

pub struct LongCalls {
    directory: PathBuf,
    open: HashMap<RequestId, Box<Record>>,
    /// There is none while no call is open, nor after a failed write.
    file: Option<NamedTempFile>,
    lines: usize,
}

fn put_line(request_id: RequestId, opened: Option<&Record>, text: &mut Vec<u8>) -> io::Result<()> {
    serde_json::to_writer(&mut *text, &Line { version: FORMAT_VERSION, request_id: request_id.to_string(), opened })?;
    writeln!(text)
}

impl LongCalls {
    pub fn new(directory: &Path) -> Self {
        Self { directory: directory.to_owned(), open: HashMap::new(), file: None, lines: 0 }
    }

    pub fn note(&mut self, changes: Vec<Change>) -> io::Result<()> {
        let (mut text, mut written) = (Vec::new(), Ok(()));
        self.lines += changes.len();
        for change in changes {
            match change {
                Change::Opened(record) => {
                    written = written.and(put_line(record.request_id, Some(&record), &mut text));
                    self.open.insert(record.request_id, record);
                }
                Change::Closed(id) => {
                    written = written.and(put_line(id, None, &mut text));
                    self.open.remove(&id);
                }
            }
        }
        let old = self.file.take();
        if self.open.is_empty() {
            self.open.shrink_to_fit();
            return Ok(());
        }
        let mut file = match old.filter(|_| self.lines <= 2 * self.open.len() + SPARE_LINES) {
            Some(file) => written.map(|()| file)?,
            None => {
                text.clear();
                self.lines = self.open.len();
                self.open.iter().try_for_each(|(id, record)| put_line(*id, Some(record), &mut text))?;
                let file = tempfile::Builder::new().prefix(PREFIX).suffix(".jsonl").tempfile_in(&self.directory)?;
                file.as_file().lock().map(|()| file)?
            }
        };
        file.write_all(&text)?;
        self.file = Some(file);
        Ok(())
    }
}

/// The files that no living process holds, each with the records of its open calls.
pub fn left_behind(directory: &Path) -> io::Result<Vec<(PathBuf, Vec<Record>)>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let is_list = entry.file_name().to_string_lossy().starts_with(PREFIX);
        if is_list
            && let Ok(file) = File::open(entry.path())
            && file.try_lock().is_ok()
        {
            found.push((entry.path(), open_calls(file)));
        }
    }
    Ok(found)
}

/// The kill may have torn the last line.
fn open_calls(file: File) -> Vec<Record> {
    let mut open = BTreeMap::new();
    let lines = BufReader::new(file).lines().map_while(Result::ok);
    for line in lines.flat_map(|line| serde_json::from_str::<Line<StoredRecord>>(&line)) {
        if line.version == FORMAT_VERSION {
            open.insert(line.request_id, line.opened);
        }
    }
    open.into_values().flatten().map(record_of_kill).collect()
}

fn record_of_kill(call: StoredRecord) -> Record {
    let mut labels = Operation::ALL.into_iter().map(Operation::label);
    let cause = format!("the guard was killed during this call, which was open at {}", call.time);
    Record {
        request_id: RequestId::parse(&call.request_id).unwrap_or_else(RequestId::random),
        peer: call.peer.map(Into::into),
        address: call.address.and_then(|address| address.parse().ok()),
        operation: labels.find(|label| Some(*label) == call.operation.as_deref()),
        verdict: "stopped",
        status: call.status,
        reached_agent: Some(true),
        duration_ms: call.duration_ms,
        details: Details { cause: Some(cause), ..call.details },
        ..Record::of_loss(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_stays_short_and_holds_just_the_open_calls() {
        let directory = tempfile::tempdir().unwrap();
        let (mut calls, lasting) = (LongCalls::new(directory.path()), Record::of_loss(1));
        calls.note(vec![Change::Opened(lasting.clone().into())]).unwrap();
        for _ in 0..3 * SPARE_LINES {
            let passing = Record::of_loss(1);
            calls.note(vec![Change::Opened(passing.clone().into())]).unwrap();
            calls.note(vec![Change::Closed(passing.request_id)]).unwrap();
        }
        assert!(left_behind(directory.path()).unwrap().is_empty());
        let (file, path) = calls.file.take().unwrap().keep().unwrap();
        file.unlock().unwrap();
        assert!(fs::read_to_string(path).unwrap().lines().count() <= SPARE_LINES + 4);
        let records = left_behind(directory.path()).unwrap().into_iter().flat_map(|(_, records)| records);
        assert_eq!(records.map(|record| record.request_id).collect::<Vec<_>>(), [lasting.request_id]);
    }
}
