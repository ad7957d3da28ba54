//! A task after loading: defaults applied, old spellings resolved, every value checked.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use crate::{Cluster, McpServer, Repository, Step, Strategy};

/// A task that loaded without errors. Host paths in it are absolute.
#[derive(Debug, Clone, PartialEq)]
pub struct Task {
    /// `[task].name`, else the folder's name.
    pub name: String,
    pub dir: PathBuf,
    /// The prompt, without canary lines, byte-order mark or carriage returns. Empty for a multi-step task.
    pub instruction: String,
    /// A `trajectory.json` whose conversation a model's agent is meant to continue.
    pub prior_session: Option<PathBuf>,
    pub environment: Environment,
    pub agent: AgentSettings,
    /// For a multi-step task, that of its last step.
    pub grader: Grader,
    pub scoring: Scoring,
    pub waivers: Vec<Waiver>,
    /// `[sealrun] defect_files`: where the bug is, from the working directory.
    pub defect_files: Vec<String>,
    /// The declared artifacts. `/logs/artifacts` is always collected and is not listed.
    pub artifacts: Vec<Artifact>,
    /// `setup/`, which holds `setup.sh`.
    pub setup: Option<PathBuf>,
    /// `solution/`, which holds `solve.sh`.
    pub reference: Option<PathBuf>,
    /// `[solution].env`.
    pub solution_env: Env,
    /// The folders of `solutions/`, by name.
    pub solutions: Vec<NamedSolution>,
    /// The folders of `cheats/`, by name.
    pub cheats: Vec<NamedSolution>,
    /// `[sealrun.cluster]`, for a task that is worked in Kubernetes.
    pub cluster: Option<Cluster>,
    /// What the task needs beyond one Linux container, in order and without repeats.
    pub features: Vec<Feature>,
    /// `[[steps]]`, each as a task of its own that has [`Task::step`].
    pub steps: Vec<Task>,
    pub strategy: Strategy,
    pub step: Option<Step>,
}

impl Task {
    /// The name of the step that this is.
    pub fn step_name(&self) -> Option<&str> {
        self.step.as_ref().map(|step| step.name.as_str())
    }

    /// Whether a grader, of this step or another, will work inside the agent's sandbox.
    pub fn has_shared_grader(&self) -> bool {
        let step = self.steps.first().unwrap_or(self).step.as_ref();
        step.map_or(self.grader.mode == GradingMode::Shared, |step| step.any_is_shared)
    }

    /// The app and the commit that the agent works on, if this is a repository task.
    pub fn repository(&self) -> Option<&Repository> {
        match &self.environment.image {
            ImageSource::Repository(repository) => Some(repository),
            _ => None,
        }
    }
}

