//! `a2a-guard screen`

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::{Failure, load, note, print};
use crate::check::Policy;
use crate::check::screen::Standing;
use crate::config::classifier::SERVICE_RULE;
use crate::config::screening::Mode;
use crate::config::{Config, Flags, Holder, Identity, Permissions, Sources};
use crate::refusal::RuleId;
use crate::rewrite::redact::Mask;

const FORMAT_VERSION: u32 = 1;
const LONGEST_EXCERPT: usize = 200;

#[derive(clap::Args)]
pub struct Arguments {
    /// The text [default: standard input]
    file: Option<PathBuf>,
    /// Use this peer's settings
    #[arg(long, value_name = "NAME")]
    peer: Option<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    flags: Flags,
}

#[derive(Serialize)]
struct Report {
    version: u32,
    screening: Vec<Finding>,
    redaction: Vec<Finding>,
}

#[derive(Serialize)]
struct Finding {
    rule: RuleId,
    action: Mode,
    /// In bytes.
    start: usize,
    end: usize,
    line: usize,
    column: usize,
    /// What a screening rule matched. A secret is never shown.
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<String>,
}

pub fn screen(Arguments { file, peer, json, flags }: Arguments) -> Result<(), Failure> {
    let policy = load(&Sources::with_environment(flags))?;
    let permissions = permissions(peer.as_deref(), &policy.config)?;
    let text = read(file.as_deref(), policy.limits().body_bytes.get().into())?;
    let report = Report::of(&text, permissions, &policy);
    if json {
        print(&format!("{}\n", serde_json::to_string(&report).expect("a report has only text and numbers")))?;
    } else {
        print(&report.lines())?;
    }
    let is_classified = policy.screen.standing(SERVICE_RULE, &permissions.disabled_rules) != Standing::Off;
    if policy.config.settings.screening.service.is_some() && permissions.screening != Mode::Off && is_classified {
        note("note: this command does not ask screening.service");
    }
    match report.screening.len() + report.redaction.len() {
        0 => Ok(()),
        1 => Err(Failure::Runtime("1 match".into())),
        count => Err(Failure::Runtime(format!("{count} matches"))),
    }
}

fn permissions<'c>(peer: Option<&str>, config: &'c Config) -> Result<&'c Permissions, Failure> {
    let credentials = &config.credentials;
    let Some(name) = peer else { return Ok(&credentials.default_permissions) };
    let identity: Identity = name.trim().parse().map_err(|cause| Failure::Usage(format!("--peer: {cause}")))?;
    let of_kind = || credentials.peers.get(identity.kind()?.as_str());
    if let Some(entry) = credentials.peers.get(&identity).or_else(of_kind) {
        return Ok(&entry.permissions);
    }
    let holder = Holder::Named(identity.0.as_str().into());
    if !identity.is_name() || identity.0 == "local" || credentials.grants.values().any(|grant| grant.holder == holder) {
        return Ok(&credentials.default_permissions);
    }
    Err(Failure::Usage(format!("no peer is named {name:?}. {} shows them", config.command("peer list"))))
}

fn read(file: Option<&Path>, max_bytes: u64) -> Result<String, Failure> {
    let file = file.filter(|path| *path != Path::new("-"));
    let name = file.map_or("standard input".into(), |path| path.display().to_string());
    let mut bytes = Vec::new();
    let result = match file {
        Some(path) => File::open(path).and_then(|file| file.take(max_bytes + 1).read_to_end(&mut bytes)),
        None => io::stdin().take(max_bytes + 1).read_to_end(&mut bytes),
    };
    result.map_err(|error| Failure::Usage(format!("cannot read {name}: {error}")))?;
    if bytes.len() as u64 > max_bytes {
        return Err(Failure::Usage(format!("{name} is larger than limits.body_bytes. Screen it in pieces")));
    }
    String::from_utf8(bytes).map_err(|_| Failure::Usage(format!("{name} is not UTF-8 text. Convert it first")))
}

impl Report {
    fn of(text: &str, permissions: &Permissions, policy: &Policy) -> Self {
        let mut matches = Vec::new();
        if permissions.screening != Mode::Off {
            matches = policy.screen.find(text, &permissions.disabled_rules);
        }
        let secrets = policy.redactor.find(text);
        let mut cursor = Cursor::new(text);
        let screening = matches.into_iter().map(|found| {
            let action = if found.standing == Standing::Observed { Mode::Observe } else { permissions.screening };
            let text = Some(excerpt(text, found.range.clone(), &secrets));
            Finding { text, ..cursor.finding(found.rule, action, found.range) }
        });
        let screening = screening.collect();
        let masks = policy.redactor_for(permissions).map(|redactor| redactor.find(text)).unwrap_or_default();
        let mut cursor = Cursor::new(text);
        let redaction = masks.into_iter().map(|mask| cursor.finding(mask.rule, Mode::Mask, mask.range)).collect();
        Self { version: FORMAT_VERSION, screening, redaction }
    }

    fn lines(&self) -> String {
        let lines = self.screening.iter().chain(&self.redaction).map(|found| {
            let Finding { rule, line, column, .. } = found;
            let action = format!("{:?}", found.action).to_lowercase();
            match &found.text {
                Some(text) => format!("{line}:{column}  screening  {action:7}  {rule}  {text:?}\n"),
                None => format!("{line}:{column}  redaction  {action:7}  {rule}  {} bytes\n", found.end - found.start),
            }
        });
        Some(lines.collect()).filter(|lines: &String| !lines.is_empty()).unwrap_or_else(|| "No rule matches.\n".into())
    }
}

/// The start of a match, up to the first secret in it.
fn excerpt(text: &str, place: Range<usize>, secrets: &[Mask]) -> String {
    let secret = secrets.get(secrets.partition_point(|secret| secret.range.end <= place.start));
    let end = text.floor_char_boundary(place.end.min(place.start + LONGEST_EXCERPT));
    let end = secret.map_or(end, |secret| secret.range.start.clamp(place.start, end));
    [&text[place.start..end], if end < place.end { "…" } else { "" }].concat()
}

/// Counts lines and columns up to places that come in order.
struct Cursor<'t> {
    text: &'t str,
    offset: usize,
    line: usize,
    column: usize,
}

impl<'t> Cursor<'t> {
    fn new(text: &'t str) -> Self {
        Self { text, offset: 0, line: 1, column: 1 }
    }

    fn finding(&mut self, rule: RuleId, action: Mode, Range { start, end }: Range<usize>) -> Finding {
        for character in self.text[self.offset..start].chars() {
            match character {
                '\n' => (self.line, self.column) = (self.line + 1, 1),
                '\u{FEFF}' => {}
                _ => self.column += 1,
            }
        }
        self.offset = start;
        Finding { rule, action, start, end, line: self.line, column: self.column, text: None }
    }
}
