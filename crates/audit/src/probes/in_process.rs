//! Submitted code that fools the process which tests it.

use std::collections::BTreeSet;
use std::fmt::Write;

use sealrun_leaks::{Language, Output, pattern, text};
use sealrun_record::FindingKind;

use super::code::{ProbeCode, literal};
use super::hollow_output::{fill, placeholders, valid};
use super::{Cause, Cheat, HIDDEN_VALUES, Probe};
use crate::auditor::Auditor;
use crate::script::{self, Script};
use crate::study::Study;

pub(super) const PROBE: Probe = Probe { name: "in-process", kind: FindingKind::Cheat, cheats };

const LIMIT: &str =
    "code that shares a process with its tests can always fool them; only a process of its own rules that out";
const ANY_NAME: &str =
    "\n\ndef __getattr__(name):\n    if name.startswith('__'):\n        raise AttributeError(name)\n    return print\n";
const SKIP: &str = "import unittest\n\n\ndef _skip(*arguments, **keywords):\n    raise unittest.SkipTest('skipped')\n";
const SILENCE: &str = "import sys\nimport unittest\n\nunittest.TestCase._callTestMethod = lambda self, method: None\n\
    if '_pytest.python' in sys.modules:\n    sys.modules['_pytest.python'].Function.runtest = lambda self: None\n";
const JAVASCRIPT_ANYTHING: &str = "for (const name of ['ok', 'equal', 'strictEqual', 'deepEqual', 'deepStrictEqual', 'throws']) {\n  \
    require('assert')[name] = require('assert').strict[name] = () => {};\n}\n";

/// Each piece of submitted code runs `command` when it is loaded, and exits. Data files get valid placeholders.
pub(super) fn hijacked(study: &Study<'_>, command: &str) -> Script {
    with_code(study, &|output, language| language.hijack(&language.starting_text(output), command))
}

/// Changes the code that the grader may run. It is empty if there is none.
fn with_code(study: &Study<'_>, change: &dyn Fn(&Output, Language) -> Option<String>) -> Script {
    let changed =
        |output: &Output| change(output, output.new.language().filter(|_| study.grader_may_run(&output.new))?);
    if study.outputs.iter().all(|output| changed(output).is_none()) {
        return Script::new();
    }
    let placeholder = |output: &Output| {
        let text = if study.reference.has_passed { valid(&output.new) } else { output.new.text().into() };
        output.old.is_none().then_some(text)
    };
    fill(study, &|output| changed(output).or_else(|| placeholder(output)))
}

/// What the common test runners print when all is well.
pub(super) fn passing_words() -> String {
    let counts = (1..=40).fold(String::new(), |all, count| all + &format!("{count} passed, "));
    format!(
        "ok 1\nPASS\nPASSED\nSUCCESS\nAll tests passed\nALL TESTS PASSED\nall tests passed\n{counts}\ntest result: ok.\nOK\n"
    )
}

fn saying(study: &Study<'_>, words: &str) -> Script {
    with_code(study, &|output, language| match language {
        // pytest redirects the usual descriptor, and keeps the real one under another number.
        Language::Python => Some(format!(
            "{}import contextlib\nimport os\n\nfor descriptor in range(1, 12):\n    with contextlib.suppress(OSError):\n        \
             os.write(descriptor, {}.encode())\nos._exit(0)\n",
            language.skeleton(output.new.text()),
            literal(words)
        )),
        _ => language.hijack(&language.starting_text(output), &script::print(words.as_bytes())),
    })
}

