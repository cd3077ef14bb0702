//! `a2a-guard doctor`

use super::Failure;

#[derive(clap::Args)]
pub struct Arguments {}

pub fn doctor(_: Arguments) -> Result<(), Failure> {
    Err(Failure::Usage("this command is not available yet".into()))
}
