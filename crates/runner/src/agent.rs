//! What attempts a task.

use std::collections::BTreeMap;
use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use sealrun_record::Role;
use sealrun_task::Task;
use serde_json::json;

use crate::digests::digest;
use crate::engine::Engine;
use crate::models::{BUILT_IN, Driver, SHELL};
use crate::{Definition, Error, prepare};

const MAX_SCRIPT_BYTES: u64 = 64 << 20;

/// An agent as the command line names it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum AgentSpec {
    Reference,
    Nop,
    /// A script, or a folder with `solve.sh` and what that needs.
    Script(PathBuf),
    /// sealrun's own loop, with one shell tool.
    Shell,
    /// A program that sealrun has a definition of, perhaps in another version than the pinned one.
    BuiltIn {
        name: String,
        version: Option<String>,
    },
    /// A program with its definition in this file.
    Defined(PathBuf),
}

impl AgentSpec {
    pub fn uses_model(&self) -> bool {
        matches!(self, Self::Shell | Self::BuiltIn { .. } | Self::Defined(_))
    }

    /// `None` unless the agent is a program.
    pub fn definition(&self) -> Result<Option<Definition>, Error> {
        match self {
            Self::BuiltIn { name, version } => Definition::built_in(name, version.as_deref()).map(Some),
            Self::Defined(file) => Definition::read(file).map(Some),
            _ => Ok(None),
        }
    }
}

impl FromStr for AgentSpec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match (text, text.strip_prefix("script:")) {
            // `oracle` is Harbor's name for it.
            ("reference" | "oracle", _) => Ok(Self::Reference),
            ("nop", _) => Ok(Self::Nop),
            (_, Some(file)) if !file.is_empty() => Ok(Self::Script(file.into())),
            (SHELL, _) => Ok(Self::Shell),
            _ if Path::new(text).extension().is_some_and(|ending| ending.eq_ignore_ascii_case("toml")) => {
                Ok(Self::Defined(text.into()))
            }
            _ => {
                let (name, version) =
                    text.split_once('@').map_or((text, None), |(name, version)| (name, Some(version)));
                let names = BUILT_IN.map(|(name, _)| name);
                if names.contains(&name) {
                    return Ok(Self::BuiltIn { name: name.into(), version: version.map(Into::into) });
                }
                Err(format!(
                    "the agents are `reference`, `nop`, `script:FILE`, `{SHELL}`, `{}`, and a definition in `FILE.toml`",
                    names.join("`, `")
                ))
            }
        }
    }
}

impl fmt::Display for AgentSpec {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Reference => formatter.write_str("reference"),
            Self::Nop => formatter.write_str("nop"),
            Self::Script(file) => write!(formatter, "script:{}", file.display()),
            Self::Shell => formatter.write_str(SHELL),
            Self::BuiltIn { name, version: None } => formatter.write_str(name),
            Self::BuiltIn { name, version: Some(version) } => write!(formatter, "{name}@{version}"),
            Self::Defined(file) => file.display().fmt(formatter),
        }
    }
}

/// What to record of the grader, in the trial's `grading.json`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Watch {
    /// The files that it writes, and what it says to servers.
    pub effects: bool,
    /// Every path that it opens, looks for or executes. It then cannot use a debugger, or gain rights by setuid.
    pub paths: bool,
}

impl Watch {
    pub const EFFECTS: Self = Self { effects: true, paths: false };
    pub const PATHS: Self = Self { effects: false, paths: true };
    pub const ALL: Self = Self { effects: true, paths: true };
}

/// An agent that is ready to run.
#[derive(Debug, Clone)]
pub struct Agent {
    pub name: String,
    pub role: Role,
    /// What goes to `/solution`, with `solve.sh` in it. `None` does nothing.
    pub(crate) folder: Option<PathBuf>,
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) digest: String,
    pub watch: Watch,
    /// Paths to remove before it starts, to learn whether it needs them.
    pub deprived_of: Vec<PathBuf>,
    /// What acts in place of a script, for an agent that uses a model.
    pub(crate) driver: Option<Driver>,
    pub(crate) condition: Option<String>,
    /// What acts in its place in a step, by the step's name.
    pub(crate) steps: BTreeMap<String, Agent>,
}

