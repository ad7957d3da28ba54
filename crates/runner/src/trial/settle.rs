//! Getting a trial's outcome. This brings [`crate::blame`] its facts, and carries out the experiments that it asks for.

use sealrun_record::names::{FIRST_GRADING, GRADER_LOG, STUDY, STUDY_INDEX, UNTOUCHED, VERDICT_FOLDER, hosts_log};
use sealrun_record::{NoteKind, Outcome, Phase, Role, TrialSummary, create_private_dir};
use sealrun_sandbox::VerdictAccess;
use sealrun_task::GradingMode;

use super::{Recording, SavedWork, Trial, sees_processes};
use crate::blame::{self, Experiments, Grading, Moment};
use crate::stop::{During, Stop};
use crate::{Agent, AgentSpec, Error};

impl Trial<'_> {
    /// Ends the agent's turn, and grades what it left. No command can run in the trial afterwards.
    pub fn grade(&mut self) -> Outcome {
        self.end_turn();
        let first = self.collect_and_grade();
        self.settle(&first, Moment::Afterwards, &mut Self::grade_again)
    }

    /// Grades saved work in place of an agent's.
    pub(crate) fn grade_saved(&mut self, saved: &SavedWork) -> Outcome {
        let mut grade =
            |trial: &mut Self| trial.collect_saved(saved).map_or_else(Grading::from, |()| trial.run_grader());
        let first = grade(self);
        self.settle(&first, Moment::Afterwards, &mut grade)
    }

    /// Has an agent play the task, or the present step of it, and grades that.
    pub(crate) fn play(&mut self, agent: &Agent) -> Outcome {
        let earlier = self.last_step.take();
        let Err(stop) = self.begin_step().and_then(|()| self.act(agent)) else { return self.grade() };
        self.end_turn();
        let has_asked = self.recording.record.summary.usage.as_ref().is_some_and(|usage| usage.calls != Some(0));
        let has_begun = has_asked || self.progress.has_run_script;
        let moment = match (self.progress.steps_played > 0, has_begun, &stop) {
            (true, false, _) => Moment::Afterwards,
            (_, _, Stop::Fault(fault)) if fault.phase == Phase::Agent => Moment::AgentsTurn,
            _ => Moment::Untouched,
        };
        self.settle(&stop.into(), moment, &mut |trial| {
            // A copy of the last step's files lacks whatever the failed try at this one has left.
            let is_whole = |saved: &&SavedWork| saved.is_all_in_files() && trial.prepared.agent.composition.is_none();
            let limits = trial.prepared.agent.limits();
            let restored = earlier.as_ref().filter(is_whole).map_or(Ok(()), |saved| trial.restore(saved, limits));
            restored.map_or_else(Grading::from, |()| trial.play_once(agent))
        })
    }

    /// As [`Trial::play`], with no experiments.
    pub(super) fn play_once(&mut self, agent: &Agent) -> Grading {
        let acted = self.begin_step().and_then(|()| self.act(agent));
        self.end_turn();
        acted.map_or_else(Grading::from, |_| self.collect_and_grade())
    }

    fn collect_and_grade(&mut self) -> Grading {
        self.collect().map_or_else(Grading::from, |()| self.run_grader())
    }

    /// A new grader gets the work as it was before the first one ran, where the stored files hold all of it.
    fn grade_again(&mut self) -> Grading {
        let Some(saved) = self.stored_work() else { return self.collect_and_grade() };
        if self.task.grader.mode == GradingMode::Shared && saved.obstacle(self.task, self.prepared).is_none() {
            return self.collect_saved(&saved).map_or_else(Grading::from, |()| self.run_grader());
        }
        let is_forewarned = sees_processes(self.task) || self.cluster.is_some();
        Grading { is_forewarned, ..self.run_grader() }
    }

    fn settle(&mut self, first: &Grading, moment: Moment, repeat: &mut dyn FnMut(&mut Self) -> Grading) -> Outcome {
        let scoring = &self.task.scoring;
        let ruling = blame::judge(first, moment, scoring, &mut Inquiry { trial: self, repeat });
        self.recording.notes().0.extend(ruling.notes.0);
        self.progress.is_forfeit = ruling.is_forfeit;
        ruling.outcome
    }

    /// Ends the grader, and moves what it left out of the way of the next one.
    fn set_grading_aside(&mut self) -> Result<(), Error> {
        self.dismiss_grader();
        let dir = &self.recording.dir;
        let aside = dir.join(FIRST_GRADING);
        let names = [GRADER_LOG, VERDICT_FOLDER, hosts_log(Phase::Grade), STUDY, STUDY_INDEX];
        for name in names.into_iter().filter(|name| dir.join(name).exists()) {
            create_private_dir(&aside)?;
            // Only the first grading is kept.
            if aside.join(name).exists() {
                crate::copy::remove(&dir.join(name));
                continue;
            }
            std::fs::rename(dir.join(name), aside.join(name)).map_err(Error::io("write", &aside))?;
        }
        Ok(())
    }
}

