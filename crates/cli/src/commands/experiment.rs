//! `sealrun experiment`

use std::path::{Path, PathBuf};

use sealrun_measure::{Design, Experiment, Slot, run_experiment};
use sealrun_record::FORMAT;
use serde::{Serialize, Serializer};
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
        context.answer(&DryRun::of(&design), || experiment::render_design(&design));
        return Ok(Status::Done);
    }
    let (engine, tasks) = context.engine_in(&args.sandbox, &experiment.paths)?;
    let design = experiment.design(&tasks)?;
    let out = args.out.clone().unwrap_or_else(|| Path::new("runs").join(file.file_stem().unwrap_or_default()));
    let settings = (args.sandbox.overrides(), &args.resume.resume());
    Ok(answers::conclude(&watching(|observe| run_experiment(&engine, &design, &out, settings, observe))?, context))
}

/// What `--dry-run --json` prints.
#[derive(Serialize)]
struct DryRun<'a> {
    format: u32,
    seed: u64,
    instructions: Vec<Value>,
    #[serde(serialize_with = "write_order")]
    order: &'a Design<'a>,
}

impl<'a> DryRun<'a> {
    fn of(design: &'a Design<'a>) -> Self {
        let mut instructions = Vec::new();
        for (task, texts) in design.tasks.iter().zip(&design.instructions) {
            for (condition, text) in design.conditions.iter().zip(texts) {
                instructions.push(json!({"task": task.name, "condition": condition, "instruction": text}));
            }
        }
        Self { format: FORMAT, seed: design.seed, instructions, order: design }
    }
}

/// One trial at a time, since there may be a million.
fn write_order<S: Serializer>(design: &Design<'_>, serializer: S) -> Result<S::Ok, S::Error> {
    let trial = |slot: Slot| {
        let (agent, model) = &design.agents[slot.agent];
        let task = &design.tasks[slot.task].name;
        json!({"task": task, "agent": agent.to_string(), "model": model, "condition": design.conditions[slot.condition]})
    };
    serializer.collect_seq(design.order().map(trial))
}
