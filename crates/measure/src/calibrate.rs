//! Running trials until the band is decided.
//!
//! Results count in the order in which their trials were launched. Quick trials finish first, and are no fair sample.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use sealrun_record::{Outcome, StoppingRule, TrialSummary};
use sealrun_report::analysis::Incidents;
use sealrun_report::analysis::words::{chance, counted, percent, span};
use sealrun_runner::{Engine, Error, Observer, Plan, RunResult, Steer};
use sealrun_stats::{Band, BandVerdict, Interval, SequentialBand, Stopping};
use serde::Serialize;

use crate::Answered;

/// After so many errored trials in a row, more would only spend the budget.
const MAX_ERRORS_IN_A_ROW: u32 = 5;

/// This is a public format.
#[derive(Debug, Clone, Serialize)]
pub struct Calibration {
    pub band: BandVerdict,
    pub wanted: Band,
    /// The graded trials up to the decision.
    pub trials: u32,
    pub passes: u32,
    pub errored: u32,
    #[serde(flatten)]
    pub incidents: Incidents,
    pub pass_rate: Option<f64>,
    /// It holds however the trials were stopped, and so is wider than that of a fixed batch.
    pub interval: Interval,
    /// Whether the verdict would be the same had the errored trials all passed, or all failed.
    pub robust: bool,
    pub summary: Vec<String>,
}

/// What the trials so far say.
struct Tally {
    graded: SequentialBand,
    incidents: Incidents,
    /// The agent is an honest solution, and it failed.
    is_broken: bool,
    errored: u32,
    errors_in_a_row: u32,
    /// A trial is missing, so those after it cannot count.
    has_gap: bool,
}

impl Tally {
    fn new(band: Band) -> Self {
        Self {
            graded: SequentialBand::new(band),
            incidents: Incidents::default(),
            is_broken: false,
            errored: 0,
            errors_in_a_row: 0,
            has_gap: false,
        }
    }

    fn is_decided(&self) -> bool {
        self.graded.verdict() != BandVerdict::Undecided
    }

    fn add(&mut self, trial: &TrialSummary) {
        // The end of the run cuts the long trials short.
        let was_cut = trial.fault().is_some_and(|fault| fault.kind.stops_run());
        self.has_gap |= was_cut || trial.outcome == Outcome::Cancelled;
        self.is_broken |= trial.role.should_pass() == Some(true) && trial.passed() == Some(false);
        let counts = !self.has_gap && !self.is_decided();
        self.incidents.add(trial.cause().filter(|_| counts), &trial.replaced.0);
        if !counts {
            return;
        }
        if let Some(passed) = trial.passed() {
            self.graded.observe(passed);
            self.errors_in_a_row = 0;
        } else {
            self.errored += 1;
            self.errors_in_a_row += 1;
        }
    }

    fn conclude(&self, band: Band) -> Calibration {
        let verdict = if self.is_broken { BandVerdict::Undecided } else { self.graded.verdict() };
        let rate = self.graded.rate();
        let interval = self.graded.interval();
        let robust = Stopping::Sequential.is_robust(band, rate, self.errored);
        let seen = format!(
            "{} of {} passed, which puts the pass rate at {}",
            rate.passes,
            counted(rate.trials, "trial"),
            span(interval)
        );
        let mut summary = vec![match verdict {
            _ if self.is_broken => format!("The task is broken: a solution that should pass it fails. {seen}."),
            BandVerdict::Undecided if rate.trials == 0 => "Undecided: no trial was graded.".into(),
            BandVerdict::Undecided => format!("Undecided for {band}: {seen}."),
            BandVerdict::Inside => format!("Inside {band}: {seen}."),
            BandVerdict::TooEasy => format!("Too easy for {band}: {seen}."),
            BandVerdict::TooHard => format!("Too hard for {band}: {seen}."),
        }];
        if let Some(chances) = band.chances(rate).filter(|_| !self.is_decided() && !self.is_broken) {
            let (likeliest, how_likely) = chances.ranked()[0];
            summary.push(format!("It is most likely {likeliest} ({}).", chance(how_likely)));
        }
        if self.errored > 0 {
            let [low, high] = [0, self.errored]
                .map(|more| percent(f64::from(rate.passes + more) / f64::from(rate.trials + self.errored)));
            let effect = if robust { "" } else { ", and the verdict might not hold" };
            summary.push(format!(
                "{} left out. With those the rate could be {low} to {high}{effect}.",
                counted(self.errored, "errored trial")
            ));
        }
        summary.extend(self.incidents.sentences());
        summary.push(format!("Next: {}.", self.next_step(robust)));
        Calibration {
            band: verdict,
            wanted: band,
            trials: rate.trials,
            passes: rate.passes,
            errored: self.errored,
            incidents: self.incidents.clone(),
            pass_rate: rate.value(),
            interval,
            robust,
            summary,
        }
    }

    fn next_step(&self, robust: bool) -> &'static str {
        match self.graded.verdict() {
            _ if self.is_broken => "mend the task or its solution; `sealrun audit` shows why that fails",
            _ if !robust || self.errors_in_a_row >= MAX_ERRORS_IN_A_ROW => {
                "mend what errors the trials, then `sealrun resume --retry-errored`"
            }
            BandVerdict::Inside => "ship it",
            BandVerdict::TooEasy => "harden it; `sealrun report` on this run shows which checks never fail",
            BandVerdict::TooHard if self.graded.rate().passes == 0 => {
                "check that it can be solved, with `sealrun audit` and the transcripts"
            }
            BandVerdict::TooHard => "relax it; `sealrun report` on this run shows where trials fail",
            BandVerdict::Undecided if self.has_gap => "go on with `sealrun resume`",
            BandVerdict::Undecided => "allow more trials with -n, or accept it; a rate near an edge can take hundreds",
        }
    }
}

/// Runs the plan's trials, which are all alike, until the band is decided or they are used up.
pub fn calibrate(engine: &Engine, plan: Plan<'_>, band: Band, observe: Observer<'_>) -> Result<Answered, Error> {
    let rule = StoppingRule::Calibrate { band: (band.low, band.high) };
    let plan = Plan { extra: serde_json::json!(rule), prefix: "calibrate-", ..plan };
    steered(band, |steer| engine.run_plan(&plan, observe, Some(steer)))
}

pub(crate) fn steered(band: Band, run: impl FnOnce(Steer<'_>) -> Result<RunResult, Error>) -> Result<Answered, Error> {
    let (mut tally, mut waiting, mut next) = (Tally::new(band), BTreeMap::new(), 0);
    let run = run(&mut |position, trial| {
        waiting.insert(position, trial.clone());
        while let Some(trial) = waiting.remove(&next) {
            tally.add(&trial);
            next += 1;
        }
        if tally.is_decided() || tally.is_broken || tally.errors_in_a_row >= MAX_ERRORS_IN_A_ROW {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    })?;
    let mut tally = Tally::new(band);
    run.trials.iter().for_each(|trial| tally.add(trial));
    Ok(Answered { run, calibration: Some(tally.conclude(band)), experiment: None })
}
