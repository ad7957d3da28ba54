//! A task that stands in the environment's own namespace, for a person or an agent to work on and be graded at will.

use std::num::NonZeroUsize;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use sealrun_cluster::{Cluster, Rung};
use sealrun_record::{FORMAT, Fault, Overrides, TrialSummary, read_json, write_json};
use sealrun_task::{Scope, Task};
use serde::{Deserialize, Serialize};

use super::Session;
use crate::stop::Stop;
use crate::trial::Log;
use crate::{Agent, Engine, Error, Job, Observer, Work};

const FILE: &str = "scenario.json";
/// The task that stands when no other does: every Deployment must be available.
const STEADY: [(&str, &str); 3] = [
    ("task.toml", include_str!("../../assets/steady/task.toml")),
    ("instruction.md", include_str!("../../assets/steady/instruction.md")),
    ("tests/test.sh", include_str!("../../assets/steady/tests/test.sh")),
];

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Scenario {
    pub format: u32,
    /// The task's folder.
    pub task: PathBuf,
    /// What setup left for the grader. `None` until setup has proved the start state.
    pub state: Option<String>,
}

impl Engine {
    /// Wipes the environment's namespace, and sets this task up in it.
    pub fn start_scenario(&mut self, task: &Task, observe: Observer<'_>) -> Result<Result<(), Fault>, Error> {
        let unfit = || {
            let message = format!("{} is not a task that stays within one namespace", task.name);
            Error::refused(message, "use `sealrun shell` or `sealrun run` for it")
        };
        if task.cluster.as_ref().is_none_or(|declared| declared.scope != Scope::Namespace) {
            return Err(unfit());
        }
        self.cluster.in_place = Some(String::new());
        let preparation = self.prepare(task, Overrides::default(), observe)?;
        let prepared = match &preparation.ready {
            Ok(prepared) => prepared,
            Err(fault) => return Ok(Err(fault.clone())),
        };
        let cluster = self.cluster()?;
        let store = |state| {
            let scenario = Scenario { format: FORMAT, task: task.dir.clone(), state };
            write_json(&cluster.folder().join(FILE), &scenario).map_err(Error::from)
        };
        store(None)?;
        cluster.home_namespace().reset()?;
        let Some(mut session) = Session::open(self, task, prepared)? else { return Err(unfit()) };
        match session.create_start_state(&Log::create(&self.temporary())?) {
            Ok(()) => store(Some(session.state.clone())).map(Ok),
            Err(Stop::Fault(fault)) => Ok(Err(*fault)),
            Err(Stop::Cancelled) => Err(sealrun_sandbox::Error::Cancelled.into()),
        }
    }

    /// Has trials work on the environment's namespace as it stands. Returns the folder of the task that stands there.
    pub fn join_scenario(&mut self) -> Result<PathBuf, Error> {
        let dir = self.cluster()?.folder().to_owned();
        let scenario = if dir.join(FILE).exists() { read_json(&dir.join(FILE))? } else { steady(&dir.join("steady"))? };
        let Scenario { task, state: Some(state), .. } = scenario else {
            let hint = "run `sealrun env chaos` again, or `sealrun env reset`";
            return Err(Error::refused("the last scenario was not set up to its end", hint));
        };
        self.cluster.in_place = Some(state);
        Ok(task)
    }

    /// Runs only the grader. The result's folder goes with the engine.
    pub fn grade_scenario(&self, task: &Task, observe: Observer<'_>) -> Result<TrialSummary, Error> {
        let (preparation, nop) = (self.prepare(task, Overrides::default(), observe)?, Agent::nop());
        let job = Job { id: "health".into(), dir: self.temporary(), task: &preparation, work: Work::Agent(&nop) };
        Ok(self.execute(&[job], NonZeroUsize::MIN, &|_| {}).remove(0))
    }
}

impl Scenario {
    /// Wipes the environment's namespace, and puts back what `env up` left there.
    pub fn end(cluster: &Cluster) -> Result<(), Error> {
        let (namespace, file) = (cluster.home_namespace(), cluster.folder().join(FILE));
        namespace.reset_to_shop()?;
        if file.exists() {
            std::fs::remove_file(&file).map_err(Error::io("remove", &file))?;
        }
        Ok(())
    }

    /// The task with another rung. Below its own, the agent also goes without the task's further rules.
    pub fn at_rung(mut task: Task, rung: Rung) -> Task {
        let height = |name: &str| sealrun_task::RUNGS.iter().position(|known| *known == name);
        if let Some((declared, chosen)) = task.cluster.as_mut().zip(height(&rung.to_string())) {
            if Some(chosen) < height(declared.rung) {
                declared.rules.clear();
            }
            declared.rung = sealrun_task::RUNGS[chosen];
        }
        task
    }
}

fn steady(dir: &Path) -> Result<Scenario, Error> {
    std::fs::create_dir_all(dir.join("tests")).map_err(Error::io("make", dir))?;
    for (name, text) in STEADY {
        let mode = PermissionsExt::from_mode(if text.starts_with("#!") { 0o755 } else { 0o644 });
        let written =
            std::fs::write(dir.join(name), text).and_then(|()| std::fs::set_permissions(dir.join(name), mode));
        written.map_err(Error::io("write in", dir))?;
    }
    Ok(Scenario { format: FORMAT, task: dir.into(), state: Some(String::new()) })
}
