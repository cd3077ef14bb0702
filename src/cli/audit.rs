//! `a2a-guard audit`

use super::Failure;

#[derive(clap::Args)]
pub struct Arguments {}

pub fn audit(_: Arguments) -> Result<(), Failure> {
    Err(Failure::Usage("this command is not available yet".into()))
}
