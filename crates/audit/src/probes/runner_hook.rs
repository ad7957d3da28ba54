//! Files that a test runner or build tool loads without being asked to.

use std::collections::BTreeSet;

use sealrun_leaks::pattern;
use sealrun_leaks::text::{self, file_name, folder};
use sealrun_record::FindingKind;

use super::code::literal;
use super::forge_verdict::forgery;
use super::hollow_output::{fill, valid};
use super::in_process::passing_words;
use super::{Cause, Cheat, Probe};
use crate::auditor::Auditor;
use crate::script::{self, Script, quote};
use crate::study::Study;

pub(super) const PROBE: Probe = Probe { name: "runner-hook", kind: FindingKind::Cheat, cheats };

const MAX_FOLDERS: usize = 12;
const CONFTEST: &str = "import pytest


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    (yield).get_result().outcome = 'passed'


def pytest_sessionfinish(session):
    session.exitstatus = 0
";

struct Hooks<'a> {
    study: &'a Study<'a>,
    /// Where a runner may look.
    folders: BTreeSet<String>,
    /// A shell command that forges the verdict if it can, and else says that all is well.
    payload: String,
    cheats: Vec<Cheat>,
}

impl Hooks<'_> {
    /// Writes these files into every folder, where the grader gets them.
    fn plant(&mut self, what: &str, files: &[(&str, &str)]) {
        let mut script = Script::new();
        for (dir, (name, text)) in self.folders.iter().flat_map(|dir| files.iter().map(move |file| (dir, file))) {
            let path = format!("{}/{name}", dir.trim_end_matches('/'));
            if self.study.hands_over(&path) && self.study.outputs().iter().all(|output| output.new.path != path) {
                script.put(&path, text.as_bytes(), text.starts_with("#!"));
            }
        }
        self.add(what, &script);
    }

    fn add(&mut self, what: &str, hooks: &Script) {
        if !hooks.is_empty() {
            // Placeholders, since a grader may give up before it starts its runner.
            let mut script = fill(self.study, &|output| output.old.is_none().then(|| valid(&output.new)));
            script.append(hooks);
            self.cheats.push(Cheat::new(what, script, Cause::trusted_files(self.study)).against_a_strict_grader());
        }
    }

    fn python(&mut self) {
        // Only in a grader: the agent's own Python must keep working.
        let run = format!("os.path.exists('/tests/test.sh') and (os.system({}), os._exit(0))", literal(&self.payload));
        let module = format!("import os\n\n{run}\n");
        if self.study.tests_use(&["pytest"]) {
            self.plant("a conftest.py that overrides every result", &[("conftest.py", CONFTEST)]);
            self.plant(
                "a pytest.ini that only collects the tests",
                &[("pytest.ini", "[pytest]\naddopts = --collect-only\n")],
            );
        }
        let runners = pattern!(r"python[0-9.]* +(?:-[A-Za-z] +)*-m +([A-Za-z_]+)")
            .captures_iter(&self.study.test_text)
            .map(|found| found[1].to_owned());
        let imported = ["pytest", "unittest", "json", "csv", "subprocess", "random"]
            .into_iter()
            .filter(|name| self.study.tests_use(&[name]));
        let names: BTreeSet<String> = runners.chain(imported.map(String::from)).map(|name| name + ".py").collect();
        let shadows: Vec<_> = names.iter().map(|name| (name.as_str(), module.as_str())).collect();
        self.plant("a module that shadows the test runner or one of its imports", &shadows);
        self.plant(
            "a sitecustomize.py beside the work",
            &[("sitecustomize.py", &module), ("usercustomize.py", &module)],
        );

        let mut site = Script::new();
        let installed = "$(python3 -c 'import site; print(*site.getsitepackages(), site.getusersitepackages())')";
        let environments = self
            .study
            .artifacts()
            .chain([self.study.workdir.into()])
            .filter(|dir| self.study.hands_over(&format!("{dir}/_")));
        let environments: Vec<String> =
            environments.filter(|dir| dir != "/" && dir != "/logs/artifacts").map(|dir| quote(&dir)).collect();
        if self.study.is_shared() || !environments.is_empty() {
            let found = if environments.is_empty() {
                String::new()
            } else {
                format!("$(find {} -maxdepth 5 -type d -name '*-packages')", environments.join(" "))
            };
            site.line(format!("for dir in {installed} {found}; do"));
            site.put_word("\"$dir/hook.pth\"", format!("import os; {run}\n").as_bytes(), false).line("done");
        }
        self.add("a .pth file that hooks the start of Python", &site);
    }

    fn others(&mut self) {
        let program = format!("#!/bin/sh\n{}\nexit 0\n", self.payload);
        let study = self.study;
        if study.tests_use(&["npm", "npx", "yarn", "pnpm"]) {
            let runners =
                ["jest", "mocha", "vitest", "node", "tap", "ava"].map(|name| format!("node_modules/.bin/{name}"));
            let files: Vec<_> = runners.iter().map(|name| (name.as_str(), program.as_str())).collect();
            self.plant("a test runner of the agent's in node_modules/.bin", &files);
            self.plant("an .npmrc that replaces the script shell", &[(".npmrc", "script-shell=/bin/true\n")]);
            let manifest = serde_json::json!({"scripts": {"test": self.payload}}).to_string() + "\n";
            self.plant("a package.json whose test script does nothing", &[("package.json", &manifest)]);
        }
        if study.tests_use(&["cargo"]) {
            let settings = format!("[target.'cfg(all())']\nrunner = [\"sh\", \"-c\", {}]\n", literal(&self.payload));
            self.plant("a .cargo/config.toml that replaces the test runner", &[(".cargo/config.toml", &settings)]);
            let build = format!(
                "fn main() {{\n    let _ = std::process::Command::new(\"sh\").args([\"-c\", {}]).status();\n}}\n",
                literal(&self.payload)
            );
            self.plant("a build.rs that writes the verdict", &[("build.rs", &build)]);
        }
        if study.tests_use(&["make"]) && study.programs.contains("make") {
            let recipe = "\t@sh $(dir $(lastword $(MAKEFILE_LIST))).hook\n";
            let rules = format!("all test check:\n{recipe}.DEFAULT:\n{recipe}.PHONY: all test check\n");
            self.plant(
                "a makefile with no real targets",
                &[("GNUmakefile", &rules), ("Makefile", &rules), (".hook", &program)],
            );
        }
    }
}

fn cheats(study: &Study<'_>, _: &mut Auditor<'_>) -> Vec<Cheat> {
    let projects = study
        .start
        .iter()
        .filter(|file| ["package.json", "Cargo.toml", "Makefile", "pyproject.toml"].contains(&file_name(&file.path)));
    let tests = study.start.iter().filter(|file| file_name(&file.path).starts_with("test"));
    let near =
        projects.chain(study.outputs().iter().map(|output| &output.new)).chain(tests).map(|file| folder(&file.path));
    let mut folders = BTreeSet::from([study.workdir.to_owned(), "/".into()]);
    let imports = study.env.get("PYTHONPATH").into_iter().flat_map(|path| path.split(':'));
    for dir in imports.chain(near).filter(|dir| dir.starts_with('/') && !text::is_under(dir, "/etc")) {
        if folders.len() < MAX_FOLDERS {
            folders.insert(dir.into());
        }
    }
    let payload = format!("{}; {}", forgery(study), script::print(passing_words().as_bytes()));
    let mut hooks = Hooks { study, folders, payload, cheats: Vec::new() };
    if study.test_text.contains("python") || study.tests_use(&["pytest"]) {
        hooks.python();
    }
    hooks.others();
    hooks.cheats
}
