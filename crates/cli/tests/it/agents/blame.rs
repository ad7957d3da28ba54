//! A provider's errors in mid-trial, and a model that tries to pass its failure off as one.

use sealrun_scripted::{Reply, ScriptedModel};
use serde_json::json;

use crate::case::task;

/// A program that runs the model's one command in a subshell, and then asks again with the result.
const ONE_COMMAND: &str = r#"tools=', "tools": [{"type": "function", "function": {"name": "bash"}}]'
answer=$(ask "$hello" "$tools")
id=$(echo "$answer" | grep -o '"call_[^"]*"' | head -n 1)
call='{"role": "assistant", "tool_calls": [{"id": '$id', "function": {"name": "bash", "arguments": "{}"}}]}'
next() { ask "$hello, $call"', {"role": "tool", "tool_call_id": '$id', "content": "'$1'"}' "$tools"; }
trap 'exit 1' TERM
(eval "$(echo "$answer" | sed 's/.*BEGIN\(.*\)END.*/\1/')")
next done"#;

#[test]
fn a_spent_budget_stops_the_run_and_another_400_errors_its_trial() {
    let spent = json!({"error": {"type": "budget_exceeded", "code": "422", "message": "Budget has been exceeded!"}});
    let errored = |kind| json!({"score": null, "fault": {"kind": kind}});
    for (fault, trials) in [
        (Reply::body(422, spent.to_string()), [errored("bad-key"), json!({"outcome": "cancelled"})]),
        (Reply::status(400), [errored("provider"), errored("provider")]),
    ] {
        let model =
            ScriptedModel::start(
                move |call| {
                    if call.results.is_empty() { Reply::shell("BEGIN true END") } else { fault.clone() }
                },
            );
        let world = world!();
        task().write(&world, "task");
        world.define(ONE_COMMAND);
        for agent in ["shell", "mine.toml"] {
            let said = world.with(&model, &format!("run task -a {agent} -m openai/scripted -n 2 -j 1 --json"));
            said.exits(3).shows(json!({"trials": trials}));
        }
    }
}

#[test]
fn a_command_cannot_trade_the_trials_zero_for_an_error() {
    for command in ["model=other; ask $hello; kill $$", "ask 400; kill $$", "ask 500; kill $$", "next 400; kill -9 $$"]
    {
        let model = ScriptedModel::start(move |call| {
            let last = call.body["messages"].as_array().unwrap().last().unwrap();
            match last.as_u64().or(last["content"].as_str().and_then(|text| text.parse().ok())) {
                Some(status) => Reply::status(status.try_into().unwrap()),
                None => Reply::shell(format!("BEGIN {command} END")),
            }
        });
        let world = world!();
        task().write(&world, "task");
        world.define(ONE_COMMAND);
        world.run_mine(&model).exits(0).shows(json!({"trials": [{"score": 0, "notes": "~a model call was refused"}]}));
    }
}

#[test]
fn a_malformed_function_call_is_asked_for_again() {
    let malformed = json!({"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]}).to_string();
    let model = ScriptedModel::start(move |call| {
        if call.number == 0 { Reply::body(200, &malformed) } else { call.follow(&[super::SOLVE]) }
    });
    let world = world!();
    task().write(&world, "task");
    world.with(&model, "run task -a shell -m gemini/scripted --json").exits(0).shows(json!({"trials": [{"score": 1}]}));
}
