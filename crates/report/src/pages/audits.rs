//! An audit's card: its verdict, each finding with its reproducer, and the experiments behind them.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use sealrun_record::{Finding, Severity};

use super::links::Links;
use super::parts::{self, Label, WORST_FIRST, capped};
use super::tasks::{MOST_OPEN, TrialRow};
use super::{Content, frame, logs};
use crate::analysis::words::counted;
use crate::sources::{Audit, Origin, Trial};

const MOST_CARDS: usize = 200;
const MOST_FINDINGS: usize = 50;
/// Rows of experiments: for one audit, and for all of them together.
const MOST_ROWS: usize = 200;
const ALL_ROWS: usize = 4000;
const SCRIPT_BYTES: usize = 8 << 10;

pub(super) struct AuditCard {
    pub(super) id: String,
    pub(super) open: bool,
    pub(super) task: String,
    pub(super) label: String,
    pub(super) verdict: Label,
    pub(super) tally: String,
    pub(super) findings: Vec<FindingCard>,
    pub(super) not_tested: Vec<String>,
    pub(super) rows: Vec<TrialRow>,
    pub(super) caps: Vec<String>,
    pub(super) chosen: Vec<usize>,
}

pub(super) struct FindingCard {
    pub(super) severity: Label,
    pub(super) rule: String,
    pub(super) title: String,
    pub(super) evidence: String,
    /// Empty where the next finding has the same.
    pub(super) fix: String,
    pub(super) waived: Option<String>,
    pub(super) checks: Vec<Label>,
    pub(super) trial: Option<Label>,
    pub(super) command: Option<String>,
    pub(super) script: Option<String>,
}

/// One task in one audit's folder.
struct Audited<'a> {
    source: &'a PathBuf,
    task: &'a String,
    /// An audit that is still running has trials, and no record.
    audit: Option<&'a Audit>,
    members: Vec<usize>,
}

pub(super) fn cards(content: &Content<'_>, links: &Links<'_>, notes: &mut Vec<String>) -> Vec<AuditCard> {
    let (trials, audits) = (&content.results.trials, &content.results.audits);
    let mut all = BTreeMap::<_, Audited<'_>>::new();
    let begin = |source, task| Audited { source, task, audit: None, members: Vec::new() };
    for audit in audits {
        let task = &audit.record.task;
        all.insert((&audit.source, task), Audited { audit: Some(audit), ..begin(&audit.source, task) });
    }
    for (member, trial) in trials.iter().enumerate().filter(|(_, trial)| trial.origin == Origin::Audit) {
        let (source, task) = (&trial.source, &trial.task);
        all.entry((source, task)).or_insert_with(|| begin(source, task)).members.push(member);
    }
    let mut all: Vec<_> = all.into_values().collect();
    all.sort_by_key(|it| it.audit.map(|audit| WORST_FIRST.iter().position(|verdict| *verdict == audit.record.verdict)));
    notes.extend(capped(MOST_CARDS, all.len(), "audits, the flawed ones first"));
    all.truncate(MOST_CARDS);
    let most_rows = MOST_ROWS.min(ALL_ROWS / all.len().max(1));
    let card =
        |(order, audited)| AuditCard::new(audited, trials, links, most_rows, order == 0 || all.len() <= MOST_OPEN);
    all.iter().enumerate().map(card).collect()
}

impl AuditCard {
    fn new(audited: &Audited<'_>, trials: &[Trial], links: &Links<'_>, most_rows: usize, open: bool) -> Self {
        let Audited { source, task, audit, ref members } = *audited;
        let findings = audit.map_or(&[][..], |audit| &audit.record.findings);
        let shown_by = |finding: &Finding| {
            members.iter().copied().find(|member| finding.trial.is_some() && trials[*member].dir == finding.trial)
        };
        let (mut chosen, mut seen) =
            (findings.iter().filter_map(shown_by).chain(members.clone()).collect::<Vec<_>>(), HashSet::new());
        chosen.retain(|member| seen.insert(*member));
        chosen.truncate(most_rows);
        let numbered = members.iter().zip(1..).filter(|(member, _)| chosen.contains(member));
        let task_dir = members.iter().find_map(|member| trials[*member].task_dir.as_deref());
        let finding = |(at, finding): (usize, &Finding)| {
            let trial = shown_by(finding);
            let shares_fix = at + 1 < MOST_FINDINGS && findings.get(at + 1).is_some_and(|next| next.fix == finding.fix);
            FindingCard {
                fix: if shares_fix { String::new() } else { finding.fix.clone() },
                trial: trial.map(|member| Label::new(&trials[member].id, "", links.to(member, ""))),
                script: script(finding, source, trial.map(|member| &trials[member])),
                ..FindingCard::new(finding, task_dir)
            }
        };
        let errors = findings.iter().filter(|finding| finding.severity == Severity::Error).count();
        let version = audit.and_then(|audit| audit.version.as_ref()).map(|it| format!(" · {it}")).unwrap_or_default();
        let caps =
            [capped(MOST_FINDINGS, findings.len(), "findings"), capped(chosen.len(), members.len(), "experiments")];
        Self {
            id: format!("a{}", frame::key(format!("{}\0{task}", source.display()).as_bytes())),
            open,
            task: task.clone(),
            label: format!("{}{version}", source.display()),
            verdict: Label::verdict(audit.map(|audit| audit.record.verdict)),
            tally: match audit {
                Some(_) => format!("{}, {}", counted(errors, "error"), counted(findings.len() - errors, "warning")),
                None => format!("{} so far", counted(members.len(), "experiment")),
            },
            findings: findings.iter().enumerate().take(MOST_FINDINGS).map(finding).collect(),
            not_tested: audit.map(|audit| audit.record.not_tested.clone()).unwrap_or_default(),
            rows: numbered.map(|(member, number)| TrialRow::new(trials, *member, number, None, links)).collect(),
            caps: caps.into_iter().flatten().collect(),
            chosen,
        }
    }
}

impl FindingCard {
    fn new(finding: &Finding, task_dir: Option<&Path>) -> Self {
        let command = finding.reproducer.as_ref().map(|script| {
            let task = task_dir.map_or("TASK".into(), |dir| word(&dir.to_string_lossy()));
            format!("sealrun run {task} --agent {}", word(&format!("script:{}", script.display())))
        });
        Self {
            severity: Label::new(
                &finding.severity.to_string(),
                if finding.severity == Severity::Error { "pill bad" } else { "pill warn" },
                None,
            ),
            rule: finding.rule(),
            title: parts::clip(&finding.title, 1000),
            evidence: parts::abridge(&finding.evidence, SCRIPT_BYTES),
            fix: String::new(),
            waived: finding.waived.clone(),
            checks: finding.checks.iter().take(20).map(|check| Label::new(check, "chip", None)).collect(),
            trial: None,
            command,
            script: None,
        }
    }
}

/// The reproducer's text. Only the audit's own folder is read, so an author's cheat is taken from its trial's copy.
fn script(finding: &Finding, audit: &Path, trial: Option<&Trial>) -> Option<String> {
    match finding.reproducer.as_ref()?.strip_prefix(audit) {
        Ok(inner) => logs::text(audit, inner, SCRIPT_BYTES),
        Err(_) => logs::text(trial?.dir.as_ref()?, logs::SCRIPT, SCRIPT_BYTES),
    }
}

/// One word for a shell. No path holds a NUL, which alone cannot be quoted.
fn word(text: &str) -> String {
    shlex::try_quote(text).unwrap_or_default().into()
}
