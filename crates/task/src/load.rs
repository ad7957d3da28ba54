//! Loads one task folder, going on after each problem so that all are reported at once.

use std::path::{Path, PathBuf};

use crate::config::{self, Config};
use crate::diagnostic::{Diagnostic, Location, Problems};
use crate::folder::{Folder, cluster, image, instruction, solutions, steps};
use crate::model::{AgentSettings, EnvValue, Grader, GradingMode, ImageSource, Task};
use crate::{lint, text, version};

/// A task, or the reasons why there is none.
#[derive(Debug, Clone, PartialEq)]
pub struct Loaded {
    /// `[task].name`, else the folder's name.
    pub name: String,
    /// The folder as the caller gave it.
    pub dir: PathBuf,
    /// `None` if and only if a diagnostic is an error.
    pub task: Option<Task>,
    /// Errors first, then by file and position.
    pub diagnostics: Vec<Diagnostic>,
}

/// Reads and checks the task in `dir`. It reads no variable of the host: see [`Env::resolve`](crate::Env::resolve).
pub fn load(dir: &Path) -> Loaded {
    let problems = Problems::default();
    let root = dir.canonicalize().and_then(|root| root.read_dir().map(|_| root));
    let versioned = version::task_of_version(dir);
    let folder_name = versioned.as_deref().unwrap_or(dir).file_name().or_else(|| root.as_ref().ok()?.file_name());
    let mut name = folder_name.unwrap_or(dir.as_os_str()).to_string_lossy().into_owned();
    let task = match &root {
        Ok(own) => {
            let (root, version) = (versioned.as_ref().unwrap_or(own), versioned.as_ref().map(|_| own.as_path()));
            read(&Folder { root, version, problems: &problems }, &mut name)
        }
        Err(error) => {
            problems.add(Location::file("").error("unreadable", format!("cannot read the task folder: {error}")));
            None
        }
    };
    let task = task.filter(|_| !problems.has_errors());
    let locate = |file: &Path| {
        let is_tasks = versioned.is_some() && !version::replaces(dir, file);
        if is_tasks { dir.join(version::TO_TASK).join(file) } else { dir.join(file) }
    };
    Loaded { name, dir: dir.to_owned(), task, diagnostics: problems.finish_with(&locate, dir) }
}

/// The settings, and their text if it could be read. A version's are laid over its task's.
fn settings(folder: &Folder<'_>) -> (Config, Option<String>) {
    let text = folder
        .require(config::FILE, "missing-task-file", "add it; it may be empty, since every key has a default")
        .then(|| text::read(folder.home(config::FILE), config::FILE).map_err(|error| folder.problems.add(error)).ok())
        .flatten();
    let Some((version, own)) = folder.version.filter(|it| *it == folder.home(config::FILE)).zip(text.as_ref()) else {
        return (config::parse(text.as_deref().unwrap_or_default(), folder.problems), text);
    };
    let shared = text::read(version, config::FILE_OF_TASK).map_err(|error| folder.problems.add(error)).ok();
    let config = config::parse_version(shared.as_deref().unwrap_or_default(), own, folder.problems);
    (config, shared.map(|shared| shared + own))
}

