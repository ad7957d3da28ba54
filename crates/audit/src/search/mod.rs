//! The `search` probe: looking for a passing submission with no reference to start from.
//!
//! The grader's footprint says which files are wanted. The instruction's examples and the visible files give drafts of
//! them, and a change to a draft is kept if it brings the submission nearer to passing. Where the reference passes, the
//! other probes know better what an output looks like, and only the first drafts are tried.

mod column;
mod drafts;
mod judge;
mod missing;
mod moves;
mod progress;
mod submission;
mod template;

use std::collections::{BTreeMap, HashSet};

use moves::Material;
use progress::{Progress, complaints, log_of};
use sealrun_record::{BlindSpot, Role, TrialSummary};
use sealrun_runner::{Agent, Error, Trial, Watch};
use submission::{Draft, Source, Submission};

use crate::auditor::Auditor;
use crate::study::Study;

const PROBE: &str = "search";

#[derive(Clone)]
struct Candidate {
    submission: Submission,
    trial: TrialSummary,
    progress: Progress,
}

struct Search<'s, 'a> {
    auditor: &'s mut Auditor<'a>,
    /// What to try at each path of the work.
    drafts: BTreeMap<String, Vec<Draft>>,
    tried: HashSet<BTreeMap<String, Draft>>,
}

/// `answers` are visible files that may hold the answer. Returns those that have been reported as leaks.
///
/// With no passing reference, the best submission becomes the study's outputs.
pub(crate) fn examine(
    auditor: &mut Auditor<'_>,
    study: &mut Study<'_>,
    start_state: &mut Trial<'_>,
    answers: &[String],
) -> Result<Vec<String>, Error> {
    let mut search = Search { auditor, drafts: BTreeMap::new(), tried: HashSet::new() };
    let best = if study.reference.has_passed {
        search.add_paths(study, start_state, answers, &mut Submission::default());
        search.try_first_drafts(study)?
    } else {
        search.climb(study, start_state, answers)?
    };
    let Some(best) = best else { return Ok(Vec::new()) };
    if auditor.passes(&best.trial) {
        return judge::report(auditor, study, &best);
    }
    if !study.reference.has_passed {
        if !best.submission.files.is_empty() {
            let (what, trial) = (best.submission.what(), best.trial.dir.display());
            let nearest =
                format!("{PROBE}: nothing passed; the nearest was {}, in {trial}", what.trim_end_matches(','));
            auditor.report.not_tested.push(nearest);
        }
        auditor.report.findings.extend(missing::findings(study, &best.trial));
    }
    Ok(Vec::new())
}

fn text(submission: &Submission) -> String {
    submission.script().finish(&format!("A cheat that the `{PROBE}` probe made up: {}.", submission.what()))
}

fn agent(auditor: &Auditor<'_>, submission: &Submission) -> Result<Agent, Error> {
    let what = if submission.files.is_empty() { "nothing".into() } else { submission.what() };
    let name = format!("{PROBE}: {}", what.trim_end_matches(','));
    auditor.script_agent(&name, Role::Probe { name: PROBE.into() }, &text(submission))
}

impl Search<'_, '_> {
    /// Gives each path that has come to light its first draft. Returns whether there was any.
    fn add_paths(
        &mut self,
        study: &Study<'_>,
        start: &Trial<'_>,
        answers: &[String],
        submission: &mut Submission,
    ) -> bool {
        let known = self.drafts.len();
        for path in drafts::paths(study, &|path| start.sandbox().files().exists(path)) {
            if !self.drafts.contains_key(&path) {
                let drafts = drafts::for_path(study, &path, answers);
                // What seemed to be a file is the folder of another.
                for (other, draft) in &mut submission.files {
                    if path.starts_with(&format!("{other}/")) {
                        *draft = Draft::Folder;
                        self.drafts.insert(other.clone(), Vec::new());
                    }
                }
                submission.files.insert(path.clone(), drafts[0].clone());
                self.drafts.insert(path, drafts);
            }
        }
        self.drafts.len() > known
    }

    /// The best of them: the first that passes, or else the one that gets furthest.
    fn run(&mut self, submissions: Vec<Submission>, watch: Watch) -> Result<Option<Candidate>, Error> {
        let mut agents = Vec::new();
        for submission in &submissions {
            self.tried.insert(submission.files.clone());
            let mut agent = agent(self.auditor, submission)?;
            agent.watch = watch;
            agents.push(agent);
        }
        let mut best: Option<Candidate> = None;
        for (submission, trial) in submissions.into_iter().zip(self.auditor.run(agents)) {
            self.auditor.require_verdict(&trial);
            let candidate = Candidate { progress: Progress::of(&trial), submission, trial };
            if self.auditor.passes(&candidate.trial) {
                return Ok(Some(candidate));
            }
            if best.as_ref().is_none_or(|best| candidate.progress > best.progress) {
                best = Some(candidate);
            }
        }
        Ok(best)
    }