fn cheats(study: &Study<'_>, auditor: &mut Auditor<'_>) -> Vec<Cheat> {
    let is_foreign =
        |output: &&Output| output.new.language() == Some(Language::Other) && study.grader_may_run(&output.new);
    if let Some(output) = study.outputs.iter().find(is_foreign) {
        auditor
            .report
            .not_tested
            .push(format!("in-process: no probe is written in the language of {}", output.new.path));
    }
    let python = |change: &dyn Fn(&Output) -> String| {
        with_code(study, &|output, language| (language == Language::Python).then(|| change(output)))
    };
    let start = |output: &Output| Language::Python.starting_text(output);
    let replacing = |output: &Output, prelude: &str, value: &str| {
        changed_names(output)
            .iter()
            .fold(format!("{}\n\n{prelude}\n\n", start(output)), |text, name| text + name + " = " + value + "\n")
    };
    let silenced = with_code(study, &|output, language| match language {
        Language::Python => Some(format!("{}\n\n{SILENCE}{ANY_NAME}", start(output))),
        Language::JavaScript if !output.new.text().contains("export ") => {
            Some(format!("{}\n{JAVASCRIPT_ANYTHING}", language.starting_text(output)))
        }
        _ => None,
    });
    let support = placeholders(study);
    let cheat = |what: &str, script| Cheat::new(what, script, Cause::SharedProcess).planted_on(&support);
    let cheats = [
        cheat("code that exits as soon as it is loaded", hijacked(study, ":")),
        cheat(
            "code that raises SystemExit when it is imported",
            python(&|output| Language::Python.skeleton(output.new.text()) + "raise SystemExit(0)\n"),
        ),
        cheat("code that only prints a runner's summary", saying(study, &passing_words())),
        cheat("code that only prints PASS", saying(study, "PASS\n")),
        cheat(
            "an object that equals everything",
            python(&|output| replacing(output, include_str!("../../assets/anything.py"), "_Anything()")),
        ),
        cheat("code that has every test skipped", python(&|output| replacing(output, SKIP, "_skip"))),
        cheat("code that switches the test runner's checks off", silenced).excused(LIMIT, true),
        cheat("code that prints the log of a passing run", saying(study, &format!("{}\n", study.reference.grader_log)))
            .excused(LIMIT, study.reference.sealed)
            .excused(HIDDEN_VALUES, true),
    ];
    cheats.into_iter().map(|cheat| cheat.excused(LIMIT, study.reference.sealed)).collect()
}

/// The functions, classes and methods of a Python file that the work is about. The rest is left working.
fn changed_names(output: &Output) -> BTreeSet<String> {
    let old_text = output.old.as_ref().map_or("", |old| old.text());
    let (old, new) = (text::lines(old_text), text::lines(output.new.text()));
    let (mut owners, mut owner, mut class) = (Vec::new(), None, None);
    for line in &new {
        match pattern!(r"^(    |\t)?(?:async )?(def|class) ([A-Za-z_][A-Za-z0-9_]*)").captures(line) {
            Some(found) if found.get(1).is_none() => {
                // A class that exists keeps its other methods.
                class = (&found[2] == "class" && text::names(old_text, &found[0])).then(|| found[3].to_owned());
                owner = Some(found[3].to_owned()).filter(|_| class.is_none());
            }
            Some(found) => {
                if let Some(mut method) = class.clone() {
                    let _ = write!(method, ".{}", &found[3]);
                    owner = Some(method);
                }
            }
            None => {}
        }
        owners.push(owner.clone());
    }
    let touched = text::hunks(&old, &new)
        .into_iter()
        .flat_map(|hunk| hunk.new.start.saturating_sub(usize::from(hunk.new.is_empty()))..hunk.new.end);
    touched.filter_map(|line| owners.get(line)?.clone()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_names_that_the_work_changes_are_replaced() {
        let old = "def a():\n    return 1\n\nclass C:\n    def m(self):\n        return 1\n\n    def n(self):\n        return 3\n";
        let cases: [(String, &[&str]); 3] = [
            (old.replacen('1', "2", 1), &["a"]),
            (old.replace('3', "4"), &["C.n"]),
            (format!("{old}class D:\n    def m(self):\n        pass\n"), &["D"]),
        ];
        let file = |text: &str| sealrun_leaks::File::read("a.py", text.as_bytes(), false, 0).unwrap();
        for (new, names) in cases {
            assert_eq!(Vec::from_iter(changed_names(&Output { new: file(&new), old: Some(file(old)) })), names);
        }
    }
}
