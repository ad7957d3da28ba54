//! The instruction: the failing tests and their output, with nothing that points at the fix.
//!
//! Every line that names a source file goes, not only the fixed file's, since a gap in a stack trace would show it.

use std::collections::HashSet;
use std::fmt::Write;

use sealrun_app::checkout::Tree;
use sealrun_app::{FileRole, FileRoles};
use sealrun_task::{APP_FOLDER, App};

use super::fix::Fix;
use super::results::{Required, Results};

const MAX_TESTS: usize = 20;
const MAX_LINES: usize = 80;
const MAX_LINE_CHARS: usize = 240;
/// Shorter text turns up by chance.
const MIN_QUOTE_BYTES: usize = 12;

struct Censor<'a> {
    /// The names of all source files.
    sources: HashSet<String>,
    fixed_paths: Vec<String>,
    fixed_names: Vec<String>,
    /// The lines of the fixed files.
    code: HashSet<&'a str>,
    /// The lines of the commit message, in lower case.
    message: Vec<String>,
}

pub(super) fn instruction(app: &App, tree: &Tree, fix: &Fix, required: &Required, runs: [&Results; 2]) -> String {
    let censor = Censor::new(app, tree, fix);
    let mut text = format!("The code in {APP_FOLDER} has a bug. Find it and fix it.\n");
    let tests: Vec<&String> = required.failing().filter(|test| !censor.quotes_the_message(test)).collect();
    if tests.is_empty() {
        text += "\nThe tests fail because of it.\n";
    } else {
        text += "\nThese tests fail because of it:\n\n";
        for test in tests.iter().take(MAX_TESTS) {
            let _ = writeln!(text, "    {}", censor.clean(test));
        }
        if let Some(more @ 1..) = tests.len().checked_sub(MAX_TESTS) {
            let _ = writeln!(text, "    and {more} more");
        }
    }
    let output = censor.output(&runs[0].output, &runs[1].output);
    if !output.is_empty() {
        text += "\nTheir output, without the lines that point into the source:\n\n";
        for line in output.iter().take(MAX_LINES) {
            let _ = writeln!(text, "    {line}");
        }
        text += if output.len() > MAX_LINES { "    [cut]\n" } else { "" };
    }
    text.push('\n');
    if !censor.fixed_names.iter().any(|name| app.test.contains(name)) && !app.test.contains(['\n', '`']) {
        let _ = write!(text, "`{}` runs the tests. ", app.test);
    }
    if !fix.tests.is_empty() {
        text += "The failing ones may not be in the repository yet. ";
    }
    text + "The tests that pass now must still pass. Your changes to tests, or to the settings that run them, are left out \
        when your work is graded.\n"
}

/// A line without what differs from run to run.
fn shape(line: &str) -> String {
    line.split_whitespace().flat_map(str::chars).filter(|c| !c.is_ascii_digit()).collect()
}

