//! Reading the settings file and the files it names, with errors that point at a line.

use std::path::{Path, PathBuf};

use super::{ConfigError, Problem, Settings};

pub fn read_text(path: &Path) -> Result<String, String> {
    let text = std::fs::read_to_string(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

pub struct SettingsFile {
    path: PathBuf,
    text: String,
}

impl SettingsFile {
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        Ok(Self { path: path.to_owned(), text: read_text(path).map_err(ConfigError)? })
    }

    pub fn parse(&self) -> Result<Settings, ConfigError> {
        let mut settings: Settings = toml::from_str(&self.text).map_err(|error| {
            let offset = error.span().map(|span| span.start);
            let key = offset.and_then(|offset| self.key_on_line(offset));
            let message = reword(error.message());
            self.error(offset, &key.map_or_else(|| message.clone(), |key| format!("{key}: {message}")))
        })?;
        settings.anchor_paths(self.path.parent().unwrap_or(Path::new("")));
        Ok(settings)
    }

    pub(super) fn explain(&self, problem: Problem) -> ConfigError {
        let offset = toml_edit::Document::parse(self.text.as_str()).ok().and_then(|document| {
            let item = problem.key.iter().try_fold(document.as_item(), |item, key| {
                item.get(key).or_else(|| item.get(key.parse::<usize>().ok()?))
            })?;
            item.span().filter(|_| !problem.key.is_empty()).map(|span| span.start)
        });
        match offset {
            Some(_) => self.error(offset, &problem.message),
            None => ConfigError(problem.message),
        }
    }

    fn error(&self, offset: Option<usize>, message: &str) -> ConfigError {
        let line = offset.map_or(1, |offset| self.line_at(offset) + 1);
        ConfigError(format!("{}:{line}: {message}", self.path.display()))
    }

    fn line_at(&self, offset: usize) -> usize {
        self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
    }

    fn key_on_line(&self, offset: usize) -> Option<&str> {
        let (key, _) = self.text.lines().nth(self.line_at(offset))?.split_once('=')?;
        Some(key.trim()).filter(|key| looks_like_a_key(key))
    }
}

/// Anything else may be a token that was pasted in the wrong place.
fn looks_like_a_key(text: &str) -> bool {
    (1..32).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphabetic() || b"_-.256".contains(&byte))
}

/// serde's messages quote the value and speak of Rust's types.
fn reword(message: &str) -> String {
    if let Some(rest) = message.strip_prefix("unknown field `") {
        let (key, expected) = rest.rsplit_once("`, expected").unwrap_or_default();
        let known: Vec<&str> = expected.split('`').skip(1).step_by(2).collect();
        let likeness = |name: &str| strsim::jaro_winkler(key, name);
        let nearest = known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
        let key = if looks_like_a_key(key) { format!(" `{key}`") } else { String::new() };
        return match nearest.filter(|name| likeness(name) > 0.85) {
            Some(name) => format!("unknown key{key}. Did you mean `{name}`?"),
            None => format!("unknown key{key}. Remove it, or use one of: {}", known.join(", ")),
        };
    }
    if let Some(key) = message.strip_prefix("missing field ") {
        return format!("this table needs {key}. Add it");
    }
    let quotes_the_value = ["invalid type", "invalid value", "unknown variant"].iter().any(|s| message.starts_with(s));
    match message.rsplit_once(", expected ").filter(|_| quotes_the_value).map(|(_, expected)| expected) {
        Some("a nonzero u32") => "write a whole number from 1 to 4294967295, without quotes".into(),
        Some("u32") => "write a whole number from 0 to 4294967295, without quotes".into(),
        Some("u16") => "write a whole number from 0 to 65535, without quotes".into(),
        Some("a boolean") => "write true or false, without quotes".into(),
        Some("a sequence") => "write a list, in square brackets".into(),
        Some("a string" | "path string") => "write text, in quotes".into(),
        Some(table) if table == "a map" || table.starts_with("struct ") => "write a table, under a [heading]".into(),
        Some(expected) => format!("write {expected}"),
        None => message.to_owned(),
    }
}
