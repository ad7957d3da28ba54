//! Who is to blame when a trial gets no plain verdict. This module alone chooses between a zero and an error.
//!
//! - If the work caused it, the trial gets the lowest score, with a [`Cause`].
//! - If the machine, the provider or the task caused it, the trial is errored.
//! - If that is unclear, experiments settle it. When the grader twice gives no verdict on this work, and gives one on the
//!   untouched start state, it is the work.
//!
//! Nothing here does I/O. The caller brings the facts, and carries out the [`Experiments`] that are asked of it.

#[cfg(test)]
mod tests;
mod turn;

use std::collections::BTreeMap;
use std::io;
use std::mem::discriminant;
use std::path::PathBuf;

use rustix::io::Errno;
use sealrun_record::{Cause, Fault, FaultKind, Grade, NoteKind, Notes, Outcome, Phase};
use sealrun_task::{Scoring, Verdict};
pub(crate) use turn::{ModelUse, Turn};

use crate::{Error, Stop};

/// How an attempt to get a verdict ended.
#[derive(Debug, Clone)]
pub(crate) struct Grading {
    pub(crate) result: Result<Verdict, Stop>,
    /// Whether a process of the grader's was killed at the memory limit.
    pub(crate) ran_out_of_memory: bool,
    /// Whether the work had already met a grader, and so could have learnt from it.
    pub(crate) is_forewarned: bool,
    /// For a failure: what may have caused it that would not have in Harbor.
    pub(crate) withheld: Option<Withheld>,
}

/// A right that Harbor gives a grader's other users, and with which the agent's code could forge the verdict.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Withheld {
    /// That of gaining rights through this program of the work's.
    Setuid(PathBuf),
    /// That of adding files to `/logs/verifier`.
    VerdictFolder,
}

impl From<Stop> for Grading {
    fn from(stop: Stop) -> Self {
        Self { result: Err(stop), ran_out_of_memory: false, is_forewarned: false, withheld: None }
    }
}

/// When something went wrong.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Moment {
    /// No agent had touched the sandbox yet.
    Untouched,
    /// The agent was at work. That cannot be repeated without giving it a second try.
    AgentsTurn,
    /// Work had been done, and what failed can be tried again: grading, or beginning a later step.
    Afterwards,
}

/// What can be done to find out more.
pub(crate) trait Experiments {
    /// Fails if something that no agent can reach has failed, such as the cluster or a container of the engine's.
    fn check_surroundings(&mut self, phase: Phase) -> Result<(), Stop>;
    /// Tries again what failed, on the same work.
    fn repeat(&mut self) -> Grading;
    /// Lets every user add files to `/logs/verifier` in each grading from now on, under watch.
    fn open_verdict_folder(&mut self);
    /// Has the reference solution play the task in a sandbox of its own. `None` if the task has none.
    fn grade_reference(&mut self) -> Option<Grading>;
    /// Sets the task up afresh and grades it, with no agent. It fails if there is no verdict. It is the last thing asked.
    fn grade_untouched(&mut self) -> Result<(), Stop>;
}

#[derive(Debug)]
pub(crate) struct Ruling {
    pub(crate) outcome: Outcome,
    pub(crate) notes: Notes,
    /// Whether the work got the lowest score in place of a verdict. No later step is then played.
    pub(crate) is_forfeit: bool,
}

impl From<Stop> for Ruling {
    fn from(stop: Stop) -> Self {
        Self { outcome: stop.into(), notes: Notes::default(), is_forfeit: false }
    }
}

