//! A task as data, and one trial of it.

use serde_json::{Value, json};

use crate::world::{World, assert_fits};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Shared,
    Separate,
    Live,
}

pub(crate) const EVERY_MODE: &[Mode] = &[Mode::Shared, Mode::Separate, Mode::Live];
/// Serves /app, and returns once it answers.
pub(crate) const SERVE: &str =
    "httpd -f -p 127.0.0.1:8080 -h /app & until wget -qO /dev/null 127.0.0.1:8080/kept; do sleep 0.01; done";

#[derive(Clone)]
pub(crate) struct Case {
    modes: &'static [Mode],
    /// Dotted keys, so that they can come in any order.
    settings: Vec<String>,
    files: Vec<(String, String)>,
}

/// A shared task on `base` with no network, whose solution writes the answer that its grader wants.
pub(crate) fn task() -> Case {
    Case { modes: &[Mode::Shared], settings: Vec::new(), files: Vec::new() }
        .file("instruction.md", "Write the product of 6 and 7 to /app/answer.\n")
        .agent("echo $((6 * 7)) > /app/answer")
        .wants("test \"$(cat /app/answer)\" = 42")
}

pub(crate) fn script(body: &str) -> String {
    format!("#!/bin/sh\n{body}\n")
}

/// A grader that scores 1 if the command succeeds, and else 0.
pub(crate) fn wanting(condition: &str) -> String {
    script(&format!("(set -x; {condition})\necho $(($? == 0)) > /logs/verifier/reward.txt"))
}

impl Case {
    pub(crate) fn modes(self, modes: &'static [Mode]) -> Self {
        Self { modes, ..self }
    }

    pub(crate) fn set(mut self, setting: &str) -> Self {
        self.settings.push(setting.into());
        self
    }

    pub(crate) fn file(self, name: &str, text: &str) -> Self {
        let mut case = self.without(name);
        case.files.push((name.into(), text.into()));
        case
    }

    pub(crate) fn without(mut self, name: &str) -> Self {
        self.files.retain(|(other, _)| other != name);
        self
    }

    pub(crate) fn agent(self, body: &str) -> Self {
        self.file("solution/solve.sh", &script(body))
    }

    pub(crate) fn setup(self, body: &str) -> Self {
        self.file("setup/setup.sh", &script(body))
    }

    /// The script starts in /logs/verifier.
    pub(crate) fn grader(self, body: &str) -> Self {
        self.file("tests/test.sh", &script(&format!("cd /logs/verifier\n{body}")))
    }

    pub(crate) fn wants(self, condition: &str) -> Self {
        self.file("tests/test.sh", &wanting(condition))
    }

    /// Writes the task in its first mode.
    pub(crate) fn write(&self, world: &World, dir: &str) {
        self.write_in(self.modes[0], world, dir);
    }

    fn write_in(&self, mode: Mode, world: &World, dir: &str) {
        let builds = self.files.iter().any(|(name, _)| name == "environment/Dockerfile");
        let defaults = [
            ("environment.docker_image", "'base'", !builds),
            ("environment.network_mode", "'no-network'", true),
            ("agent.timeout_sec", "120", true),
            ("verifier.timeout_sec", "120", true),
            ("artifacts", "['/app']", mode != Mode::Shared),
            ("verifier.environment_mode", "'separate'", mode != Mode::Shared),
            ("sealrun.live", "true", mode == Mode::Live),
        ];
        let mut lines = self.settings.clone();
        for (key, value, applies) in defaults {
            if applies && !lines.iter().any(|line| line.starts_with(key)) {
                lines.push(format!("{key} = {value}"));
            }
        }
        world.write(&format!("{dir}/task.toml"), &lines.join("\n"));
        for (name, text) in &self.files {
            world.write(&format!("{dir}/{name}"), text);
        }
    }

    /// Runs the reference in each mode. The pattern is for result.json, with the logs and indexes under their names.
    #[track_caller]
    #[expect(clippy::needless_pass_by_value, reason = "patterns are written in place")]
    pub(crate) fn gives(&self, pattern: Value) {
        let builds = self.files.iter().any(|(name, _)| name.ends_with("Dockerfile"));
        let world = if builds { world!("buildah") } else { world!() };
        for mode in self.modes {
            let name = format!("{mode:?}");
            self.write_in(*mode, &world, &name);
            let said = world.sealrun(&format!("run {name} --agent reference --out {name}-run --json"));
            let (summary, dir) = (said.json()["trials"][0].take(), format!("{name}-run/trials/{name}-1"));
            said.exits(if summary["outcome"] == "graded" { 0 } else { 3 });
            let mut record = world.json(&format!("{dir}/result.json"));
            assert_fits(&record, summary);
            for file in ["setup.log", "agent.log", "grader.log", "artifacts.json"] {
                if world.path(&dir).join(file).exists() {
                    record[file] = world.read(&format!("{dir}/{file}")).into();
                }
            }
            record["stderr"] = said.stderr.into();
            assert_fits(&record, pattern.clone());
        }
    }

    #[track_caller]
    pub(crate) fn passes(&self) {
        self.gives(json!({"outcome": "graded", "score": 1, "passed": true, "fault": null}));
    }

    #[track_caller]
    pub(crate) fn fails(&self) {
        self.gives(json!({"outcome": "graded", "score": 0, "passed": false, "fault": null}));
    }

    #[track_caller]
    #[expect(clippy::needless_pass_by_value, reason = "patterns are written in place")]
    pub(crate) fn errs(&self, fault: Value) {
        self.gives(json!({"outcome": "errored", "score": null, "passed": null, "fault": fault}));
    }

    /// `run` must refuse the task, saying this, and write nothing.
    #[track_caller]
    pub(crate) fn is_refused(&self, text: &str) {
        let world = world!();
        self.write(&world, "task");
        world.sealrun("run task --agent reference --out run").exits(2).says(text);
        assert!(!world.path("run").exists());
    }
}
