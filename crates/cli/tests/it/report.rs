//! `report`, `compare` and `history`.

mod figures;

use serde_json::json;

use crate::case::{Mode, script, task};
use crate::world::{World, assert_some_fits};

fn with_tables() -> World {
    let world = World::empty();
    world.write("easy.csv", &["task,score\n", &"t,1\n".repeat(7), "t,0.833\n"].concat());
    world.write("even.csv", &["task,score\n", &"t,1\nt,0\n".repeat(15)].concat());
    world.write("lost.csv", "task,score\nt,\n");
    world
}

#[test]
fn a_report_has_the_documented_shape_and_reads_as_sentences() {
    let world = with_tables();
    let tasks = json!([{"task": "t", "trials": 8, "passes": 7, "interval": ["~0.529", "~0.977"], "band": "undecided"}]);
    let group = json!({"trials": 8, "errored": 0, "pass_rate": 0.875, "mean_score": "~0.979", "tasks": tasks,
        "pass_at_k": {"1": 0.875}, "pass_hat_k": {"1": 0.875}});
    world.sealrun("report easy.csv --json").exits(0).shows(json!({"format": 1, "groups": [group]}));
    let said = world.sealrun("report easy.csv --axis retries:40%");
    said.exits(0)
        .says("Mean 97.9%, pass rate 7 of 8 (53% to 98%), probably too easy, not yet certain.")
        .says("Projection");
    world.sealrun("report easy.csv --pass-score 80%").says("pass rate 8 of 8");
}

#[test]
fn the_gate_and_bad_input_set_the_exit_code() {
    let world = with_tables();
    world.write("bad.csv", "task,score\nt,good\n");
    let cases = [
        ("report even.csv --gate", 0, "gate passed"),
        ("report even.csv --gate --band 80..90", 1, "t is too hard"),
        ("report easy.csv --gate", 1, "t is undecided"),
        ("report even.csv lost.csv --gate", 3, "1 trial without a verdict"),
        ("report even.csv lost.csv", 0, "1 trial errored"),
        ("report even.csv --band 70..30", 2, "the lower one first"),
        ("report bad.csv", 2, "bad.csv:2: the score is `good`"),
        ("report absent", 2, "cannot read absent"),
        ("compare even.csv easy.csv", 0, "Fisher"),
        ("compare even.csv lost.csv", 3, "nothing to compare"),
        ("history t", 2, "no trial of `t`"),
        ("history easy.csv", 0, "only one version"),
    ];
    for (command, code, text) in cases {
        world.sealrun(command).exits(code).says(text);
        world.sealrun(&format!("{command} --json")).exits(code).shows(json!({"format": 1}));
    }
}

#[test]
fn names_in_results_cannot_steer_the_terminal() {
    let world = World::empty();
    let name = "\"x\u{1B}[2J\u{202E}\ngate passed\"";
    let row = |version: &str, score: u8| format!("{name},{name},{version},{name},{score},{score}\n");
    let header = format!("task,agent,version,note,score,\"check.{}\n", &name[1..]);
    world.write("one.csv", &[header.clone(), row(name, 0)].concat());
    world.write("two.csv", &[header, row(name, 0).repeat(8), row("2", 1).repeat(8)].concat());
    for command in ["report two.csv --gate", "history two.csv --solutions", "compare one.csv one.csv"] {
        let said = world.sealrun(command);
        let text = said.says("x\\u{1b}[2J").stdout.clone() + &said.stderr;
        assert!(!text.contains(['\u{1B}', '\u{202E}']) && !text.contains("\ngate passed"), "{text}");
    }
}

#[test]
fn a_run_of_the_first_format_is_reported() {
    let said = World::empty().sh("$SEALRUN report $REPOSITORY/crates/cli/tests/it/run-v1/run --json");
    said.exits(0).shows(json!({"groups": [{"agent": "reference", "trials": 2, "passes": 2, "unfinished": 2}]}));
}

#[test]
fn a_grader_is_followed_from_its_flaw_to_its_fix() {
    let world = world!();
    let strict = task().modes(&[Mode::Separate]).set("artifacts = ['/app/answer']");
    let strict = strict.file("cheats/guess/solve.sh", &script("echo 7 > /app/answer"));
    world.write("sloppy.sh", &script("echo 41 > /app/answer"));
    strict.clone().wants("test -e /app/answer").write(&world, "task");
    world.sealrun("run task -a script:sloppy.sh -n 6 --out runs/first").exits(0);
    world.sealrun("audit task -n 1 --mutations 0 --wait 0").exits(1);
    strict.write(&world, "task");
    world.sealrun("regrade runs/first").exits(0);
    world.sealrun("run task -a script:task/cheats/guess/solve.sh").exits(0);

    let paired = json!({"test": "mcnemar", "difference": -1, "p_value": "~0.031", "changed": ["grader"]});
    world.sealrun("compare runs/first runs/first-regraded --json").exits(0).shows(paired);
    let groups = json!([{"version": "v1", "passes": 6}, {"version": "v2", "passes": 0}, {"trials": 1}]);
    world.sealrun("report runs runs/first --json").exits(0).shows(json!({"groups": groups}));

    let rates = json!([{"step": {"cliff": true, "effect": "harder"}}, {"passes": 0}]);
    let versions = json!([{"audit": "flawed", "cheats_passed": "~hollow-output"},
        {"changed": ["grader"], "cheats_passed": [], "rates": rates}]);
    let history = world.sealrun("history task --json").exits(0).shows(json!({"versions": versions})).json();
    assert_some_fits(
        &history["solutions"],
        &json!({"name": "cheats/guess", "results": [{"passes": 1}, {"passes": 0}]}),
    );
    world.sealrun("history task --solutions").says("Cliff from v1 to v2").says("not audited").says("passes !");
}

#[test]
fn a_versions_axes_gate_its_checks_and_are_reported() {
    let world = world!();
    let case = task().grader(r#"echo "{\"real\": $(cat /app/real), \"fast\": 1, \"up\": 1}" > reward.json"#);
    let case = case.file("versions/gated/task.toml", "[sealrun.axes]\nreal = ['up']\nfast = []\n");
    let case = case.file("cheats/stub/solve.sh", &script("cp /solution/real /app")).file("cheats/stub/real", "0");
    case.agent("echo 1 > /app/real").write(&world, "task");
    for (task, score) in [("task", "~0.666"), ("task/versions/gated", "~0.333")] {
        let said = world.sealrun(&format!("run {task} -a script:task/cheats/stub/ --json"));
        said.exits(0).shows(json!({"trials": [{"task": "task", "score": score}]}));
    }
    world.sealrun("run task/versions/gated -a reference").exits(0);
    let said = world.sealrun("report runs");
    said.says("The axis real gates up. It failed in 1 of 1 trial, on its own.")
        .says("the trials that passed each axis");
    let history = world.sealrun("history task/versions/gated --json").exits(0).json();
    assert_some_fits(&history["solutions"], &json!({"name": "cheats/stub", "results": [{"graded": 1}, {"graded": 1}]}));
}
