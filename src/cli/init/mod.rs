//! `a2a-guard init`

mod survey;

use std::fs::{OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, fchown};
use std::path::Path;

use survey::Survey;
use toml::Value;

use super::ask::reachable;
use super::user::{PACKAGED_SETTINGS, PACKAGED_USER, User};
use super::{Failure, block_on, load, print};
use crate::a2a::card;
use crate::config::{Config, Flags, Sources};
use crate::server::bypass::{Bypass, local_port};
use crate::server::platform::HAS_SEAL;

pub fn init(mut flags: Flags) -> Result<(), Failure> {
    let path = flags.config.take().ok_or_else(|| Failure::Usage("name the file to write with --config".into()))?;
    if path.symlink_metadata().is_ok() {
        return Err(Failure::Usage(format!(
            "{} exists, and stays as it is. Move it, or name a new file",
            path.display()
        )));
    }
    let mut sources = Sources::with_environment(flags.clone());
    sources.flags.state_dir.get_or_insert_default();
    let mut config = load(&sources)?.config;
    let (survey, bypass) = block_on(async {
        let survey = Survey::of(&config).await?;
        config.settings.agent.grpc_upstream = survey.grpc_upstream.as_ref().and_then(|url| url.parse().ok());
        Ok((survey, Bypass::judge(&config, false).await))
    })?
    .map_err(Failure::Runtime)?;

    let closing = how_to_close(&bypass, &config, &path);
    let text = settings(&survey, &closing, &config, &flags);
    create(&path, &text).map_err(|error| Failure::Runtime(format!("cannot write {}: {error}", path.display())))?;
    print(&report(&survey, &closing, &config, &path))
}

/// The service must be able to read it, whatever the umask and the directory's group.
fn create(path: &Path, text: &str) -> io::Result<()> {
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o640).open(path)?;
    if let (Some(_), Ok(user)) = (unit_suffix(path), User::look_up(PACKAGED_USER)) {
        fchown(&file, None, user.groups.first().copied())?;
        file.set_permissions(Permissions::from_mode(0o640))?;
    }
    file.write_all(text.as_bytes())
}

