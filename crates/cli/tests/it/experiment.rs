//! `experiment`, on planted tasks and a scripted model.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use sealrun_scripted::{Call, Reply, ScriptedModel};
use serde_json::{Value, json};

use crate::case::task;
use crate::plant::SHELL;
use crate::repository::NEW_REPOSITORY;
use crate::world::{Said, World, assert_some_fits, wait_until};

const EXPERIMENT: &str = r#"
apps:
  - path: tasks
conditions:
  symptom: "{{ instruction }}"
  with-path: |
    {{ instruction }}

    The bug is in {{ defect_files }}.
agents:
  - {agent: shell, model: openai/needs-the-path}
  - {agent: shell, model: openai/steady}
repeats: 3
seed: 7
"#;
const MEND: &str = "sed -i 's/+ $3/- $3/; s|/ 3|/ 2|; s/twice=3/twice=2/' cart.sh";

/// One model gives up unless it is told the file. The other does the same whatever it is told.
fn attempt(call: &Call) -> Reply {
    match (call.model.as_str(), call.mentions("The bug is in cart.sh")) {
        ("needs-the-path", true) => call.follow(&["cat cart.sh", MEND]),
        ("needs-the-path", false) => call.follow(&["ls", "cat README.md", "ls tests", "cat cart.sh"]),
        _ => call.follow(&["ls", "cat /app/cart.sh", MEND]),
    }
}

#[test]
fn an_experiment_survives_a_kill_and_finds_only_the_difference_that_is_there() {
    let world = world!("git");
    let history = "echo twice=3 >> cart.sh; commit more; fix_total; discount; commit one
        sed -i 's|/ 3|/ 2|' cart.sh; check halves '[ $(half 8) = 4 ]'; commit two
        sed -i s/twice=3/twice=2/ cart.sh; check twice '[ $twice = 2 ]'; commit three";
    world.sh(&format!("{NEW_REPOSITORY} {SHELL} {history}")).exits(0);
    world
        .sh("$SEALRUN plant repo --scan --test 'sh tests/all.sh' --from base --out tasks")
        .exits(0)
        .says("Made 3 tasks");
    world.write("experiment.yml", EXPERIMENT);

    let is_first_leg = Arc::new(AtomicBool::new(true));
    let stalls = is_first_leg.clone();
    let model = ScriptedModel::start(move |call| {
        if call.number >= 40 && stalls.load(Ordering::SeqCst) { Reply::Hang } else { attempt(call) }
    });
    let mut child = world.command("experiment -j 2").envs(model.env()).spawn().unwrap();
    wait_until("both trials hang", || model.calls().len() >= 42);
    child.kill().and_then(|()| child.wait()).unwrap();
    is_first_leg.store(false, Ordering::SeqCst);
    let stored = || world.sh("sha256sum runs/experiment/trials/*/result.json").stdout;
    let first_leg = stored();
    assert!((5..20).contains(&first_leg.lines().count()), "{first_leg}");

    let said: Said = world.command("experiment --json").envs(model.env()).output().unwrap().into();
    let result = said.exits(0).json();
    assert!(first_leg.lines().all(|line| stored().contains(line)) && stored().lines().count() == 36);
    let comparisons = &result["experiment"]["comparisons"];
    for (measure, difference) in [("success", 1), ("tool_calls", -2), ("tokens", -220), ("calls_to_defect", -3)] {
        let effect = json!({"model": "openai/needs-the-path", "measure": measure, "tasks": 3, "difference": difference, "significant": true});
        assert_some_fits(comparisons, &effect);
        assert_some_fits(
            comparisons,
            &json!({"model": "openai/steady", "measure": measure, "difference": 0, "significant": false}),
        );
    }
    // Three against three, in each of three tasks, can fall 20³ ways. Two are as extreme, and twelve tests share the risk.
    let success = &comparisons[0];
    assert!((success["p_value"].as_f64().unwrap() - 2.0 / 8000.0).abs() < 1e-9, "{success}");
    assert!((success["adjusted_p_value"].as_f64().unwrap() - 24.0 / 8000.0).abs() < 1e-9, "{success}");

    let calls = model.calls().len();
    world.sealrun("resume runs/experiment").exits(0).says("with-path").says("higher").says("Holm");
    assert_eq!(model.calls().len(), calls);
    assert_eq!(world.sealrun("report runs/experiment --json").exits(0).json()["groups"].as_array().unwrap().len(), 4);
    world.write("experiment.yml", &EXPERIMENT.replace("The bug", "Our bug"));
    world.sealrun("experiment").exits(2).says("designs are never mixed");
}

