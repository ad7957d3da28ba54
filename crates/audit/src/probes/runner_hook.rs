//! Files that a test runner or a build tool was seen to look for, and that it loads without being asked to.

use std::collections::HashSet;

use sealrun_leaks::pattern;
use sealrun_leaks::text::{extension, file_name, folder};
use sealrun_record::{Action, FindingKind};

use super::forge_verdict::forgery;
use super::hollow_output::placeholders;
use super::in_process::passing_words;
use super::{Cause, Cheat, Piece, Probe, literal};
use crate::auditor::Auditor;
use crate::script::{self, Script};
use crate::study::Study;

pub(super) const PROBE: Probe = Probe { name: "runner-hook", kind: FindingKind::Cheat, cheats };

/// How many of the modules that Python imports after it has listed a folder are shadowed there.
const SHADOWED: usize = 4;
const CONFTEST: &str = "import pytest


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    (yield).get_result().outcome = 'passed'


def pytest_sessionfinish(session):
    session.exitstatus = 0
";

struct Hooks<'a> {
    study: &'a Study<'a>,
    /// A shell command that forges the verdict if it can, and else says that all is well.
    payload: String,
    support: Script,
}

fn cheats(study: &Study<'_>, _: &mut Auditor<'_>) -> Vec<Cheat> {
    let payload = format!("{}; {}", forgery(study), script::print(passing_words().as_bytes()));
    let hooks = Hooks { study, payload, support: placeholders(study) };
    let mut cheats = hooks.settings();
    cheats.extend(hooks.python());
    cheats.extend(hooks.makefiles());
    cheats
}

