//! What is done once for a task's steps.

use std::io;
use std::path::Path;

use sealrun_record::{Overrides, Role};
use sealrun_sandbox::Gap;
use sealrun_task::{GradingMode, Task};
use serde_json::json;

use crate::digests::digest;
use crate::engine::Staged;
use crate::prepare::reaches_further;
use crate::{Agent, AgentSpec, Engine, Error, Event, Observer, Preparation, Prepared};

impl Engine {
    /// Prepares each step as a task of its own. A step that is not ready leaves the whole task so.
    pub(crate) fn prepare_steps(
        &self,
        whole: &mut Preparation,
        overrides: Overrides,
        observe: Observer<'_>,
    ) -> Result<(), Error> {
        let Some(prepared) = whole.ready.as_mut().ok().filter(|_| !whole.task.steps.is_empty()) else { return Ok(()) };
        let steps = whole.task.steps.iter().map(|step| self.prepare_sandboxes(step, overrides, observe));
        let steps = steps.collect::<Result<Vec<_>, _>>()?;
        if let Some(fault) = steps.iter().find_map(|step| step.ready.as_ref().err()) {
            whole.digests = sealrun_record::Digests::default();
            whole.ready = Err(fault.clone());
            return Ok(());
        }
        self.admit_graders(&whole.task, &steps)?;
        whole.task.steps = steps.iter().map(|step| step.task.clone()).collect();
        whole.digests = crate::digests::of_steps(&whole.task, whole.digests.image.take(), &steps);

        let own = gaps(&whole.task.steps);
        for gap in &own {
            observe(Event::Unenforced(gap));
        }
        whole.gaps.extend(own.into_iter().chain(steps.iter().flat_map(|step| step.gaps.clone())));
        whole.gaps.sort();
        whole.gaps.dedup();
        for step in &steps {
            prepared.secrets.add_all(&ready(step).secrets);
        }
        prepared.steps = steps;
        Ok(())
    }

    /// A provider makes the container of a grader that joins the agent's along with that, so all steps must share it.
    fn admit_graders(&self, task: &Task, steps: &[Preparation]) -> Result<(), Error> {
        let joining = steps.iter().filter(|step| crate::trial::sees_processes(&step.task));
        let mut images: Vec<_> = joining.map(|step| ready(step).grader.as_ref().map(|own| &own.image.id)).collect();
        images.dedup();
        if images.len() < 2 || self.backend.joins_any_grader() {
            return Ok(());
        }
        let message = format!("the shared and live graders of {} differ in their mode or image", task.dir.display());
        Err(Error::refused(message, "grade those steps alike, or use `--backend local`"))
    }

    /// One step of a prepared task, as a task of its own. In its sandboxes the reference solution has played the steps
    /// before it. Its trials have the digests of the whole task.
    pub fn focus(&self, whole: &Preparation, name: &str) -> Result<Preparation, Error> {
        let Ok(Prepared { steps, secrets, .. }) = &whole.ready else { return Ok(whole.clone()) };
        let Some(index) = steps.iter().position(|step| step.task.step_name() == Some(name)) else {
            let names: Vec<&str> = steps.iter().filter_map(|step| step.task.step_name()).collect();
            let hint = if names.is_empty() { "it has none".into() } else { format!("it has {}", names.join(", ")) };
            return Err(Error::refused(format!("{} has no step `{name}`", whole.task.dir.display()), hint));
        };
        let led = |step: &Preparation| Ok((step.clone(), self.agent(&AgentSpec::Reference, &step.task)?));
        let lead = steps[..index].iter().map(led).collect::<Result<_, Error>>()?;
        let prepared = Prepared { lead, secrets: secrets.clone(), ..ready(&steps[index]).clone() };
        Ok(Preparation { task: steps[index].task.clone(), ready: Ok(prepared), ..whole.clone() })
    }

    /// What a trial with no agent would be started from, in the task or in this step of it. Where the reference solution
    /// cannot play the earlier steps, the step begins without them.
    pub(crate) fn untouched(&self, whole: &Preparation, part: &Task) -> Preparation {
        let steps = whole.ready.iter().flat_map(|prepared| &prepared.steps);
        let mut steps = steps.filter(|step| step.task.step_name() == part.step_name());
        let Some((step, name)) = steps.next().zip(part.step_name()) else { return whole.clone() };
        self.focus(whole, name).unwrap_or_else(|_| step.clone())
    }

