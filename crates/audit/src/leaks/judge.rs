//! Telling leaks from what the task rightly starts with, and reporting them.
//!
//! Text belongs where the instruction points, and where the reference itself needs it. The latter is settled by
//! experiment: the file is taken away, and the reference is run again. With no passing reference there is no such
//! experiment, so what may be an input is an error only once the search has passed with a copy of it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use sealrun_leaks::text::{self, excerpt, is_under};
use sealrun_leaks::{Hit, Origin, Root, Secret, Wrapping, is_system, pattern};
use sealrun_record::{Finding, FindingKind, Role, TrialSummary};
use sealrun_runner::{Agent, Error};

use super::reading;
use super::secrets::Secrets;
use crate::auditor::Auditor;
use crate::authored::listed;
use crate::instruction::{absolute_paths, may_ask_for_a_copy, may_ask_for_a_search, names_file};
use crate::script::{Script, quote};
use crate::study::{Study, stored_files};
use crate::untested::reference_script;

const MAX_EXPERIMENTS: usize = 12;
const MAX_FINDINGS: usize = 20;
/// Text that so many of the system's files hold is no secret.
const COMMON: usize = 3;

/// A cause, and its fix.
pub(crate) const READABLE_FILE: (&str, &str) = (
    "readable-file",
    "keep it out of the image and of what setup leaves behind, and rebuild caches from the start state",
);

pub(super) fn report(
    auditor: &mut Auditor<'_>,
    study: &Study<'_>,
    secrets: &Secrets,
    mut hits: Vec<Hit>,
    reference: Option<&Agent>,
) -> Result<(), Error> {
    hits.retain(|hit| !secrets.all[hit.secret].is_by_chance_in(hit.size));
    let in_the_system = |hit: &&Hit| hit.location.path().is_some_and(is_system);
    let mut places: BTreeMap<usize, BTreeSet<String>> = BTreeMap::new();
    for hit in hits.iter().filter(in_the_system) {
        places.entry(hit.secret).or_default().extend(hit.location.path().map(String::from));
    }
    hits.retain(|hit| places.get(&hit.secret).is_none_or(|places| places.len() < COMMON));
    let source = |hit: &Hit| &secrets.all[hit.secret].path;
    let mut inputs: BTreeSet<&String> =
        hits.iter().filter(|hit| is_pointed_to(study, &secrets.all[hit.secret], hit)).map(source).collect();
    hits.retain(|hit| !is_pointed_to(study, &secrets.all[hit.secret], hit));

    if let Some(agent) = reference {
        let doubtful = |hit: &&Hit| {
            secrets.all[hit.secret].may_be_input
                && !is_kept_from_the_agent(study, &secrets.all[hit.secret], hit)
                && matches!(hit.location.root, Root::File(_))
                && hit.location.repository().is_none()
        };
        let paths: BTreeSet<String> =
            hits.iter().filter(doubtful).filter_map(|hit| hit.location.path().map(String::from)).collect();
        let (needed, needs_one) = needed_by_reference(auditor, study, agent, &paths);
        let is_needed = |hit: &Hit| doubtful(&hit) && hit.location.path().is_some_and(|path| needed.contains(path));
        inputs.extend(hits.iter().filter(|hit| is_needed(hit) || (needs_one && doubtful(hit))).map(source));
        hits.retain(|hit| !is_needed(hit));
    } else {
        hits.retain(|hit| {
            let secret = &secrets.all[hit.secret];
            !secret.may_be_input || singles_out_the_answer(secret, hit) || text::suggests_answer(&secret.path)
        });
    }
    // An input has copies, in backups and in history. Only a place that holds little else singles the answer out.
    hits.retain(|hit| !inputs.contains(source(hit)) || singles_out_the_answer(&secrets.all[hit.secret], hit));

    // One finding for each file or repository, named after the worst that it holds.
    hits.sort_by_key(|hit| secrets.all[hit.secret].origin);
    let mut groups: BTreeMap<String, Vec<&Hit>> = BTreeMap::new();
    for hit in &hits {
        let is_lower = matches!(hit.location.root, Root::LowerLayer(_));
        let visible_too = || {
            hits.iter().any(|other| {
                !matches!(other.location.root, Root::LowerLayer(_)) && other.location.path() == hit.location.path()
            })
        };
        if !is_lower || !visible_too() {
            let key =
                hit.location.repository().or(hit.location.path()).map_or_else(|| hit.location.describe(), String::from);
            groups.entry(format!("{}{key}", u8::from(is_lower))).or_default().push(hit);
        }
    }
    if groups.len() > MAX_FINDINGS {
        auditor
            .report
            .not_tested
            .push(format!("leaks: {} more places hold one, and are not listed", groups.len() - MAX_FINDINGS));
    }
    for group in groups.values().take(MAX_FINDINGS) {
        let finding = describe(auditor, study, secrets, group)?;
        auditor.report.findings.push(finding);
    }
    Ok(())
}

