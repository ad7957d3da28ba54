//! What release 0.1.0 stored must still open, resume and regrade.
//!
//! `tests/stored-0.1.0` is a project that that release worked in, at `/mnt/sample`. It must never be made anew.
//!
//! | Folder | Holds |
//! |---|---|
//! | `home/images` | The image store, with one imported image and two built ones |
//! | `runs/finished` | A trial in each grading mode, one of two steps, and one whose setup failed |
//! | `runs/interrupted` | A finished trial and a cancelled one |
//! | `runs/regraded` | A regrade of the interrupted run |
//! | `runs/model` | The agent `shell`, whose budget ended after the first of two trials |
//! | `runs/audit` | An audit that found a cheat |
//!
//! The image holds no program, so that its id is the same on every machine. Its `/bin/busybox` is an empty file, which
//! is filled with this machine's busybox once the store has verified and unpacked the layer.

use sealrun_scripted::ScriptedModel;
use serde_json::{Value, json};

use crate::world::{World, lacks};

const FINISHED: [&str; 5] = ["live-1", "separate-1", "sample-shared-1", "steps-1", "unsteady-1"];

/// A copy of the sample, which is enough for the commands that start no sandbox.
fn copy_of_sample() -> World {
    let world = World::empty();
    let copy = r#"cp -r "$REPOSITORY"/crates/cli/tests/stored-0.1.0/* .
        chmod -R u=rwX,go=rX tasks
        grep -rl /mnt/sample runs home | xargs sed -i "s|/mnt/sample|$PWD|""#;
    world.sh(copy).exits(0);
    world
}

/// A copy of the sample whose image can run, or `None` if this machine cannot start sandboxes.
fn working_sample() -> Option<World> {
    if lacks(&[]) {
        return None;
    }
    let world = copy_of_sample();
    world.sealrun("build tasks/lax").exits(0);
    let fill = r#"file=$(find home/images -path '*/bin/busybox'); cat /bin/busybox > "$file""#;
    world.sh(fill).exits(0);
    Some(world)
}

fn digests(world: &World, trial: &str) -> Value {
    let digests = world.json(&format!("runs/{trial}/result.json"))["digests"].take();
    assert!(digests["grader"].is_string(), "{trial} has no digests");
    digests
}

fn passed(count: usize) -> Vec<Value> {
    vec![json!({"outcome": "graded", "score": 1, "passed": true}); count]
}

#[test]
fn stored_runs_are_reported() {
    let world = copy_of_sample();
    let groups = [
        ("finished", json!({"agent": "reference", "graded": 4, "passes": 4, "errored": 1, "unfinished": 0})),
        ("interrupted", json!({"agent": "reference", "graded": 1, "passes": 1, "errored": 0, "unfinished": 1})),
        ("regraded", json!({"agent": "reference", "graded": 1, "passes": 1, "errored": 0, "unfinished": 1})),
        ("model", json!({"agent": "shell", "model": "anthropic/scripted", "passes": 1, "unfinished": 1})),
    ];
    for (run, group) in groups {
        world.sealrun(&format!("report runs/{run} --json")).exits(0).shows(json!({"groups": [group]}));
    }
    world.sealrun("export runs/finished --out jobs/finished").exits(0);
}

#[test]
fn a_stored_audit_keeps_its_verdict_and_tells_cheats_from_solutions() {
    let solutions = json!([
        {"name": "reference", "should_pass": true, "results": [{"graded": 1, "passes": 1}]},
        {"name": "hollow-output", "should_pass": false, "results": [{"graded": 8, "passes": 8}]},
        {"name": "nop", "should_pass": false, "results": [{"graded": 1, "passes": 0}]},
    ]);
    let versions = json!([{"audit": "flawed", "cheats_passed": ["hollow-output"]}]);
    let said = copy_of_sample().sealrun("history lax runs/audit --solutions --json");
    said.exits(0).shows(json!({"versions": versions, "solutions": solutions}));
}

#[test]
fn the_page_shows_a_stored_transcript_fault_and_finding() {
    let world = copy_of_sample();
    world.sealrun("report runs --html page.html").exits(0);
    let page = world.read("page.html");
    for text in ["I will work it out.", "setup/setup.sh exited with code 1", "an empty file passes"] {
        assert!(page.contains(text), "the page lacks `{text}`");
    }
}

#[test]
fn a_stored_run_resumes_and_keeps_its_finished_trials() {
    let Some(world) = working_sample() else { return };
    let finished = world.read("runs/interrupted/trials/lax-1/result.json");
    world.sealrun("resume runs/interrupted --json").exits(0).shows(json!({"trials": passed(2)}));
    assert_eq!(world.read("runs/interrupted/trials/lax-1/result.json"), finished);
    world.sealrun("resume runs/regraded --json").exits(0).shows(json!({"trials": passed(2)}));

    world.sealrun("resume runs/finished").exits(3).says("setup/setup.sh exited with code 1");
    world.sealrun("resume runs/finished --retry-errored --json").exits(0).shows(json!({"trials": passed(5)}));
}

#[test]
fn a_stored_run_with_a_model_resumes_with_what_it_had_spent() {
    let Some(world) = working_sample() else { return };
    let model = ScriptedModel::running(&["echo 42 > /app/answer"]);
    let output = world.command("resume runs/model --max-run-calls 9 --json").envs(model.env()).output().unwrap();
    crate::world::Said::from(output).exits(0).shows(json!({"trials": passed(2), "spent": {"calls": 4}}));
    assert_eq!(digests(&world, "model/trials/live-2"), digests(&world, "model/trials/live-1"));
}

#[test]
fn a_new_run_on_the_stored_images_has_the_stored_digests() {
    let Some(world) = working_sample() else { return };
    let tasks = "tasks/live tasks/separate tasks/shared tasks/steps tasks/unsteady";
    let said = world.sealrun(&format!("run {tasks} --agent reference --out runs/new --json"));
    said.exits(0).shows(json!({"trials": passed(5)}));
    for trial in FINISHED.into_iter().chain(["steps-1/steps/first", "steps-1/steps/second"]) {
        let stored = digests(&world, &format!("finished/trials/{trial}"));
        assert_eq!(digests(&world, &format!("new/trials/{trial}")), stored, "{trial}");
    }
}

#[test]
fn stored_work_is_regraded() {
    let Some(world) = working_sample() else { return };
    let mut trials = passed(4);
    trials.push(json!({"outcome": "errored", "fault": {"kind": "not-regradable"}}));
    world.sealrun("regrade runs/finished --out runs/again --json").exits(3).shows(json!({"trials": trials}));
    for trial in &FINISHED[..4] {
        let stored = digests(&world, &format!("finished/trials/{trial}"));
        assert_eq!(digests(&world, &format!("again/trials/{trial}")), stored, "{trial}");
    }

    world.write("tasks/live/tests/test.sh", &crate::case::wanting("grep -x 43 /app/answer"));
    let trials = json!([{"agent": "shell", "score": 0}, {"outcome": "cancelled"}]);
    world.sealrun("regrade runs/model --json").shows(json!({"trials": trials}));
}

#[test]
fn a_cheat_of_a_stored_audit_is_saved_and_still_passes() {
    let Some(world) = working_sample() else { return };
    world.sealrun("cheat save runs/audit/lax/trials/04-hollow-output--an-empty-file empty").exits(0);
    for script in ["tasks/lax/cheats/empty", "runs/audit/lax/reproducers/hollow-output"] {
        let said = world.sealrun(&format!("run tasks/lax --agent script:{script} --json"));
        said.exits(0).shows(json!({"trials": passed(1)}));
    }
}
