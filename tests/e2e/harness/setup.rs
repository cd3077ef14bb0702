//! A directory, a settings file, variables and flags, from which commands and guards are run.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use serde_json::Value;
use tempfile::TempDir;

use super::{Agent, Guard, token_of, wait_for};

/// Clones share the directory, which is also the commands' working directory and `HOME`.
#[derive(Clone)]
pub struct Setup {
    directory: Arc<TempDir>,
    variables: BTreeMap<String, String>,
    flags: Vec<(String, String)>,
    ulimits: Vec<String>,
}

impl Setup {
    /// Free ports, an empty `guard.toml`, the state in `state/`, and an upstream at `agent.sock`, where nothing listens.
    pub fn new() -> Self {
        let directory = Arc::new(TempDir::new().unwrap());
        let setup = Self { directory, variables: BTreeMap::new(), flags: Vec::new(), ulimits: Vec::new() };
        let path = |name| setup.path(name).display().to_string();
        (setup.clone().toml(""))
            .flag("--config", path("guard.toml"))
            .flag("--state-dir", path("state"))
            .flag("--upstream", format!("unix:{}", path("agent.sock")))
            .flag("--listen", "127.0.0.1:0")
            .flag("--metrics-listen", "127.0.0.1:0")
            .flag("--log-format", "json")
    }

    pub fn before(agent: &Agent) -> Self {
        Self::new().flag("--upstream", &agent.url)
    }

    pub fn toml(self, settings: impl AsRef<[u8]>) -> Self {
        self.file("guard.toml", settings)
    }

    pub fn file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        self.write(name, content);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<str>) -> Self {
        self.variables.insert(name.into(), value.as_ref().into());
        self
    }

    /// Names these peers in `A2A_PEER_TOKENS`, each with its `token_of`.
    pub fn peers(self, names: &[&str]) -> Self {
        let entries: Vec<String> = names.iter().map(|name| format!("{name}:{}", token_of(name))).collect();
        self.env("A2A_PEER_TOKENS", entries.join(","))
    }

    /// With a rate limit that no test reaches.
    pub fn unhurried(self) -> Self {
        self.env("A2A_RATE_LIMIT", "1000000")
    }

    /// Replaces any flag of this name.
    pub fn flag(self, name: &str, value: impl AsRef<str>) -> Self {
        self.without_flag(name).also_flag(name, value)
    }

    pub fn also_flag(mut self, name: &str, value: impl AsRef<str>) -> Self {
        self.flags.push((name.into(), value.as_ref().into()));
        self
    }

    pub fn without_flag(mut self, name: &str) -> Self {
        self.flags.retain(|(flag, _)| flag != name);
        self
    }

    /// A resource limit as the shell writes it, such as `-n 256`. Past `-f`, writes fail as on a full disk.
    pub fn ulimit(mut self, limit: &str) -> Self {
        self.ulimits.push(limit.into());
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Replaces the file in one step, with mode 0600.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let file = tempfile::NamedTempFile::new_in(self.directory.path()).unwrap();
        fs::write(&file, content).unwrap();
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        file.persist(self.path(name)).unwrap();
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).expect(name)).into_owned()
    }

    /// The whole records in `state/audit.jsonl`.
    pub fn audit(&self) -> Vec<Value> {
        self.read("state/audit.jsonl").lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// The binary with these arguments and the variables, but none of the flags.
    pub fn bare_command(&self, arguments: &[&str]) -> Command {
        let limits: String =
            self.ulimits.iter().map(|limit| format!("trap '' XFSZ; ulimit {limit} || exit; ")).collect();
        let mut command = Command::new("/bin/sh");
        command.args(["-c", &format!(r#"{limits}exec "$@""#), "sh", env!("CARGO_BIN_EXE_a2a-guard")]).args(arguments);
        command.env_clear().env("HOME", self.directory.path()).envs(&self.variables);
        command.current_dir(self.directory.path()).stdin(Stdio::null());
        command
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.bare_command(arguments);
        command.args(self.flags.iter().flat_map(|(name, value)| [name, value]));
        command
    }

    /// Runs a command that ends by itself, with the flags.
    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> Output {
        Output::of(self.command(arguments))
    }

    #[track_caller]
    pub fn run_bare(&self, arguments: &[&str]) -> Output {
        Output::of(self.bare_command(arguments))
    }

    /// Starts `a2a-guard run`, and waits until it listens. Call it again for a restart.
    #[track_caller]
    pub fn start(&self) -> Guard {
        Guard::start(self, self.command(&["run"]))
    }
}

/// A child that does not outlive its test. Its output goes to files, so it never waits for a reader.
pub struct Process {
    pub child: Child,
    outputs: TempDir,
}

impl Process {
    pub fn spawn(mut command: Command) -> Self {
        let outputs = TempDir::new().unwrap();
        let file = |name| File::create(outputs.path().join(name)).unwrap();
        Self { child: command.stdout(file("out")).stderr(file("err")).spawn().unwrap(), outputs }
    }

    pub fn stdout(&self) -> String {
        self.output("out")
    }

    pub fn stderr(&self) -> String {
        self.output("err")
    }

    #[track_caller]
    pub fn wait(&mut self) -> std::process::ExitStatus {
        wait_for("the process to exit", || self.child.try_wait().unwrap())
    }

    fn output(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.outputs.path().join(name)).unwrap()).into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let log = self.stderr();
            let lines: Vec<&str> = log.lines().collect();
            eprintln!("The end of the guard's log:\n{}", lines[lines.len().saturating_sub(12)..].join("\n"));
        }
    }
}

#[derive(Debug)]
pub struct Output {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn of(command: Command) -> Self {
        let mut process = Process::spawn(command);
        Self { code: process.wait().code(), stdout: process.stdout(), stderr: process.stderr() }
    }

    /// Whether either output holds `text`.
    pub fn says(&self, text: &str) -> bool {
        self.stdout.contains(text) || self.stderr.contains(text)
    }

    #[track_caller]
    pub fn assert_exit(&self, code: i32) -> &Self {
        assert_eq!(self.code, Some(code), "{self:#?}");
        self
    }

    #[track_caller]
    pub fn assert_says(&self, text: &str) -> &Self {
        assert!(self.says(text), "{text:?} is not in {self:#?}");
        self
    }
}
