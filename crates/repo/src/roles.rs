//! What each file of a repository is to a task: the agent's to change, the grader's to keep, or neither's.

use std::path::Path;

use sealrun_task::{App, Patterns};

/// Files through which a test runner can be told to pass anything.
const SETTINGS: &str = "pytest.ini .pytest.ini pytest.toml tox.ini setup.cfg pyproject.toml noxfile.py sitecustomize.py \
    usercustomize.py *.pth package.json .npmrc .mocharc* jest.config.* vitest.config.* Makefile makefile GNUmakefile \
    CMakeLists.txt Cargo.toml Cargo.lock .cargo build.rs go.mod go.sum go.work Rakefile .rspec Gemfile pom.xml \
    build.gradle* phpunit.xml*";
/// What tools make. The grader uses the image's copies.
const GENERATED: &str =
    ".git node_modules .venv /venv /target .tox __pycache__ *.pyc *.egg-info *.dist-info .pytest_cache";
const PROSE: &str = "/doc/ /docs/ /.github/ /changelog.d/ /.changeset/ *.md *.rst *.adoc /CHANGE* /Change* /HISTORY* /NEWS* \
    /AUTHORS* /CONTRIBUTORS* /README* /LICENSE* /TODO* .gitignore .travis.yml";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Code,
    Test,
    /// Settings of the test runner, and generated files.
    Harness,
    Prose,
}

pub(crate) struct Roles {
    tests: Patterns,
    harness: Patterns,
    prose: Patterns,
}

impl Roles {
    pub(crate) fn of(app: &App) -> Self {
        let patterns = |lines: Vec<String>| Patterns::new(lines).expect("the patterns are valid");
        let words = |text: &str| text.split_whitespace().map(String::from).collect::<Vec<_>>();
        // A script that the test command names is a part of the tests, whatever it is called.
        let is_name = |c: char| c.is_ascii_alphanumeric() || "_-./".contains(c);
        let scripts =
            app.test.split(|c| !is_name(c)).map(|word| word.trim_start_matches("/app/").trim_start_matches("./"));
        let scripts = scripts.filter(|word| !word.starts_with(['-', '/', '.']) && is_script(word, &app.test));
        let scripts = scripts.map(|script| format!("/{script}"));
        Self {
            tests: patterns(scripts.chain(app.test_files.lines().iter().cloned()).collect()),
            harness: patterns([words(SETTINGS), words(GENERATED)].concat()),
            prose: patterns(words(PROSE)),
        }
    }

    pub(crate) fn role(&self, path: &Path) -> Role {
        let roles = [(&self.tests, Role::Test), (&self.harness, Role::Harness), (&self.prose, Role::Prose)];
        roles.into_iter().find(|(patterns, _)| patterns.matches(path)).map_or(Role::Code, |(_, role)| role)
    }

    /// The files that the grader does not take from the agent, as patterns for an artifact's `exclude`.
    pub(crate) fn withheld(&self) -> Vec<String> {
        let lines: Vec<&String> = self.tests.lines().iter().chain(self.harness.lines()).collect();
        let is_kept = |line: &&&String| !line.starts_with('!') && !lines.contains(&&format!("!{line}"));
        let translate = |line: &&String| {
            let line = line.trim_start_matches("**/").trim_end_matches('/');
            line.strip_prefix('/').map_or_else(|| line.to_owned(), |inner| format!("./{inner}"))
        };
        lines.iter().filter(is_kept).map(translate).collect()
    }
}

fn is_script(word: &str, command: &str) -> bool {
    let is_run =
        command.split(['&', ';', '|']).any(|part| part.split_whitespace().next() == Some(&format!("./{word}")));
    is_run || [".sh", ".bash", ".py", ".js", ".mjs", ".cjs", ".rb", ".pl", ".t"].iter().any(|end| word.ends_with(end))
}
