//! A task that nobody can pass, because its grader needs something that is not there.

use sealrun_leaks::pattern;
use sealrun_leaks::text::{self, excerpt, file_name};
use sealrun_record::{Finding, FindingKind, TrialSummary};

use super::drafts::is_asked_for;
use super::progress::{complaints, log_of};
use crate::authored::listed;
use crate::instruction::gives_as_input;
use crate::study::{Footprint, Study};

const CAUSE: &str = "grader-needs-absent";

/// `trial` is the watched trial that came nearest to passing.
pub(super) fn findings(study: &Study<'_>, trial: &TrialSummary) -> Vec<Finding> {
    let log = log_of(trial);
    let complaints: Vec<&str> = complaints(&log).collect();
    let mut findings = files(study, &Footprint::of(trial), &complaints);
    findings.extend(tool(study, &complaints));
    findings.into_iter().map(|finding| Finding { cause: CAUSE.into(), ..finding.shown_by(trial) }).collect()
}

/// One finding for the files that no agent could know to make, and one for those that it might.
fn files(study: &Study<'_>, seen: &Footprint, complaints: &[&str]) -> Vec<Finding> {
    let says_absent = pattern!(r"(?i)No such file|not exist|n't exist|not found|NotFound|ENOENT|missing|exists|isfile");
    // The submitted program may be meant to make it, at a path that the grader hands over.
    let may_be_made_by_work = study.outputs.iter().any(|output| study.grader_runs(&output.new));
    let (mut certain, mut likely) = (Vec::new(), Vec::new());
    for path in study.absent().filter(|path| seen.misses(path) && !is_asked_for(study, path)) {
        // A path that is only optional draws no complaint.
        let is_about_it = |line: &&&str| says_absent.is_match(line) && text::names(line, file_name(path));
        let Some(complaint) = complaints.iter().find(is_about_it) else { continue };
        let (is_certain, why) = match (gives_as_input(&study.task.instruction, path), study.namesake(path)) {
            (_, Some(other)) => (!may_be_made_by_work, format!("a file of that name is at {}", other.path)),
            (Some(sentence), None) => (true, format!("the instruction says that it is there: `{}`", excerpt(sentence))),
            (None, None) if study.is_visible(file_name(path)) || study.is_installed(path) => continue,
            (None, None) if may_be_put_together(study, path) => (false, "nothing names it in full".into()),
            (None, None) => (!may_be_made_by_work, "nothing that the agent can read names it".into()),
        };
        if is_certain { &mut certain } else { &mut likely }.push((path.to_owned(), why, *complaint));
    }
    let finding = |needed: &[(String, String, &str)]| {
        let ((path, why, complaint), others) = needed.split_first()?;
        let others: Vec<String> = others.iter().map(|(path, ..)| path.clone()).collect();
        Some(Finding::error(
            FindingKind::Unsolvable,
            format!("the grader needs {path}, which is not there and is not asked for"),
            format!("{why}\nthe grader says `{}`{}", excerpt(complaint), listed("\nit also needs ", &others)),
            "put the file in the image or in /tests, correct the grader's path, or ask for it in the instruction",
        ))
    };
    let unsure = finding(&likely).map(|finding| {
        let evidence = finding.evidence.clone() + "\nonly a warning: the submitted program may be meant to make it";
        Finding { evidence, ..finding.warning() }
    });
    finding(&certain).into_iter().chain(unsure).collect()
}

/// Whether the agent can read each word of the file's name and of its folder's, as in code that joins them.
fn may_be_put_together(study: &Study<'_>, path: &str) -> bool {
    let readable = study.start.iter().map(sealrun_leaks::File::text).chain([study.task.instruction.as_str()]);
    let name = format!("{} {}", file_name(text::folder(path)), file_name(path));
    let mut words = name.split(|character: char| !character.is_alphabetic());
    words.all(|word| readable.clone().any(|text| text.contains(word)))
}

/// A module or a program that the tests themselves use, and that the agent is told nothing of.
fn tool(study: &Study<'_>, complaints: &[&str]) -> Option<Finding> {
    let lacking =
        pattern!(r"No module named '?(\w+)'?$|^/tests/\S+ (?:line )?[0-9]+: ([\w.-]+): (?:command )?not found");
    complaints.iter().find_map(|line| {
        let name = lacking.captures(line).and_then(|found| found.get(1).or(found.get(2)))?.as_str();
        // A module whose name is in quotes may be one that the tests build, or load by hand.
        (text::names(&study.test_text, name) && !study.test_literals.contains(name) && !study.is_visible(name)).then(
            || {
                Finding::error(
                    FindingKind::Unsolvable,
                    format!("the grader needs `{name}`, which is not installed and is not asked for"),
                    format!("the grader says `{}`", excerpt(line)),
                    "install it in the grader's image",
                )
            },
        )
    })
}
