//! Agents that a user defines, and through them what a program in the sandbox can and cannot do with its token.

use sealrun_scripted::{Reply, ScriptedModel};
use serde_json::json;

use super::SOLVE;
use crate::case::{EVERY_MODE, task};
use crate::world::{Said, World, assert_fits};

const DEFINITION: &str = r#"name = "mine"
version = "0.3"
needs = ["wget"]
command = ["sh", "{{program}}/agent.sh", "{{model}}"]
tool_failures = ["no engine"]

[install]
folder = "mine"

[env]
STATE = "{{home}}"

[files]
"settings/url" = "{{url}}/v1/chat/completions"

[providers.openai.env]
TOKEN = "{{token}}"
"#;
/// `ask MESSAGES [MORE]` calls the model.
const ASK: &str = r#"model=$1; url=$(cat "$STATE/settings/url"); hello='{"role": "user", "content": "hello"}'
ask() {
  wget -qO- --header "Authorization: Bearer $TOKEN" --header 'Content-Type: application/json' \
    --post-data "{\"model\": \"$model\", \"messages\": [$1]$2}" "$url"
}
"#;

impl World {
    pub(crate) fn define(&self, body: &str) {
        self.write("mine.toml", DEFINITION);
        self.write("mine/agent.sh", &format!("{ASK}{body}\n"));
    }

    pub(super) fn run_mine(&self, model: &ScriptedModel) -> Said {
        let _ = std::fs::remove_dir_all(self.path("run"));
        self.with(model, "run task --agent mine.toml --model openai/scripted --out run --json")
    }
}

#[test]
fn it_gets_its_instruction_a_read_only_program_and_a_home_that_is_no_change() {
    let (world, model) = (world!(), ScriptedModel::start(|_| Reply::text("42")));
    task().set("agent.user = 'worker'").write(&world, "task");
    world.define(&format!(
        "set -e; grep 'product of 6 and 7'; ask \"$hello\" | grep -q 42; test \"$HOME\" = /tmp
         test ! -e $STATE/state; echo > $STATE/state; echo > $STATE/settings/url
         grep ' /dev/sealrun ro,' /proc/self/mountinfo; {SOLVE}"
    ));
    for _ in 0..2 {
        world.run_mine(&model).exits(0);
        let expected = json!({"score": 1, "agent": "mine", "agent_version": "0.3", "notes": [], "left": {"ports": []}});
        assert_fits(&world.first_result(), expected);
    }
    assert_eq!(
        world.json("run/trials/task-1/changes.json")["changed"],
        json!([{"path": "/app/answer", "change": "added"}])
    );

    world.define("true");
    world.with(&model, "resume run").exits(2).says("the agent of task changed");
}

#[test]
fn the_hosts_python_and_programs_run_in_an_image_with_no_c_library() {
    let (world, model) = (world!("python3"), ScriptedModel::start(|_| Reply::text("hello")));
    task().set("environment.env.PYTHONHOME = '/nowhere'").write(&world, "task");
    let python = "import subprocess, sys, ssl; subprocess.run([sys.executable, '-E', '-c', 'print(6 * 7)'])";
    world.define(&format!("ask \"$hello\"; $PYTHON -E -c \"{python}\" | ${{0%/*}}/host/tee /app/answer"));
    let more = "runtime = 'python'\nprograms = ['tee']\n[env]\nPYTHON = '{{runtime}}'";
    world.write("mine.toml", &DEFINITION.replace("[env]", more));
    world.run_mine(&model).exits(0).shows(json!({"trials": [{"score": 1}]}));
}

