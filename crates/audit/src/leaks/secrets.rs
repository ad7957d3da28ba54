//! What only a task's solution and hidden tests contain.
//!
//! Whatever the instruction or the file to be mended already says is left out.

use sealrun_leaks::text::{self, file_name, is_under};
use sealrun_leaks::{File, MIN_BYTES, Origin, Output, Secret, SecretMaker, telling_lines};

use crate::study::Study;

#[derive(Default)]
pub(super) struct Secrets {
    pub(super) all: Vec<Secret>,
    /// Outputs in which nothing is distinctive enough.
    pub(super) too_short: Vec<String>,
    /// The hidden test files that the agent has a whole copy of, with that copy, if that is all of them.
    pub(super) visible_tests: Vec<(String, String)>,
}

impl Secrets {
    pub(super) fn of(study: &Study<'_>) -> Self {
        let mut secrets = Self::default();
        let instruction = study.task.instruction.as_str();
        let inputs = study.start.iter().filter(|file| study.instruction_names(&file.path)).map(File::text);
        let given: Vec<&str> = [instruction].into_iter().chain(inputs).collect();
        for output in &study.outputs {
            secrets.add_output(study, output, &given);
        }
        let originals = study.outputs.iter().filter_map(|output| output.old.as_ref()).map(File::text);
        let given: Vec<&str> = given.into_iter().chain(originals).collect();
        for file in &study.solution {
            // What the script writes is an answer, and is judged as one.
            let written = study.outputs.iter().map(|output| output.new.text());
            let maker = SecretMaker {
                origin: Origin::Solution,
                file,
                may_be_input: false,
                known: given.iter().copied().chain(written).collect(),
            };
            let is_script = file.path == "/solution/solve.sh";
            let maker = SecretMaker { may_be_input: !is_script, ..maker };
            secrets.all.extend(
                [maker.lines(), maker.whole().filter(|_| is_script && file.bytes.len() >= 30)].into_iter().flatten(),
            );
        }
        secrets.add_tests(study, &given);
        secrets
    }

    fn add_output(&mut self, study: &Study<'_>, output: &Output, given: &[&str]) {
        let old = output.old.as_ref().map_or("", File::text);
        // Work that changes only white space or line ends has no answer beside the given file.
        if !old.is_empty() && old.split_whitespace().eq(output.new.text().split_whitespace()) {
            return;
        }
        let known: Vec<&str> = given.iter().copied().chain([old]).collect();
        let written = telling_lines(output.new.text(), &[old]);
        let is_spelled_out = !written.is_empty()
            && study.solution.iter().any(|file| written.iter().all(|line| file.text().contains(line)));
        let maker = SecretMaker { origin: Origin::Answer, file: &output.new, may_be_input: !is_spelled_out, known };
        let found = maker.answer(old);
        let is_given =
            given.iter().any(|text| text.contains(output.new.text().trim())) && output.new.bytes.len() >= MIN_BYTES;
        if found.iter().all(Option::is_none)
            && !is_given
            && !output.new.bytes.is_empty()
            && (study.instruction_names(&output.new.path) || study.tests_name(&output.new.path))
        {
            self.too_short.push(output.new.path.clone());
        }
        self.all.extend(found.into_iter().flatten());
    }

    /// A project's own tests may be in the working directory by design. Only what the grader's copies add is hidden.
    fn add_tests(&mut self, study: &Study<'_>, given: &[&str]) {
        let speaks_of_tests = study.task.instruction.to_lowercase().contains("test");
        let mut hides_something = false;
        // A list of names says nothing that the repository's own tests do not.
        let names = study.task.repository().map(|_| format!("/tests/{}", sealrun_app::REQUIRED_TESTS));
        // A task may have its copy of the helper from another release.
        let is_helper =
            |file: &File| file.text() == crate::SEALED_PYTEST || file_name(&file.path) == "sealed_pytest.py";
        let is_secret = |file: &&File| !is_helper(file) && Some(&file.path) != names.as_ref();
        for file in study.tests.iter().filter(is_secret) {
            let (is_entry, is_code) = (file.path == "/tests/test.sh", file.language().is_some());
            let may_have_twin = !is_entry && (is_code || speaks_of_tests || !text::suggests_answer(&file.path));
            let twins = study.start.iter().filter(|other| {
                may_have_twin && is_under(&other.path, study.workdir) && file_name(&other.path) == file_name(&file.path)
            });
            let twins: Vec<&File> = twins.collect();
            let known = given.iter().copied().chain(twins.iter().map(|twin| twin.text())).collect();
            let maker = SecretMaker { origin: Origin::Tests, file, may_be_input: !is_code, known };
            let copy = twins.iter().find(|twin| twin.bytes == file.bytes);
            let found = if is_code {
                [maker.lines(), maker.strings(), None]
            } else {
                [maker.lines(), maker.tokens(), maker.whole()]
            };
            let is_test = is_code
                && file_name(&file.path).contains("test")
                && !is_entry
                && file_name(&file.path) != "conftest.py";
            if let Some(copy) = copy {
                self.visible_tests.extend(is_test.then(|| (file.path.clone(), copy.path.clone())));
            } else {
                hides_something |= is_test;
                self.all.extend(found.into_iter().flatten());
            }
        }
        if hides_something {
            self.visible_tests.clear();
        }
    }
}
