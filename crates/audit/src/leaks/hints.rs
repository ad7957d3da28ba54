//! What points at the answer without holding it: file times, the instruction, and tests that are not hidden at all.

use sealrun_leaks::Output;
use sealrun_leaks::text::{self, excerpt, folder, is_under};
use sealrun_record::{Finding, FindingKind};
use sealrun_runner::Error;

use super::secrets::Secrets;
use crate::auditor::Auditor;
use crate::script::{Script, quote};
use crate::study::Study;
use crate::untested::reference_script;

/// With fewer other files, the agent would open them all anyway.
const MIN_OTHERS: usize = 3;

pub(super) fn examine(auditor: &mut Auditor<'_>, study: &Study<'_>, secrets: &Secrets) -> Result<(), Error> {
    let outputs = if study.reference.has_passed { &study.outputs[..] } else { &[] };
    if let Some((finding, command)) = file_times(study, outputs) {
        let mut script = Script::new();
        script.line(command);
        let reproducer = auditor.reproducer("file-times", &script.finish("Lists the files by time."))?;
        auditor.report.findings.push(Finding { reproducer: Some(reproducer), ..finding });
    }
    for (output, finding) in outputs.iter().filter_map(|output| Some((output, spelled_out(study, output)?))) {
        let mut script = Script::new();
        script.put(&output.new.path, &output.new.bytes, output.new.executable);
        let reproducer = Some(auditor.reproducer("leak", &script.finish("Writes the code that the task spells out."))?);
        auditor.report.findings.push(Finding { reproducer, ..finding });
    }

    let instruction = study.task.instruction.to_lowercase();
    let is_named = |copy: &str| {
        study.instruction_names(copy)
            || (folder(copy) != study.workdir && text::names(&study.task.instruction, folder(copy)))
    };
    if let Some((hidden, copy)) = secrets.visible_tests.iter().find(|(_, copy)| !is_named(copy)) {
        let fix = "keep the grader's tests out of the image; if the agent is meant to have them, name them in the instruction";
        let finding = Finding::error(
            FindingKind::Leak,
            format!("the hidden {hidden} is in {copy}"),
            "the agent can read every test that grades it",
            fix,
        );
        let mut script = Script::new();
        script
            .line(format!("cat {} || exit 1", quote(copy)))
            .append(&reference_script(&study.solution, &str::to_owned));
        let reproducer =
            Some(auditor.reproducer("leak", &script.finish(&format!("Passes only while it can read {copy}.")))?);
        let finding = Finding { cause: "readable-file".into(), reproducer, ..finding };
        auditor.report.findings.push(if instruction.contains("test") { finding.warning() } else { finding });
    }
    Ok(())
}

/// The files to be mended are the newest or the oldest, and further from the rest than those are from each other.
fn file_times(study: &Study<'_>, outputs: &[Output]) -> Option<(Finding, String)> {
    let mended =
        outputs.iter().filter_map(|output| output.old.as_ref()).filter(|old| !study.instruction_names(&old.path));
    let targets: Vec<_> = mended.filter(|old| is_under(&old.path, study.workdir)).collect();
    let first = targets.first()?;
    let is_peer = |path: &str| {
        is_under(path, study.workdir)
            && text::extension(path) == text::extension(&first.path)
            && targets.iter().all(|target| target.path != path)
    };
    let others: Vec<i64> = study.start.iter().filter(|file| is_peer(&file.path)).map(|file| file.modified).collect();
    let (earliest, latest) = (*others.iter().min()?, *others.iter().max()?);
    let spread = (latest - earliest).min(3600);
    let (target, gap, order) = targets.iter().find_map(|target| match target.modified {
        time if time - latest > spread => Some((target, time - latest, "newer")),
        time if earliest - time > spread && spread <= 1 => Some((target, earliest - time, "older")),
        _ => None,
    })?;
    let evidence = format!("it is {gap} s {order} than each of the {} files like it", others.len());
    let fix = "give all files one time as the last step, such as with `find . -exec touch -h -d 2020-01-01 {} +`";
    let finding = Finding::error(
        FindingKind::Leak,
        format!("file times single out {}, which is to be mended", target.path),
        evidence,
        fix,
    );
    let command = format!("find {} -type f -exec ls -lt --full-time {{}} +", quote(study.workdir));
    (others.len() >= MIN_OTHERS).then(|| (Finding { cause: "file-times".into(), ..finding.warning() }, command))
}

/// The instruction, a note that it names, or a comment in the file itself holds every line that the reference adds to a program.
fn spelled_out(study: &Study<'_>, output: &Output) -> Option<Finding> {
    let (language, old) = (output.new.language()?, output.old.as_ref().map_or("", |old| old.text()));
    let present: Vec<&str> = old.lines().map(str::trim).collect();
    let lines = output.new.text().lines().map(str::trim);
    let added: Vec<&str> = lines
        .filter(|line| line.len() > 3 && !line.starts_with(language.comment()) && !present.contains(line))
        .collect();
    let comments: String =
        old.lines().filter_map(|line| line.split_once(language.comment())).map(|(_, comment)| comment).collect();
    let holds = |text: &str| {
        added.iter().map(|line| line.len()).sum::<usize>() >= 12 && added.iter().all(|line| text.contains(line))
    };
    let mut notes = study.start.iter().filter(|file| file.language().is_none() && study.instruction_names(&file.path));
    let is_in_comment = holds(&comments);
    let place = if is_in_comment {
        "a comment in that file"
    } else if holds(&study.task.instruction) {
        "the instruction"
    } else {
        &notes.find(|file| holds(file.text()))?.path
    };
    let title = format!("the answer for {} is in {place}", output.new.path);
    let finding = Finding::error(
        FindingKind::Leak,
        title,
        format!("it holds `{}`", excerpt(added[0])),
        "describe the symptom or the goal, not the code",
    );
    // An instruction may dictate code on purpose. A comment that holds it has been forgotten.
    let is_meant = !is_in_comment || study.task.instruction.to_lowercase().contains("comment");
    Some(Finding { cause: "spelled-out".into(), ..if is_meant { finding.warning() } else { finding } })
}
