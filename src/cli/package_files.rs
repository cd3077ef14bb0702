//! The man pages and shell completions that a package ships.

use std::path::Path;

use clap::CommandFactory;
use clap_complete::Shell;

use super::{Command, Failure};

pub fn write(directory: &Path) -> Result<(), Failure> {
    let write_all = || {
        std::fs::create_dir_all(directory)?;
        for shell in [Shell::Bash, Shell::Fish, Shell::Zsh] {
            clap_complete::generate_to(shell, &mut Command::command(), "a2a-guard", directory)?;
        }
        clap_mangen::generate_to(Command::command(), directory)
    };
    write_all().map_err(|error| Failure::Runtime(format!("cannot write into {}: {error}", directory.display())))
}
