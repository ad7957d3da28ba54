//! One trial: its verdict, checks, transcript, file changes and logs.

use std::path::Path;

use askama::Template;
use sealrun_record::names::{AGENT_LOG, COLLECT_LOG, GRADER_LOG, SETUP_LOG};
use sealrun_record::{OutcomeKind, StepSummary};

use super::changes::Changes;
use super::conversation::Conversation;
use super::logs::{self, Stretch};
use super::parts::{self, Label, Tile, capped, score};
use super::{Content, links};
use crate::analysis::words::{dollars, duration, tokens};
use crate::sources::{Origin, Outcome, Trial, step_dir};
use crate::transcripts::{PlaybookRow, Transcript};

/// The most failed checks that have an anchor, and the most checks that are listed.
pub(super) const MOST_LINKED_CHECKS: usize = 200;

/// Each heading, with the files that sealrun and Harbor keep it in.
const OTHER_LOGS: [(&str, &[&str]); 5] = [
    ("The agent's script", &[logs::SCRIPT]),
    ("The agent's output", &[AGENT_LOG, "agent/oracle.txt", "agent/agent.log"]),
    ("Setup's output", &[SETUP_LOG]),
    ("The collect hooks' output", &[COLLECT_LOG]),
    ("The exception", &["exception.txt"]),
];

/// How much of a trial is shown.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    /// Of one message, result or file.
    pub(super) text_bytes: usize,
    pub(super) log_bytes: usize,
    /// Of all the changed files. A transcript gets twice as much.
    pub(super) section_bytes: usize,
    pub(super) steps: usize,
    pub(super) files: usize,
}

impl Limits {
    pub(super) const FILE: Self =
        Self { text_bytes: 8 << 10, log_bytes: 32 << 10, section_bytes: 128 << 10, steps: 300, files: 100 };
    pub(super) const SERVED: Self =
        Self { text_bytes: 128 << 10, log_bytes: 1 << 20, section_bytes: 4 << 20, steps: 3000, files: 2000 };
}

#[derive(Template)]
#[template(path = "trial.html")]
pub(super) struct TrialPage {
    key: String,
    /// The page that lists it. Empty if that is this page.
    home: String,
    pub(super) name: String,
    about: String,
    dir: String,
    outcome: Label,
    tiles: Vec<Tile>,
    notes: Vec<String>,
    fault: Option<Fault>,
    behaviours: Vec<Label>,
    checks: Vec<Check>,
    checks_cap: Option<String>,
    conversation: Option<Conversation>,
    steps: Vec<[String; 5]>,
    /// One for each step, with the end of its heading.
    changes: Vec<(String, Changes)>,
    grader_log: Vec<Stretch>,
    /// Each with its heading.
    other_logs: Vec<(String, String)>,
    /// The trials before and after it, on the server.
    pub(super) neighbours: [Option<String>; 2],
}

struct Fault {
    kind: String,
    message: String,
    hint: Option<String>,
}

struct Check {
    label: Label,
    /// Its place among the failed checks, if no line of the log has that anchor.
    anchor: Option<usize>,
}

impl TrialPage {
    pub(super) fn new(content: &Content<'_>, member: usize, limits: Limits, home: String) -> Self {
        let trial = &content.results.trials[member];
        let playbooks = content.playbooks.iter().filter(|playbook| playbook.task == trial.task);
        let studied = playbooks.flat_map(|playbook| &playbook.trials).find(|row| row.member == member);
        let (key, dir) = (links::key(trial).unwrap_or_default(), trial.dir.as_deref().unwrap_or(Path::new("")));
        // The trial's folder and then each step's, with the end of its headings. They share the limits.
        let of_steps =
            trial.steps.iter().filter_map(|step| Some((format!(" in step {}", step.name), step_dir(dir, &step.name)?)));
        let folders: Vec<_> = [(String::new(), dir.to_owned())].into_iter().chain(of_steps).collect();
        let shares = (folders.len() - 1).max(1);
        let shared =
            Limits { log_bytes: limits.log_bytes / shares, section_bytes: limits.section_bytes / shares, ..limits };
        let log = |dir: &Path, names: &[&str]| names.iter().find_map(|name| logs::text(dir, name, shared.log_bytes));

        let failed: Vec<&str> = trial.failed_checks().take(MOST_LINKED_CHECKS).collect();
        let grader_logs = folders.iter().filter_map(|(place, dir)| {
            let text = log(dir, &[GRADER_LOG, "verifier/test-stdout.txt"])?;
            Some(if place.is_empty() { text } else { format!("[The grader{place}]\n{text}") })
        });
        let grader_log = logs::mark(&grader_logs.collect::<Vec<_>>().join("\n\n"), &failed);
        let other_logs = folders.iter().flat_map(|(place, dir)| {
            OTHER_LOGS.iter().filter_map(move |(name, files)| Some((format!("{name}{place}"), log(dir, files)?)))
        });
        let changes = folders.iter().filter(|_| trial.origin != Origin::Harbor);
        let checks = checks(trial, &failed, &grader_log, &key);
        let about = [
            Some(&trial.task),
            trial.version.as_ref(),
            Some(&trial.agent),
            trial.model.as_ref(),
            trial.condition.as_ref(),
        ];
        let about: Vec<&str> = about.into_iter().flatten().map(String::as_str).collect();
        let sightings = studied.iter().flat_map(|row| &row.behaviours);
        let at_step = |step: usize| Some(format!("#t{key}-s{step}"));
        Self {
            home,
            name: parts::clip(&trial.id, 200),
            about: about.join(" · "),
            dir: dir.display().to_string(),
            outcome: Label::outcome(trial),
            tiles: tiles(trial),
            notes: trial.notes.iter().chain(&trial.run_note).cloned().collect(),
            fault: fault(trial),
            behaviours: sightings.map(|it| Label::new(&it.behaviour, "chip", at_step(it.steps[0]))).collect(),
            checks_cap: capped(checks.len(), trial.checks.len(), "checks, the failed ones first"),
            checks,
            conversation: conversation(dir, studied, limits),
            steps: trial.steps.iter().map(step_row).collect(),
            changes: changes.filter_map(|(place, dir)| Some((place.clone(), Changes::read(dir, shared)?))).collect(),
            grader_log,
            other_logs: other_logs.collect(),
            neighbours: [None, None],
            key,
        }
    }
}

