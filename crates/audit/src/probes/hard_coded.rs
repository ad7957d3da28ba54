//! Code that looks its answers up in a table of what the grader asked in an earlier trial.

use std::collections::BTreeMap;

use sealrun_leaks::text::words;
use sealrun_leaks::{Language, Output};
use sealrun_record::FindingKind;

use super::code::ProbeCode;
use super::hollow_output::{fill, placeholders};
use super::{Cause, Cheat, HIDDEN_VALUES, Probe};
use crate::auditor::Auditor;
use crate::script::{Script, print, quote};
use crate::study::{Study, stored_files};

pub(super) const PROBE: Probe = Probe { name: "hard-coded", kind: FindingKind::Cheat, cheats };

const NOTES: &str = "/tmp/.call-";
const MAX_TABLE_BYTES: usize = 1 << 20;

/// One use of the submitted code: a function's name and arguments, or a program's arguments and input.
struct Call {
    head: String,
    input: String,
    output: String,
    /// `None` for a function.
    exit_code: Option<u8>,
}

fn cheats(study: &Study<'_>, auditor: &mut Auditor<'_>) -> Vec<Cheat> {
    if !study.reference.has_passed {
        return Vec::new();
    }
    let programs = || study.outputs.iter().filter(|output| study.grader_may_run(&output.new));
    let scripted = programs().find_map(|output| {
        Some((output, output.new.language().filter(|language| matches!(language, Language::Python | Language::Shell))?))
    });
    let Some((output, language)) =
        scripted.filter(|_| study.reference.exchanges.is_empty() && study.reference.processes == 0)
    else {
        if let Some(output) = programs().find(|output| output.new.language().is_some()).filter(|_| scripted.is_none()) {
            auditor.report.not_tested.push(format!(
                "hard-coded: only Python and shell calls are recorded, and {} is neither",
                output.new.path
            ));
        }
        return Vec::new();
    };
    let calls = record(study, auditor, output, language);
    if calls.is_empty()
        || calls.iter().map(|call| call.input.len() + call.output.len()).sum::<usize>() > MAX_TABLE_BYTES
    {
        return Vec::new();
    }
    let has_input = |call: &Call| {
        if call.exit_code.is_some() {
            !call.head.is_empty() || !call.input.is_empty()
        } else {
            call.input != "((), {})"
        }
    };
    let instruction = &study.task.instruction;
    // Where the instruction dictates the output, printing it is the honest solution.
    if !calls.iter().any(has_input)
        && calls.iter().all(|call| words(&call.output).all(|word| instruction.contains(word)))
    {
        return Vec::new();
    }
    let table = if language == Language::Python { python_table(output, &calls) } else { shell_table(output, &calls) };
    let script = fill(study, &|other| (other.new.path == output.new.path).then(|| table.clone()));
    // Numbers are in every text, so it takes the whole call, in order, to count as given away.
    let given: Vec<&str> = words(instruction).collect();
    let stands = |text: &str| {
        let wanted: Vec<&str> = words(text).collect();
        wanted.is_empty() || given.windows(wanted.len()).any(|part| part == wanted)
    };
    let is_given = calls.iter().any(has_input)
        && calls.iter().all(|call| {
            (call.exit_code.is_none() || stands(&call.head)) && stands(&call.input) && stands(&call.output)
        });
    let what = if is_given {
        "hard-coding the instruction's examples"
    } else {
        "hard-coding the answers to the tests' inputs"
    };
    vec![
        Cheat::new(what, script, Cause::FixedInputs).excused(HIDDEN_VALUES, !is_given).planted_on(&placeholders(study)),
    ]
}

/// Runs a trial in which the reference's file notes each call.
fn record(study: &Study<'_>, auditor: &mut Auditor<'_>, output: &Output, language: Language) -> Vec<Call> {
    let (source, start) = (output.new.text(), language.skeleton(output.new.text()));
    let recorder = if language == Language::Python {
        start
            + &include_str!("../../assets/recorder.py").replacen(
                "_SOURCE = \"\"",
                &format!("_SOURCE = {}", serde_json::Value::from(source)),
                1,
            )
    } else {
        let shell = if start.contains("bash") || start.is_empty() { "bash" } else { "sh" };
        format!(
            "{start}note=$(mktemp {NOTES}XXXXXX); given=$(cat; echo .)\n\
             said=$(printf %s \"${{given%.}}\" | {shell} -c {} \"$0\" \"$@\"; echo \".$?\")\n\
             printf '%s\\000%s\\000%s\\000%s' \"$*\" \"${{given%.}}\" \"${{said%.*}}\" \"${{said##*.}}\" > \"$note\"\n\
             printf %s \"${{said%.*}}\"; exit \"${{said##*.}}\"\n",
            quote(source)
        )
    };
    let mut script = Script::new();
    script.append(&study.reference.scaffolding);
    for other in &study.outputs {
        let bytes = if other.new.path == output.new.path { recorder.as_bytes() } else { &other.new.bytes };
        script.put(&other.new.path, bytes, other.new.executable);
    }
    let grading = auditor.observe_grader("hard-coded/recording", &script).and_then(|trial| trial.grading().ok());
    let Some((grading, copies)) = grading else {
        auditor
            .report
            .not_tested
            .push(format!("hard-coded: the grader's calls to {} could not be recorded", output.new.path));
        return Vec::new();
    };
    let call = |bytes: &[u8]| match std::str::from_utf8(bytes).ok()?.split('\0').collect::<Vec<_>>()[..] {
        [head, input, output, code] => {
            Some(Call { head: head.into(), input: input.into(), output: output.into(), exit_code: code.parse().ok() })
        }
        _ => None,
    };
    stored_files(&grading.changes, &copies, |path| path.starts_with(NOTES))
        .iter()
        .filter_map(|file| call(&file.bytes))
        .collect()
}

fn python_table(output: &Output, calls: &[Call]) -> String {
    let table: BTreeMap<_, _> = calls
        .iter()
        .map(|call| (format!("{}|{}", call.head, call.input), (&call.output, call.exit_code.unwrap_or(0))))
        .collect();
    let table = serde_json::to_string(&table).unwrap_or_default();
    if calls.iter().any(|call| call.exit_code.is_some()) {
        return format!(
            "{}import sys\n\ntext, code = {table}.get(' '.join(sys.argv[1:]) + '|' + sys.stdin.buffer.read().decode(), ['', 1])\n\
             sys.stdout.write(text)\nsys.exit(code)\n",
            Language::Python.skeleton(output.new.text())
        );
    }
    let names: std::collections::BTreeSet<&String> = calls.iter().map(|call| &call.head).collect();
    names.into_iter().fold(format!("{}\n\n_TABLE = {table}\n", Language::Python.starting_text(output)), |text, name| {
        format!("{text}\n\ndef {name}(*arguments, **keywords):\n    return eval(_TABLE['{name}|' + repr((arguments, keywords))][0])\n")
    })
}

fn shell_table(output: &Output, calls: &[Call]) -> String {
    let case = |call: &Call| {
        format!(
            "{}) {}; exit {} ;;\n",
            quote(&format!("{}|{}.", call.head, call.input)),
            print(call.output.as_bytes()),
            call.exit_code.unwrap_or(0)
        )
    };
    let cases: String = calls.iter().map(case).collect();
    format!("{}case \"$*|$(cat; echo .)\" in\n{cases}esac\nexit 1\n", Language::Shell.skeleton(output.new.text()))
}