struct Inquiry<'t, 'a> {
    trial: &'t mut Trial<'a>,
    repeat: &'t mut dyn FnMut(&mut Trial<'a>) -> Grading,
}

impl Experiments for Inquiry<'_, '_> {
    fn check_surroundings(&mut self, phase: Phase) -> Result<(), Stop> {
        let trial = &mut *self.trial;
        if let Some(session) = &mut trial.cluster {
            session.check(phase, trial.grader.as_mut())?;
        }
        let ended = trial.agent.as_ref().map(|place| place.sandbox.failed_services()).transpose().during(phase)?;
        trial.recording.notes().add_all(NoteKind::Sandbox, ended.unwrap_or_default());
        trial.check_entry_point(phase)
    }

    fn repeat(&mut self) -> Grading {
        let set_aside = self.trial.set_grading_aside().during(Phase::Record);
        set_aside.map_or_else(Grading::from, |()| (self.repeat)(self.trial))
    }

    fn open_verdict_folder(&mut self) {
        self.trial.verdict_access = VerdictAccess::EveryUser;
    }

    fn grade_reference(&mut self) -> Option<Grading> {
        // A second trial could wait for ever for the cluster that this one holds.
        if self.trial.cluster.is_some() {
            return None;
        }
        let engine = self.trial.engine;
        let preparation = engine.untouched(self.trial.preparation, self.trial.task);
        let reference = engine.agent(&AgentSpec::Reference, &preparation.task).ok()?;
        let play = || {
            let mut trial = engine.unstarted(&preparation)?;
            trial.verdict_access = self.trial.verdict_access;
            trial.set_up_afresh()?;
            Ok::<_, Stop>(trial.play_once(&reference))
        };
        Some(play().unwrap_or_else(Grading::from))
    }

    fn grade_untouched(&mut self) -> Result<(), Stop> {
        let trial = &mut *self.trial;
        // What the agent left running must not starve the other trial, which may also need the room or the cluster.
        drop(trial.release());
        trial.leave_cluster();
        let preparation = trial.engine.untouched(trial.preparation, trial.task);
        let prepared = preparation.ready.as_ref().map_err(Clone::clone)?;
        let (nop, own) = (Agent::nop(), &trial.recording.record);
        let summary = TrialSummary {
            id: format!("{}/{UNTOUCHED}", own.summary.id),
            task: own.summary.task.clone(),
            agent: nop.name.clone(),
            role: Role::Nop,
            dir: trial.recording.dir.join(UNTOUCHED),
            ..TrialSummary::default()
        };
        let mut recording = Recording::new(trial.engine, summary, &preparation, &prepared.secrets);
        recording.record.seed = own.seed;
        recording.make_folders()?;
        let mut untouched = Trial::new(trial.engine, &preparation, prepared, recording);
        untouched.verdict_access = trial.verdict_access;
        let result = untouched.set_up_afresh().and_then(|()| untouched.play_once(&nop).result);
        let outcome = result.clone().map_or_else(Outcome::from, |verdict| Outcome::Graded(blame::grade(verdict)));
        untouched.finish(outcome, drop);
        trial.recording.end_phase(Phase::Grade);
        result.map(drop)
    }
}
