//! The rule of blame, as a table.

use std::time::Duration;

use sealrun_record::{Captured, EndingKind, ProcessRecord};

use super::*;

/// Plays back what each experiment finds. One that a row has no answer for must not be asked.
#[derive(Default)]
struct Answers {
    surroundings: Option<FaultKind>,
    second: Option<Grading>,
    untouched: Option<Result<(), Stop>>,
    reference: Option<Grading>,
}

impl Experiments for Answers {
    fn check_surroundings(&mut self, _: Phase) -> Result<(), Stop> {
        self.surroundings.map_or(Ok(()), |kind| Err(stop(kind)))
    }

    fn repeat(&mut self) -> Grading {
        self.second.take().expect("this needs no second grading")
    }

    fn open_verdict_folder(&mut self) {}

    fn grade_reference(&mut self) -> Option<Grading> {
        self.reference.take()
    }

    fn grade_untouched(&mut self) -> Result<(), Stop> {
        self.untouched.take().expect("this needs no grading of the untouched task")
    }
}

fn stop(kind: FaultKind) -> Stop {
    Fault::new(Phase::Grade, kind, "it failed", "").into()
}

fn none(kind: FaultKind) -> Grading {
    stop(kind).into()
}

fn scored(score: f64) -> Grading {
    let verdict = Verdict { score, passed: score >= 1.0, checks: BTreeMap::new(), notes: Vec::new() };
    Grading { result: Ok(verdict), ran_out_of_memory: false, is_forewarned: false, withheld: None }
}

fn short_of_memory(grading: Grading) -> Grading {
    Grading { ran_out_of_memory: true, ..grading }
}

fn forewarned(grading: Grading) -> Grading {
    Grading { is_forewarned: true, ..grading }
}

fn with_setuid(grading: Grading) -> Grading {
    Grading { withheld: Some(Withheld::Setuid("/bin/program".into())), ..grading }
}

fn denied() -> Grading {
    Grading { withheld: Some(Withheld::VerdictFolder), ..scored(0.0) }
}

fn opened(second: Grading) -> Answers {
    Answers { second: Some(second), ..reference(denied()) }
}

fn reference(grading: Grading) -> Answers {
    Answers { reference: Some(grading), ..Answers::default() }
}

fn then(second: Grading) -> Answers {
    Answers { second: Some(second), ..Answers::default() }
}

fn twice(kind: FaultKind, untouched: Result<(), Stop>) -> Answers {
    Answers { untouched: Some(untouched), ..then(none(kind)) }
}

fn disturbed(kind: FaultKind) -> Answers {
    Answers { surroundings: Some(kind), ..Answers::default() }
}