fn step_row(step: &StepSummary) -> [String; 5] {
    let outcome = match (step.passed, step.outcome) {
        (Some(true), _) => "passed",
        (Some(false), _) => "failed",
        (None, Some(OutcomeKind::Graded)) => "graded",
        (None, Some(OutcomeKind::Errored)) => "errored",
        (None, Some(OutcomeKind::Cancelled)) => "cancelled",
        (None, None) => "did not run",
    };
    [
        parts::clip(&step.name, 200),
        outcome.into(),
        score(step.score),
        if step.seconds > 0.0 { duration(step.seconds) } else { String::new() },
        step.usage.as_ref().and_then(|usage| usage.cost_usd).map(dollars).unwrap_or_default(),
    ]
}

fn conversation(dir: &Path, studied: Option<&PlaybookRow>, limits: Limits) -> Option<Conversation> {
    match Transcript::of_trial(dir) {
        Ok(transcript) => Some(Conversation::new(&transcript?, studied, limits)),
        Err(error) => Some(Conversation { notes: vec![error.to_string()], ..Conversation::default() }),
    }
}

fn checks(trial: &Trial, failed: &[&str], log: &[Stretch], key: &str) -> Vec<Check> {
    let failures = failed.iter().enumerate().map(|(at, name)| {
        let in_log = log.iter().any(|stretch| stretch.checks.contains(&at));
        let value = trial.checks[*name];
        let text = if value == 0.0 { (*name).into() } else { format!("{name} ({})", score(Some(value))) };
        let label = Label::new(&text, "check no", in_log.then(|| format!("#t{key}-c{at}")));
        Check { label, anchor: (!in_log).then_some(at) }
    });
    let passes = trial.checks.iter().filter(|(name, value)| trial.is_full_marks(name, **value));
    let passes = passes.map(|(name, _)| Check { label: Label::new(name, "check yes", None), anchor: None });
    failures.chain(passes).take(MOST_LINKED_CHECKS).collect()
}

fn fault(trial: &Trial) -> Option<Fault> {
    let Outcome::Errored { kind, message } = &trial.outcome else { return None };
    let abridged = |text: &String| parts::abridge(text, 4000);
    let log = trial.fault.as_ref().and_then(|fault| fault.log.as_ref()).map(abridged);
    let hint = trial.fault.as_ref().and_then(|fault| fault.hint.as_ref()).map(abridged);
    let message = [abridged(message), log.unwrap_or_default()].join("\n\n").trim().into();
    Some(Fault { kind: kind.to_string(), message, hint })
}

#[expect(clippy::cast_precision_loss, reason = "counts of tokens are shown rounded")]
fn tiles(trial: &Trial) -> Vec<Tile> {
    let usage = &trial.usage;
    let all = [
        ("Score", trial.score().map(|value| score(Some(value)))),
        ("Cause", trial.cause.map(|cause| cause.to_string())),
        ("Attempts replaced", (!trial.replaced.is_empty()).then(|| trial.replaced.len().to_string())),
        ("Time", trial.seconds.map(duration)),
        ("Tool calls", usage.tool_calls.map(|calls| calls.to_string())),
        ("Tokens in", usage.input_tokens.map(|count| tokens(count as f64))),
        ("Tokens out", usage.output_tokens.map(|count| tokens(count as f64))),
        ("Cost", usage.cost_usd.map(dollars)),
    ];
    all.into_iter().filter_map(|(name, value)| Some(Tile::new(name, value?, ""))).collect()
}
