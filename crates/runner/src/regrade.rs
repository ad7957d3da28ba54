//! Grading a trial's stored work again, without its agent. The earlier trial's files are only ever read.

use sealrun_record::names::{AGENT_LOG, ARTIFACTS, ARTIFACTS_INDEX, CHANGES, CHANGES_INDEX, SETUP_LOG, TRAJECTORY};
use sealrun_record::{Digests, NoteKind, Outcome, Phase, ProcessRecord, TrialRecord, names};

use crate::stop::During;
use crate::trial::{SavedWork, Trial};
use crate::{Error, blame, copy};

impl Trial<'_> {
    /// Regrades a trial, or one step of one.
    pub(crate) fn regrade(&mut self, earlier: &TrialRecord) -> Outcome {
        if let Err(stop) = self.inherit(earlier).during(Phase::Start) {
            return stop.into();
        }
        if !self.task.steps.is_empty() || !earlier.summary.steps.is_empty() {
            return self.regrade_steps(earlier);
        }
        let outcome = match (SavedWork::of(earlier), earlier.summary.cause()) {
            (Some(saved), _) => self.grade_saved(&saved),
            // No other grader would find anything either.
            (None, Some(cause)) => {
                self.inherit_notes(earlier, NoteKind::Blame);
                self.forfeit();
                Outcome::Graded(blame::lowest(cause, &self.task.scoring))
            }
            (None, None) => self.refusal("it ended before the agent's work was stored").into(),
        };
        // A later regrade of this one may do better, and the earlier run may be gone by then.
        if !self.recording.dir.join(ARTIFACTS_INDEX).exists() {
            copy::remove(&self.recording.dir.join(ARTIFACTS));
            let _ = self.recording.adopt(&earlier.summary.dir, &[ARTIFACTS, ARTIFACTS_INDEX]);
        }
        outcome
    }

    /// Takes over all that belongs to the agent's side of the earlier trial.
    fn inherit(&mut self, earlier: &TrialRecord) -> Result<(), Error> {
        let record = &mut self.recording.record;
        record.digests = Digests { grader: record.digests.grader.clone(), ..earlier.digests.clone() };
        record.regrade_of = Some(earlier.summary.dir.clone());
        record.seed = earlier.seed;
        record.left.clone_from(&earlier.left);
        record.agent_process.clone_from(&earlier.agent_process);
        record.summary.usage.clone_from(&earlier.summary.usage);
        record.keeps_directory = earlier.keeps_directory;
        let trouble = earlier.agent_process.as_ref().and_then(ProcessRecord::trouble);
        record.summary.notes.add_all(NoteKind::Agent, trouble.map(|trouble| format!("the agent {trouble}")));
        if earlier.summary.steps.is_empty() {
            self.inherit_notes(earlier, NoteKind::Budget);
        }
        let [setup_hosts, agent_hosts] = [Phase::Setup, Phase::Agent].map(names::hosts_log);
        let names = [AGENT_LOG, SETUP_LOG, TRAJECTORY, setup_hosts, agent_hosts, CHANGES, CHANGES_INDEX];
        self.recording.adopt(&earlier.summary.dir, &names)
    }

    fn inherit_notes(&mut self, earlier: &TrialRecord, kind: NoteKind) {
        self.recording.notes().0.extend(earlier.summary.notes.0.iter().filter(|note| note.kind == kind).cloned());
    }
}