/// One word for a shell, and one line.
fn word(path: &Path) -> String {
    let text = path.display().to_string().replace(char::is_control, "?");
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/._-@".contains(&byte));
    if is_plain { text } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

/// What follows the names of the packaged units that read this file, if any do.
fn unit_suffix(path: &Path) -> Option<String> {
    let name = path.strip_prefix(PACKAGED_SETTINGS).ok()?.to_str()?.strip_suffix(".toml")?;
    Some(if name == "config" { String::new() } else { format!("@{}", word(Path::new(name))) })
}

fn how_to_close(bypass: &Bypass, config: &Config, path: &Path) -> Vec<String> {
    if let Bypass::Closed(reason) = bypass {
        return vec![format!("The agent's own address is closed: {reason}.")];
    }
    let is_local = local_port(&config.settings.upstream).is_some();
    let seal = match unit_suffix(path) {
        Some(suffix) => format!("- seal it: sudo systemctl enable --now a2a-guard-seal{suffix}"),
        None => {
            format!("- run the guard as the user a2a-guard, and: sudo a2a-guard seal --apply --config {}", word(path))
        }
    };
    let (opening, moving) = match &config.settings.agent.grpc_upstream {
        Some(grpc) => (
            format!("The agent can still be reached around the guard. To close its own port and {grpc}, either"),
            "- move both to ports that browsers refuse, such as 10080 and 6697, and correct the upstreams",
        ),
        None => (
            "The agent can still be reached around the guard. To close its own port, either".into(),
            "- move it to 127.0.0.1:10080, which browsers refuse, and correct upstream",
        ),
    };
    let lines = [
        Some(opening.as_str()),
        is_local.then_some(moving),
        (is_local && HAS_SEAL).then_some(&seal),
        Some("- have it demand a token, and name the token's file in agent.token_file"),
    ];
    lines.into_iter().flatten().map(str::to_owned).collect()
}

fn list(items: impl IntoIterator<Item = impl ToString>) -> Value {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().into()
}

/// Whatever the agent wrote goes in as a TOML value, and never into a comment.
fn settings(survey: &Survey, closing: &[String], config: &Config, flags: &Flags) -> String {
    let settings = &config.settings;
    let text = |value: &dyn ToString| Value::from(value.to_string());
    let mut lines = vec![
        "# Settings for a2a-guard. `a2a-guard validate` shows all the others, with their defaults.".to_owned(),
        "version = 1\n\n# Where callers connect.".into(),
        format!("listen = {}", list(settings.listen.iter())),
    ];
    lines.extend(settings.public_url.as_ref().map(|url| format!("public_url = {}", text(url))));
    let state_dir = flags.state_dir.as_ref().and_then(|directory| std::path::absolute(directory).ok());
    lines.extend(state_dir.map(|directory| format!("state_dir = {}", text(&directory.display()))));
    lines.push(String::new());
    lines.extend(closing.iter().map(|line| format!("# {line}")));
    lines.push(format!("upstream = {}", text(&settings.upstream)));

    let mut routes = Vec::new();
    match &survey.cards[..] {
        [] => routes.push(format!("# No card was found. List its path.\n# cards = [\"/a2a/NAME{}\"]", card::PATHS[0])),
        cards => routes
            .push(format!("# The agent's cards. They are public, and lead to the guard.\ncards = {}", list(cards))),
    }
    if !survey.endpoints.is_empty() {
        let comment = "# The only paths that take A2A calls. Without this line, the guard follows the agent's cards.";
        routes.push(format!("{comment}\nendpoints = {}", list(&survey.endpoints)));
    }
    routes.extend(
        survey.health.map(|path| format!("# A probe that needs no token, as /health does.\nhealth = {}", list([path]))),
    );
    let mut agent = Vec::new();
    agent.extend(
        survey
            .grpc_upstream
            .as_ref()
            .map(|url| format!("# The port of the card's gRPC interface.\ngrpc_upstream = {}", text(url))),
    );
    agent.extend(
        survey.wants_a_token.then(|| "# The agent demands a token.\n# token_file = \"agent.token\"".to_owned()),
    );
    let metrics = flags.metrics_listen.as_ref().map(|_| format!("listen = {}", text(&settings.metrics.listen)));
    let store = settings.store.url.as_ref().map(|url| {
        format!(
            "# Add its user, if it has one. A password goes into password_file.\nurl = {}",
            text(&url.without_password())
        )
    });
    let log = flags.log_format.and_then(|format| Some(format!("format = {}", Value::try_from(format).ok()?)));
    let tables = [("routes", routes), ("agent", agent)];
    let single =
        [("metrics", metrics), ("store", store), ("log", log)].map(|(name, line)| (name, Vec::from_iter(line)));
    for (name, keys) in tables.into_iter().chain(single).filter(|(_, keys)| !keys.is_empty()) {
        lines.push(format!("\n[{name}]\n{}", keys.join("\n")));
    }
    lines.join("\n") + "\n"
}

fn report(survey: &Survey, closing: &[String], config: &Config, path: &Path) -> String {
    let file = word(path);
    let found = match (survey.cards.len(), survey.wants_a_token) {
        (0, true) => {
            "The agent demands a token, so its card was not read. Set agent.token_file and routes.cards".into()
        }
        (0, false) => "No agent card was found. List its path in routes.cards".into(),
        _ => format!("It found the card at {}", survey.cards.join(", ")),
    };
    let (start, sudo) = match unit_suffix(path) {
        Some(suffix) => (format!("sudo systemctl enable --now a2a-guard{suffix}"), "sudo "),
        None => (format!("a2a-guard run --config {file}"), ""),
    };
    let address =
        config.settings.listen.iter().next().map(reachable).map(|address| address.to_string()).unwrap_or_default();
    format!(
        "Wrote {file}. {found}.\n\n{}\n\nNext, start the guard and check it:\n  {start}\n  {sudo}a2a-guard doctor --config {file}\n\n\
         Then point the agent's clients at http://{address}.\n",
        closing.join("\n")
    )
}