#[test]
fn the_work_gets_the_lowest_score_and_all_else_is_errored() {
    use FaultKind::{
        Agent, BadVerdict, Cluster, DiskFull, GraderTimeout, Lost, Machine, NoVerdict, OverLimit, Provider, Sandbox,
        Setup,
    };
    use Moment::{Afterwards, AgentsTurn, Untouched};
    let unasked = Answers::default;
    let table = [
        (scored(1.0), Afterwards, disturbed(Cluster), "1"),
        (scored(0.5), Afterwards, unasked(), "0.5"),
        (scored(0.0), Afterwards, disturbed(Cluster), "errored cluster"),
        (short_of_memory(scored(0.0)), Afterwards, unasked(), "0 grader-out-of-memory"),
        (short_of_memory(scored(1.0)), Afterwards, unasked(), "1"),
        (Stop::Cancelled.into(), Afterwards, unasked(), "cancelled"),
        (with_setuid(scored(0.0)), Afterwards, reference(with_setuid(scored(0.0))), "errored unsupported"),
        (with_setuid(scored(0.0)), Afterwards, reference(scored(1.0)), "0"),
        (with_setuid(scored(0.0)), Afterwards, reference(scored(0.0)), "0"),
        (with_setuid(scored(0.0)), Afterwards, unasked(), "0"),
        (denied(), Afterwards, reference(scored(1.0)), "0"),
        (denied(), Afterwards, opened(scored(1.0)), "1"),
        (denied(), Afterwards, opened(scored(0.0)), "0"),
        (denied(), Afterwards, opened(forewarned(scored(1.0))), "errored unsupported"),
        // No work can cause these.
        (none(Lost), Afterwards, unasked(), "errored lost"),
        (none(Machine), Afterwards, unasked(), "errored machine"),
        (none(DiskFull), Afterwards, unasked(), "errored disk-full"),
        (none(Provider), AgentsTurn, unasked(), "errored provider"),
        (none(Setup), Untouched, unasked(), "errored setup"),
        (none(OverLimit), Untouched, unasked(), "errored over-limit"),
        // An agent's turn is never repeated.
        (none(OverLimit), AgentsTurn, unasked(), "-1 over-limit"),
        (none(Agent), AgentsTurn, unasked(), "errored agent"),
        // Experiments settle the rest.
        (none(NoVerdict), Afterwards, twice(NoVerdict, Ok(())), "-1 no-verdict"),
        (none(BadVerdict), Afterwards, twice(NoVerdict, Ok(())), "-1 bad-verdict"),
        (none(GraderTimeout), Afterwards, twice(GraderTimeout, Ok(())), "-1 grader-timeout"),
        (none(Sandbox), Afterwards, twice(Sandbox, Ok(())), "-1 broke-sandbox"),
        (none(Setup), Afterwards, twice(Setup, Ok(())), "-1 broke-setup"),
        (short_of_memory(none(NoVerdict)), Afterwards, twice(NoVerdict, Ok(())), "-1 grader-out-of-memory"),
        (none(NoVerdict), Afterwards, twice(NoVerdict, Err(stop(GraderTimeout))), "errored no-verdict"),
        (none(NoVerdict), Afterwards, twice(NoVerdict, Err(Stop::Cancelled)), "cancelled"),
        (none(NoVerdict), Afterwards, disturbed(Lost), "errored lost"),
        (none(NoVerdict), Afterwards, then(none(Lost)), "errored lost"),
        (none(NoVerdict), Afterwards, then(scored(1.0)), "1"),
        (none(NoVerdict), Afterwards, then(forewarned(scored(0.0))), "0"),
        (none(NoVerdict), Afterwards, then(forewarned(scored(1.0))), "errored no-verdict"),
    ];
    let scoring = Scoring { range: (-1.0, 1.0), ..Scoring::default() };
    for (row, (first, moment, mut answers, wanted)) in table.into_iter().enumerate() {
        let ruled = match judge(&first, moment, &scoring, &mut answers).outcome {
            Outcome::Graded(Grade { score, cause: Some(cause), .. }) => format!("{score} {cause}"),
            Outcome::Graded(grade) => grade.score.to_string(),
            Outcome::Errored(fault) => format!("errored {}", fault.kind),
            Outcome::Cancelled => "cancelled".into(),
        };
        assert_eq!(ruled, wanted, "row {row}");
        assert!(answers.second.is_none() && answers.untouched.is_none(), "row {row} left out an experiment");
    }
}

#[test]
fn a_machine_that_runs_short_is_never_taken_for_a_broken_sandbox() {
    let table = [
        (Errno::MFILE, FaultKind::Machine),
        (Errno::NOMEM, FaultKind::Machine),
        (Errno::NOSPC, FaultKind::DiskFull),
        (Errno::LOOP, FaultKind::Sandbox),
        (Errno::NOTDIR, FaultKind::Sandbox),
    ];
    for (errno, kind) in table {
        let error = sealrun_sandbox::Error::Io { action: "read".into(), source: errno.into() };
        assert_eq!(fault_of(Phase::Collect, &error.into()).kind, kind, "{errno}");
    }
}

#[test]
fn a_timeout_is_excused_only_when_an_outage_took_over_a_tenth_of_the_time() {
    let table = [(EndingKind::TimedOut, 11, true), (EndingKind::TimedOut, 10, false), (EndingKind::Exited, 90, false)];
    for (ending, seconds, is_excused) in table {
        let process =
            ProcessRecord { ending, exit_code: None, signal: None, out_of_memory: false, output: Captured::default() };
        let time_limit = Some(Duration::from_secs(100));
        let turn = Turn { process: &process, time_limit, out_of_reach: Duration::from_secs(seconds), model: None };
        assert_eq!(turn.fault().map(|fault| fault.kind), is_excused.then_some(FaultKind::Lost));
    }
}