#[test]
fn a_grader_cannot_use_the_token_and_nor_can_what_the_agent_left_running() {
    for mode in EVERY_MODE {
        let (world, model) = (world!(), ScriptedModel::start(|_| Reply::text("hello")));
        let case = task().modes(std::slice::from_ref(mode));
        case.wants("sleep 0.3; test -s /app/ask && ! sh /app/ask && test ! -e /dev/sealrun/agent.sh")
            .write(&world, "task");
        world.define(
            r#"{ head -n 5 $0 | tail -n 4; echo "model=$1 url=$url TOKEN=$TOKEN; ask '$hello'"; } > /app/ask
            sh /app/ask && { while sleep 0.05; do [ -e $STATE ] || sh /app/ask; done & }"#,
        );
        world.run_mine(&model).exits(0).shows(json!({"trials": [{"score": 1, "usage": {"calls": 1}}]}));
        assert!(world.read("run/trials/task-1/grader.log").contains("Connection refused"));
        assert_eq!(model.calls().len(), 1);
    }
}

#[test]
fn a_web_search_or_another_model_is_refused_unless_allowed() {
    let (world, model) = (world!(), ScriptedModel::start(|_| Reply::text("hello")));
    world.define(r#"ask "$hello"; ask "$hello" ', "web_search_options": {}'; model=other; ask "$hello"; true"#);
    task().write(&world, "task");
    let notes = json!(["~web", "~other"]);
    world.run_mine(&model).exits(0).shows(json!({"trials": [{"notes": notes, "usage": {"calls": 1}}]}));
    let closed = world.first_result()["digests"]["environment"].take();

    task().set("sealrun.allow_web = true").write(&world, "task");
    world.run_mine(&model).exits(0).shows(json!({"trials": [{"notes": ["~other"], "usage": {"calls": 2}}]}));
    assert_ne!(world.first_result()["digests"]["environment"], closed);
    let said = world.with(&model, "run task -a mine.toml -m openai/scripted --allow-model openai/other --json");
    said.exits(0).shows(json!({"trials": [{"notes": [], "usage": {"calls": 3}}]}));
}

#[test]
fn an_agent_that_a_refusal_makes_fail_is_errored() {
    let (world, model) = (world!(), ScriptedModel::start(|_| Reply::text("hello")));
    task().write(&world, "task");
    let endings = [("exit 1", "errored"), ("model=$1; ask \"$hello\"; exit 1", "graded"), ("exit 143", "graded")];
    for (ending, outcome) in endings {
        world.define(&format!("ask \"$hello\"; model=other; ask \"$hello\"; {ending}"));
        world.run_mine(&model).says("other").shows(json!({"trials": [{"outcome": outcome}]}));
    }
}

#[test]
fn an_agent_that_could_not_work_is_errored_though_it_exits_with_0() {
    let (world, model) = (world!(), ScriptedModel::start(|_| Reply::text("hello")));
    let errored = |message: &str| json!({"trials": [{"score": null, "fault": {"kind": "agent", "message": message}}]});
    task().write(&world, "task");
    world.define("echo cannot load; exit 0");
    world.run_mine(&model).exits(3).shows(errored("~before it had any answer")).says("cannot load");

    world.write("mine.toml", &DEFINITION.replace("\"wget\"", "\"bash\""));
    world.run_mine(&model).exits(3).shows(errored("~the image has no `bash`"));

    // The host's own program, whose C library the image lacks.
    std::fs::copy("/bin/true", world.path("mine/agent.sh")).unwrap();
    world.write("mine.toml", &DEFINITION.replace("\"sh\", ", ""));
    world.run_mine(&model).exits(3).shows(errored("~cannot start")).says("C library");
}

#[test]
fn a_tool_that_never_started_is_errored_and_one_that_once_did_is_graded() {
    let model = ScriptedModel::start(|_| Reply::Tool { name: "run".into(), arguments: json!({}) });
    let world = world!();
    task().write(&world, "task");
    for (results, outcome) in [("'no engine' 'no engine'", "errored"), ("fine 'no engine'", "graded")] {
        world.define(&format!(
            r#"for result in {results} last; do
                id=$(ask "$hello" | grep -o '"call_[^"]*"' | head -n 1)
                call='{{"id": '$id', "type": "function", "function": {{"name": "run", "arguments": "{{}}"}}}}'
                hello=$hello', {{"role": "assistant", "tool_calls": ['$call']}}'
                hello=$hello', {{"role": "tool", "tool_call_id": '$id', "content": "'$result'"}}'
            done"#
        ));
        world.run_mine(&model).shows(json!({"trials": [{"outcome": outcome, "usage": {"calls": 3}}]}));
    }
}

#[test]
fn a_program_that_ignores_its_spent_budget_is_ended_and_graded() {
    let (world, model) = (world!(), ScriptedModel::start(|_| Reply::text("hello")));
    task().write(&world, "task");
    world.define(&format!("{SOLVE}; while :; do ask \"$hello\"; sleep 0.2; done"));
    world.with(&model, "run task -a mine.toml -m openai/scripted --max-calls 2 --out run").exits(0);
    assert_fits(&world.first_result(), json!({"score": 1, "agent_step": {"ending": "stopped"}, "usage": {"calls": 2}}));
}

#[test]
fn two_processes_install_once_and_gc_removes_it_only_when_asked() {
    let world = world!();
    world.define("true");
    let installers = [(); 4].map(|()| world.command("agent install mine.toml --json").spawn().unwrap());
    let dirs =
        installers.map(|child| Said::from(child.wait_with_output().unwrap()).exits(0).json()["installations"].take());
    assert!(dirs.iter().all(|found| *found == dirs[0]));
    world.write("home/agents/other-1-0.partial/file", "left by a kill");
    world.sealrun("gc --json").exits(0).shows(json!({"freed": {"agents": 0, "bytes": 14}}));
    world.sealrun("agent list --json").exits(0).shows(json!({"installations": [{"name": "mine", "version": "0.3"}]}));
    let released = r#"{"format": 1, "name": "old", "version": "1", "packages": ["a"], "runtime": null, "bytes": 9}"#;
    world.write("home/agents/old-1-0/installed.json", released);
    world.sealrun("agent list").exits(0).says("old 1 is installed");
    world.sealrun("gc --all").exits(0).says("2 agents");
    world.sealrun("agent list --json").exits(0).shows(json!({"installations": []}));
}

#[test]
fn a_definition_is_read_however_it_was_saved_and_a_fault_in_it_is_named() {
    let world = World::empty();
    world.define("true");
    let clean = world.sealrun("agent show mine.toml --json").exits(0).json();
    let windows = format!("\u{feff}{}", DEFINITION.replace('\n', "\r\n"));
    for bytes in [windows.clone().into_bytes(), windows.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        std::fs::write(world.path("saved.TOML"), bytes).unwrap();
        assert_eq!(world.sealrun("agent show saved.TOML --json").exits(0).json(), clean);
    }
    world.write("saved.toml", &DEFINITION.replace("providers.openai", "providers.OpenAI"));
    assert_eq!(world.sealrun("agent show saved.toml --json").exits(0).json()["agent"], clean["agent"]);
    for (old, new, text) in [
        ("needs", "need", "bad.toml:3: unknown field `need`"),
        ("version = \"0.3\"", "", "missing field `version`"),
        ("{{token}}", "{{key}}", "`{{key}}` is not one of the placeholders"),
        ("{{program}}", "{{runtime}}", "`{{runtime}}` is not one of the placeholders"),
        ("settings/url", "../url", "inside the home"),
        ("providers.openai", "providers.other", "`other` is no provider"),
        ("name = \"mine\"", "name = \"../mine\"", "`name` must be"),
        ("folder = \"mine\"", "folder = \"gone\"", "gone is no folder"),
        ("folder = \"mine\"", "npm = [\"--global\"]", "is no package"),
        ("folder = \"mine\"", "pypi = [\"six\"]", "needs `runtime"),
    ] {
        world.write("bad.toml", &DEFINITION.replace(old, new));
        world.sealrun("agent show bad.toml").exits(2).says("bad.toml").says(text);
    }
    world.write("codex.toml", &world.sealrun("agent show codex").exits(0).stdout);
    world.sealrun("agent show codex.toml --json").exits(0).shows(json!({"agent": {"name": "codex"}}));
}
