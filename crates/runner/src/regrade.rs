//! Grading a trial's stored work again, without its agent.
//!
//! Where the stored files might not show the grader what the agent left, the trial is refused: a zero would be false.

use std::io;
use std::path::Path;

use sealrun_sandbox::{AgentSpec, Joiner, Limits, Root};
use sealrun_task::{GradingMode, Verdict};

use crate::fault::{During, Stop};
use crate::record::{AGENT_LOG, ARTIFACTS, ARTIFACTS_INDEX, CHANGES, CHANGES_INDEX, Left, SETUP_LOG, TRAJECTORY};
use crate::trial::{Trial, Workplaces};
use crate::workplace::Workplace;
use crate::{Digests, Error, Fault, FaultKind, Phase, TrialRecord, artifacts, grade};

pub(crate) fn refusal(earlier: &TrialRecord, why: &str) -> Stop {
    let message = format!("trial {} cannot be regraded: {why}", earlier.summary.id);
    Fault::new(Phase::Start, FaultKind::NotRegradable, message, "run the agent again with `sealrun run`").into()
}

impl<'a> Trial<'a, '_> {
    pub(crate) fn regrade(&mut self, earlier: &TrialRecord, places: &mut Workplaces<'a>) -> Result<Verdict, Stop> {
        self.replay(earlier, places).inspect_err(|_| {
            // A later regrade of this one may do better, and the earlier run may be gone by then.
            if !self.dir.join(ARTIFACTS_INDEX).exists() {
                let _ = std::fs::remove_dir_all(self.dir.join(ARTIFACTS));
                let _ = link_all(&earlier.summary.dir, self.dir, &[ARTIFACTS, ARTIFACTS_INDEX]);
            }
        })
    }

    fn replay(&mut self, earlier: &TrialRecord, places: &mut Workplaces<'a>) -> Result<Verdict, Stop> {
        let (task, prepared, from) = (self.task, self.prepared, &earlier.summary.dir);
        let refuse = |why: &str| refusal(earlier, why);
        self.inherit(earlier).during(Phase::Start)?;
        if !task.steps.is_empty() || !earlier.summary.steps.is_empty() {
            return self.regrade_steps(earlier, places);
        }
        let left = match &earlier.left {
            _ if task.cluster.is_some() => {
                return Err(refuse("it is graded on the state of its namespace, and that is gone"));
            }
            None => return Err(refuse("it ended before the agent's work was stored")),
            Some(Left { processes: 1.., .. }) if grade::sees_processes(task) => {
                return Err(refuse("it is graded on live processes, and they are gone"));
            }
            Some(Left { memory_files: true, .. }) if task.grader.mode == GradingMode::Shared => {
                return Err(refuse("it left files in /dev/shm, which are not stored"));
            }
            Some(Left { scrubbed: true, .. }) => return Err(refuse("a secret was removed from its stored files")),
            Some(left) if left.workdir != prepared.workdir() => {
                return Err(refuse("the task's working directory has changed"));
            }
            Some(left) => left,
        };

        let has_services = prepared.agent.composition.is_some();
        if has_services && crate::grade::sees_processes(task) {
            return Err(refuse("its grader works with the agent's services, and they are gone"));
        }
        let stored = artifacts::Index::read(from).during(Phase::Start)?;
        let hooks = crate::hooks::digest_of(task);
        if prepared.grader.is_some() && stored.matches(task, &left.workdir) && left.hooks == hooks {
            link_all(from, self.dir, &[ARTIFACTS, ARTIFACTS_INDEX, crate::hooks::LOG]).during(Phase::Start)?;
            let grader = places.grader.insert(self.engine.grader_workplace(task, prepared, None).during(Phase::Start)?);
            let user = self.grader_user(grader)?;
            self.finish(Phase::Start);
            return self.grade(grader, &stored, user);
        }

        let services =
            task.artifacts.iter().map(|it| &it.service).chain(task.grader.collect.iter().map(|it| &it.service));
        if services.flatten().next().is_some() {
            return Err(refuse("what is collected from its other services has changed, and they are gone"));
        }
        if hooks.is_some() && (left.processes > 0 || left.memory_files || has_services) {
            return Err(refuse("its collect hooks would have to run again, and the processes that they saw are gone"));
        }
        let (changes, copies) = earlier.changes().during(Phase::Start)?;
        if !changes.complete {
            return Err(refuse("its changed files were too large to store"));
        }
        let image = earlier
            .digests
            .image
            .as_deref()
            .map(|id| self.engine.depot.by_id(&self.engine.images, id))
            .transpose()
            .during(Phase::Image)?;
        let image = image.flatten().ok_or_else(|| refuse("the image that it ran on is no longer stored"))?;
        if prepared.grader.is_none() && image.id != prepared.agent.image.id {
            self.record
                .summary
                .notes
                .push("graded on the image that the agent had; the task's has changed since".into());
        }
        let limits = Limits { storage_bytes: u64::MAX, ..prepared.agent.limits() };
        let root = Root { layers: &image.layers, name: &self.engine.deliver(&image).during(Phase::Image)? };
        let joiner = if prepared.grader.is_none() { Joiner::Shared } else { Joiner::None };
        let outbound = crate::workplace::outbound(prepared.grader.is_none().then_some(&task.grader.network));
        let spec = AgentSpec { root, limits, joiner, outbound, ..AgentSpec::default() };
        let sandbox = self.engine.backend.agent(&spec).during(Phase::Start)?;
        let place = places.agent.insert(Workplace::new(sandbox, &prepared.agent, &self.engine.cancel));
        // A shared grader's user is looked up before the agent's files are back, as in a trial.
        let user = if prepared.grader.is_none() { self.grader_user(place)? } else { None };
        place.sandbox.files().restore(&changes.entries, Path::new("/"), &copies).during(Phase::Start)?;
        // No process runs here, so a live grader has no use for the network.
        let agent = prepared.grader.is_none().then_some(&mut place.sandbox);
        let grader = places.grader.insert(self.engine.grader_workplace(task, prepared, agent).during(Phase::Start)?);
        self.finish(Phase::Start);
        if let Some(log) = self.hook_log()? {
            self.run_hooks(place, &log)?;
            log.capture.finish().during(Phase::Collect)?;
        }
        let artifacts = self.collect(place)?;
        self.record.left = Some(Left { hooks, ..left.clone() });
        self.grade(grader, &artifacts, user)
    }

    /// Takes over all that belongs to the agent's side of the earlier trial.
    fn inherit(&mut self, earlier: &TrialRecord) -> Result<(), Error> {
        let record = &mut *self.record;
        record.digests = Digests { grader: record.digests.grader.clone(), ..earlier.digests.clone() };
        record.regrade_of = Some(earlier.summary.dir.clone());
        record.seed = earlier.seed;
        record.left.clone_from(&earlier.left);
        record.agent_step.clone_from(&earlier.agent_step);
        record.summary.usage.clone_from(&earlier.summary.usage);
        record.keeps_directory = earlier.keeps_directory;
        let trouble = earlier.agent_step.as_ref().and_then(crate::StepRecord::trouble);
        record.summary.notes.extend(trouble.map(|trouble| format!("the agent {trouble}")));
        let spent = earlier.summary.notes.iter().filter(|note| note.starts_with(crate::models::SPENT));
        record.summary.notes.extend(spent.cloned());
        let [setup_hosts, agent_hosts] = [Phase::Setup, Phase::Agent].map(crate::allowlist::log_name);
        let names = [AGENT_LOG, SETUP_LOG, TRAJECTORY, setup_hosts, agent_hosts, CHANGES, CHANGES_INDEX];
        link_all(&earlier.summary.dir, self.dir, &names)
    }
}

/// Gives the new trial its own names for those of the files that exist, so that either run can be deleted.
fn link_all(from: &Path, to: &Path, names: &[&str]) -> Result<(), Error> {
    fn link(from: &Path, to: &Path) -> io::Result<()> {
        if !from.symlink_metadata()?.is_dir() {
            return std::fs::hard_link(from, to).or_else(|_| std::fs::copy(from, to).map(drop));
        }
        std::fs::create_dir(to)?;
        std::fs::read_dir(from)?
            .try_for_each(|entry| entry.and_then(|entry| link(&entry.path(), &to.join(entry.file_name()))))
    }
    let present = names.iter().filter(|name| from.join(name).exists());
    present
        .into_iter()
        .try_for_each(|name| link(&from.join(name), &to.join(name)).map_err(Error::io("copy", &from.join(name))))
}