/// What a sandbox is made from, and what it may use.
#[derive(Debug, Clone, PartialEq)]
pub struct Environment {
    pub image: ImageSource,
    /// A Compose file, which adds services and may say more about the image.
    pub compose: Option<PathBuf>,
    /// A folder whose contents go into the working directory: `environment/` beside a `docker_image`.
    pub upload: Option<PathBuf>,
    pub build_timeout: Duration,
    pub resources: Resources,
    pub network: Network,
    pub env: Env,
    pub workdir: Option<String>,
    pub healthcheck: Option<Healthcheck>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ImageSource {
    /// `docker_image`.
    Named(String),
    /// A build context, with `Dockerfile` at its top.
    Dockerfile(PathBuf),
    /// A Compose file that names or builds the image itself.
    Compose(PathBuf),
    /// One commit of an app's repository.
    Repository(Box<Repository>),
}

/// Limits as the task states them; `None` where it is silent.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Resources {
    pub cpus: Option<f64>,
    pub memory_mb: Option<u64>,
    pub storage_mb: Option<u64>,
    /// `[sealrun] max_processes`.
    pub processes: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Network {
    Public,
    None,
    Allowlist(Vec<String>),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Healthcheck {
    pub command: String,
    pub interval: Duration,
    pub timeout: Duration,
    pub start_period: Duration,
    pub start_interval: Duration,
    pub retries: u32,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AgentSettings {
    /// `None` is unlimited.
    pub timeout: Option<Duration>,
    /// `NAME`, `UID`, or either with `:GROUP`. `None` is the image's user.
    pub user: Option<String>,
    /// The network while the agent runs: its own setting, else the environment's.
    pub network: Network,
    /// `[sealrun] allow_web`: the model's provider may search and fetch for it.
    pub allow_web: bool,
    pub mcp_servers: Vec<McpServer>,
    /// A folder in the sandbox, with a folder for each skill.
    pub skills_dir: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Grader {
    pub mode: GradingMode,
    /// `tests/`, to be placed at `/tests`. `None` when the grader's own image brings `/tests/test.sh`.
    pub tests: Option<PathBuf>,
    /// The task's `tests/`, where `tests` are a step's and go on top.
    pub common_tests: Option<PathBuf>,
    pub timeout: Duration,
    pub user: Option<String>,
    pub env: Env,
    /// The network while the grader runs: its own setting, else that of the environment it runs in.
    pub network: Network,
    pub collect: Vec<CollectHook>,
}

/// A command that runs after the agent, and before its artifacts are taken.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CollectHook {
    pub command: String,
    /// A Compose service. `None` is `main`, the agent's own sandbox.
    pub service: Option<String>,
    pub timeout: Duration,
    /// `None` is the image's user.
    pub user: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum GradingMode {
    /// The grader sees the agent's files, processes and sockets.
    Shared,
    /// The grader gets a clean image and the artifacts. With `live` it also joins the agent's network.
    Separate { environment: Box<Environment>, live: bool },
}

/// How a grader's output becomes a score and a pass.
#[derive(Debug, Clone, PartialEq)]
pub struct Scoring {
    pub pass_score: f64,
    /// The lowest and highest valid score, both included.
    pub range: (f64, f64),
    /// The declared checks: those of `[sealrun.weights]`, and those of `[sealrun] checks` with weight 1.
    pub weights: BTreeMap<String, f64>,
    /// `[sealrun.axes]`: checks, each with those that count only if it passes. All are among the declared checks.
    pub axes: BTreeMap<String, Vec<String>>,
}

impl Default for Scoring {
    fn default() -> Self {
        Self { pass_score: 1.0, range: (0.0, 1.0), weights: BTreeMap::new(), axes: BTreeMap::new() }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Artifact {
    /// A path in the sandbox, with no `..`, `.` or trailing slash. A relative one starts at the working directory.
    pub source: String,
    /// Where to keep it under the trial's `artifacts/`, when not at `source`.
    pub destination: Option<String>,
    /// Patterns in the style of `tar --exclude`.
    pub exclude: Vec<String>,
    /// The Compose service that has it. `None` is `main`, the agent's own sandbox.
    pub service: Option<String>,
}

/// Audit findings that the author accepts: those of this kind, narrowed by whichever other fields are given.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Waiver {
    pub kind: &'static str,
    pub probe: Option<String>,
    /// Text that the finding's title holds.
    pub matching: Option<String>,
    pub reason: String,
}

/// A folder that holds `solve.sh`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NamedSolution {
    pub name: String,
    pub dir: PathBuf,
}

/// A part of the format that not every back end can run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Feature {
    Gpus,
    Tpu,
    Windows,
}

impl fmt::Display for Feature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Gpus => "GPUs ([environment] gpus)",
            Self::Tpu => "a TPU ([environment] tpu)",
            Self::Windows => "Windows ([environment] os)",
        })
    }
}

/// Environment variables, some of which are read from the host when a run starts.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Env(pub BTreeMap<String, EnvValue>);

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum EnvValue {
    Literal(String),
    /// `${name}` or `${name:-default}`.
    Host {
        name: String,
        default: Option<String>,
    },
}
