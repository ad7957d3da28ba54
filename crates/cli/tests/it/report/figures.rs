//! What the commands that show a rate have in common.

use serde_json::json;

use crate::case::task;
use crate::world::World;

fn edit(world: &World, file: &str, fields: &serde_json::Value) {
    let mut result = world.json(file);
    result.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    world.write(file, &result.to_string());
}

#[test]
fn every_command_gives_the_same_figure_with_the_same_counts_beside_it() {
    let world = world!();
    task().write(&world, "task");
    world.sealrun("run task -a script:task/solution/solve.sh -n 12 --out run").exits(0);
    for number in 1..=3 {
        let failed = json!({"score": 0, "passed": false, "cause": "grader-timeout", "replaced": ["provider", "lost"]});
        edit(&world, &format!("run/trials/task-{number}/result.json"), &failed);
    }
    for command in ["resume run", "compare run run", "history run"] {
        let said = world.sealrun(command);
        said.exits(0).says("9/12 (3 with a cause)  75% (47% to 91%)").says("0 (6 replaced)");
    }
    world.sealrun("report run").says("9 of 12 (47% to 91%)").says("3 grader-timeout").says("6 earlier attempts");
}

#[test]
fn calibrations_and_experiments_count_causes_and_replaced_attempts() {
    let world = world!();
    task().write(&world, "task");
    world.write("experiment.yml", "tasks: [task]\nconditions: {a: A, b: B}\nagents: [nop]\nrepeats: 1\n");
    let counts = json!({"causes": {"no-verdict": 1}, "replaced": 1});
    for (run, command, expected, text) in [
        ("one", "calibrate task -a nop -n 1", json!({"calibration": counts}), "1 earlier attempt"),
        (
            "two",
            "experiment",
            json!({"experiment": {"cells": [counts, counts]}}),
            "0/1 (1 with a cause)  0 (1 replaced)",
        ),
    ] {
        let trials = world.sealrun(&format!("{command} --out {run} --json")).exits(0).json()["trials"].take();
        for id in trials.as_array().unwrap().iter().map(|trial| trial["id"].as_str().unwrap()) {
            let fields = json!({"cause": "no-verdict", "replaced": ["lost"]});
            edit(&world, &format!("{run}/trials/{id}/result.json"), &fields);
        }
        world.sealrun(&format!("resume {run} --json")).exits(0).shows(expected);
        world.sealrun(&format!("resume {run}")).says(text);
    }
}

#[test]
fn the_largest_design_and_a_table_of_millions_of_rows_fit_in_little_memory() {
    let world = World::empty();
    task().write(&world, "task");
    let condition = "x".repeat(4000);
    let design =
        format!("tasks: [task]\nconditions: {{a: {condition}, b: {condition}}}\nagents: [nop]\nrepeats: 500000\n");
    world.write("experiment.yml", &design);
    world.sh("ulimit -v 2000000; $SEALRUN experiment --dry-run").exits(0).says("1000000 trials in all");
    let first_lines = world.sh("ulimit -v 2000000; $SEALRUN experiment --dry-run --json | head -n 30");
    first_lines.says("\"agent\": \"nop\"");
    world.write("table.csv", &["task,score\n", &"t,1\n".repeat(3_000_000)].concat());
    world.sh("ulimit -v 2000000; $SEALRUN report table.csv").exits(2).says("the limit of 500000 rows");
}
