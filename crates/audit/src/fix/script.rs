//! Edits to `tests/test.sh`.

use sealrun_leaks::text::{extension, file_name, folder};
use sealrun_leaks::{Language, pattern};
use sealrun_task::shell::{self, Piece};

use super::FileEdit;
use crate::SEALED_PYTEST;
use crate::script::quote;
use crate::study::Study;

const SCRIPT: &str = "tests/test.sh";
const HELPER: &str = "tests/sealed_pytest.py";
/// The helper must stop its tests in time to write their verdict.
const SHARE_OF_TIME: f64 = 0.9;

/// Starts the script with a failing verdict, which any later one replaces.
pub(super) fn verdict_first(study: &Study<'_>) -> Option<FileEdit> {
    FileEdit::changing(&study.task.dir, SCRIPT, |text| with_verdict_first(text, study.task.scoring.range.0.max(0.0)))
}

fn with_verdict_first(script: &str, lowest: f64) -> Option<String> {
    let is_shell = !script.starts_with("#!") || Language::of("", script.as_bytes()) == Some(Language::Shell);
    let heading = pattern!(r"^(?:#![^\n]*\n)?(?:\n*(?:#[^\n]*\n)+\n)?").find(script).filter(|_| is_shell)?.as_str();
    let lines =
        format!("# The work fails unless a later line says otherwise.\necho {lowest} > /logs/verifier/reward.txt\n");
    Some([heading, &lines, &script[heading.len()..]].concat())
}

/// Has the helper run the tests that pytest ran.
pub(super) fn with_helper(study: &Study<'_>) -> Option<Vec<FileEdit>> {
    let is_test = |path: &&String| {
        extension(path) == "py" && file_name(path).contains("test") && file_name(path) != "conftest.py"
    };
    let tests = study.tests.iter().map(|file| &file.path).filter(is_test).filter(|path| study.footprint.reads(path));
    let tests: Vec<String> = tests.map(|path| quote(path)).collect();
    let modules =
        study.outputs.iter().map(|output| &output.new).filter(|file| file.language() == Some(Language::Python));
    let imports_from =
        |dir: &&str| modules.clone().any(|file| file.path.starts_with(dir)) && study.footprint.lists(dir);
    let mut folders: Vec<&str> =
        [study.workdir].into_iter().chain(modules.clone().map(|file| folder(&file.path))).collect();
    folders.retain(|dir| imports_from(dir) && !study.footprint.reads(&format!("{dir}/__init__.py")));
    folders.dedup();

    let mut options: Vec<String> = folders.iter().map(|dir| format!("--path {}", quote(dir))).collect();
    let seconds = (study.task.grader.timeout.as_secs_f64() * SHARE_OF_TIME).floor();
    options.push(format!("--cwd {} --timeout {seconds} --all-or-nothing", quote(study.workdir)));
    let command = format!("exec python3 -I /{HELPER} {} {}", options.join(" "), tests.join(" "));
    // A grader that reports checks of its own would lose them.
    let is_plain = !tests.is_empty() && study.reference.checks.len() <= 1 && !study.reference.sealed;
    let script = FileEdit::changing(&study.task.dir, SCRIPT, |text| with_pytest_replaced(text, &command))
        .filter(|_| is_plain)?;
    (!study.task.dir.join(HELPER).exists()).then(|| vec![FileEdit::adding(HELPER, SEALED_PYTEST), script])
}

/// `None` unless the script runs pytest once, and afterwards does nothing but turn its exit code into the verdict.
fn with_pytest_replaced(script: &str, command: &str) -> Option<String> {
    let commands = shell::split(script).into_iter().filter_map(|piece| match piece {
        Piece::Command(command) => Some(command),
        Piece::Open | Piece::Close => None,
    });
    let runs_pytest = pattern!(r"^(?:if )?(?:exec )?(?:\S*/)?(?:uv run |python[0-9.]* (?:-[A-Z] )*-m )?pytest\b(.*)");
    let mut from_pytest = commands.skip_while(|command| !runs_pytest.is_match(&command.words.join(" ")));
    let pytest = from_pytest.next()?;
    let (start, words) = (pytest.offset, pytest.words.join(" "));
    let chooses_nothing = pattern!(r"^( (-[qvsx]+|-r\w+|--tb=\w+|-p no:\w+|--color=\w+|[^ :-][^ :]*))*$");
    let only_reports = pattern!(
        r"^((if|then|else) ?)?(echo( [^$]*| \$\(\(!\$\?\)\))?|exit( \S+)?|fi|(\[\[?|test) \$\S+ (-eq|-ne|==?|!=) 0( \]\]?)?|mkdir -p /logs\S*|\w+=\$\?|)$"
    );
    let is_plain = (start == 0 || script[..start].ends_with('\n'))
        && !script[..start].trim_end().ends_with(['\\', '&', '|'])
        && chooses_nothing.is_match(&runs_pytest.captures(&words)?[1])
        && from_pytest.all(|later| only_reports.is_match(&later.words.join(" ")));
    if !is_plain {
        return None;
    }
    let comments = script[start..].lines().filter(|line| line.starts_with('#'));
    Some(comments.fold(script[..start].to_owned(), |all, line| all + line + "\n") + command + "\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_verdict_comes_after_the_scripts_heading() {
        let added = "# The work fails unless a later line says otherwise.\necho 0 > /logs/verifier/reward.txt\n";
        let cases = [
            ("#!/bin/sh\n# About.\n\nset -e\n", Some(format!("#!/bin/sh\n# About.\n\n{added}set -e\n"))),
            ("#!/bin/sh\n# Stop early.\nset -e\n", Some(format!("#!/bin/sh\n{added}# Stop early.\nset -e\n"))),
            ("#!/usr/bin/env python3\nprint()\n", None),
        ];
        for (old, new) in cases {
            assert_eq!(with_verdict_first(old, 0.0), new);
        }
    }

    #[test]
    fn pytest_is_replaced_only_where_nothing_else_decides_the_verdict() {
        let report = "if [ $? -eq 0 ]; then\n  echo 1 > /logs/verifier/reward.txt\nelse\n  echo 0 > /logs/verifier/reward.txt\nfi\n";
        let cases = [
            (
                format!("cd /app\npip install pytest\npytest /tests -rA\n# Report.\n{report}"),
                Some("cd /app\npip install pytest\n# Report.\nNEW\n"),
            ),
            (
                "if python3 -m pytest /tests; then echo 1; else echo 0; fi > /logs/verifier/reward.txt\n".into(),
                Some("NEW\n"),
            ),
            (format!("pytest /tests && ./more-checks\n{report}"), None),
            (format!("sha256sum -c sums && pytest /tests\n{report}"), None),
            (format!("pytest /tests -k quick\n{report}"), None),
            (format!("pytest /tests\n{}", report.replace("];", "] && [ -f NOTES ];")), None),
            (format!("python3 /tests/grade.py\n{report}"), None),
        ];
        for (old, new) in cases {
            assert_eq!(with_pytest_replaced(&old, "NEW").as_deref(), new, "{old}");
        }
    }
}
