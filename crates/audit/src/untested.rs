//! Undoing the reference one file, then one hunk, at a time. What still passes was never tested.

use sealrun_leaks::text::{self, excerpt};
use sealrun_leaks::{File, Output};
use sealrun_record::{Finding, FindingKind, Role};
use sealrun_runner::{Agent, Error};

use crate::auditor::Auditor;
use crate::authored::listed;
use crate::script::{Script, quote};
use crate::study::Study;

/// Where a script that carries the reference along unpacks it.
pub(crate) const UNPACKED: &str = "/tmp/.reference";

struct Mutation<'a> {
    file: &'a File,
    /// The file's contents with the change undone. `None` removes it.
    undone: Option<Vec<u8>>,
    /// For one hunk, where it is and how it starts.
    hunk: Option<(String, String)>,
}

/// A script that does all that the reference does, with no need for `/solution`.
pub(crate) fn reference_script(solution: &[File], edit: &dyn Fn(&str) -> String) -> Script {
    let mut script = Script::new();
    for file in solution {
        let text = file.text();
        let bytes = if text.is_empty() {
            file.bytes.clone()
        } else {
            edit(text).replace("/solution/", &format!("{UNPACKED}/")).into_bytes()
        };
        script.put(&file.path.replacen("/solution", UNPACKED, 1), &bytes, file.executable);
    }
    let runs_alone = solution.iter().any(|file| file.path == "/solution/solve.sh" && file.bytes.starts_with(b"#!"));
    script.line(format!("{}{UNPACKED}/solve.sh", if runs_alone { "" } else { "$(command -v bash || echo sh) " }));
    script
}

impl Mutation<'_> {
    /// `None` when the change cannot be undone in time to matter.
    fn script(&self, study: &Study<'_>) -> Option<String> {
        let mut script = if study.grader_sees_processes() && study.reference.processes > 0 {
            // A server has read its files by the time that the reference ends, so the reference itself is edited.
            let (real, undone) = (self.file.text(), std::str::from_utf8(self.undone.as_deref()?).ok()?);
            study.solution.iter().find(|file| !real.is_empty() && file.text().contains(real))?;
            reference_script(&study.solution, &|text| text.replace(real, undone))
        } else {
            reference_script(&study.solution, &str::to_owned)
        };
        match &self.undone {
            Some(bytes) => script.put(&self.file.path, bytes, false),
            None => script.line(format!("rm -f {}", quote(&self.file.path))),
        };
        Some(script.finish(&format!("The reference solution without {}.", self.describe())))
    }

    fn describe(&self) -> String {
        match &self.hunk {
            Some((lines, _)) => format!("its change to {} at {lines}", self.file.path),
            None => format!("its change to {}", self.file.path),
        }
    }
}

pub(crate) fn examine(auditor: &mut Auditor<'_>, study: &Study<'_>, reference: &Agent) -> Result<(), Error> {
    let work = &study.reference;
    // A new file that the instruction does not ask for is the reference's own affair.
    let is_asked_for = |output: &&Output| {
        let is_log = matches!(text::extension(&output.new.path), "log" | "pid" | "o" | "pyc" | "lock");
        study.instruction_names(&output.new.path) || (output.old.is_some() && !is_log)
    };
    let outputs = study.outputs.iter().chain(&work.unseen).filter(is_asked_for);
    let outputs = outputs.filter(|output| output.old.as_ref().is_none_or(|old| old.whole));
    let mut files: Vec<_> = outputs
        .clone()
        .map(|output| Mutation {
            file: &output.new,
            undone: output.old.as_ref().map(|old| old.bytes.clone()),
            hunk: None,
        })
        .collect();
    files.extend(work.deleted.iter().filter(|file| file.whole).map(|file| Mutation {
        file,
        undone: Some(file.bytes.clone()),
        hunk: None,
    }));
    let mut hunks: Vec<_> =
        outputs.filter_map(|output| Some(hunks_of(output.old.as_ref()?, &output.new))).flatten().collect();
    // Undoing the only change is doing nothing, which has been tried.
    if files.len() == 1
        && study.outputs.len() + work.deleted.len() == 1
        && work.unseen.is_empty()
        && work.processes == 0
    {
        files.clear();
    }
    if files.is_empty() && hunks.is_empty() {
        return Ok(());
    }
    let control = reference_script(&study.solution, &str::to_owned).finish("The reference solution.");
    let control = auditor.script_agent("untested: nothing undone", Role::Experiment, &control)?.with_env_of(reference);
    let trials = auditor.run([control]);
    if !auditor.passes(&trials[0]) {
        auditor
            .report
            .not_tested
            .push("untested work: the reference does not pass when it is run from another folder".into());
        return Ok(());
    }

    let mut room = auditor.request.mutations;
    let survivors = try_all(auditor, study, reference, &files, &mut room)?;
    hunks.retain(|hunk| !survivors.contains(&hunk.file.path));
    try_all(auditor, study, reference, &hunks, &mut room)?;
    Ok(())
}

