//! The name of every file and folder in a run or an audit.

use crate::Phase;

// In a run's folder.
pub const MANIFEST: &str = "run.json";
pub const SPENT: &str = "spent.json";
pub const TRIALS: &str = "trials";

// In an audit's folder. Each task has a folder there, which holds its `TRIALS` and its `REPRODUCERS`.
pub const AUDIT: &str = "audit.json";
/// Each reproducer has a folder in it, which holds a `REPRODUCER`.
pub const REPRODUCERS: &str = "reproducers";
pub const REPRODUCER: &str = "solve.sh";

// In the folder of a trial, or of one of its steps.
pub const RESULT: &str = "result.json";
pub const SETUP_LOG: &str = "setup.log";
pub const AGENT_LOG: &str = "agent.log";
pub const COLLECT_LOG: &str = "collect.log";
pub const GRADER_LOG: &str = "grader.log";
pub const CLEANUP_LOG: &str = "cleanup.log";
pub const TRAJECTORY: &str = "trajectory.json";
pub const CHANGES: &str = "changes";
pub const CHANGES_INDEX: &str = "changes.json";
pub const ARTIFACTS: &str = "artifacts";
pub const ARTIFACTS_INDEX: &str = "artifacts.json";
pub const VERDICT_FOLDER: &str = "verifier";
pub const STUDY: &str = "grading";
pub const STUDY_INDEX: &str = "grading.json";
pub const STEPS: &str = "steps";
/// Each attempt that a later one replaced, by its number.
pub const ATTEMPTS: &str = "attempts";
/// What the grader left the first time, in a trial that was graded twice.
pub const FIRST_GRADING: &str = "first-grading";
/// The trial with no agent that showed whether the work or the task was to blame.
pub const UNTOUCHED: &str = "untouched";

/// The log of what a phase asked of its allowlist.
pub fn hosts_log(phase: Phase) -> &'static str {
    match phase {
        Phase::Agent => "agent-hosts.jsonl",
        Phase::Grade => "grader-hosts.jsonl",
        _ => "setup-hosts.jsonl",
    }
}

/// The folder of one of an audit's trials. Those of a task are numbered from 1.
pub fn audit_trial(number: usize, agent: &str) -> String {
    format!("{number:02}-{}", crate::slugs([agent]).concat())
}