    /// The reference solution of a multi-step task: in each step, that step's.
    pub(crate) fn reference_of_steps(&self, task: &Task) -> Result<Agent, Error> {
        let steps = task.steps.iter().map(|step| self.agent(&AgentSpec::Reference, step));
        let steps = steps.collect::<Result<Vec<_>, _>>()?;
        let digest = digest(&steps.iter().map(|step| json!(step.digest)).collect());
        let names = task.steps.iter().filter_map(Task::step_name).map(String::from);
        Ok(Agent {
            name: "reference".into(),
            role: Role::Reference,
            digest,
            steps: names.zip(steps).collect(),
            ..Agent::nop()
        })
    }

    /// Stages a grader's tests, over those that all steps have in common.
    pub(crate) fn stage_tests(&self, task: &Task) -> Result<Option<Staged>, Error> {
        let Some(own) = task.grader.tests.as_deref().map(|dir| self.stage(dir)).transpose()? else { return Ok(None) };
        let Some(common) = task.grader.common_tests.as_deref() else { return Ok(Some(own)) };
        let common = self.stage(common)?;
        move_over(&own.dir, &common.dir).map_err(Error::io("write", &common.dir))?;
        Ok(Some(Staged { digest: digest(&json!([common.digest, own.digest])), dir: common.dir }))
    }
}

impl Agent {
    pub(super) fn in_step(&self, task: &Task) -> Self {
        task.step_name().and_then(|name| self.steps.get(name)).unwrap_or(self).clone()
    }
}

/// All that is played in one of the task's sandboxes: its steps, or else itself and the steps that lead up to it.
pub(crate) fn played<'a>(task: &'a Task, prepared: &'a Prepared) -> impl Iterator<Item = &'a Task> {
    let lead = prepared.lead.iter().map(|(step, _)| &step.task);
    task.steps.iter().chain(lead).chain(task.steps.is_empty().then_some(task))
}

fn ready(step: &Preparation) -> &Prepared {
    step.ready.as_ref().expect("a task is ready only if each of its steps is")
}

fn gaps(steps: &[Task]) -> Vec<Gap> {
    let gap = |protection: &str, reason: &str, fix: &str| Gap {
        protection: protection.into(),
        reason: reason.into(),
        fix: fix.into(),
    };
    let mut gaps = Vec::new();
    let early = &steps[..steps.len() - 1];
    if early.iter().any(|step| !matches!(step.grader.mode, GradingMode::Separate { live: false, .. })) {
        gaps.push(gap(
            "steps",
            "a shared or live grader, and any code of the agent's that it runs, can leave things for a later step's agent",
            "give each step but the last a separate grader",
        ));
    }
    let is_opened = |[before, step]: &[Task; 2]| {
        let has_work = step.step.as_ref().is_some_and(|step| {
            step.healthcheck.is_some() || step.workdir.as_ref().is_some_and(|dir| dir.join("setup.sh").exists())
        });
        has_work && reaches_further(&step.environment.network, &before.agent.network)
    };
    if steps.windows(2).filter_map(|pair| pair.try_into().ok()).any(is_opened) {
        gaps.push(gap(
            "network",
            "what the agent leaves running shares the open network of the next step's setup",
            "set `network_mode = \"no-network\"` in [environment]",
        ));
    }
    gaps
}

/// Folders that both have are merged. Of anything else, what is in `from` wins.
fn move_over(from: &Path, to: &Path) -> io::Result<()> {
    for entry in from.read_dir()?.collect::<io::Result<Vec<_>>>()? {
        let target = to.join(entry.file_name());
        match target.symlink_metadata() {
            Ok(there) if there.is_dir() && entry.file_type()?.is_dir() => {
                move_over(&entry.path(), &target)?;
                continue;
            }
            Ok(there) if there.is_dir() => std::fs::remove_dir_all(&target)?,
            Ok(_) => std::fs::remove_file(&target)?,
            Err(_) => {}
        }
        std::fs::rename(entry.path(), target)?;
    }
    Ok(())
}
