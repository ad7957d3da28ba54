//! `sealrun completions`

use clap::CommandFactory;
use sealrun_runner::FORMAT;
use serde_json::json;

use crate::context::Context;
use crate::failure::Status;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The shell that will load it
    #[arg(ignore_case = true)]
    shell: Shell,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Shell {
    Bash,
    Zsh,
    Fish,
}

pub(crate) fn run(args: &Args, context: &Context) -> Status {
    let shell = match args.shell {
        Shell::Bash => clap_complete::Shell::Bash,
        Shell::Zsh => clap_complete::Shell::Zsh,
        Shell::Fish => clap_complete::Shell::Fish,
    };
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut crate::Cli::command(), "sealrun", &mut script);
    let script = String::from_utf8_lossy(&script);
    context.answer(&json!({"format": FORMAT, "text": script}), || script.to_string());
    Status::Done
}