/// The outcome of a trial, or of one step, whose first attempt to get a verdict ended as `first`.
pub(crate) fn judge(first: &Grading, moment: Moment, scoring: &Scoring, lab: &mut dyn Experiments) -> Ruling {
    let fault = match &first.result {
        Ok(verdict) => return accept(verdict, first, scoring, lab),
        Err(Stop::Cancelled) => return Stop::Cancelled.into(),
        Err(Stop::Fault(fault)) => fault,
    };
    let errored = || Ruling::from(Stop::Fault(fault.clone()));
    let Some(cause) = suspected_cause(fault, first).filter(|_| moment != Moment::Untouched) else { return errored() };
    if let Err(stop) = lab.check_surroundings(fault.phase) {
        return stop.into();
    }
    if moment == Moment::AgentsTurn {
        let why = format!("the agent left nothing to grade: {}", fault.message);
        return if cause == Cause::OverLimit { forfeit(cause, why, scoring) } else { errored() };
    }

    let second = lab.repeat();
    match &second.result {
        // Only work that can pass gets this error, so it is no way out of a zero.
        Ok(verdict) if verdict.passed && second.is_forewarned => return errored(),
        Ok(verdict) => {
            let mut ruling = accept(verdict, &second, scoring, lab);
            ruling.notes.add(NoteKind::Blame, format!("it was graded again, since at first {}", fault.message));
            return ruling;
        }
        Err(Stop::Fault(again)) if suspected_cause(again, &second).is_some() => {}
        Err(stop) => return stop.clone().into(),
    }
    if let Err(stop) = lab.check_surroundings(fault.phase) {
        return stop.into();
    }
    match lab.grade_untouched() {
        Ok(()) => {
            let why = format!("the untouched task gets a verdict, and this work twice got none: {}", fault.message);
            forfeit(cause, why, scoring)
        }
        Err(Stop::Cancelled) => Stop::Cancelled.into(),
        Err(Stop::Fault(_)) => errored(),
    }
}

/// A pass always stands. A failure stands unless something beyond the agent's reach may have caused it.
fn accept(verdict: &Verdict, grading: &Grading, scoring: &Scoring, lab: &mut dyn Experiments) -> Ruling {
    if !verdict.passed
        && let Err(stop) = lab.check_surroundings(Phase::Grade)
    {
        return stop.into();
    }
    let cause = (grading.ran_out_of_memory && !verdict.passed).then_some(Cause::GraderOutOfMemory);
    let mut notes = Notes::default();
    if let Some(withheld) = &grading.withheld {
        // Any work can seem to need the right, so only the reference can show that the task does.
        match lab.grade_reference() {
            Some(Grading { withheld: Some(needed), .. }) if discriminant(&needed) == discriminant(withheld) => {
                return meet_need(withheld, scoring, lab);
            }
            Some(Grading { result: Err(Stop::Cancelled), .. }) => return Stop::Cancelled.into(),
            Some(Grading { result: Ok(_), .. }) => {}
            Some(_) | None => notes.add(NoteKind::Blame, withheld.to_string()),
        }
    }
    notes.add_all(NoteKind::Score, verdict.notes.clone());
    Ruling { outcome: Outcome::Graded(Grade { cause, ..grade(verdict.clone()) }), notes, is_forfeit: false }
}

/// The outcome of work that failed without a right which the task needs.
fn meet_need(withheld: &Withheld, scoring: &Scoring, lab: &mut dyn Experiments) -> Ruling {
    let unsupported = |hint: &str| {
        let message = format!("{withheld}, and the reference solution fails in the same way");
        Ruling::from(Stop::from(Fault::new(Phase::Grade, FaultKind::Unsupported, message, hint)))
    };
    if let Withheld::Setuid(_) = withheld {
        return unsupported(
            "a setuid program could forge the verdict there; run it in a `[[verifier.collect]]` hook and grade its \
             output, or set `[verifier] user` to someone other than root",
        );
    }
    lab.open_verdict_folder();
    let second = lab.repeat();
    if second.is_forewarned && second.result.as_ref().is_ok_and(|verdict| verdict.passed) {
        return unsupported("have the grader's own user write the file, or `chmod 777 /logs/verifier` in test.sh");
    }
    let mut ruling = judge(&second, Moment::Afterwards, scoring, lab);
    ruling.notes.add(NoteKind::Blame, format!("it was graded again, since at first {withheld}"));
    ruling
}

impl std::fmt::Display for Withheld {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Setuid(program) => {
                write!(out, "a shared grader gives no rights to the setuid program {}", program.display())
            }
            Self::VerdictFolder => out.write_str("another user than the grader's was kept out of /logs/verifier"),
        }
    }
}

/// A verdict as it stands.
pub(crate) fn grade(Verdict { score, passed, checks, notes: _ }: Verdict) -> Grade {
    Grade { score, passed, checks, cause: None }
}

