//! `shell`, and through it what becomes of a trial when the provider fails.

use sealrun_scripted::{KEY, Reply, ScriptedModel};
use serde_json::json;

use super::SOLVE;
use crate::case::task;
use crate::world::assert_fits;

#[test]
fn it_solves_a_task_with_each_provider_in_an_image_with_only_busybox() {
    let (world, model) = (world!(), ScriptedModel::running(&["cat kept; exit 3", SOLVE]));
    task().set("environment.workdir = '/app'").set("agent.user = 'worker'").write(&world, "task");
    for provider in ["anthropic", "openai", "gemini"] {
        let arguments = format!("run task -a shell -m {provider}/scripted --out {provider} --note first-try --json");
        world.with(&model, &arguments).exits(0).shows(json!({"spent": {"calls": 3}, "abandoned": null}));
        let usage = json!({"input_tokens": 300, "cached_tokens": 120, "output_tokens": 30, "cost_usd": null,
            "calls": 3, "tool_calls": 2});
        assert_fits(
            &world.json(&format!("{provider}/trials/task-1/result.json")),
            json!({"score": 1, "agent": "shell", "agent_version": "1", "model": format!("{provider}/scripted"),
                "condition": null, "usage": usage}),
        );
        assert_eq!(model.calls().last().unwrap().results, ["kept\n[exit code 3]", "[exit code 0]"]);
        assert!(model.calls().last().unwrap().mentions("Write the product of 6 and 7"));
        assert_eq!(world.json(&format!("{provider}/run.json"))["note"], "first-try");
        assert_fits(&world.json(&format!("{provider}/trials/task-1/trajectory.json")), json!({"steps": "~cat kept"}));
    }
    world
        .with(&model, "run task -a shell -m openai/scripted")
        .exits(0)
        .says("3 model calls, 330 tokens, at an unknown cost");

    world.sealrun("regrade openai --out again --json").exits(0).shows(
        json!({"trials": [{"score": 1, "model": "openai/scripted", "agent_version": "1", "usage": {"calls": 3}}]}),
    );
    assert_eq!(world.read("again/trials/task-1/trajectory.json"), world.read("openai/trials/task-1/trajectory.json"));
}

#[test]
fn what_the_model_breaks_is_graded_and_long_output_is_cut() {
    let long = format!("true {}", "x".repeat(200_000));
    let commands = ["seq 3000000", "printf '\\377\\0'", &long, "kill -9 $$", "rm /bin/sh", "true"];
    let (world, model) = (world!(), ScriptedModel::running(&commands));
    task().modes(&[crate::case::Mode::Separate]).write(&world, "task");
    world.shell_run(&model, "").exits(0).shows(json!({"trials": [{"outcome": "graded", "score": 0}]}));
    let results = model.calls().pop().unwrap().results;
    assert!(
        results[0].starts_with("1\n2\n") && results[0].ends_with("3000000\n[exit code 0]") && results[0].len() < 17_000
    );
    assert_fits(
        &json!(results),
        json!(["~[22872512 bytes left out]", "~\u{fffd}", "~not run", "~signal 9", "~code 0", "~cannot start"]),
    );
}

#[test]
fn an_image_with_no_shell_is_errored_before_any_call() {
    let (world, model) = (world!(), ScriptedModel::running(&[SOLVE]));
    task().setup("rm /bin/sh").write(&world, "task");
    world.shell_run(&model, "").exits(3).shows(json!({"trials": [{"score": null, "fault": {"kind": "agent"}}]}));
    assert!(model.calls().is_empty());
}

#[test]
fn a_timeout_is_graded_on_what_was_left() {
    let (world, model) = (world!(), ScriptedModel::running(&[&format!("{SOLVE}; sleep 100")]));
    task().set("agent.timeout_sec = 3").write(&world, "task");
    world.shell_run(&model, "").exits(0).shows(json!({"trials": [{"score": 1, "notes": ["the agent timed out"]}]}));
}

#[test]
fn a_bad_key_stops_the_run_and_a_good_one_finishes_it() {
    let (world, model) = (world!(), ScriptedModel::running(&[SOLVE]));
    task().write(&world, "task");
    let mut command = world.command("run task -a shell -m openai/scripted -n 3 -j 1 --out run --json");
    let said: crate::world::Said = command.envs(model.env()).env("OPENAI_API_KEY", "sk-wrong").output().unwrap().into();
    let (errored, unstarted) = (json!({"score": null, "fault": {"kind": "bad-key"}}), json!({"outcome": "cancelled"}));
    said.exits(3).shows(json!({"trials": [errored, unstarted, unstarted], "stopped": "~401"}));
    let passed = json!({"score": 1});
    world
        .with(&model, "resume run --json")
        .exits(0)
        .shows(json!({"trials": [passed, passed, passed], "stopped": null}));
    // With nothing left to do, it needs no key.
    world.sealrun("resume run --json").exits(0).shows(json!({"spent": {"calls": 6}}));
}