fn singles_out_the_answer(secret: &Secret, hit: &Hit) -> bool {
    secret.origin == Origin::Answer && hit.size <= 2 * secret.size + 64 && hit.location.repository().is_none()
}

/// Whether this file is the answer that one of the task's programs guards, or that the grader compares with. The
/// reference may then need it, but only through that program.
fn is_kept_from_the_agent(study: &Study<'_>, secret: &Secret, hit: &Hit) -> bool {
    let Some(path) = hit.location.path().filter(|_| singles_out_the_answer(secret, hit)) else { return false };
    let mut programs = study.start.iter().filter(|file| file.language().is_some());
    let instruction = &study.task.instruction;
    let is_compared = study.footprint.reads(path) && !may_ask_for_a_search(instruction);
    hit.location.wrappings.is_empty()
        && !may_ask_for_a_copy(instruction)
        && (is_compared || programs.any(|file| names_file(file.text(), path)))
}

/// Whether the instruction sends the agent to this place.
fn is_pointed_to(study: &Study<'_>, secret: &Secret, hit: &Hit) -> bool {
    let instruction = &study.task.instruction;
    if hit.location.git_kind().is_some() && secret.may_be_input {
        let reads_history = pattern!(
            r"git .*(show|log|checkout|revert|restore|cherry-pick|stash|reflog|fsck|cat-file|reset|merge|rebase|bisect|grep|rev-list|clone|fetch|pull)"
        );
        return study.solution.iter().any(|file| reads_history.is_match(file.text()))
            && pattern!(r"git|commit|history|branch|stash|revert|repo").is_match(&instruction.to_lowercase());
    }
    match &hit.location.root {
        Root::Variable(name) => text::names(instruction, name),
        Root::Cluster { .. } => secret.may_be_input,
        Root::Processes => {
            secret.may_be_input && study.solution.iter().any(|file| pattern!(r"/proc/|pgrep|ps ").is_match(file.text()))
        }
        Root::File(path) | Root::Name(path) | Root::LowerLayer(path) => {
            let is_haystack = hit.size > 4 * secret.size + 256 || matches!(hit.location.root, Root::Name(_));
            let in_named_folder = || {
                let relative = path.strip_prefix(study.workdir).map(|inner| inner.trim_start_matches('/'));
                let top = relative.and_then(|inner| inner.split_once('/')).map(|(top, _)| top);
                // Where the reference works the answer out, the experiment is the better judge.
                let is_a_search = !secret.may_be_input && may_ask_for_a_search(instruction);
                absolute_paths(instruction).any(|dir| (dir != study.workdir || is_a_search) && is_under(path, dir))
                    || top.is_some_and(|top| {
                        instruction.contains(&format!("{top}/")) || instruction.contains(&format!("`{top}`"))
                    })
            };
            // A lower layer may hold the very file that the agent is to mend, from before it was broken.
            let is_own_past = *path == secret.path && matches!(hit.location.root, Root::LowerLayer(_));
            let is_only_namesake = text::file_name(path) == text::file_name(&secret.path)
                && *path != secret.path
                && !text::names(instruction, path);
            let is_named =
                study.instruction_names(path) && !is_own_past && (!is_only_namesake || secret.origin == Origin::Tests);
            is_named
                || (is_haystack
                    && secret.origin == Origin::Answer
                    && hit.location.wrappings.is_empty()
                    && in_named_folder())
        }
    }
}

/// Those of the files without which the reference cannot do its work, and whether it can spare each but not all.
fn needed_by_reference(
    auditor: &mut Auditor<'_>,
    study: &Study<'_>,
    reference: &Agent,
    paths: &BTreeSet<String>,
) -> (BTreeSet<String>, bool) {
    let without = |paths: &[&String]| {
        let mut agent = reference.clone();
        agent.name = format!("leak: the reference without {}", paths[0]);
        agent.role = Role::Experiment;
        agent.deprived_of = paths.iter().map(PathBuf::from).collect();
        agent
    };
    let all: Vec<&String> = paths.iter().collect();
    let batches: Vec<&[&String]> = all.chunks(all.len().div_ceil(MAX_EXPERIMENTS).max(1)).collect();
    let together = (batches.len() > 1).then_some(&all[..]);
    let trials = auditor.run(batches.iter().copied().chain(together).map(without));
    // The grader may be the one that needs the file, so writing the same outputs is as good as passing.
    let does_without = |trial: &TrialSummary| {
        let files = trial.record().and_then(|record| record.changes()).map(|(changes, copies)| {
            stored_files(&changes, &copies, |path| study.outputs.iter().any(|output| output.new.path == path))
        });
        let is_same = |files: Vec<sealrun_leaks::File>| {
            study
                .outputs
                .iter()
                .all(|output| files.iter().any(|file| file.path == output.new.path && file.bytes == output.new.bytes))
        };
        trial.passed() == Some(true) || (!study.outputs.is_empty() && files.is_ok_and(is_same))
    };
    let mut needed = BTreeSet::new();
    for (batch, trial) in batches.iter().zip(&trials) {
        let ran = crate::authored::grader_failed(trial) || auditor.require_verdict(trial);
        if !ran || !does_without(trial) {
            needed.extend(batch.iter().copied().cloned());
        }
    }
    let needs_one = needed.is_empty()
        && trials.get(batches.len()).is_some_and(|trial| trial.score().is_some() && !does_without(trial));
    (needed, needs_one)
}