fn forfeit(cause: Cause, why: String, scoring: &Scoring) -> Ruling {
    let mut notes = Notes::default();
    notes.add(NoteKind::Blame, why);
    Ruling { outcome: Outcome::Graded(lowest(cause, scoring)), notes, is_forfeit: true }
}

pub(crate) fn lowest(cause: Cause, scoring: &Scoring) -> Grade {
    Grade { score: scoring.range.0, passed: false, checks: BTreeMap::new(), cause: Some(cause) }
}

/// What the work would have done to bring this fault about. `None` if no work can.
fn suspected_cause(fault: &Fault, grading: &Grading) -> Option<Cause> {
    use FaultKind as Kind;
    if matches!(fault.phase, Phase::Image | Phase::Record) {
        return None;
    }
    match fault.kind {
        Kind::NoVerdict | Kind::BadVerdict | Kind::GraderTimeout if grading.ran_out_of_memory => {
            Some(Cause::GraderOutOfMemory)
        }
        Kind::NoVerdict => Some(Cause::NoVerdict),
        Kind::BadVerdict => Some(Cause::BadVerdict),
        Kind::GraderTimeout => Some(Cause::GraderTimeout),
        Kind::OverLimit => Some(Cause::OverLimit),
        Kind::Setup | Kind::Healthcheck => Some(Cause::BrokeSetup),
        Kind::Sandbox | Kind::Agent => Some(Cause::BrokeSandbox),
        Kind::Image
        | Kind::Unsealed
        | Kind::Machine
        | Kind::DiskFull
        | Kind::NotRegradable
        | Kind::Provider
        | Kind::BadKey
        | Kind::RunBudget
        | Kind::Cluster
        | Kind::Lost
        | Kind::Unsupported
        | Kind::Other => None,
    }
}

/// Whether a multi-step trial has failed though this step is errored. Work that was left undone can break a later
/// setup, and a trial whose earlier scores already rule out a pass must not escape its failure in that way.
pub(crate) fn had_failed_before(fault: &Fault, can_still_pass: bool) -> bool {
    !can_still_pass && is_failed_setup(fault)
}

/// Whether a step's own script or health check kept it from starting.
pub(crate) fn is_failed_setup(fault: &Fault) -> bool {
    fault.phase == Phase::Setup && matches!(fault.kind, FaultKind::Setup | FaultKind::Healthcheck)
}

/// The fault that an error is, when it happens in this phase.
pub(crate) fn fault_of(phase: Phase, error: &Error) -> Fault {
    use sealrun_sandbox::Error as Sandbox;
    let kind = match error {
        Error::Sandbox(Sandbox::DiskFull(_)) => FaultKind::DiskFull,
        Error::Sandbox(Sandbox::Gone { out_of_memory: false, .. } | Sandbox::Unreachable(_)) => FaultKind::Lost,
        Error::Sandbox(Sandbox::Gone { .. }) => FaultKind::OverLimit,
        Error::Sandbox(Sandbox::Io { source, .. }) => shortage(source).unwrap_or(FaultKind::Sandbox),
        Error::Io { source, .. } | Error::Record(sealrun_record::Error::Io { source, .. }) => {
            shortage(source).unwrap_or(FaultKind::Machine)
        }
        Error::Record(_) | Error::Gateway(_) => FaultKind::Machine,
        Error::Image(sealrun_image::Error::Unsealed { .. }) => FaultKind::Unsealed,
        Error::Image(_) => FaultKind::Image,
        Error::Cluster(_) => FaultKind::Cluster,
        _ => FaultKind::Sandbox,
    };
    Fault { phase, kind, message: error.to_string(), hint: error.hint(), log: None }
}

/// The kind of fault, if the error says that this machine has run short of something or has a failing disk.
fn shortage(error: &io::Error) -> Option<FaultKind> {
    if matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) {
        return Some(FaultKind::DiskFull);
    }
    let errno = Errno::from_io_error(error)?;
    [Errno::MFILE, Errno::NFILE, Errno::NOMEM, Errno::AGAIN, Errno::IO].contains(&errno).then_some(FaultKind::Machine)
}
