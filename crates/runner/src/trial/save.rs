//! Saving what an agent has left, and starting or grading other trials from it.
//!
//! Where the saved files might not show the grader what the agent left, grading them is refused: a zero would be false.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use sealrun_record::names::{ARTIFACTS, ARTIFACTS_INDEX, CHANGES, COLLECT_LOG};
use sealrun_record::{Artifacts, Changes, Entry, EntryKind, Fault, FaultKind, Left, NoteKind, Outcome, Phase};
use sealrun_record::{TrialRecord, create_private_dir};
use sealrun_sandbox::{Baseline, Budget, Limits, Root, SandboxSpec};
use sealrun_task::{GradingMode, Task};

use super::start::sandbox_spec;
use super::{STARTED, TaskSandbox, Trial, sees_processes};
use crate::stop::{During, Stop};
use crate::{Engine, Error, Preparation, Prepared, artifacts, copy, digests};

const CHANGES_BUDGET: Budget = Budget { bytes: 512 << 20, entries: 100_000 };

/// The files that an agent left, as a trial's folder holds them. Processes are not saved.
#[derive(Debug, Clone)]
pub struct SavedWork {
    dir: PathBuf,
    /// The id of the image that the changes are to.
    image: Option<String>,
    pub left: Left,
}

impl SavedWork {
    /// `None` if the trial ended before its agent's work was stored.
    pub fn of(record: &TrialRecord) -> Option<Self> {
        Some(Self { dir: record.summary.dir.clone(), image: record.digests.image.clone(), left: record.left.clone()? })
    }

    /// Whether a copy of the files would be the same sandbox.
    pub(super) fn is_all_in_files(&self) -> bool {
        let Left { processes, memory_files, scrubbed, .. } = self.left;
        processes == 0 && !memory_files && !scrubbed && Changes::read(&self.dir).is_ok_and(|changes| changes.complete)
    }

    /// Whether a separate grader can take the artifacts as they were collected.
    fn has_artifacts_for(&self, task: &Task) -> bool {
        let is_same = |stored: Artifacts| artifacts::are_declared(&stored, task, &self.left.workdir);
        task.grader.mode != GradingMode::Shared
            && self.left.hooks == digests::of_hooks(task)
            && Artifacts::read(&self.dir).is_ok_and(is_same)
    }

    /// Why a grader would not find in a copy all that it would have found in the agent's own sandbox.
    pub(super) fn obstacle(&self, task: &Task, prepared: &Prepared) -> Option<&'static str> {
        let Left { processes, memory_files, scrubbed, workdir, .. } = &self.left;
        let has_services = prepared.agent.composition.is_some();
        let artifacts = task.artifacts.iter().map(|artifact| &artifact.service);
        let collects_from_services =
            artifacts.chain(task.grader.collect.iter().map(|hook| &hook.service)).any(Option::is_some);
        if task.cluster.is_some() {
            Some("it is graded on the state of its namespace, and that is gone")
        } else if *processes > 0 && sees_processes(task) {
            Some("it is graded on live processes, and they are gone")
        } else if *memory_files && task.grader.mode == GradingMode::Shared {
            Some("it left files in /dev/shm, which are not stored")
        } else if *scrubbed {
            Some("a secret was removed from its stored files")
        } else if workdir != prepared.workdir() {
            Some("the task's working directory has changed")
        } else if has_services && sees_processes(task) {
            Some("its grader works with the agent's services, and they are gone")
        } else if self.has_artifacts_for(task) {
            None
        } else if collects_from_services {
            Some("what is collected from its other services has changed, and they are gone")
        } else if !task.grader.collect.is_empty() && (*processes > 0 || *memory_files || has_services) {
            Some("its collect hooks would have to run again, and the processes that they saw are gone")
        } else if Changes::read(&self.dir).is_ok_and(|changes| !changes.complete) {
            Some(TOO_LARGE)
        } else {
            None
        }
    }
}

const TOO_LARGE: &str = "its changed files were too large to store";

