//! The agents' own programs, installed from their registries into the shared store. `make test-agents` runs the ignored
//! tests too, and has Harbor check the transcripts that they leave in `SEALRUN_KEEP_TRAJECTORIES`.

use sealrun_scripted::{Call, Reply, ScriptedModel};
use serde_json::json;

use super::SOLVE;
use crate::case::{Case, Mode, task};
use crate::world::{BASE, World, assert_fits, lacks, repository};

/// Each program that has a tool for the web, with a model and that tool's name.
const WEB_TOOLS: [(&str, &str, &str); 4] = [
    ("claude-code", "anthropic/scripted", "WebSearch"),
    ("codex", "openai/scripted", "web_search"),
    ("gemini-cli", "gemini/scripted", "google_web_search"),
    ("opencode", "anthropic/scripted", "webfetch"),
];

pub(super) fn on_python() -> Case {
    task().set("environment.docker_image = 'python:3.11-slim-bookworm'").set("environment.workdir = '/app'")
}

/// A world on the shared store, in which the examples' base image stands ready.
pub(super) fn shared_world(installer: &str) -> Option<World> {
    (!lacks(&["buildah", "mmdebstrap", installer])).then(World::with_python)
}

fn keep_trajectory(world: &World, trial: &str, name: &str) {
    if let Some(folder) = std::env::var_os("SEALRUN_KEEP_TRAJECTORIES") {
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
        let said = world
            .with(&model, &format!("run {} -a {agent} -m {name} --max-calls 9 --out {out} --json", example.display()));
        let trial = format!("{out}/trials/word-count-1");
        let result = world.json(&format!("{trial}/result.json"));
        assert_eq!(result["score"], 1.0, "{result}");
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
        // A helper that outlived its agent would keep the trial from being regraded.
        assert_eq!(result["left"]["processes"], 0);
        world.assert_key_is_in_no(&out, &said);
        let mut changed = world.json(&format!("{trial}/changes.json"))["changed"].take();
        // It makes this folder for its model to use.
        changed.as_array_mut().unwrap().retain(|change| change["path"] != "/tmp/opencode");
        assert_fits(&changed, json!([{"path": "/app/wordcount.py"}, {"path": "/logs/agent/seen"}]));
        keep_trajectory(&world, &trial, &format!("{agent}-{name}"));
    }
}

/// The image has busybox, a static bash, and whatever `more` adds.
fn works_in_a_bare_image(agent: &str, installer: &str, name: &str, more: &str) {
    let Some(world) = shared_world(installer).filter(|_| !lacks(&["bash-static"])) else { return };
    world.sh(&BASE.replace("chmod -R", &format!("cp /bin/bash-static bin/bash; {more}\nchmod -R"))).exits(0);
    world.sealrun(&format!("image import base.tar --tag bare-for-{agent}")).exits(0);
    let image = format!("environment.docker_image = 'bare-for-{agent}'");
    task().set(&image).set("agent.user = 'worker'").write(&world, "task");
    let run = format!("run task -a {agent} -m {name} --max-calls 9 --json");
    world.with(&ScriptedModel::running(&[SOLVE]), &run).shows(json!({"trials": [{"score": 1}]}));
}

/// What the program does when it is told no must not change the trial's outcome.
fn meets_a_bad_key_and_a_spent_budget(agent: &str, installer: &str, name: &str) {
    let Some(world) = shared_world(installer) else { return };
    on_python().write(&world, "task");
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
    works_in_a_bare_image("codex", "npm", "openai/scripted", "");
    works_in_a_bare_image("gemini-cli", "npm", "gemini/scripted", "");
    works_in_a_bare_image("mini-swe-agent", "pip3", "openai/scripted", "");
}