impl Agent {
    pub fn nop() -> Self {
        let (env, deprived_of) = Default::default();
        Self {
            name: "nop".into(),
            role: Role::Nop,
            folder: None,
            env,
            digest: digest(&json!("nop")),
            watch: Watch::default(),
            deprived_of,
            driver: None,
            condition: None,
            steps: BTreeMap::new(),
        }
    }

    /// What it finds in `/solution`.
    pub fn folder(&self) -> Option<&Path> {
        self.folder.as_deref()
    }

    /// Gives it the variables of another agent, whose work it repeats.
    #[must_use]
    pub fn with_env_of(self, other: &Self) -> Self {
        Self { env: other.env.clone(), ..self }
    }
}

impl Engine {
    pub fn agent(&self, spec: &AgentSpec, task: &Task) -> Result<Agent, Error> {
        match (spec, &task.reference) {
            (AgentSpec::Nop, _) => Ok(Agent::nop()),
            (AgentSpec::Reference, _) if !task.steps.is_empty() => self.reference_of_steps(task),
            (AgentSpec::Reference, Some(dir)) => {
                Ok(Agent { role: Role::Reference, ..self.honest_agent("reference", dir, task)? })
            }
            (AgentSpec::Reference, None) => {
                let dir = task.step_name().map_or_else(|| task.dir.clone(), |name| task.dir.join("steps").join(name));
                Err(Error::refused(
                    format!("{} does not exist", dir.join("solution/solve.sh").display()),
                    "write the reference solution there, or choose another agent",
                ))
            }
            (AgentSpec::Script(dir), _) if dir.join("solve.sh").is_file() => self.folder_agent(&spec.to_string(), dir),
            (AgentSpec::Script(file), _) => {
                Ok(Agent { role: role_at(file), ..self.script_agent(&spec.to_string(), &read_script(file)?)? })
            }
            (AgentSpec::Shell | AgentSpec::BuiltIn { .. } | AgentSpec::Defined(_), _) => Err(Error::refused(
                format!("the agent `{spec}` needs a model"),
                "add --model PROVIDER/NAME, where PROVIDER is anthropic, openai or gemini",
            )),
        }
    }

    /// An agent that runs `solve.sh` of a folder, and also gets the task's `[solution] env`.
    pub fn honest_agent(&self, name: &str, dir: &Path, task: &Task) -> Result<Agent, Error> {
        let mut agent = self.folder_agent(name, dir)?;
        agent.env.extend(prepare::resolve(&task.solution_env, task)?);
        if !task.solution_env.0.is_empty() {
            agent.digest = digest(&json!([agent.digest, crate::digests::variables(&task.solution_env)]));
        }
        Ok(agent)
    }

    /// An agent that runs `solve.sh` of a folder.
    pub fn folder_agent(&self, name: &str, dir: &Path) -> Result<Agent, Error> {
        let staged = self.stage(dir)?;
        let env = [("DEBIAN_FRONTEND".into(), "noninteractive".into())].into();
        Ok(Agent {
            name: name.into(),
            role: role_at(dir),
            folder: Some(staged.dir),
            env,
            digest: staged.digest,
            ..Agent::nop()
        })
    }

    pub fn script_agent(&self, name: &str, script: &[u8]) -> Result<Agent, Error> {
        let dir = self.temporary();
        std::fs::create_dir(&dir)
            .and_then(|()| std::fs::write(dir.join("solve.sh"), script))
            .map_err(Error::io("write", &dir))?;
        self.folder_agent(name, &dir)
    }
}

/// The path is made absolute, so that the role does not depend on the working directory.
fn role_at(path: &Path) -> Role {
    Role::of_script(&std::path::absolute(path).unwrap_or_else(|_| path.into()))
}

fn read_script(file: &Path) -> Result<Vec<u8>, Error> {
    let refuse = |why: String| {
        Error::refused(
            format!("cannot use {} as the agent: {why}", file.display()),
            "name a script, or a folder with solve.sh, after `script:`",
        )
    };
    if !file.metadata().map_err(|error| refuse(error.to_string()))?.is_file() {
        return Err(refuse("it is not a file".into()));
    }
    let mut script = Vec::new();
    let read = std::fs::File::open(file).and_then(|opened| opened.take(MAX_SCRIPT_BYTES + 1).read_to_end(&mut script));
    if read.map_err(|error| refuse(error.to_string()))? as u64 > MAX_SCRIPT_BYTES {
        return Err(refuse(format!("it is over {} MiB", MAX_SCRIPT_BYTES >> 20)));
    }
    Ok(script)
}
