//! A run as a Harbor job. `make test-atif` has Harbor read the jobs that these tests leave in `SEALRUN_KEEP_JOBS`.

use sealrun_scripted::ScriptedModel;
use serde_json::{Value, json};

use crate::case::task;
use crate::steps::two_steps;
use crate::world::{World, assert_fits};

/// Exports `run` as `job`, whose report must have the same figures.
fn export(world: &World, name: &str, counts: Value) {
    world.sealrun("export run --out job --json").exits(0).shows(counts);
    let [run, job, both] = ["run", "job", "run job"].map(|from| world.sealrun(&format!("report {from} --json")).json());
    let groups = |report: &Value| report["groups"].to_string().replace("job/", "run/trials/");
    assert_eq!(groups(&run), groups(&job));
    assert_eq!(run["groups"][0]["pass_rate"], both["groups"][0]["pass_rate"]);
    assert_eq!(run["groups"][0]["trials"], both["groups"][0]["trials"]);
    if let Ok(folder) = std::env::var("SEALRUN_KEEP_JOBS") {
        world.sealrun(&format!("export run --out {folder}/{name}")).exits(0);
    }
}

#[test]
fn an_errored_trial_is_an_exception_and_the_report_is_the_same() {
    let world = world!();
    task().write(&world, "good");
    let checks = r#"echo '{"one": 1, "two": 0}' > reward.json"#;
    task().set("sealrun.pass_score = 0.5").grader(checks).write(&world, "half");
    task().set("sealrun.score_range = [-1, 1]").grader("echo -1 > reward.txt").write(&world, "minus");
    task().grader("exit 1").write(&world, "broken");
    two_steps("", "").write(&world, "steps");
    world.sealrun("run good half minus broken steps -a reference -n 2 --out run").exits(3);
    std::fs::remove_dir_all(world.path("run/trials/good-2")).unwrap();
    export(&world, "scripts", json!({"graded": 7, "errored": 2, "unfinished": 1}));

    let exception = json!({"exception_type": "RewardFileNotFoundError"});
    assert_fits(&world.json("job/broken-1/result.json"), json!({"verifier_result": null, "exception_info": exception}));
    assert_fits(&world.json("job/half-1/result.json"), json!({"verifier_result": {"rewards": {"reward": 0.5}}}));
    assert_fits(
        &world.json("job/steps-1/result.json"),
        json!({"step_results": [{"step_name": "a"}, {"step_name": "b"}]}),
    );
    assert_eq!(world.read("job/steps-1/steps/b/verifier/reward.txt"), "1\n");
    let stats = json!({"n_trials": 7, "n_errors": 3, "metrics": [{"mean": 2.0 / 7.0}]});
    assert_fits(&world.json("job/result.json"), json!({"stats": {"evals": {"reference__adhoc": stats}}}));

    world.sealrun("export run --out job").exits(2).says("not empty");
    world.sealrun("export run --out run/job").exits(2).says("inside the run");
    world.sealrun("export good --out other --json").exits(2).says("is not a run");
    assert!(!world.path("other").exists() && !world.path("run/job").exists());
}

#[test]
fn trajectories_and_usage_go_along() {
    let world = world!();
    task().write(&world, "task");
    two_steps("", "").write(&world, "steps");
    let model = ScriptedModel::running(&["echo 42 > /app/answer; echo $SEALRUN_STEP > /app/$SEALRUN_STEP"]);
    let run = "run task steps -a shell -m openai/scripted --out run";
    assert!(world.command(run).envs(model.env()).output().unwrap().status.success());
    export(&world, "models", json!({"graded": 2}));
    assert_eq!(world.read("job/task-1/agent/trajectory.json"), world.read("run/trials/task-1/trajectory.json"));
    assert!(world.read("job/steps-1/steps/b/agent/trajectory.json").contains("step b"));
    assert_fits(&world.json("job/result.json"), json!({"stats": {"n_input_tokens": 600}}));
}
