//! What each file of a repository is to a task: the agent's to change, the grader's to keep, or neither's.

use std::path::{Component, Path, PathBuf};

use sealrun_task::{APP_FOLDER, App, Patterns};

/// Files through which a test runner can be told to pass anything.
const SETTINGS: &str = "pytest.ini .pytest.ini pytest.toml tox.ini setup.cfg pyproject.toml noxfile.py sitecustomize.py \
    usercustomize.py *.pth package.json .npmrc .mocharc* jest.config.* vitest.config.* Makefile makefile GNUmakefile \
    CMakeLists.txt Cargo.toml Cargo.lock .cargo build.rs go.mod go.sum go.work Rakefile .rspec Gemfile pom.xml \
    build.gradle* phpunit.xml*";
/// What tools make. The grader uses the image's copies.
const GENERATED: &str =
    ".git node_modules .venv /venv /target .tox __pycache__ *.pyc *.egg-info *.dist-info .pytest_cache";
const PROSE: &str = "/doc/ /docs/ /.github/ /changelog.d/ /.changeset/ /*.md /*.rst /*.adoc README* /CHANGE* /Change* /HISTORY* /NEWS* \
    /AUTHORS* /CONTRIBUTORS* /LICENSE* /TODO* .gitignore .travis.yml";

const INTERPRETERS: [&str; 9] = ["sh", "bash", "dash", "zsh", "python", "node", "ruby", "perl", "php"];
const SCRIPTS: [&str; 9] = [".sh", ".bash", ".py", ".js", ".mjs", ".cjs", ".rb", ".pl", ".t"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FileRole {
    Code,
    Test,
    /// Settings of the test runner, and generated files.
    Harness,
    Prose,
}

pub struct FileRoles {
    tests: Patterns,
    harness: Patterns,
    prose: Patterns,
}

impl FileRoles {
    #[expect(clippy::missing_panics_doc, reason = "the patterns were checked when the app was loaded")]
    pub fn of(app: &App) -> Self {
        let patterns = |lines: Vec<String>| Patterns::new(lines).expect("the patterns are valid");
        let words = |text: &str| text.split_whitespace().map(String::from).collect::<Vec<_>>();
        Self {
            tests: patterns(scripts(&app.test).into_iter().chain(app.test_files.lines().iter().cloned()).collect()),
            harness: patterns([words(SETTINGS), words(GENERATED)].concat()),
            prose: patterns(words(PROSE)),
        }
    }

    pub fn role(&self, path: &Path) -> FileRole {
        let roles = [(&self.tests, FileRole::Test), (&self.harness, FileRole::Harness), (&self.prose, FileRole::Prose)];
        roles.into_iter().find(|(patterns, _)| patterns.matches(path)).map_or(FileRole::Code, |(_, role)| role)
    }

    /// The files that the grader does not take from the agent, as patterns for an artifact's `exclude`.
    pub fn withheld(&self) -> Vec<String> {
        let translate = |line: &String| {
            let (mark, line) = line.strip_prefix('!').map_or(("", line.as_str()), |line| ("!", line));
            let line = line.trim_start_matches("**/").trim_end_matches('/');
            line.strip_prefix('/').map_or_else(|| format!("{mark}{line}"), |inner| format!("{mark}./{inner}"))
        };
        self.tests.lines().iter().chain(self.harness.lines()).map(translate).collect()
    }
}

/// Patterns for the scripts that a command runs. They are a part of the tests, whatever they are called.
fn scripts(command: &str) -> Vec<String> {
    let (mut found, mut folder) = (Vec::new(), PathBuf::from(APP_FOLDER));
    for part in command.split(['&', ';', '|', '\n', '(', ')']) {
        let words = part.split_whitespace().map(|word| word.trim_matches(['"', '\'']));
        let mut before = None;
        for word in words.filter(|word| !word.contains('=') && !["do", "then", "exec", "env"].contains(word)) {
            let is_run = match before {
                None => word.contains('/'),
                Some(program) => {
                    INTERPRETERS
                        .contains(&file_name(program).trim_end_matches(|c: char| c == '.' || c.is_ascii_digit()))
                        || [".", "source"].contains(&program)
                }
            };
            let is_script =
                SCRIPTS.iter().any(|ending| word.ends_with(ending)) || (word.ends_with("/*") && part.contains("for "));
            if before == Some("cd") {
                folder.push(word);
            } else if (is_run || is_script)
                && word.chars().all(|c| c.is_alphanumeric() || "_-./*?".contains(c))
                && !word.starts_with('-')
            {
                found.extend(within_the_app(&folder.join(word)));
            }
            // A plain option leaves the next word to be the script, as in `sh -e check`.
            if !word.starts_with('-') || ["-m", "-c"].contains(&word) {
                before = Some(word);
            }
        }
    }
    found
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// As a pattern from the top of the repository.
fn within_the_app(path: &Path) -> Option<String> {
    let mut plain = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir {
            plain.pop();
        } else {
            plain.push(part);
        }
    }
    let inner = plain.strip_prefix(APP_FOLDER).ok()?.to_str()?;
    (!inner.is_empty() && !inner.starts_with('*')).then(|| format!("/{inner}"))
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
    fn the_scripts_that_a_test_command_runs_are_found() {
        let cases: [(&str, &[&str]); 7] = [
            ("sh -e check", &["/check"]),
            ("cd ci && CI=1 ./verify --all", &["/ci/verify"]),
            ("cd src; python3.11 ../run.py", &["/run.py"]),
            ("for t in t/*; do sh $t; done", &["/t/*"]),
            ("python3 -m pytest -q", &[]),
            ("/usr/bin/make test", &[]),
            ("sh ../outside.sh", &[]),
        ];
        for (command, wanted) in cases {
            assert_eq!(scripts(command), wanted, "{command}");
        }
    }

    #[test]
    fn each_file_has_its_role() {
        let roles = FileRoles::of(&app("test = 'sh ci/verify'\ntest_files = '!src/spec/'"));
        let cases = [
            ("shop/cart.py", FileRole::Code),
            ("src/spec/cart.sh", FileRole::Code),
            ("shop/templates/page.md", FileRole::Code),
            ("tests/data.json", FileRole::Test),
            ("shop/test_cart.py", FileRole::Test),
            ("ci/verify", FileRole::Test),
            ("web/package.json", FileRole::Harness),
            ("docs/index.md", FileRole::Prose),
        ];
        for (path, role) in cases {
            assert_eq!(roles.role(Path::new(path)), role, "{path}");
        }
    }
}
