//! `sealrun plant`

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use clap::ArgGroup;
use sealrun_record::FORMAT;
use sealrun_repo::{AppChoice, NewApp, PlantOutcome, Planted, Planting, Selection};
use serde_json::json;

use super::Answer;
use crate::context::{self, Context};
use crate::failure::{Failure, Status};
use crate::progress::watching;
use crate::views;

const EXAMPLES: &str = "\
Examples:
  sealrun plant ~/shop --fix 1a2b3c4 --test 'python3 -m unittest' --from python:3.11-slim-bookworm --out my-task
  sealrun plant ~/shop --scan
  sealrun plant --app tasks/app.toml --scan --out tasks
  sealrun plant --app tasks/app.toml --branches";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, group(ArgGroup::new("which").required(true)))]
pub(crate) struct Args {
    /// A git repository; it is only read
    #[arg(required_unless_present = "app")]
    repo: Option<PathBuf>,
    /// Make a task from this fix
    #[arg(long, group = "which", value_name = "COMMIT", requires = "out")]
    fix: Option<String>,
    /// List the recent commits that would make good tasks; with --out, try them all
    #[arg(long, group = "which")]
    scan: bool,
    /// Make a task from each of the app's branches PREFIX/TASK-ID
    #[arg(long, group = "which", requires = "app")]
    branches: bool,
    /// The task's folder; with --scan or --branches, the folder for all tasks
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// The longest that one run of the tests may take
    #[arg(long, value_name = "SECONDS", default_value_t = 300, value_parser = clap::value_parser!(u64).range(1..=86_400))]
    timeout: u64,
    /// Test runs at a time [default: the number of CPUs]
    #[arg(long, short)]
    jobs: Option<NonZeroUsize>,
    #[command(flatten, next_help_heading = "The app")]
    declaration: AppArgs,
    #[command(flatten, next_help_heading = "With --scan")]
    range: ScanArgs,
}

#[derive(clap::Args)]
struct AppArgs {
    /// An app.toml, in place of REPO and the options below
    #[arg(long, value_name = "FILE", conflicts_with_all = ["repo", "test", "from", "system", "install", "build", "neutralise"])]
    app: Option<PathBuf>,
    /// The command that runs the tests, in /app
    #[arg(long, value_name = "COMMAND")]
    test: Option<String>,
    /// The base image
    #[arg(long, value_name = "IMAGE")]
    from: Option<String>,
    /// A command that installs tools; it sees no file of the repository
    #[arg(long, value_name = "COMMAND")]
    system: Vec<String>,
    /// A command that installs dependencies; it sees only the lock files
    #[arg(long, value_name = "COMMAND")]
    install: Vec<String>,
    /// A command that runs once on each task's own files
    #[arg(long, value_name = "COMMAND")]
    build: Vec<String>,
    /// Files that the agent must not get, beside CLAUDE.md and its like
    #[arg(long, value_name = "PATTERN", alias = "neutralize")]
    neutralise: Vec<String>,
}

#[derive(clap::Args)]
struct ScanArgs {
    /// Where to start
    #[arg(long, value_name = "COMMIT", default_value = "HEAD", conflicts_with_all = ["fix", "branches"])]
    head: String,
    /// How many commits to look at
    #[arg(long, value_name = "COUNT", default_value = "200", conflicts_with_all = ["fix", "branches"])]
    commits: NonZeroUsize,
    /// Stop at this many tasks
    #[arg(long, value_name = "COUNT", requires = "out", conflicts_with_all = ["fix", "branches"])]
    most: Option<NonZeroUsize>,
}

pub(crate) fn run(args: &Args, context: &Context) -> Answer {
    let ScanArgs { head, commits, most } = &args.range;
    let selection = match &args.fix {
        Some(commit) => Selection::Fix(commit.clone()),
        None if args.scan => {
            Selection::Scan { head: head.clone(), commits: commits.get(), most: most.map(NonZeroUsize::get) }
        }
        None => Selection::Branches,
    };
    let beside_the_app = || {
        let app = args.declaration.app.clone().filter(|_| args.branches)?;
        Some(if app.is_dir() {
            app
        } else {
            app.parent().filter(|dir| *dir != Path::new("")).unwrap_or(Path::new(".")).into()
        })
    };
    let out = args.out.clone().or_else(beside_the_app);
    let engine = out.as_ref().map(|_| context.engine()).transpose()?;
    let app = app(args, out.is_some())?;
    let all = match engine.as_ref().zip(out.as_deref()) {
        None => sealrun_repo::survey(&app, &selection)?,
        Some((engine, out)) => {
            let parallel = context::parallel(args.jobs);
            let planting = Planting { app: &app, selection: &selection, out, test_seconds: args.timeout, parallel };
            watching(|observe| sealrun_repo::plant(engine, &planting, observe))?
        }
    };
    context.answer(&json!({"format": FORMAT, "commits": all}), || {
        views::planted::render(&all, &selection, out.as_deref())
    });
    Ok(status(&all, args.scan))
}

fn app(args: &Args, runs_tests: bool) -> Result<AppChoice, Failure> {
    let AppArgs { app, test, from, system, install, build, neutralise } = &args.declaration;
    if let Some(file) = app {
        return Ok(AppChoice::Declared(Box::new(context::load_app(file)?)));
    }
    // A list of commits needs neither, but an app has both.
    let needed = |value: &Option<String>, flag: &str, stand_in: &str| {
        let hint = "give both --test COMMAND and --from IMAGE, or name an app.toml with --app".to_owned();
        value
            .clone()
            .or((!runs_tests).then(|| stand_in.into()))
            .ok_or_else(|| Failure::new(format!("{flag} is missing"), hint))
    };
    Ok(AppChoice::New(NewApp {
        checkout: args.repo.clone().unwrap_or_default(),
        image: needed(from, "--from", "scratch")?,
        test: needed(test, "--test", "true")?,
        system: system.clone(),
        install: install.clone(),
        build: build.clone(),
        neutralise: neutralise.clone(),
    }))
}

/// A scan is expected to pass commits over. A fix or a branch that was asked for is not.
fn status(all: &[Planted], is_scan: bool) -> Status {
    let count = |outcome| all.iter().filter(|planted| planted.outcome == outcome).count();
    let (rejected, errored) = (count(PlantOutcome::Rejected), count(PlantOutcome::Errored));
    match (rejected, errored) {
        (1.., _) if !is_scan || rejected == all.len() => Status::No,
        (_, 1..) => Status::NoVerdict,
        _ => Status::Done,
    }
}