/// A grader that missed a file which was lost from the result would fail work that had it.
fn require_copies(entries: &[Entry], from: &Path, copies: &Path) -> Result<(), String> {
    for entry in entries {
        if let EntryKind::File { size } = entry.kind {
            let lost = |error| format!("the copy of {} is damaged: {error}", entry.path.0.display());
            entry.open_copy(size, from, copies).map_err(lost)?;
        }
    }
    Ok(())
}

impl Engine {
    /// Starts a trial with these files, and stops where an agent would go on. Setup does not run again.
    pub fn start_from<'a>(&'a self, preparation: &'a Preparation, saved: &SavedWork) -> Result<Trial<'a>, Stop> {
        let mut trial = self.unstarted(preparation)?;
        trial.restore(saved, trial.prepared.agent.limits())?;
        trial.open_turn()?;
        Ok(trial)
    }

    /// Grades a copy of these files.
    pub fn grade_saved(&self, preparation: &Preparation, saved: &SavedWork) -> Outcome {
        self.unstarted(preparation).map_or_else(Outcome::from, |mut trial| trial.grade_saved(saved))
    }
}

impl Trial<'_> {
    /// Saves the agent's files as they are now, in a folder that goes with the engine. The trial can go on.
    ///
    /// # Panics
    /// If the trial has been graded.
    pub fn save(&mut self) -> Result<SavedWork, Error> {
        let dir = self.engine.temporary();
        create_private_dir(&dir)?;
        let place = self.agent.as_mut().expect(STARTED);
        let left = place.left()?;
        place.store_changes(self.baseline.as_ref(), &dir)?;
        place.store_artifacts(self.task, &dir)?;
        Ok(SavedWork { dir, image: self.recording.record.digests.image.clone(), left })
    }

    /// Says why saved work cannot be graded.
    pub(crate) fn refusal(&self, why: &str) -> Stop {
        let message = format!("trial {} cannot be regraded: {why}", self.recording.record.summary.id);
        Fault::new(Phase::Start, FaultKind::NotRegradable, message, "run the agent again with `sealrun run`").into()
    }

    /// What this trial has stored for its grader.
    pub(super) fn stored_work(&self) -> Option<SavedWork> {
        SavedWork::of(&self.recording.record).map(|saved| SavedWork { dir: self.recording.dir.clone(), ..saved })
    }

    /// Stores the agent's work in the trial's folder: its changes, and after the collect hooks its artifacts.
    pub(super) fn collect(&mut self) -> Result<(), Stop> {
        let place = self.agent.as_mut().expect(STARTED);
        if let Some(session) = &mut self.cluster {
            session.see_agent_out(place).during(Phase::Collect)?;
        }
        let left = place.left().during(Phase::Collect)?;
        // What the agent left running is still needed by a hook, and by the next step.
        let ends_processes = !sees_processes(self.task) && !self.progress.goes_on;
        if ends_processes && self.task.grader.collect.is_empty() {
            place.sandbox.kill_processes().during(Phase::Collect)?;
        }
        // It comes up while the files are stored.
        self.start_grader().during(Phase::Grade)?;
        let place = self.agent.as_ref().expect(STARTED);
        copy::remove(&self.recording.dir.join(CHANGES));
        if !place.store_changes(self.baseline.as_ref(), &self.recording.dir).during(Phase::Collect)? {
            let note = "the changed files were too many, too large or too deep to store them all";
            self.recording.notes().add(NoteKind::Collect, note);
        }
        self.collect_artifacts(left, ends_processes)
    }

    fn collect_artifacts(&mut self, left: Left, ends_processes: bool) -> Result<(), Stop> {
        self.forget_artifacts();
        self.run_hooks(ends_processes)?;
        let place = self.agent.as_ref().expect(STARTED);
        place.store_artifacts(self.task, &self.recording.dir).during(Phase::Collect)?;
        let memory_files = place.sandbox.has_memory_files();
        self.recording.record.left = Some(Left { memory_files, hooks: digests::of_hooks(self.task), ..left });
        Ok(())
    }

    fn forget_artifacts(&self) {
        for name in [ARTIFACTS, ARTIFACTS_INDEX, COLLECT_LOG] {
            copy::remove(&self.recording.dir.join(name));
        }
    }

    /// Does for saved work what [`Trial::collect`] does for a running agent's.
    pub(super) fn collect_saved(&mut self, saved: &SavedWork) -> Result<(), Stop> {
        if let Some(why) = saved.obstacle(self.task, self.prepared) {
            return Err(self.refusal(why));
        }
        if saved.has_artifacts_for(self.task) {
            for stored in Artifacts::read(&saved.dir).during(Phase::Start)?.artifacts {
                let copies = saved.dir.join(ARTIFACTS).join(&stored.destination);
                require_copies(&stored.exported.entries, &stored.source, &copies).map_err(|why| self.refusal(&why))?;
            }
            self.forget_artifacts();
            self.recording.adopt(&saved.dir, &[ARTIFACTS, ARTIFACTS_INDEX, COLLECT_LOG]).during(Phase::Start)?;
            self.recording.record.left = Some(saved.left.clone());
            self.recording.end_phase(Phase::Start);
            return Ok(());
        }
        // An agent may have overshot its storage limit, which matters only if it is to go on.
        let limits = self.prepared.agent.limits();
        self.restore(saved, if self.progress.goes_on { limits } else { Limits { storage_bytes: u64::MAX, ..limits } })?;
        self.collect_artifacts(saved.left.clone(), false)
    }

    /// Puts the saved changes back on the image that the agent had, in a new sandbox that takes the place of the agent's.
    pub(super) fn restore(&mut self, saved: &SavedWork, limits: Limits) -> Result<(), Stop> {
        let changes = Changes::read(&saved.dir).during(Phase::Start)?;
        if !changes.complete {
            return Err(self.refusal(TOO_LARGE));
        }
        let copies = saved.dir.join(CHANGES);
        require_copies(&changes.entries, Path::new("/"), &copies).map_err(|why| self.refusal(&why))?;
        let id = saved.image.as_deref().unwrap_or_default();
        let mut spec = SandboxSpec { limits, services: None, ..sandbox_spec(self.task, self.prepared, self.program) };
        let earlier;
        if id != self.prepared.image().id {
            let image = self.engine.images.by_id(id).during(Phase::Image)?;
            let image = image.ok_or_else(|| self.refusal("the image that it ran on is no longer stored"))?;
            earlier = (self.engine.deliver(&image).during(Phase::Image)?, image);
            spec.root = Root { layers: &earlier.1.layers, name: &earlier.0 };
            if self.prepared.grader.is_none() {
                let note = "graded on the image that the agent had; the task's has changed since";
                self.recording.notes().add(NoteKind::Score, note);
            }
        }
        drop(self.release());
        self.adopt(self.engine.backend_for(self.task).agent(&spec).during(Phase::Start)?);
        self.remember_grader_users()?;
        self.sandbox().files().restore(&changes.entries, Path::new("/"), &copies).during(Phase::Start)?;
        self.recording.end_phase(Phase::Start);
        Ok(())
    }
}

impl TaskSandbox<'_> {
    /// What is in the sandbox beside its files.
    fn left(&mut self) -> Result<Left, sealrun_sandbox::Error> {
        let processes = self.processes()?;
        Ok(Left {
            processes,
            ports: if processes > 0 { self.sandbox.listening_ports()? } else { BTreeSet::new() },
            memory_files: self.sandbox.has_memory_files(),
            workdir: self.setting.workdir().into(),
            scrubbed: false,
            hooks: None,
        })
    }

    /// Returns whether all of them fitted.
    fn store_changes(&self, baseline: Option<&Baseline>, dir: &Path) -> Result<bool, Error> {
        let image = Baseline::default();
        let changes = self.sandbox.changes(baseline.unwrap_or(&image), &dir.join(CHANGES), CHANGES_BUDGET)?;
        changes.write(dir)?;
        Ok(changes.complete)
    }

    fn store_artifacts(&self, task: &Task, dir: &Path) -> Result<(), Error> {
        artifacts::collect(&self.sandbox, task, self.setting.workdir(), self.setting.limits().storage_bytes, dir)
    }
}
