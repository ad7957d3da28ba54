//! The command line: arguments, terminal output and exit codes. It holds no logic of its own.

mod backend;
mod commands;
mod context;
mod failure;
mod kubernetes;
mod progress;
mod selection;
mod terminal;
mod views;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use commands::{
    agent, audit, build, calibrate, cheat, check, compare, completions, doctor, env, experiment, export, gc, helper,
    history, image, import, init, manual, plant, regrade, report, resume, run, schema, shell, view,
};
use context::Context;
use failure::{Failure, Status};

fn after_help() -> String {
    let codes = views::manual::EXIT_CODES.map(|(code, meaning)| format!("  {code:5}{meaning}")).join("\n");
    format!("Start with:  sealrun init my-task && sealrun audit my-task\n\nExit codes:\n{codes}")
}

/// Runs tasks for AI agents in sealed sandboxes, and proves whether they can be cheated.
#[derive(Parser)]
#[command(version, after_help = after_help())]
struct Cli {
    /// Print one JSON document on stdout, and nothing else
    #[arg(long, global = true, display_order = 100)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write a small, sound task to start from
    Init(init::Args),
    /// Make tasks from the fixes in a git repository
    Plant(Box<plant::Args>),
    /// Convert tasks of other layouts
    Import(import::Args),
    /// Report all problems in tasks' files; starts nothing
    Check(check::Args),
    /// Build or pull tasks' images
    Build(build::Args),
    /// Run an agent on tasks
    Run(run::Args),
    /// Finish an interrupted run
    Resume(resume::Args),
    /// Grade a run's stored work again, with the present graders
    Regrade(regrade::Args),
    /// Test by experiment whether tasks can be solved, and whether they can be cheated
    Audit(audit::Args),
    /// Say how hard tasks are, and why
    Report(report::Args),
    /// Test whether two runs differ
    Compare(compare::Args),
    /// Show how a task's versions changed its pass rate
    History(history::Args),
    /// Serve runs and audits as pages on this machine
    View(view::Args),
    /// Write a run as a Harbor job
    Export(export::Args),
    /// Run trials until it is decided whether a task's pass rate is in the band
    Calibrate(calibrate::Args),
    /// Compare instructions, over tasks and agents
    Experiment(experiment::Args),
    /// Manage a task's standing cheats
    #[command(subcommand)]
    Cheat(cheat::Args),
    /// Add the pytest helper, which runs submitted code as another user, to a task's tests
    Helper(helper::Args),
    /// Open a task as the agent would see it
    Shell(shell::Args),
    /// List and install the agent programs that talk to a model
    Agent(agent::Args),
    /// Set up, check and remove Kubernetes environments
    #[command(subcommand)]
    Env(env::Args),
    /// Manage stored images
    #[command(subcommand)]
    Image(image::Args),
    /// Start a container, and say what this machine lacks
    Doctor,
    /// Free disk space
    Gc(gc::Args),
    /// Print the JSON Schema of task.toml, app.toml or experiment.yml, for an editor
    Schema(schema::Args),
    /// Print the script that completes sealrun's arguments in a shell
    Completions(completions::Args),
    /// Print the reference of all commands in Markdown, or write it as man pages
    Manual(manual::Args),
}

fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return failure::usage(&error).exit(),
    };
    let context = Context::new(cli.json);
    let result = match cli.command {
        Command::Init(args) => init::run(&args, &context),
        Command::Plant(args) => plant::run(&args, &context),
        Command::Import(args) => import::run(&args, &context),
        Command::Check(args) => check::run(&args, &context),
        Command::Build(args) => build::run(&args, &context),
        Command::Run(args) => run::run(&args, &context),
        Command::Resume(args) => resume::run(&args, &context),
        Command::Regrade(args) => regrade::run(&args, &context),
        Command::Audit(args) => audit::run(&args, &context),
        Command::Report(args) => report::run(&args, &context),
        Command::Compare(args) => compare::run(&args, &context),
        Command::History(args) => history::run(&args, &context),
        Command::View(args) => view::run(&args, &context),
        Command::Export(args) => export::run(&args, &context),
        Command::Calibrate(args) => calibrate::run(&args, &context),
        Command::Experiment(args) => experiment::run(&args, &context),
        Command::Cheat(args) => cheat::run(&args, &context),
        Command::Helper(args) => helper::run(&args, &context),
        Command::Shell(args) => shell::run(args, &context),
        Command::Agent(args) => agent::run(&args, &context),
        Command::Env(args) => env::run(&args, &context),
        Command::Image(args) => image::run(&args, &context),
        Command::Doctor => doctor::run(&context),
        Command::Gc(args) => gc::run(&args, &context),
        Command::Schema(args) => Ok(schema::run(&args, &context)),
        Command::Completions(args) => Ok(completions::run(&args, &context)),
        Command::Manual(args) => manual::run(&args, &context),
    };
    let status = result.unwrap_or_else(|failure: Failure| failure.report(cli.json));
    if context.cancel.is_cancelled() { Status::Interrupted } else { status }.exit()
}
