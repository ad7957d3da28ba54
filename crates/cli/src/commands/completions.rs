//! `sealrun completions`

use clap::builder::PossibleValuesParser;
use clap::{Arg, Command, CommandFactory};
use sealrun_record::FORMAT;
use sealrun_runner::{BUILT_IN, SHELL};
use serde_json::json;

use crate::context::Context;
use crate::failure::Status;

/// The generated function offers options wherever a path may come. Without them, bash goes on to offer files.
const PATHS_FIRST: &str = r#"
_sealrun_paths_first() {
    _sealrun "$@"
    [[ $2 == -* ]] && return
    local word offered=("${COMPREPLY[@]}")
    COMPREPLY=()
    for word in "${offered[@]}"; do [[ $word == [-\<\[]* ]] || COMPREPLY+=("$word"); done
}
complete -F _sealrun_paths_first -o bashdefault -o default sealrun
"#;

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
    clap_complete::generate(shell, &mut with_names(crate::Cli::command()), "sealrun", &mut script);
    if matches!(args.shell, Shell::Bash) {
        script.extend(PATHS_FIRST.as_bytes());
    }
    let script = String::from_utf8_lossy(&script);
    context.answer(&json!({"format": FORMAT, "text": script}), || script.to_string());
    Status::Done
}

/// The parser cannot list the agents, since it takes files too.
fn with_names(command: Command) -> Command {
    let names = || ["reference", "nop", SHELL].into_iter().chain(BUILT_IN.map(|(name, _)| name));
    let offer = |argument: Arg| match argument.get_long() {
        Some("agent") => argument.value_parser(PossibleValuesParser::new(names())),
        _ => argument,
    };
    command.mut_args(offer).mut_subcommands(with_names)
}