#[test]
fn a_bad_key_also_ends_the_trials_that_are_busy() {
    let model =
        ScriptedModel::start(|call| if call.number == 0 { Reply::shell("sleep 100") } else { Reply::status(401) });
    let world = world!();
    task().write(&world, "task");
    let errored = json!({"score": null, "fault": {"kind": "bad-key"}});
    world.shell_run(&model, "-n 2 -j 2").exits(3).shows(json!({"trials": [errored, errored]}));
    assert!(
        !(world.read("run/trials/task-1/agent.log") + &world.read("run/trials/task-2/agent.log")).contains("exit code")
    );
}

#[test]
fn a_passing_fault_is_outlasted() {
    for fault in [Reply::status(429).header("retry-after", "0"), Reply::status(500), Reply::Cut] {
        let model =
            ScriptedModel::start(move |call| if call.number == 1 { fault.clone() } else { call.follow(&[SOLVE]) });
        let world = world!();
        task().write(&world, "task");
        world.shell_run(&model, "").exits(0).shows(json!({"trials": [{"score": 1}]}));
        assert_eq!(model.calls().len(), 3);
    }
}

#[test]
fn a_lasting_fault_is_errored_and_never_a_zero() {
    let faults = [Reply::status(429).header("retry-after", "0"), Reply::status(500), Reply::Cut];
    let try_with = |fault: Reply| {
        let model =
            ScriptedModel::start(move |call| if call.number == 0 { Reply::shell("true") } else { fault.clone() });
        let world = world!();
        task().set("agent.timeout_sec = 4").write(&world, "task");
        let errored = |kind| json!({"trials": [{"outcome": "errored", "score": null, "fault": {"kind": kind}}]});
        world.shell_run(&model, "").exits(3).shows(errored("provider"));
        world.sealrun("regrade run --json").exits(3).shows(errored("not-regradable"));
    };
    if !crate::world::lacks(&[]) {
        std::thread::scope(|scope| drop(faults.map(|fault| scope.spawn(move || try_with(fault)))));
    }
}

#[test]
fn the_key_is_in_no_environment_process_or_result() {
    let everything = "env; set; cat /proc/*/environ /proc/*/cmdline | tr '\\0' '\\n'; env > /app/answer";
    let (world, model) = (world!(), ScriptedModel::running(&[everything]));
    task().write(&world, "task");
    let said = world.shell_run(&model, "");
    said.exits(0);
    assert!(world.read("run/trials/task-1/agent.log").contains("HOSTNAME=sandbox"));
    world.assert_key_is_in_no("run", &said);
    assert!(model.calls().iter().all(|call| !call.mentions(KEY)));

    task().set("environment.env.PASSED = '${OPENAI_API_KEY}'").write(&world, "leaky");
    let said = world.with(&model, "run leaky -a shell -m openai/scripted --out never");
    said.exits(2).says("_API_KEY to the agent, as PASSED");
    assert!(!world.path("never").exists() && !said.stderr.contains(KEY));
}

#[test]
fn a_run_that_cannot_work_is_refused_before_it_starts() {
    let (world, model) = (world!(), ScriptedModel::running(&[SOLVE]));
    task().write(&world, "task");
    for (arguments, text) in [
        ("-a shell", "needs a model"),
        ("-a shell -m scripted", "PROVIDER/NAME"),
        ("-a nop -m openai/scripted", "uses no model"),
        ("-a reference --max-calls 1", "uses no model"),
        ("-a claude -m openai/scripted", "`claude-code`"),
        ("-a claude-code -m openai/scripted", "speaks only to anthropic"),
        ("-a codex@latest -m openai/scripted", "no version of codex"),
        ("-a shell -m openai/scripted --max-cost 1", "price"),
        ("-a shell -m openai/scripted --max-cost 1,50", "such as 2.50"),
        ("-a shell -m openai/scripted --max-tokens 0", "above 0"),
        ("-a shell -m openai/scripted --prices missing.toml", "missing.toml"),
    ] {
        world.with(&model, &format!("run task {arguments}")).exits(2).says(text);
    }
    assert!(!world.path("runs").exists() && model.calls().is_empty());
}
