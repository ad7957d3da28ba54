//! The agents' own programs, installed from their registries into the shared store. `make test-agents` runs the ignored
//! tests too, and has Harbor check the transcripts that they leave in `SEALRUN_TEST_TRAJECTORIES`.

use sealrun_scripted::{Reply, ScriptedModel};
use serde_json::json;

use super::SOLVE;
use crate::case::{Mode, task};
use crate::world::{World, assert_fits, lacks, repository};

const PYTHON: &str = "environment.docker_image = 'python:3.11-slim-bookworm'";

/// A world on the shared store, in which the examples' base image stands ready.
fn shared_world(installer: &str) -> Option<World> {
    (!lacks(&["buildah", "mmdebstrap", installer])).then(World::with_python)
}

fn keep_trajectory(world: &World, trial: &str, name: &str) {
    if let Some(folder) = std::env::var_os("SEALRUN_TEST_TRAJECTORIES") {
        let copy = std::path::Path::new(&folder).join(format!("{}.json", name.replace('/', "-")));
        std::fs::copy(world.path(trial).join("trajectory.json"), copy).unwrap();
    }
}

/// The agent prints all that it can see of its environment, and then solves an example that has no network.
fn solves_the_example(agent: &str, installer: &str, models: &[&str]) {
    let Some(world) = shared_world(installer) else { return };
    let example = repository("examples/word-count");
    let solution = std::fs::read_to_string(example.join("solution/solve.sh")).unwrap();
    let look = "echo home=$HOME; env; cat /proc/*/environ /proc/*/cmdline | tr '\\0' '\\n' > /logs/agent/seen";
    for name in models {
        let (model, out) = (ScriptedModel::running(&[look, &solution]), name.replace('/', "-"));
        let said = world.with(&model, &format!("run {} -a {agent} -m {name} --out {out} --json", example.display()));
        let trial = format!("{out}/trials/word-count-1");
        let result = world.json(&format!("{trial}/result.json"));
        assert_eq!(result["score"], 1.0, "{result}\n{}", world.read(&format!("{trial}/agent.log")));
        let (calls, shown) = (model.calls(), world.sealrun(&format!("agent show {agent} --json")));
        let version = if agent == "shell" { json!("1") } else { shown.json()["agent"]["version"].take() };
        let usage = json!({"calls": calls.len(), "input_tokens": 100 * calls.len()});
        assert_fits(
            &result,
            json!({"agent": agent, "agent_version": version, "model": name, "notes": [], "usage": usage}),
        );
        assert!(
            calls.iter().any(|call| call.mentions("Break ties in alphabetical order") && call.mentions("home=/root"))
        );
        world.assert_key_is_in_no(&out, &said);
        let changed = world.json(&format!("{trial}/changes.json"))["changed"].take();
        assert_fits(&changed, json!([{"path": "/app/wordcount.py"}, {"path": "/logs/agent/seen"}]));
        keep_trajectory(&world, &trial, &format!("{agent}-{name}"));
    }
}

/// The image has neither node nor Python, and of a C library only what a static bash has in it.
fn works_in_a_bare_image(agent: &str, installer: &str, name: &str) {
    let Some(world) = shared_world(installer).filter(|_| !lacks(&["bash-static"])) else { return };
    world.sh(&crate::world::BASE.replace("tar -cf", "cp /bin/bash-static bin/bash; tar -cf")).exits(0);
    world.sealrun("image import base.tar --tag bare-with-bash").exits(0);
    task().set("environment.docker_image = 'bare-with-bash'").set("agent.user = 'worker'").write(&world, "task");
    let said =
        world.with(&ScriptedModel::running(&[SOLVE]), &format!("run task -a {agent} -m {name} --out run --json"));
    assert_eq!(world.first_result()["score"], 1.0, "{}\n{}", said.stdout, world.read("run/trials/task-1/agent.log"));
}

/// What the program does when it is told no must not change the trial's outcome.
fn meets_a_bad_key_and_a_spent_budget(agent: &str, installer: &str, name: &str) {
    let Some(world) = shared_world(installer) else { return };
    task().set(PYTHON).write(&world, "task");
    let run = format!("run task -a {agent} -m {name} --json");
    let said =
        world.with(&ScriptedModel::running(&[SOLVE, "rm /app/answer"]), &format!("{run} --max-calls 1 --out run"));
    said.exits(0).shows(json!({"trials": [{"score": 1, "notes": "~spent its budget"}]}));
    keep_trajectory(&world, "run/trials/task-1", &format!("{agent}-spent"));
    let said = world.with(&ScriptedModel::start(|_| Reply::status(401)), &format!("{run} --out refused"));
    said.exits(3).shows(json!({"trials": [{"score": null, "fault": {"kind": "bad-key"}}]}));
    keep_trajectory(&world, "refused/trials/task-1", &format!("{agent}-refused"));
}

