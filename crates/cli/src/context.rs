//! What commands share: where state lives, how to stop, and how to answer.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use sealrun_cluster::Handle;
use sealrun_image::Store;
use sealrun_record::Overrides;
use sealrun_runner::Engine;
use sealrun_sandbox::{Cancel, Host};
use sealrun_task::{App, Diagnostic, DiscoverError, Loaded, Severity, Task};
use serde::Serialize;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::backend::BackendArgs;
use crate::failure::Failure;
use crate::terminal::{self, count};

pub(crate) struct Context {
    pub(crate) json: bool,
    pub(crate) cancel: Cancel,
}

/// The options of every command that starts sandboxes from a task.
#[derive(clap::Args)]
pub(crate) struct SandboxArgs {
    /// Give no phase a network, whatever the task says
    #[arg(long, value_parser = ["none"], ignore_case = true)]
    network: Option<String>,
    #[command(flatten)]
    backend: BackendArgs,
    #[command(flatten)]
    pub(crate) environment: EnvironmentArg,
}

#[derive(clap::Args)]
pub(crate) struct EnvironmentArg {
    /// The environment for cluster tasks [default: `SEALRUN_ENV`, else the only one]
    #[arg(long = "env", value_name = "HANDLE")]
    environment: Option<Handle>,
}

impl EnvironmentArg {
    pub(crate) fn handle(&self) -> Option<Handle> {
        self.environment.clone()
    }
}

impl SandboxArgs {
    pub(crate) fn overrides(&self) -> Overrides {
        Overrides { no_network: self.network.is_some() }
    }
}

impl Context {
    pub(crate) fn new(json: bool) -> Self {
        Self { json, cancel: Cancel::default() }
    }

    /// Prints the command's result, as JSON or as text.
    pub(crate) fn answer(&self, document: &impl Serialize, text: impl FnOnce() -> String) {
        if self.json { terminal::print_json(document) } else { terminal::print(&text()) }
    }

    /// Enters sealrun's namespaces. From here on, the first Ctrl-C stops and tidies, and the second exits at once.
    pub(crate) fn enter(&self) -> Result<Host, sealrun_sandbox::Error> {
        let host = Host::enter();
        for signal in [SIGINT, SIGTERM, SIGHUP] {
            let again = signal_hook::flag::register_conditional_shutdown(signal, 130, self.cancel.flag());
            again
                .and_then(|_| signal_hook::flag::register(signal, self.cancel.flag()))
                .expect("these signals can be handled");
        }
        host
    }

    pub(crate) fn engine(&self) -> Result<Engine, Failure> {
        BackendArgs::default().open(self.enter(), self, None, &[])
    }

    /// As [`Context::engine`], on the back end that the user named.
    pub(crate) fn engine_on(&self, sandbox: &SandboxArgs) -> Result<Engine, Failure> {
        sandbox.backend.open(self.enter(), self, None, &[])
    }

    /// The tasks at these paths and an engine to run them. What is wrong with the tasks is said first.
    fn engine_for(&self, backend: &BackendArgs, paths: &[PathBuf]) -> Result<(Engine, Vec<Task>), Failure> {
        // Entering may start the program again, so it comes before any output.
        let host = self.enter();
        let tasks = load_valid(paths)?;
        tasks.iter().try_for_each(sealrun_runner::admit)?;
        sealrun_app::admit(&tasks).map_err(sealrun_runner::Error::from)?;
        Ok((backend.open(host, self, None, &tasks)?, tasks))
    }

    /// As [`Context::engine_for`], for a command that starts trials. A cluster task is refused unless it can run.
    pub(crate) fn engine_in(&self, sandbox: &SandboxArgs, paths: &[PathBuf]) -> Result<(Engine, Vec<Task>), Failure> {
        let (engine, tasks) = self.engine_for(&sandbox.backend, paths)?;
        let engine = engine.with_environment(sandbox.environment.handle());
        tasks.iter().try_for_each(|task| engine.admit_to_cluster(task))?;
        Ok((engine, tasks))
    }

    pub(crate) fn store(&self) -> Result<Store, Failure> {
        let has_namespaces = self.enter().is_ok();
        Ok(sealrun_runner::open_store(&home()?, has_namespaces)?)
    }
}

pub(crate) fn home() -> Result<PathBuf, Failure> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let data = || {
        variable("XDG_DATA_HOME")
            .filter(|dir| dir.is_absolute())
            .or_else(|| Some(variable("HOME")?.join(".local/share")))
    };
    let home = variable("SEALRUN_HOME").or_else(|| Some(data()?.join("sealrun")));
    home.and_then(|home| std::path::absolute(home).ok())
        .ok_or_else(|| Failure::new("there is no folder for sealrun's images", "set SEALRUN_HOME or HOME".to_owned()))
}

pub(crate) fn parallel(asked: Option<NonZeroUsize>) -> NonZeroUsize {
    asked.or_else(|| std::thread::available_parallelism().ok()).unwrap_or(NonZeroUsize::MIN)
}

pub(crate) fn load_all(paths: &[PathBuf]) -> Result<Vec<Loaded>, Failure> {
    let refuse = |error: DiscoverError| Failure::new(error.to_string(), error.hint());
    let all: Vec<_> =
        sealrun_task::discover(paths).map_err(refuse)?.iter().map(|dir| sealrun_task::load(dir)).collect();
    // Of a task that does not load, the app is not known.
    if let Some(tasks) = all.iter().map(|loaded| loaded.task.as_ref()).collect::<Option<Vec<_>>>() {
        sealrun_task::require_tasks_of_apps(paths, tasks).map_err(refuse)?;
    }
    Ok(all)
}

pub(crate) fn load_app(path: &Path) -> Result<App, Failure> {
    sealrun_task::load_app(path).map_err(nothing_ran)
}

fn nothing_ran(errors: Vec<Diagnostic>) -> Failure {
    let mut failure = Failure::new(format!("nothing ran, because of {} above", count(errors.len(), "error")), None);
    failure.problems = errors;
    failure
}

/// The tasks at these paths, if all of them load.
pub(crate) fn load_valid(paths: &[PathBuf]) -> Result<Vec<Task>, Failure> {
    let (tasks, problems): (Vec<_>, Vec<_>) =
        load_all(paths)?.into_iter().map(|loaded| (loaded.task, loaded.diagnostics)).unzip();
    let (errors, warnings): (Vec<_>, Vec<_>) =
        problems.into_iter().flatten().partition(|problem| problem.severity == Severity::Error);
    let Some(tasks) = tasks.into_iter().collect() else { return Err(nothing_ran(errors)) };
    // These say that a file was not taken as written. The rest is advice, which would drown a run's output.
    let (told, advice): (Vec<_>, Vec<_>) =
        warnings.iter().partition(|warning| warning.code.starts_with("script-") || warning.code == "unknown-key");
    for warning in told.iter().take(10) {
        let line = warning.line.map(|line| format!(":{line}")).unwrap_or_default();
        terminal::warn(&format!("{}{line}: {}", warning.file.display(), warning.message));
    }
    let untold = advice.len() + told.len().saturating_sub(10);
    if untold > 0 {
        terminal::note(&format!(
            "note: `sealrun check` has {}",
            count(untold, if told.is_empty() { "warning" } else { "more warning" })
        ));
    }
    Ok(tasks)
}
