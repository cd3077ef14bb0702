//! `a2a-guard peer`

use super::Failure;

#[derive(clap::Args)]
pub struct Arguments {}

pub fn peer(_: Arguments) -> Result<(), Failure> {
    Err(Failure::Usage("this command is not available yet".into()))
}
