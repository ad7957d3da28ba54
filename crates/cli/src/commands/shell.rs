//! `sealrun shell`

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use sealrun_record::FORMAT;
use sealrun_runner::Error;
use serde_json::json;

use super::Answer;
use crate::context::{Context, SandboxArgs};
use crate::failure::Status;
use crate::progress::watching;
use crate::terminal::{self, safe};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A task's folder
    task: PathBuf,
    #[command(flatten)]
    sandbox: SandboxArgs,
    /// Of a multi-step task, the step to open; the reference solution plays those before it [default: the first]
    #[arg(long, value_name = "NAME")]
    step: Option<String>,
    /// A command to run in place of the shell
    #[arg(last = true)]
    command: Vec<String>,
}

pub(crate) fn run(args: Args, context: &Context) -> Answer {
    let (engine, tasks) = context.engine_in(&args.sandbox, std::slice::from_ref(&args.task))?;
    let [task] = &tasks[..] else {
        return Err(
            Error::refused(format!("{} holds {} tasks", args.task.display(), tasks.len()), "name one of them").into()
        );
    };
    let mut preparation = watching(|observe| engine.prepare(task, args.sandbox.overrides(), observe))?;
    if let Some(step) = args.step.as_deref().or_else(|| task.steps.first()?.step_name()) {
        preparation = engine.focus(&preparation, step)?;
    }
    let mut trial = engine.start(&preparation)?;
    if args.command.is_empty() && io::stdin().is_terminal() {
        terminal::note(&format!(
            "{}\n\nThis is the agent's sandbox. Nothing is kept when you exit.",
            safe(preparation.task.instruction.trim_end())
        ));
    }
    let screen: &mut dyn Write = if context.json { &mut io::stderr() } else { &mut io::stdout() };
    let code = trial.shell(args.command, screen)?;
    if context.json {
        terminal::print_json(&json!({"format": FORMAT, "task": task.name, "exit_code": code}));
    }
    Ok(Status::Passed(u8::try_from(code).unwrap_or(1)))
}