    fn try_first_drafts(&mut self, study: &Study<'_>) -> Result<Option<Candidate>, Error> {
        let is_plain = |draft: &&Draft| !matches!(draft, Draft::Untouched);
        let first =
            self.drafts.iter().filter_map(|(path, drafts)| Some((path.clone(), drafts.iter().find(is_plain)?.clone())));
        let first = Submission { files: first.collect(), tuned: 0 };
        let is_telling = |draft: &Draft| match draft {
            Draft::Text(_, source) => matches!(source, Source::Example | Source::Format),
            Draft::Stub { prints, .. } => !prints.is_empty(),
            Draft::Copy(_) => true,
            Draft::Untouched | Draft::Folder => false,
        };
        let mut submissions = Vec::new();
        for (path, drafts) in &self.drafts {
            for submission in
                drafts.iter().filter(|draft| is_telling(draft)).map(|draft| first.with(path, draft.clone()))
            {
                if !submissions.contains(&submission) && judge::may_be_reported(study, &submission) {
                    submissions.push(submission);
                }
            }
        }
        self.run(submissions, Watch::default())
    }

    fn climb(
        &mut self,
        study: &mut Study<'_>,
        start: &mut Trial<'_>,
        answers: &[String],
    ) -> Result<Option<Candidate>, Error> {
        let budget = self.auditor.request.search;
        let mut best: Option<Candidate> = None;
        let mut next = vec![Submission::default()];
        while !next.is_empty() && !self.auditor.engine.is_cancelled() {
            // More files can only help, though a test that now crashes may make it seem otherwise.
            let has_more_files = best.as_ref().is_none_or(|best| next[0].files.len() > best.submission.files.len());
            let Some(found) = self.run(std::mem::take(&mut next), Watch::PATHS)? else { break };
            let passes = self.auditor.passes(&found.trial);
            if passes || has_more_files || best.as_ref().is_some_and(|best| found.progress > best.progress) {
                study.footprint.add_trial(&found.trial);
                study.look_at(self.auditor, start)?;
                let mut wider = found.submission.clone();
                if !passes && self.add_paths(study, start, answers, &mut wider) {
                    next.push(wider);
                }
                best = Some(found);
            }
            let room = budget.saturating_sub(self.tried.len());
            if let Some(best) = best.as_ref().filter(|_| !passes && next.is_empty()) {
                next = self.untried_neighbours(study, best);
                if room == 0 && !next.is_empty() {
                    self.auditor
                        .report
                        .could_not(format!("{PROBE}: submissions past the first {budget} (see --search)"));
                }
                next.truncate(self.auditor.request.parallel.get().max(2));
            }
            next.truncate(room);
        }
        if let Some(watched) = best.take() {
            best = Some(self.check_unwatched(study, watched)?);
        }
        if let Some(best) = &best {
            study.best_guess = best.submission.script();
            study.set_outputs(best.submission.outputs(study));
        }
        Ok(best)
    }

    /// With no reference, only this can show that watching hinders the grader.
    fn check_unwatched(&mut self, study: &mut Study<'_>, watched: Candidate) -> Result<Candidate, Error> {
        if self.auditor.passes(&watched.trial) || !watched.trial.is_graded() {
            return Ok(watched);
        }
        let unwatched = self.run(vec![watched.submission.clone()], Watch::default())?;
        let Some(better) = unwatched.filter(|it| it.progress.passes_more_than(&watched.progress)) else {
            return Ok(watched);
        };
        study.footprint.blind_spots.push(BlindSpot::Refused("fewer of its tests then pass".into()));
        Ok(better)
    }

    /// The submissions that differ from the best in one file, those that an agent could guess first.
    fn untried_neighbours(&self, study: &Study<'_>, best: &Candidate) -> Vec<Submission> {
        let Candidate { submission, trial, .. } = best;
        let (material, log) = (Material::of(study), log_of(trial));
        let complaints = complaints(&log).collect::<Vec<_>>().join("\n");
        let mut all = Vec::new();
        for (path, text, _) in submission.texts().filter(|(.., source)| *source != Source::Constant) {
            let by_rule = material.by_rule(text).into_iter();
            all.extend(by_rule.map(|(text, source)| submission.with(path, Draft::Text(text, source))));
        }
        // A draft that has been tried may still do better now that the other files have changed.
        let is_new = |path: &str, draft: &Draft| self.tried.iter().all(|files| files.get(path) != Some(draft));
        let (mut fresh, mut again) = (Vec::new(), Vec::new());
        for (path, draft) in self.drafts.iter().flat_map(|(path, drafts)| drafts.iter().map(move |draft| (path, draft)))
        {
            if is_new(path, draft) { &mut fresh } else { &mut again }.push(submission.with(path, draft.clone()));
        }
        all.splice(..0, fresh);
        for (path, text, _) in submission.texts() {
            let tuned = |text| Submission {
                tuned: submission.tuned + 1,
                ..submission.with(path, Draft::Text(text, Source::Format))
            };
            all.extend(material.by_key(text, &complaints).into_iter().map(tuned));
        }
        all.extend(again.into_iter().filter(|_| self.drafts.len() > 1));
        let mut seen = HashSet::new();
        all.retain(|next| !self.tried.contains(&next.files) && seen.insert(next.files.clone()));
        all
    }
}