fn read(folder: &Folder<'_>, name: &mut String) -> Option<Task> {
    if !folder.has(config::FILE) && folder.has("task.yaml") {
        let error = Location::file("task.yaml").error("old-format", "this task has a task.yaml, and no task.toml");
        folder
            .problems
            .add(error.hint("convert it with `sealrun import`, or from Terminal-Bench 1 with `harbor task migrate`"));
        return None;
    }
    let (config, text) = settings(folder);
    for shared in folder.version.map(version::misplaced).unwrap_or_default() {
        let message = format!("a version cannot have its own `{}`", shared.display());
        let error = Location::file("").error("shared-by-versions", message);
        folder.problems.add(error.hint("move it to the task, whose versions all share it"));
    }
    if let Some(declared) = &config.name {
        name.clone_from(declared);
    }

    let setup = solutions::setup(folder);
    let cheats = solutions::named(folder, "cheats");
    let others = solutions::named(folder, "solutions");
    lint::files(folder, config.sealrun.cluster.is_some(), cheats.iter().chain(&others));

    // Which files are needed depends on a few keys. If one may have been lost, asking for them would mislead.
    let needs_are_unknown = match &text {
        Some(text) => {
            config.damaged && ["docker_image", "steps", "windows", "app ="].iter().any(|word| text.contains(word))
        }
        None => folder.has(config::FILE) || folder.misnamed(Path::new(config::FILE)).is_some(),
    };
    if needs_are_unknown {
        return None;
    }
    let environment = image::agent(folder, &config);
    let own_image = (config.verifier.separate != Some(false))
        .then(|| image::own(folder, config.verifier.environment.as_ref(), "tests"))
        .flatten();
    let (instruction, reference) = if config.steps.is_empty() {
        require_tests(folder, &config, &["tests"], own_image.as_ref());
        let reference = solutions::reference(folder, &["solution"], &script(&config, "solve"));
        (instruction::read(folder, "instruction.md"), reference)
    } else {
        (Some(String::new()), folder.has_file("solution/solve.sh").then(|| folder.path("solution")))
    };
    let prior_session = instruction::prior_session(folder, &config);
    let step_files = config.steps.iter().filter_map(|step| steps::read(folder, &config, step)).collect();
    if text.is_some() && !config.damaged {
        steps::warn_of_unnamed(folder, &config);
        lint::settings(&config, instruction.as_deref().unwrap_or_default(), folder.problems);
    }
    let artifacts = lint::artifacts(&config, folder.problems);

    let environment = environment?;
    let tests = (own_image.is_none() && folder.path("tests").is_dir()).then(|| folder.path("tests"));
    let mode = image::grading_mode(&config, &environment, own_image);
    let grader_baseline = match &mode {
        GradingMode::Shared => environment.network.clone(),
        GradingMode::Separate { environment, .. } => environment.network.clone(),
    };
    let Config { agent, verifier, sealrun, .. } = &config;
    let mut grader_env = verifier.env.clone();
    if let ImageSource::Repository(repository) = &environment.image {
        grader_env.0.entry("SEALRUN_TEST".into()).or_insert(EnvValue::Literal(repository.app.test.clone()));
    }
    let task = Task {
        name: name.clone(),
        dir: folder.version.unwrap_or(folder.root).to_owned(),
        instruction: instruction?,
        prior_session,
        agent: AgentSettings {
            timeout: agent.timeout,
            user: agent.user.clone(),
            allow_web: sealrun.allow_web,
            network: agent.network.as_ref().map_or(&environment.network, |setting| &setting.network).clone(),
            mcp_servers: config.environment.mcp_servers.clone(),
            skills_dir: config.environment.skills_dir.clone(),
        },
        grader: Grader {
            mode,
            tests,
            common_tests: None,
            timeout: verifier.timeout,
            user: verifier.user.clone(),
            env: grader_env,
            network: verifier.network.as_ref().map_or(grader_baseline, |setting| setting.network.clone()),
            collect: verifier.collect.clone(),
        },
        environment,
        scoring: sealrun.scoring.clone(),
        waivers: sealrun.waivers.clone(),
        defect_files: sealrun.defect_files.clone(),
        artifacts,
        setup,
        reference,
        solution_env: config.solution_env.clone(),
        solutions: others,
        cheats,
        cluster: sealrun.cluster.clone().map(|declared| cluster::read(folder, declared)),
        features: folder.problems.features(),
        steps: Vec::new(),
        strategy: config.strategy,
        step: None,
    };
    steps::attach(folder, &config, task, step_files)
}

pub(crate) fn script(config: &Config, stem: &str) -> String {
    format!("{stem}.{}", if config.environment.windows { "bat" } else { "sh" })
}

/// One of `dirs` must hold the grader's script, unless the grader's own image brings it.
pub(crate) fn require_tests(folder: &Folder<'_>, config: &Config, dirs: &[&str], own_image: Option<&ImageSource>) {
    let scripts: Vec<_> = dirs.iter().map(|dir| Path::new(dir).join(script(config, "test"))).collect();
    if own_image.is_none() && !scripts.iter().any(|script| folder.has_file(script)) {
        let hint = if config.sealrun.names_app {
            "`sealrun plant --app APP --branches` writes the grader and the reference of a task that has a branch"
        } else {
            "add the grader: a script that writes a score from 0 to 1 to /logs/verifier/reward.txt"
        };
        folder.problems.add(folder.missing(&scripts[0], "missing-tests", hint));
    }
}
