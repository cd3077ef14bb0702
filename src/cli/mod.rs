//! The command line, one file to a command.

mod ask;
mod audit;
mod demo;
mod doctor;
mod init;
mod package_files;
mod peer;
mod run;
mod screen;
mod seal;
mod user;
mod validate;

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;

use crate::check::Policy;
use crate::config::{Config, ConfigError, Flags, Sources};

/// A security sidecar for A2A (Agent2Agent) agents
#[derive(Parser)]
#[command(name = "a2a-guard", version)]
enum Command {
    /// Guard an agent
    Run(Flags),
    /// Show what passes and what is refused, with a built-in agent
    Demo(demo::DemoFlags),
    /// Look at a running agent, and write settings for it
    Init(Flags),
    /// Load the settings as `run` would, and print them with secrets hidden
    Validate(validate::Arguments),
    /// Probe a running deployment
    Doctor(doctor::Arguments),
    /// Show what screening and redaction would do to a text
    Screen(screen::Arguments),
    /// Close the way around the guard with nftables
    Seal(seal::Arguments),
    /// Issue, list, rotate and revoke peers' tokens
    Peer(peer::Arguments),
    /// Verify or read the audit log
    Audit(audit::Arguments),
    /// Write the man pages and the shell completions into a directory
    #[command(hide = true)]
    PackageFiles { directory: std::path::PathBuf },
}

enum Failure {
    /// Bad usage or settings: exit 2.
    Usage(String),
    /// Exit 1.
    Runtime(String),
}

pub fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Run(flags) => run::run(flags),
        Command::Demo(flags) => demo::demo(flags),
        Command::Init(flags) => init::init(flags),
        Command::Validate(arguments) => validate::validate(arguments),
        Command::Doctor(arguments) => doctor::doctor(arguments),
        Command::Screen(arguments) => screen::screen(arguments),
        Command::Seal(arguments) => seal::seal(arguments),
        Command::Peer(arguments) => peer::peer(arguments),
        Command::Audit(arguments) => audit::audit(arguments),
        Command::PackageFiles { directory } => package_files::write(&directory),
    };
    crate::observe::log::flush();
    let (code, message) = match result {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Failure::Runtime(message)) => (1, message),
        Err(Failure::Usage(message)) => (2, message),
    };
    note(&format!("a2a-guard: {message}"));
    ExitCode::from(code)
}

fn load(sources: &Sources) -> Result<Policy, Failure> {
    compile(Config::load(sources))
}

fn compile(config: Result<Config, ConfigError>) -> Result<Policy, Failure> {
    config.map_err(|error| error.to_string()).and_then(Policy::new).map_err(Failure::Usage)
}

/// Unlike `print!`, this does not panic when the reader has gone, as `head` does.
fn print(text: &str) -> Result<(), Failure> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(Failure::Runtime(format!("cannot print: {error}")))
        }
        _ => Ok(()),
    }
}

/// For the person, beside what a script reads from standard output. It is one write, since two guards share standard
/// error during a hand-over, and `eprintln!` would let the other's line land inside this one.
fn note(text: &str) {
    let _ = std::io::stderr().write_all(format!("{text}\n").as_bytes());
}

/// For a command that asks a server.
fn block_on<T>(work: impl Future<Output = T>) -> Result<T, Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| Failure::Runtime(format!("cannot start: {error}")))?;
    let result = runtime.block_on(work);
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    Ok(result)
}