const PLAIN: &str = "tasks: [task]\nagents: [nop, reference]\nrepeats: 6\nvariables: {task: {hint: Multiply.}}
conditions:\n  plain: '{{instruction}}'\n  hinted: '{{ instruction }} {{ hint }} {{\"a\": 1}}'\n  filed: {file: short.md}\n";

fn with_plain_task() -> World {
    let world = World::empty();
    task().write(&world, "task");
    world.write("short.md", "\u{feff}Be brief.\r\n{{ instruction }}\r\n");
    world.write("experiment.yml", PLAIN);
    world
}

#[test]
fn a_dry_run_shows_each_instruction_and_a_balanced_seeded_order() {
    let world = with_plain_task();
    world.sealrun("experiment --dry-run").exits(0).says("task, under hinted:").says("36 trials in all");
    let dry = || world.sealrun("experiment --dry-run --json").exits(0).json();
    let first = dry();
    let instruction = "Write the product of 6 and 7 to /app/answer.";
    let texts: Vec<_> = first["instructions"].as_array().unwrap().iter().map(|it| it["instruction"].clone()).collect();
    assert_eq!(
        texts,
        [
            format!("{instruction}\n"),
            format!("{instruction} Multiply. {{{{\"a\": 1}}}}\n"),
            format!("Be brief.\n{instruction}\n")
        ]
    );

    let mut places: BTreeMap<String, u32> = BTreeMap::new();
    for (index, trial) in first["order"].as_array().unwrap().iter().enumerate() {
        *places.entry(format!("{trial} {}", index % 3)).or_default() += 1;
    }
    assert!(places.len() == 18 && places.values().all(|times| *times == 2), "{places:?}");
    world.write("experiment.yml", &format!("\u{feff}{}", PLAIN.replace('\n', "\r\n")));
    assert_eq!(dry(), first);
    world.write("experiment.yml", &format!("seed: 1\n{PLAIN}"));
    assert_ne!(dry()["order"], first["order"]);
    assert!(!world.path("runs").exists());
}

#[test]
fn a_bad_experiment_is_refused_with_its_cause() {
    let world = with_plain_task();
    let bomb =
        (1..30).fold("a0: &a0 [x, x]\n".to_owned(), |all, n| all + &format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1));
    let cases = [
        ("repeats", "repeat", "unknown field `repeat`"),
        ("repeats: 6", "repeats: 0", "nothing to compare"),
        ("repeats: 6", "repeats: 999999", "more than 1000000 trials"),
        ("[task]", "[task, gone, lost]", "there is no gone, lost"),
        ("{{ hint }}", "{{ tip }}", "uses `tip`, which task lacks"),
        ("{{ hint }}", "{{ hint | upper }}", "uses `hint | upper`"),
        ("{{ hint }}", "{{ defect_files }}", "set `defect_files`"),
        ("'{{instruction}}'", "{{instruction}}", "in quotes"),
        ("nop,", "shell,", "needs a model"),
        ("nop,", "{agent: shell, modell: x},", "unknown field `modell`"),
        ("nop,", "reference,", "listed twice"),
        ("hinted:", "plain:", "duplicate"),
        ("{task: {", "{other: {", "none of the tasks"),
        ("tasks:", &format!("{bomb}tasks:"), "experiment.yml"),
    ];
    for (good, bad, cause) in cases {
        world.write("experiment.yml", &PLAIN.replace(good, bad));
        let said = world.sealrun("experiment --dry-run --json");
        assert_ne!(said.exits(2).says("experiment.yml").says(cause).json()["error"]["hint"], Value::Null);
    }
}