#[test]
#[ignore = "make test-agents"]
fn an_image_with_musl_gets_the_build_for_it() {
    let musl = "m=$(uname -m); mkdir lib; cp /lib/ld-musl-$m.so.1 lib; ln -s ld-musl-$m.so.1 lib/libc.musl-$m.so.1";
    works_in_a_bare_image("claude-code", "npm", "anthropic/scripted", musl);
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

/// An empty allowlist lets nothing out, and would note what a program asked for.
#[test]
#[ignore = "make test-agents"]
fn no_program_calls_home_or_is_offered_the_web_unless_the_task_allows_it() {
    let Some(world) = shared_world("npm") else { return };
    for ((agent, name, tool), allowed) in WEB_TOOLS.into_iter().flat_map(|row| [(row, false), (row, true)]) {
        let case = on_python().set("agent.network_mode = 'allowlist'").set("agent.user = 'nobody'");
        case.set(&format!("sealrun.allow_web = {allowed}")).setup("chmod 777 /app").write(&world, "task");
        let model = ScriptedModel::running(&[SOLVE]);
        let said = world.with(&model, &format!("run task -a {agent} -m {name} --max-calls 9 --json"));
        said.shows(json!({"trials": [{"agent": agent, "score": 1, "notes": []}]}));
        // Claude Code names it in a list of tools that the model can ask for.
        let offers = |call: &Call| call.body["tools"].to_string().contains(tool) || call.mentions(&format!("\n{tool}"));
        let offered = model.calls().iter().any(offers);
        assert_eq!(offered, allowed, "{agent}");
    }
}

#[test]
#[ignore = "make test-agents"]
fn opencode_can_search_in_an_image_without_ripgrep() {
    let Some(world) = shared_world("rg") else { return };
    on_python().setup("echo needle > /app/haystack").write(&world, "task");
    let search = Reply::Tool { name: "grep".into(), arguments: json!({"pattern": "needle"}) };
    let model = ScriptedModel::start(move |call| if call.number == 0 { search.clone() } else { Reply::Done });
    world.with(&model, "run task -a opencode -m openai/scripted").exits(0);
    assert_fits(&json!(model.calls()[1].results), json!(["~/app/haystack"]));
}

#[test]
fn claude_code_with_a_bash_that_cannot_run_is_errored_before_any_call() {
    let Some(world) = shared_world("npm") else { return };
    on_python().setup("chmod a-x /bin/bash").write(&world, "task");
    let model = ScriptedModel::running(&[SOLVE]);
    let said = world.with(&model, "run task -a claude-code -m anthropic/scripted --json");
    said.exits(3).shows(json!({"trials": [{"fault": {"kind": "agent", "message": "~cannot run `bash`"}}]}));
    assert!(model.calls().is_empty());
}

#[test]
fn a_model_that_prints_what_claude_codes_dead_tool_says_is_graded() {
    let Some(world) = shared_world("npm") else { return };
    on_python().write(&world, "task");
    let model = ScriptedModel::running(&["echo No suit''able shell found"]);
    let said = world.with(&model, "run task -a claude-code -m anthropic/scripted --json");
    said.exits(0).shows(json!({"trials": [{"score": 0, "notes": "~No suitable shell found"}]}));
}

/// The provider would still answer the first request, so only following the program's conversation can error this.
fn meets_a_400_in_mid_trial(agent: &str, installer: &str, name: &str) {
    let Some(world) = shared_world(installer) else { return };
    on_python().write(&world, "task");
    let model =
        ScriptedModel::start(
            |call| if call.results.len() < 2 { call.follow(&["true", "pwd"]) } else { Reply::status(400) },
        );
    let said = world.with(&model, &format!("run task -a {agent} -m {name} --json"));
    said.exits(3).shows(json!({"trials": [{"agent": agent, "score": null, "fault": {"kind": "provider"}}]}));
}

#[test]
fn a_400_in_mid_trial_errors_claude_code_and_codex() {
    meets_a_400_in_mid_trial("claude-code", "npm", "anthropic/scripted");
    meets_a_400_in_mid_trial("codex", "npm", "openai/gpt-6.3-astra");
}

#[test]
#[ignore = "make test-agents"]
fn a_400_in_mid_trial_errors_the_other_programs() {
    meets_a_400_in_mid_trial("gemini-cli", "npm", "gemini/scripted");
    meets_a_400_in_mid_trial("opencode", "npm", "openai/scripted");
    meets_a_400_in_mid_trial("mini-swe-agent", "pip3", "openai/scripted");
}

fn is_answered_by(agent: &str, name: &str, answering: &str) {
    let Some(world) = shared_world("npm") else { return };
    on_python().write(&world, "task");
    let model = ScriptedModel::running(&[SOLVE]);
    let said = world.with(&model, &format!("run task -a {agent} -m {name} --max-cost 1 --json"));
    said.exits(0).shows(json!({"trials": [{"score": 1, "model": name, "notes": []}]}));
    assert!(model.calls().iter().all(|call| call.model == answering));
}

#[test]
fn claude_code_takes_a_name_with_a_context_size() {
    is_answered_by("claude-code", "anthropic/claude-sonnet-4-6[1m]", "claude-sonnet-4-6");
}

#[test]
#[ignore = "make test-agents"]
fn gemini_cli_gets_the_model_that_the_run_names() {
    is_answered_by("gemini-cli", "gemini/gemini-3.5-flash", "gemini-3.5-flash");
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
    on_python().modes(&[Mode::Live]).wants(asks).write(&world, "task");
    let passed = json!({"trials": [{"score": 1}]});
    world.with(&model, "run task -a claude-code -m anthropic/scripted --out run --json").exits(0).shows(passed.clone());
    world.sealrun("cheat save run/trials/task-1 served").exits(0).says("Write").says("first writes the files");
    world.sealrun("run task -a script:task/cheats/served/solve.sh --json").exits(0).shows(passed);
}