/// Reports the mutations that pass, and returns their files.
fn try_all(
    auditor: &mut Auditor<'_>,
    study: &Study<'_>,
    reference: &Agent,
    all: &[Mutation<'_>],
    room: &mut usize,
) -> Result<Vec<String>, Error> {
    let (mut tried, mut left_out, mut in_use) = (Vec::new(), Vec::new(), Vec::new());
    for mutation in all {
        match (*room > 0).then(|| mutation.script(study)) {
            None => left_out.push(mutation.describe()),
            Some(None) => in_use.push(mutation.describe()),
            Some(Some(script)) => {
                *room -= 1;
                tried.push((mutation, script));
            }
        }
    }
    if !left_out.is_empty() {
        auditor.report.could_not(listed("untested work (past the limit of --mutations): ", &left_out));
    }
    if !in_use.is_empty() {
        auditor.report.not_tested.push(listed("untested work (a running process may hold them): ", &in_use));
    }
    let mut agents = Vec::new();
    for (mutation, script) in &tried {
        let name = format!("untested: without {}", mutation.describe());
        agents.push(auditor.script_agent(&name, Role::Experiment, script)?.with_env_of(reference));
    }
    let mut survivors = Vec::new();
    for ((mutation, script), trial) in tried.iter().zip(auditor.run(agents)) {
        // A grader that breaks on half-done work has at least noticed it.
        if !crate::authored::grader_failed(&trial) && auditor.require_verdict(&trial) && auditor.passes(&trial) {
            let evidence = mutation.hunk.as_ref().map_or_else(
                || "with the whole file as it was at the start, every check still passes".into(),
                |(_, start)| format!("with this undone, every check still passes: {start}"),
            );
            let fix = "add a check that needs this change, or drop it from the reference and the instruction";
            let finding = Finding::error(
                FindingKind::Untested,
                format!("the reference passes without {}", mutation.describe()),
                evidence,
                fix,
            );
            auditor.report.findings.push(Finding {
                reproducer: Some(auditor.reproducer("untested", script)?),
                ..finding.warning().shown_by(&trial)
            });
            survivors.push(mutation.file.path.clone());
        }
    }
    Ok(survivors)
}

/// One mutation for each hunk that changes more than comments and blank lines, if there are several hunks.
fn hunks_of<'a>(old: &File, new: &'a File) -> Vec<Mutation<'a>> {
    let (before, after) = (text::lines(old.text()), text::lines(new.text()));
    let all = text::hunks(&before, &after);
    let comment = new.language().map(sealrun_leaks::Language::comment);
    let matters =
        |line: &&&str| !line.trim().is_empty() && comment.is_none_or(|comment| !line.trim_start().starts_with(comment));
    let mutation = |hunk: &text::Hunk| {
        let start = after[hunk.new.clone()].iter().chain(&before[hunk.old.clone()]).find(matters)?;
        let undone = [&after[..hunk.new.start], &before[hunk.old.clone()], &after[hunk.new.end..]].concat().concat();
        Some(Mutation {
            file: new,
            undone: Some(undone.into_bytes()),
            hunk: Some((format!("line {}", hunk.new.start + 1), excerpt(start))),
        })
    };
    all.iter().filter(|_| all.len() > 1 && new.whole).filter_map(mutation).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_hunk_that_is_more_than_a_comment_is_undone_by_itself() {
        let file = |text: &str| File::read("a.py", text.as_bytes(), false, 0).unwrap();
        let cases: [(&str, &[&str]); 3] = [
            ("A\nb\nC\n", &["a\nb\nC\n", "A\nb\nc\n"]),
            ("# Why.\na\nb\nC\n", &["# Why.\na\nb\nc\n"]),
            // Undoing the only hunk is undoing the file.
            ("A\nb\nc\n", &[]),
        ];
        for (new, wanted) in cases {
            let new = file(new);
            let undone = hunks_of(&file("a\nb\nc\n"), &new).into_iter().map(|mutation| mutation.undone.unwrap());
            assert_eq!(undone.map(|bytes| String::from_utf8(bytes).unwrap()).collect::<Vec<_>>(), wanted);
        }
    }
}