fn indent(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

impl<'a> Censor<'a> {
    fn new(app: &App, tree: &Tree, fix: &'a Fix) -> Self {
        let roles = FileRoles::of(app);
        let name = |path: &std::path::PathBuf| Some(path.file_name()?.to_string_lossy().into_owned());
        let sources = tree.keys().filter(|path| roles.role(path) == FileRole::Code).filter_map(name);
        let lines = |edits: &'a [super::fix::Edit]| {
            edits
                .iter()
                .flat_map(|edit| edit.old.lines().chain(edit.new.lines()))
                .map(str::trim)
                .collect::<HashSet<_>>()
        };
        let message = fix.pair.messages.lines().map(|line| line.trim().trim_end_matches('.').to_lowercase());
        Self {
            sources: sources.filter(|name| name.contains('.')).collect(),
            fixed_paths: fix.files().iter().map(|path| path.to_string_lossy().into_owned()).collect(),
            fixed_names: fix.files().iter().filter_map(name).collect(),
            code: &lines(&fix.code) - &lines(&fix.tests),
            message: message.filter(|line| line.len() >= MIN_QUOTE_BYTES).collect(),
        }
    }

    /// The lines of the failing run that the passing one lacks.
    fn output(&self, failing: &str, passing: &str) -> Vec<String> {
        let usual: HashSet<String> = passing.lines().map(shape).collect();
        let (mut kept, mut frame): (Vec<String>, Option<usize>) = (Vec::new(), None);
        let mut in_goroutines = false;
        for line in failing.lines().map(str::trim_end) {
            // Go's stack names functions on lines of their own.
            in_goroutines = line.starts_with("goroutine ") || (in_goroutines && !line.starts_with(['F', '-', '=']));
            if self.names_a_source(line) {
                frame = Some(indent(line));
            } else if frame.is_none_or(|depth| indent(line) <= depth) {
                frame = None;
                let is_progress =
                    line.ends_with("%]") || line.chars().all(|c| !c.is_alphanumeric() || "FEsx".contains(c));
                if !(in_goroutines || is_progress || usual.contains(&shape(line)) || self.quotes(line)) {
                    kept.push(self.clean(line));
                }
            }
        }
        kept
    }

    fn names_a_source(&self, line: &str) -> bool {
        let is_path = |c: char| c.is_alphanumeric() || "_-+./".contains(c);
        line.split(|c| !is_path(c)).map(|word| word.trim_end_matches('.')).any(|word| {
            let is_fixed = |path: &String| {
                word.strip_suffix(path.as_str()).is_some_and(|rest| rest.is_empty() || rest.ends_with('/'))
            };
            self.sources.contains(word.rsplit('/').next().unwrap_or(word)) || self.fixed_paths.iter().any(is_fixed)
        }) || self.fixed_names.iter().any(|name| !name.chars().all(is_path) && line.contains(name))
    }

    /// Whether it shows a line of a fixed file, perhaps behind a runner's mark or line number, or the commit message.
    fn quotes(&self, line: &str) -> bool {
        let bare = line.trim_start_matches(|c: char| c.is_ascii_digit() || " \t>|".contains(c));
        let mut forms = [line.trim_start(), bare, line.trim_start_matches('E').trim_start()].into_iter();
        forms.any(|form| form.len() >= MIN_QUOTE_BYTES && self.code.contains(form)) || self.quotes_the_message(line)
    }

    fn quotes_the_message(&self, line: &str) -> bool {
        let line = line.to_lowercase();
        self.message.iter().any(|said| line.contains(said))
    }

    /// A test file is often named after its source, as `test_cart.py` is, and is then shown with no extension.
    fn clean(&self, line: &str) -> String {
        let mut line: String = line.chars().map(|c| if c.is_control() { ' ' } else { c }).collect();
        // Python's objects and exceptions name their modules, as in `<shop.tax.Rate object>`.
        for path in self.fixed_paths.iter().filter_map(|path| path.strip_suffix(".py")) {
            let (package, module) = path
                .rsplit_once('/')
                .map_or(("", path), |(folder, module)| (folder.rsplit('/').next().unwrap_or(folder), module));
            line = line.replace(&format!("<{module}."), "<");
            if !package.is_empty() {
                line = line.replace(&format!("{package}.{module}."), &format!("{package}.…."));
            }
        }
        for name in &self.fixed_names {
            if let Some((stem, _)) = name.rsplit_once('.') {
                line = line.replace(name, stem);
            }
        }
        if line.chars().count() > MAX_LINE_CHARS {
            line.chars().take(MAX_LINE_CHARS).chain(['…']).collect()
        } else {
            line
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn app(settings: &str) -> App {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("app.toml"), format!("checkout = '.'\nimage = 'base'\n{settings}")).unwrap();
        sealrun_task::load_app(folder.path()).unwrap()
    }

    #[test]
    fn the_instruction_keeps_the_symptom_and_drops_all_that_points_at_the_fix() {
        let fix =
            Fix::sample("    return total + discount\n", "    return total - discount\n", "assert price() == 5\n");
        let failing = "collected 2 items in 0.31s\nFAILED test_cart.py::test_price\n  File \"/app/shop/cart.py\", line 3, in price\n\
            \x20   helper(total)\n>   return total + discount\nSubtract the discount\nAssertionError: 7 != 5\n";
        let before = Results::sample("-test_price", failing);
        let after = Results::sample("+test_price", "collected 2 items in 0.29s\n");
        let required = Required { mend: vec!["test_price".into()], keep: Vec::new() };
        let text = instruction(&app("test = 'pytest'"), &Tree::new(), &fix, &required, [&before, &after]);
        assert!(
            text.contains("source:\n\n    FAILED test_cart::test_price\n    AssertionError: 7 != 5\n\n`pytest`"),
            "{text}"
        );
    }
}
