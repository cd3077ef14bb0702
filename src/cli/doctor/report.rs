//! What the checks found, for a terminal or a script. The names and the JSON's shape are stable.

use serde::Serialize;
use serde_json::json;

const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    Ok,
    Fail,
    /// The check does not apply, or an earlier failure prevents it.
    Skip,
}

pub struct Check {
    status: Status,
    detail: String,
    fix: Option<String>,
}

impl Check {
    pub fn ok(detail: impl AsRef<str>) -> Self {
        Self { status: Status::Ok, detail: harmless(detail.as_ref()), fix: None }
    }

    /// It passes, since the format has no other status for what works and is unwise.
    pub fn warn(detail: impl AsRef<str>) -> Self {
        Self::ok(format!("warning: {}", detail.as_ref()))
    }

    pub fn skip(why: &str) -> Self {
        Self { status: Status::Skip, ..Self::ok(why) }
    }

    pub fn fail(cause: impl AsRef<str>, fix: impl AsRef<str>) -> Self {
        Self { status: Status::Fail, fix: Some(harmless(fix.as_ref())), ..Self::ok(cause) }
    }

    pub fn failed(&self) -> bool {
        self.status == Status::Fail
    }

    pub fn passed(&self) -> bool {
        self.status == Status::Ok
    }
}

/// Escapes whatever could begin a line, drive a terminal or reorder text.
fn harmless(text: &str) -> String {
    text.chars().map(|c| if c.is_ascii_graphic() { c.to_string() } else { c.escape_debug().to_string() }).collect()
}

pub struct Report(pub Vec<(&'static str, Check)>);

#[derive(Serialize)]
struct Row<'r> {
    name: &'r str,
    status: &'r str,
    detail: &'r str,
    fix: Option<&'r str>,
}

impl Report {
    pub fn failures(&self) -> usize {
        self.0.iter().filter(|(_, check)| check.status == Status::Fail).count()
    }

    fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        self.0.iter().map(|(name, check)| {
            let status = match check.status {
                Status::Ok => "ok",
                Status::Fail => "fail",
                Status::Skip => "skip",
            };
            Row { name, status, detail: &check.detail, fix: check.fix.as_deref() }
        })
    }

    pub fn to_lines(&self) -> String {
        let line = |Row { name, status, detail, fix }| match fix {
            Some(fix) => format!("FAIL  {name:13}  {detail}. Fix: {fix}\n"),
            None => format!("{status:4}  {name:13}  {detail}\n"),
        };
        self.rows().map(line).collect()
    }

    pub fn to_json(&self) -> String {
        let checks: Vec<Row<'_>> = self.rows().collect();
        format!("{:#}\n", json!({"version": FORMAT_VERSION, "ok": self.failures() == 0, "checks": checks}))
    }
}
