//! Whether other users can read a secret, or change the settings.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use toml::Value;

use super::report::Check;
use crate::config::Config;

const OTHERS_READ: u32 = 0o004;
const OTHERS_WRITE: u32 = 0o002;
/// The systemd unit reads the `A2A_*` variables from this file beside the settings.
const VARIABLES_FILE: &str = "environment";

pub fn check(config: &Config) -> Check {
    let settings_file = config.file.as_deref();
    let files = files(config, settings_file);
    let exposed = files.iter().filter_map(|(path, forbidden)| {
        let mode = path.metadata().ok()?.mode() & 0o777;
        (mode & forbidden != 0).then(|| format!("{} ({mode:04o})", path.display()))
    });
    match exposed.collect::<Vec<_>>().join(", ").as_str() {
        "" if files.is_empty() => Check::skip("the settings use no file"),
        "" => Check::ok("other users can read no secret and change no setting"),
        exposed => Check::fail(
            format!("every user has access to {exposed}"),
            "run `chmod o=` on each, keep it readable for the guard's user or group, and replace the secrets",
        ),
    }
}

/// Each file, with the mode bits that it must not have.
fn files(config: &Config, settings_file: Option<&Path>) -> BTreeMap<PathBuf, u32> {
    let mut files = BTreeMap::new();
    let mut note = |path: PathBuf, is_secret: bool| {
        *files.entry(path).or_insert(OTHERS_WRITE) |= if is_secret { OTHERS_READ } else { 0 };
    };
    // Going by the keys' names covers every table, and any that a later release adds.
    for (key, path) in Value::try_from(&config.settings).map(|settings| texts(&settings)).unwrap_or_default() {
        if matches!(&*key, "key" | "signing_key")
            || ["token_file", "tokens_file", "password_file"].iter().any(|end| key.ends_with(end))
        {
            note(path.into(), true);
        }
    }
    if let Some(path) = settings_file {
        let read = |path: &Path| std::fs::read_to_string(path).unwrap_or_default().replace('\u{feff}', "");
        let written = read(path).parse().map(|table| texts(&Value::Table(table))).unwrap_or_default();
        note(path.to_owned(), written.iter().any(|(key, text)| is_secret(key, text)));
        let variables = path.with_file_name(VARIABLES_FILE);
        let sets_token = |line: &str| !line.trim_start().starts_with('#') && line.contains("_TOKEN");
        note(variables.clone(), read(&variables).lines().any(sets_token));
    }
    files
}

fn is_secret(key: &str, text: &str) -> bool {
    key.ends_with("token") || (key == "url" && text.contains('@')) || key == "secrets"
}

/// Every text at any depth, with the key that holds it.
fn texts(table: &Value) -> Vec<(String, String)> {
    fn under(key: &str, value: &Value) -> Vec<(String, String)> {
        match value {
            Value::String(text) => vec![(key.to_owned(), text.clone())],
            Value::Array(items) => items.iter().flat_map(|item| under(key, item)).collect(),
            Value::Table(table) => table.iter().flat_map(|(key, value)| under(key, value)).collect(),
            _ => Vec::new(),
        }
    }
    under("", table)
}