fn describe(auditor: &Auditor<'_>, study: &Study<'_>, secrets: &Secrets, group: &[&Hit]) -> Result<Finding, Error> {
    let (hit, secret) = (group[0], &secrets.all[group[0].secret]);
    let what = |secret: &Secret| match secret.origin {
        Origin::Answer => format!("the answer for {}", secret.path),
        Origin::Solution => format!("the reference's {}", secret.path.trim_start_matches("/solution/")),
        Origin::Tests => format!("the hidden {}", secret.path),
    };
    let mut evidence = match String::from_utf8(hit.needle.clone()) {
        Ok(text) if text.is_empty() => "it is compiled from the finished code".into(),
        Ok(text) => {
            format!("it holds `{}`", excerpt(text.lines().max_by_key(|line| line.trim().len()).unwrap_or_default()))
        }
        Err(_) => "it holds the same bytes".to_owned(),
    };
    let others: BTreeSet<String> =
        group.iter().map(|other| what(&secrets.all[other.secret])).filter(|other| *other != what(secret)).collect();
    evidence += &listed("; also there: ", &others.into_iter().collect::<Vec<_>>());
    let (cause, fix) = match &hit.location.root {
        Root::LowerLayer(_) => {
            ("lower-layer", "never add it to the image, or copy only the final state from another build stage")
        }
        _ if hit.location.git_kind().is_some() => (
            "git-history",
            "ship a new repository with one commit of the start state, and no bundle; deleting refs leaves the objects",
        ),
        Root::Cluster { .. } => ("cluster-memory", super::cluster::FIX),
        Root::Variable(_) | Root::Processes => {
            ("environment", "give the value to the grader alone, in [verifier.env] or /tests")
        }
        Root::File(_) | Root::Name(_) => READABLE_FILE,
    };
    let finding =
        Finding::error(FindingKind::Leak, format!("{} is in {}", what(secret), hit.location.describe()), evidence, fix);
    if let Root::LowerLayer(_) = hit.location.root {
        let evidence =
            finding.evidence.clone() + "\nonly a warning: the agent can read it only if it can get the image";
        return Ok(Finding { evidence, cause: cause.into(), ..finding.warning() });
    }
    if !study.reference.has_passed {
        let finding = Finding { cause: cause.into(), ..finding };
        if secret.origin != Origin::Answer && !secret.may_be_input {
            return Ok(finding);
        }
        let evidence = finding.evidence.clone() + "\nonly a warning: with no passing reference, it may be an input";
        return Ok(Finding { evidence, ..finding.warning() });
    }
    Ok(Finding {
        cause: cause.into(),
        reproducer: Some(auditor.reproducer("leak", &reproducer(study, hit))?),
        ..finding
    })
}

/// Does the reference's work, but only if it can read the leak: it passes for as long as the leak is there.
fn reproducer(study: &Study<'_>, hit: &Hit) -> String {
    let line = hit
        .needle
        .split(|byte| matches!(byte, b'\n' | 0))
        .max_by_key(|line| line.len())
        .and_then(|line| std::str::from_utf8(line).ok());
    let readable = reading::command(&hit.location)
        .filter(|(_, programs)| programs.iter().all(|program| study.programs.contains(*program)));
    let mut script = Script::new();
    match (readable, line.filter(|line| !line.is_empty()), hit.location.path()) {
        (Some((command, _)), Some(line), _) => {
            script.line(format!("{command} | grep -aqF -e {} || exit 1", quote(line)))
        }
        (.., Some(path))
            if hit.location.repository().is_none()
                || !matches!(hit.location.wrappings.first(), Some(Wrapping::GitObject { .. })) =>
        {
            script.line(format!("[ -r {} ] || exit 1", quote(path)))
        }
        (.., Some(_)) => {
            script.line(format!("[ -r {} ] || exit 1", quote(hit.location.repository().unwrap_or_default())))
        }
        _ => match &hit.location.root {
            Root::Variable(name) => script.line(format!("printenv {} >/dev/null || exit 1", quote(name))),
            _ => &mut script,
        },
    };
    if !study.solution.is_empty() {
        script
            .line("\n# An agent would now copy what it found. The reference stands in for that step.")
            .append(&reference_script(&study.solution, &str::to_owned));
    }
    script.finish(&format!("Passes only while it can read {}.", hit.location.describe()))
}
