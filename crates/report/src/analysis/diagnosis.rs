//! Where a task stands against the band, and what to do next.

use sealrun_stats::{Rate, Stopping};

use super::solutions::Solvable;
use super::words::{self, chance, counted};
use super::{Band, BandVerdict, Diagnosis, Figures, NextStep};

/// From this chance on, an undecided task is "probably" something.
const PROBABLY: f64 = 0.7;
/// Fewer failures than this are no reason to doubt that a task can be solved.
const FAILURES_TO_DOUBT: u32 = 3;

pub(super) fn diagnose(figures: &Figures, band: Band, solvable: Solvable) -> Diagnosis {
    if solvable == Solvable::Broken {
        return Diagnosis {
            band: BandVerdict::Undecided,
            band_chances: None,
            leaning: None,
            more_trials: None,
            errored_could_change_band: false,
            next_step: NextStep::FixTask,
            reading: "the task is broken: a solution that should pass it fails".into(),
        };
    }
    let rate = Rate { passes: figures.passes, trials: figures.graded };
    let verdict = figures.stopping.verdict(band, rate);
    let band_chances = band.chances(rate);
    let could_change = !figures.stopping.is_robust(band, rate, figures.errored);
    let is_decided = verdict != BandVerdict::Undecided;
    let ranked = band_chances.map(sealrun_stats::BandChances::ranked);
    let reading = match ranked {
        None => "no verdicts".into(),
        _ if is_decided && could_change => format!("{verdict}, unless the errored trials change that"),
        _ if is_decided => verdict.to_string(),
        Some([(likeliest, PROBABLY..), ..]) => format!("probably {likeliest}, not yet certain"),
        Some([(likeliest, _), (next, _), _]) => format!("undecided between {likeliest} and {next}"),
    };
    let next_step = match verdict {
        _ if (is_decided && could_change) || figures.errored > figures.graded => NextStep::FixErrors,
        _ if rate.passes == 0 && rate.trials >= FAILURES_TO_DOUBT && solvable != Solvable::Yes => {
            NextStep::CheckSolvable
        }
        BandVerdict::Inside => NextStep::Ship,
        BandVerdict::TooEasy => NextStep::Harden,
        BandVerdict::TooHard => NextStep::Relax,
        BandVerdict::Undecided => NextStep::RunMore,
    };
    Diagnosis {
        band: verdict,
        band_chances,
        leaning: if is_decided { Some(verdict) } else { ranked.map(|[(likeliest, _), ..]| likeliest) },
        more_trials: figures.stopping.more_trials(band, rate),
        errored_could_change_band: could_change,
        next_step,
        reading,
    }
}

pub(super) fn sentences(figures: &Figures, diagnosis: &Diagnosis, band: Band) -> Vec<String> {
    let mut sentences = Vec::new();
    if figures.graded == 0 {
        sentences.push("No trial has a verdict, so there is no pass rate.".into());
    } else {
        let (mean, passes) = (words::mean_score(figures), words::passes(figures));
        sentences.push(format!("Mean {mean}, pass rate {passes}, {}.", diagnosis.reading));
    }
    if let Some(chances) = diagnosis.band_chances {
        let [first, second, third] = chances.ranked().map(|(verdict, it)| format!("{verdict} {}", chance(it)));
        sentences.push(format!("Against a band of {band}, the chances are: {first}, {second}, {third}."));
        sentences.extend(match diagnosis.more_trials {
            Some(more) => Some(format!("At this rate, about {} would settle it.", counted(more, "more trial"))),
            None if diagnosis.band == BandVerdict::Undecided => {
                Some("The rate is so near an edge of the band that more trials may never settle it.".into())
            }
            None => None,
        });
        if figures.stopping == Stopping::Sequential {
            sentences.push("`calibrate` looked after each trial, so the interval is its wider one.".into());
        }
    }
    sentences.extend(words::beside_the_rate(figures));
    sentences.push(format!("Next: {}.", advice(diagnosis)));
    sentences
}

fn advice(diagnosis: &Diagnosis) -> &'static str {
    match (diagnosis.next_step, diagnosis.leaning) {
        (NextStep::Ship, _) => "ship it",
        (NextStep::Harden, _) => "harden it, one change at a time",
        (NextStep::Relax, _) => "relax it, one change at a time",
        (NextStep::CheckSolvable, _) => "check that it can be solved, with `sealrun audit`, before you relax it",
        (NextStep::FixTask, _) => "mend the task or its solution; `sealrun audit` shows why that fails",
        (NextStep::FixErrors, _) => "find out why trials errored, and run them again",
        (NextStep::RunMore, Some(BandVerdict::TooEasy)) => "run more trials, and harden it if the rate holds",
        (NextStep::RunMore, Some(BandVerdict::TooHard)) => "run more trials, and relax it if the rate holds",
        (NextStep::RunMore, Some(_)) => "run more trials, and ship it if the rate holds",
        (NextStep::RunMore, None) => "finish the run",
    }
}

impl NextStep {
    /// A word or two, for a table.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ship => "ship",
            Self::Harden => "harden",
            Self::Relax => "relax",
            Self::CheckSolvable => "check solvable",
            Self::RunMore => "run more",
            Self::FixErrors => "fix errors",
            Self::FixTask => "fix the task",
        }
    }
}

impl Diagnosis {
    pub fn is_broken(&self) -> bool {
        self.next_step == NextStep::FixTask
    }

    /// Where the task stands, in a word or two.
    pub(super) fn standing(&self) -> String {
        if self.is_broken() { "broken".into() } else { self.band.to_string() }
    }
}