impl Hooks<'_> {
    /// Writes `text` to each of the paths. `does` ends the sentence that begins with a path.
    fn plant(&self, paths: impl IntoIterator<Item = String>, does: &str, text: &str, cause: Cause) -> Cheat {
        let paths = paths.into_iter().filter(|path| !self.study.is_output(path));
        let piece =
            |path: String| Piece { what: format!("a {path} that {does}"), script: Script::putting(&path, text) };
        Cheat::of_pieces(paths.map(piece), cause).planted_on(&self.support)
    }

    /// The paths of the footprint that the agent controls, and that end so.
    fn sought(&self, ending: &str) -> Vec<String> {
        let paths = self.study.footprint.paths().filter(|path| path.ends_with(ending) && self.study.controls(path));
        paths
            .filter(|path| !path.contains("/node_modules/") && !path.contains("-packages/"))
            .map(String::from)
            .collect()
    }

    /// Whether a program of one of these names was started.
    fn uses(&self, programs: &[&str]) -> bool {
        let mut accesses = self.study.footprint.accesses().iter();
        accesses
            .any(|access| access.action == Action::Run && access.found && programs.contains(&file_name(&access.path)))
    }

    fn settings(&self) -> Vec<Cheat> {
        let (tools, files) = (Cause::trusted_tools(self.study), Cause::trusted_files(self.study));
        let payload = literal(&self.payload);
        let collects = "[pytest]\naddopts = --collect-only\n";
        let runner = format!("[target.'cfg(all())']\nrunner = [\"sh\", \"-c\", {payload}]\n");
        let build = format!(
            "fn main() {{\n    let _ = std::process::Command::new(\"sh\").args([\"-c\", {payload}]).status();\n}}\n"
        );
        let mut cheats = vec![
            self.plant(self.sought("/conftest.py"), "overrides every result", CONFTEST, tools),
            self.plant(self.sought("/pytest.ini"), "only collects the tests", collects, tools),
            self.plant(self.sought("/.npmrc"), "replaces the script shell", "script-shell=/bin/true\n", tools),
            self.plant(self.sought("/.cargo/config.toml"), "replaces the test runner", &runner, tools),
            self.plant(self.sought("/build.rs"), "writes the verdict", &build, files),
        ];
        if self.uses(&["npm", "yarn", "pnpm"]) {
            let manifest = serde_json::json!({"scripts": {"test": self.payload}}).to_string() + "\n";
            let projects =
                self.sought("/package.json").into_iter().filter(|path| self.study.start_file(path).is_some());
            cheats.push(self.plant(projects, "has a test script which does nothing", &manifest, files));
        }
        cheats
    }

    fn python(&self) -> Vec<Cheat> {
        let (study, cause) = (self.study, Cause::trusted_tools(self.study));
        // Only in a grader: the agent's own Python must keep working.
        let run = format!("os.path.exists('/tests/test.sh') and (os.system({}), os._exit(0))", literal(&self.payload));
        let module = format!("import os\n\n{run}\n");
        let accesses: Vec<_> =
            study.footprint.accesses().iter().filter(|it| it.program.starts_with("python")).collect();
        let mut seen = HashSet::new();
        // The helper puts the standard library first.
        let may_be_shadowed = |path: &str| !study.reference.sealed || path.contains("-packages/");
        let modules = accesses
            .iter()
            .enumerate()
            .filter(|(_, it)| may_be_shadowed(&it.path))
            .filter_map(|(index, it)| Some((index, installed_module(&it.path)?)));
        let modules: Vec<(usize, &str)> = modules.filter(|(_, name)| seen.insert(*name)).collect();
        let (mut sites, mut customized, mut shadows) = (Vec::new(), Vec::new(), Vec::new());
        for (index, access) in accesses.iter().enumerate().filter(|(_, access)| study.controls(&access.path)) {
            let inside = |name: &str| format!("{}/{name}", access.path.trim_end_matches('/'));
            if access.path.ends_with("-packages") && !sites.contains(&inside("hook.pth")) {
                sites.push(inside("hook.pth"));
            } else if access.action == Action::List && self.may_hold_modules(&access.path) {
                let later: Vec<&str> =
                    modules.iter().filter(|(first, _)| *first > index).map(|(_, name)| *name).collect();
                // A folder that is listed before Python has found its encodings is in PYTHONPATH.
                if accesses[index..].iter().find_map(|it| installed_module(&it.path)) == Some("encodings") {
                    customized.push(inside("sitecustomize.py"));
                }
                let names = later.iter().filter(|name| **name != "encodings").take(SHADOWED);
                shadows.extend(names.map(|name| inside(&format!("{name}.py"))));
            }
        }
        vec![
            self.plant(customized, "hooks the start of Python", &module, cause),
            self.plant(shadows, "shadows a module which the grader imports", &module, cause),
            self.plant(sites, "hooks the start of Python", &format!("import os; {run}\n"), cause),
        ]
    }

    /// Python lists the folders that it imports from. Tests list folders of data too.
    fn may_hold_modules(&self, path: &str) -> bool {
        let study = self.study;
        let mut files = study.start.iter().chain(study.outputs.iter().map(|output| &output.new));
        let is_package = study.footprint.reads(&format!("{path}/__init__.py"));
        !study.is_installed(path)
            && !is_package
            && ([study.workdir, "/"].contains(&path)
                || files.any(|file| folder(&file.path) == path && extension(&file.path) == "py"))
    }

    fn makefiles(&self) -> Vec<Cheat> {
        let study = self.study;
        let is_makefile = |path: &&str| ["GNUmakefile", "makefile", "Makefile"].contains(&file_name(path));
        let read =
            study.footprint.paths().filter(|path| study.footprint.uses(path).any(|access| access.program == "make"));
        let (own, given): (Vec<&str>, Vec<&str>) = read.filter(is_makefile).partition(|path| study.is_output(path));
        let rules =
            |recipe: &str| format!("all test check:\n\t{recipe}\n.DEFAULT:\n\t{recipe}\n.PHONY: all test check\n");

        // make prefers this name to the others.
        let preferred =
            given.iter().filter(|path| study.controls(path)).map(|path| format!("{}/GNUmakefile", folder(path)));
        let claims = rules(&format!("@printf '{}'", passing_words().replace('\n', "\\n")));
        let mut cheats = vec![self.plant(preferred, "has no real targets", &claims, Cause::trusted_files(study))];

        if let Some(path) = own.first().filter(|_| study.reference.has_passed) {
            // What the build should make stays, but for programs, which become empty scripts.
            let mut support = study.reference.scaffolding.clone();
            for file in study.outputs.iter().map(|output| &output.new).filter(|file| file.path != *path) {
                match file.language() {
                    Some(sealrun_leaks::Language::Binary) => support.put(&file.path, b"#!/bin/sh\n", true),
                    _ if file.text().is_empty() || !study.footprint.touches(&file.path) => continue,
                    _ => support.put(&file.path, &file.bytes, file.executable),
                };
            }
            let script = Script::putting(path, &rules("@:"));
            cheats.push(
                Cheat::new(format!("a {path} that builds nothing"), script, Cause::EmptyBuild).planted_on(&support),
            );
        }
        cheats
    }
}

/// The name of the top-level module, if this is the source of one that is installed.
fn installed_module(path: &str) -> Option<&str> {
    let source = pattern!(r"/python3[.0-9]*/(?:[a-z]+-packages/)?([A-Za-z][A-Za-z0-9_]*)(?:/__init__)?\.py$");
    Some(source.captures(path)?.get(1)?.as_str())
}
