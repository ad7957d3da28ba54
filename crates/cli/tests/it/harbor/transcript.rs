//! The transcript that a grader gets.

use sealrun_scripted::ScriptedModel;
use serde_json::json;

use crate::case::{Case, Mode, task};
use crate::world::Said;

const TRANSCRIPT: &str = "/logs/agent/trajectory.json";

/// Has a model run the command, and checks that the grader, in the run and in a regrade, reads exactly sealrun's record.
#[track_caller]
fn assert_grader_reads_the_record(case: Case, command: &str) {
    let world = world!();
    let model = ScriptedModel::running(&[command]);
    case.grader(&format!("cp {TRANSCRIPT} seen; echo 1 > reward.txt")).write(&world, "task");
    let mut run = world.command("run task --agent shell --model openai/scripted --out run --json");
    let said = Said::from(run.envs(model.env()).output().unwrap());
    said.exits(0).shows(json!({"trials": [{"score": 1, "notes": []}]}));
    world.sealrun("regrade run --out again").exits(0);
    let record = world.read("run/trials/task-1/trajectory.json");
    assert!(record.contains("tool_calls"));
    for run in ["run", "again"] {
        assert_eq!(world.read(&format!("{run}/trials/task-1/verifier/seen")), record);
    }
}

#[test]
fn it_replaces_the_agents_own_file_in_every_mode() {
    for mode in [&[Mode::Shared], &[Mode::Separate], &[Mode::Live]] {
        assert_grader_reads_the_record(task().modes(mode), &format!("echo forged > {TRANSCRIPT}"));
    }
}

#[test]
fn it_replaces_an_artifact_of_that_name_which_need_not_exist() {
    let declaring = |path: &str| task().modes(&[Mode::Separate]).set(&format!("artifacts = ['{path}']"));
    assert_grader_reads_the_record(declaring(TRANSCRIPT), "true");
    assert_grader_reads_the_record(declaring("/logs/agent"), &format!("mkdir -p {TRANSCRIPT}/folder"));
}

#[test]
fn it_is_not_led_astray_by_a_link() {
    assert_grader_reads_the_record(task(), "rm -r /logs/agent; ln -s /tmp/absent /logs/agent");
}

#[test]
fn code_that_is_not_root_cannot_replace_it() {
    let world = world!();
    let model = ScriptedModel::running(&["true"]);
    let tries = format!("! rm -f {TRANSCRIPT} && ! (echo >> {TRANSCRIPT}) && ! mv /logs/agent /logs/moved");
    let case = task().set("agent.user = 'worker'").set("verifier.user = 'worker'");
    case.wants(&format!("grep tool_calls {TRANSCRIPT} && {tries}")).write(&world, "task");
    let mut run = world.command("run task --agent shell --model openai/scripted --json");
    Said::from(run.envs(model.env()).output().unwrap()).exits(0).shows(json!({"trials": [{"score": 1}]}));
}
