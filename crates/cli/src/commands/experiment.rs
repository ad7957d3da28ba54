//! `sealrun experiment`

use std::path::{Path, PathBuf};

use sealrun_measure::{Design, Experiment, run_experiment};
use sealrun_record::FORMAT;
use sealrun_runner::PlannedTrial;
use serde_json::{Value, json};

use super::Answer;
use super::resume::ResumeArgs;
use crate::context::{self, Context, SandboxArgs};
use crate::failure::Status;
use crate::progress::watching;
use crate::views::{answers, experiment};

const FILES: [&str; 2] = ["experiment.yml", "experiment.yaml"];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The design of the experiment [default: experiment.yml]
    file: Option<PathBuf>,
    /// Show the grid, the order and each instruction, and run nothing
    #[arg(long)]
    dry_run: bool,
    /// The folder for the results; if it holds this experiment, that goes on [default: runs/ and the file's name]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    sandbox: SandboxArgs,
    #[command(flatten)]
    resume: ResumeArgs,
}

pub(crate) fn run(args: &Args, context: &Context) -> Answer {
    let usual = || FILES.into_iter().find(|file| Path::new(file).exists()).unwrap_or(FILES[0]).into();
    let file = args.file.clone().unwrap_or_else(usual);
    let experiment = Experiment::read(&file)?;
    if args.dry_run {
        let tasks = context::load_valid(&experiment.paths)?;
        let design = experiment.design(&tasks)?;
        context.answer(&document(&design), || experiment::render_design(&design));
        return Ok(Status::Done);
    }
    let (engine, tasks) = context.engine_in(&args.sandbox, &experiment.paths)?;
    let design = experiment.design(&tasks)?;
    let out = args.out.clone().unwrap_or_else(|| Path::new("runs").join(file.file_stem().unwrap_or_default()));
    let settings = (args.sandbox.overrides(), &args.resume.resume());
    Ok(answers::conclude(&watching(|observe| run_experiment(&engine, &design, &out, settings, observe))?, context))
}

fn document(design: &Design<'_>) -> Value {
    let trial = |trial: &PlannedTrial<'_>| json!({"task": trial.task.name, "agent": trial.agent.to_string(), "model": trial.model, "condition": trial.condition});
    let mut instructions = Vec::new();
    for (task, texts) in design.tasks.iter().zip(&design.instructions) {
        let each = design.conditions.iter().zip(texts);
        instructions.extend(
            each.map(|(condition, text)| json!({"task": task.name, "condition": condition, "instruction": text})),
        );
    }
    json!({"format": FORMAT, "seed": design.seed, "instructions": instructions, "order": design.trials().iter().map(trial).collect::<Vec<_>>()})
}
