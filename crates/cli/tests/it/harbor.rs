//! The cases of `tests/harbor`, on `local`, against the results that Harbor gave them. `make test-harbor` runs Harbor.

mod entry_point;
mod transcript;

use std::collections::BTreeMap;
use std::fs;

use toml::{Table, Value};

use crate::world::{World, lacks, repository};

const BASE: &str = "python:3.11-slim-bookworm";

/// What sealrun must give each case in the manual's table of differences. Its rows end with that, and the case's name.
fn chosen_differences() -> BTreeMap<String, String> {
    let manual = fs::read_to_string(repository("docs/harbor.md")).unwrap();
    let row = |line: &str| {
        let mut cells = line.strip_suffix("` |")?.rsplit(" | ");
        let name = cells.next()?.strip_prefix('`')?;
        let on_local = cells.next()?.split(',').next()?;
        Some((name.to_owned(), on_local.to_owned()))
    };
    manual.lines().filter_map(row).collect()
}

/// The files of a case's task, as the README of the cases describes them.
fn task_files(case: &Value) -> BTreeMap<String, String> {
    let text = |key: &str| case.get(key).and_then(Value::as_str);
    let settings = text("settings").unwrap_or_default();
    let mut files = BTreeMap::new();
    if !settings.parse::<Table>().unwrap().contains_key("steps") {
        files.insert("instruction.md".into(), "Do the work.\n".into());
        files.insert("solution/solve.sh".into(), format!("#!/bin/bash\n{}\n", text("solution").unwrap_or_default()));
    }
    if let Some(commands) = text("passes_if") {
        let grader = format!("#!/bin/bash\n(\nset -ex\n{commands}\n)\necho $(($? == 0)) > /logs/verifier/reward.txt\n");
        files.insert("tests/test.sh".into(), grader);
    }
    if let Some(lines) = text("dockerfile") {
        files.insert("environment/Dockerfile".into(), format!("FROM {BASE}\n{lines}\n"));
    }
    for (name, text) in case.get("files").and_then(Value::as_table).into_iter().flatten() {
        files.insert(name.clone(), text.as_str().unwrap().to_owned());
    }
    let mut lines = vec![settings.to_owned(), "environment.network_mode = 'no-network'".to_owned()];
    if !files.contains_key("environment/Dockerfile") {
        lines.push(format!("environment.docker_image = '{BASE}'"));
    }
    files.insert("task.toml".into(), lines.join("\n"));
    files
}

fn assert_scores(file: &str) {
    if lacks(&["buildah", "mmdebstrap"]) {
        return;
    }
    let world = World::with_python();
    let differences = chosen_differences();
    let cases = fs::read_to_string(repository("crates/cli/tests/harbor").join(file)).unwrap();
    let cases: Table = cases.parse().unwrap();
    for (name, case) in &cases {
        for (path, text) in task_files(case) {
            world.write(&format!("tasks/{name}/{path}"), &text);
        }
    }
    let answer = world.sealrun("run tasks --agent reference --jobs 4 --out run --json").json();
    let trials = answer["trials"].as_array().unwrap_or_else(|| panic!("{answer}"));
    assert_eq!(trials.len(), cases.len());

    let mut wrong = Vec::new();
    for trial in trials {
        let name = trial["task"].as_str().unwrap();
        let recorded = &cases[name]["harbor"];
        let expected = match differences.get(name) {
            Some(chosen) => chosen.parse().ok(),
            None => recorded.clone().try_into::<f64>().ok(),
        };
        if trial["score"].as_f64() != expected {
            let log = world.path(trial["dir"].as_str().unwrap()).join("grader.log");
            wrong.push(format!(
                "{name} should get {expected:?}: {trial}\n{}",
                fs::read_to_string(log).unwrap_or_default()
            ));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn entry_points_and_health_checks_score_as_in_harbor() {
    assert_scores("entry-point.toml");
}

#[test]
fn files_and_limits_score_as_in_harbor() {
    assert_scores("files.toml");
}

#[test]
fn rewards_score_as_in_harbor() {
    assert_scores("rewards.toml");
}

#[test]
fn scripts_score_as_in_harbor() {
    assert_scores("scripts.toml");
}

#[test]
fn separate_graders_score_as_in_harbor() {
    assert_scores("separate.toml");
}

#[test]
fn steps_score_as_in_harbor() {
    assert_scores("steps.toml");
}
