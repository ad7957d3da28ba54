//! `sealrun view`

use super::Answer;
use crate::context::Context;

#[derive(clap::Args)]
pub(crate) struct Args {}

pub(crate) fn run(_args: &Args, _context: &Context) -> Answer {
    unimplemented!()
}