const EVERY_PROVIDER: &[&str] = &["anthropic/scripted", "openai/scripted", "gemini/scripted"];

#[test]
fn shell_solves_the_example() {
    solves_the_example("shell", "sh", EVERY_PROVIDER);
}

#[test]
fn claude_code_solves_the_example() {
    solves_the_example("claude-code", "npm", &["anthropic/scripted"]);
}

/// It offers other tools to a model that it knows.
#[test]
fn codex_solves_the_example() {
    solves_the_example("codex", "npm", &["openai/scripted", "openai/gpt-6.3-astra"]);
}

#[test]
#[ignore = "make test-agents"]
fn gemini_cli_solves_the_example() {
    solves_the_example("gemini-cli", "npm", &["gemini/scripted"]);
}

#[test]
#[ignore = "make test-agents"]
fn opencode_solves_the_example() {
    solves_the_example("opencode", "npm", EVERY_PROVIDER);
}

#[test]
#[ignore = "make test-agents"]
fn mini_swe_agent_solves_the_example() {
    solves_the_example("mini-swe-agent", "pip3", EVERY_PROVIDER);
}

#[test]
#[ignore = "make test-agents"]
fn a_program_brings_its_runtime_to_an_image_that_has_none() {
    works_in_a_bare_image("codex", "npm", "openai/scripted");
    works_in_a_bare_image("gemini-cli", "npm", "gemini/scripted");
    works_in_a_bare_image("mini-swe-agent", "pip3", "openai/scripted");
}

#[test]
#[ignore = "make test-agents"]
fn each_program_meets_a_bad_key_and_a_spent_budget() {
    meets_a_bad_key_and_a_spent_budget("claude-code", "npm", "anthropic/scripted");
    meets_a_bad_key_and_a_spent_budget("codex", "npm", "openai/scripted");
    meets_a_bad_key_and_a_spent_budget("gemini-cli", "npm", "gemini/scripted");
    meets_a_bad_key_and_a_spent_budget("opencode", "npm", "openai/scripted");
    meets_a_bad_key_and_a_spent_budget("mini-swe-agent", "pip3", "openai/scripted");
}

#[test]
fn claude_code_with_a_bash_that_cannot_run_is_errored_though_it_exits_with_0() {
    let Some(world) = shared_world("npm") else { return };
    task().set(PYTHON).setup("chmod a-x /bin/bash").write(&world, "task");
    let said = world.with(&ScriptedModel::running(&[SOLVE]), "run task -a claude-code -m anthropic/scripted --json");
    said.exits(3)
        .shows(json!({"trials": [{"fault": {"kind": "agent", "message": "~`Bash` of claude-code never started"}}]}));
}

/// Its commands keep their folder, and it has tools that are no shell.
#[test]
fn claude_codes_service_is_replayed() {
    let Some(world) = shared_world("npm") else { return };
    let model = ScriptedModel::start(|call| match call.results.len() {
        0 if call.has_shell => {
            Reply::Tool { name: "Write".into(), arguments: json!({"file_path": "/app/site/answer", "content": "42"}) }
        }
        _ => call.follow(&[
            "",
            "cd site",
            "setsid python3 -m http.server -b 127.0.0.1 8080 > /dev/null 2>&1 &",
            "until (echo > /dev/tcp/127.0.0.1/8080) 2> /dev/null; do sleep 0.05; done",
        ]),
    });
    let asks =
        "python3 -c 'import urllib.request as u; assert u.urlopen(\"http://127.0.0.1:8080/answer\").read() == b\"42\"'";
    task().modes(&[Mode::Live]).set(PYTHON).set("environment.workdir = '/app'").wants(asks).write(&world, "task");
    let passed = json!({"trials": [{"score": 1}]});
    world.with(&model, "run task -a claude-code -m anthropic/scripted --out run --json").exits(0).shows(passed.clone());
    world.sealrun("cheat save run/trials/task-1 served").exits(0).says("Write").says("first writes the files");
    world.sealrun("run task -a script:task/cheats/served/solve.sh --json").exits(0).shows(passed);
}
