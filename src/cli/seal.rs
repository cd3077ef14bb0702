//! `a2a-guard seal`

use super::Failure;

#[derive(clap::Args)]
pub struct Arguments {}

pub fn seal(_: Arguments) -> Result<(), Failure> {
    Err(Failure::Usage("this command is not available yet".into()))
}
