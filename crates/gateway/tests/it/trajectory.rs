use sealrun_gateway::{Limits, Terms};
use sealrun_scripted::{Format, Reply};
use sealrun_transcript::{Commands, Trajectory};
use serde_json::{Value, json};

use crate::world::*;

/// A line for each step: its source, its text, and each call's name and result.
pub(crate) fn outline(trajectory: &Value) -> Vec<String> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let line = |step: &Value| {
        let calls = step["tool_calls"].as_array().into_iter().flatten().enumerate();
        let calls = calls.map(|(index, call)| {
            text(&call["function_name"]) + ">" + &text(&step["observation"]["results"][index]["content"])
        });
        let copied = if step["is_copied_context"] == true { "copied " } else { "" };
        format!("{copied}{} {}{}", text(&step["source"]), text(&step["message"]), calls.collect::<String>())
    };
    trajectory["steps"].as_array().unwrap().iter().map(line).collect()
}

fn read_commands(file: &std::path::Path) -> Result<Commands, sealrun_transcript::Error> {
    Ok(Trajectory::read(file)?.commands())
}

fn user(text: &str) -> Value {
    json!({"role": "user", "content": text})
}

/// The answer to the call with this number, and its result.
fn ran(number: usize, name: &str, result: &str) -> [Value; 2] {
    let id = format!("toolu_{number}");
    [
        json!({"role": "assistant", "content": [{"type": "tool_use", "id": id, "name": name, "input": {}}]}),
        json!({"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": result}]}),
    ]
}

fn send(trial: &Trial, has_tools: bool, messages: &[&[Value]]) {
    let tools = if has_tools { json!([{"name": "Bash"}, {"name": "Agent"}]) } else { Value::Null };
    trial.post("/v1/messages", json!({"model": "m", "stream": true, "tools": tools, "messages": messages.concat()}));
}

fn commands(transcript: &Commands) -> Vec<&str> {
    transcript.commands.iter().map(|command| command.command.as_str()).collect()
}

#[test]
fn an_agent_that_never_calls_has_a_trajectory() {
    assert_eq!(outline(&World::replying([Reply::Done]).trial().close().trajectory), ["user Do it."]);
}

#[test]
fn it_is_on_disk_while_the_trial_runs() {
    let world = World::replying([Reply::shell("make")]);
    let trial = world.trial();
    trial.chat();
    eventually(|| read_commands(&trial.file).is_ok_and(|transcript| commands(&transcript) == ["make"]));
}

#[test]
fn a_file_that_cannot_be_written_is_reported() {
    let world = World::replying([Reply::Done]);
    let lease = world.gateway.lease(None, Terms { trajectory: Some("/dev/null/t.json".into()), ..Terms::default() });
    assert_has(&lease.unwrap().close().trajectory_error.unwrap(), "cannot write /dev/null/t.json");
}

#[test]
fn retries_add_nothing_and_a_refused_call_still_gives_its_results() {
    let world = World::replying([Reply::status(500), Reply::shell("a"), Reply::status(500), Reply::shell("b")]);
    let trial = world.trial_on(Terms { limits: Limits { calls: Some(2), ..Limits::default() }, ..Terms::default() });
    let (start, first, hint) = ([user("Do it.")], ran(1, "Bash", "A"), [user("Hurry.")]);
    send(&trial, true, &[&start]);
    send(&trial, true, &[&start]);
    send(&trial, true, &[&start, &first, &hint]);
    send(&trial, true, &[&start, &first, &hint]);
    send(&trial, true, &[&start, &ran(1, "Bash", "[cleared]"), &hint, &ran(3, "Bash", "B")]);
    let closed = trial.close();
    assert_eq!(outline(&closed.trajectory), ["user Do it.", "agent Bash>A", "user Hurry.", "agent Bash>B"]);
    let totals = &closed.trajectory["final_metrics"];
    assert_eq!((&totals["total_prompt_tokens"], &totals["total_cost_usd"]), (&json!(200), &json!(2.0 * COST)));
    assert!(read_commands(&closed.file).unwrap().commands.iter().all(|command| command.seconds.is_some()));
}

#[test]
fn side_calls_subagents_and_compaction_each_find_their_place() {
    let delegate = Reply::Tool { name: "Agent".into(), arguments: json!({"prompt": "Look around."}) };
    let (shell, text) = (Reply::shell, Reply::text);
    let world = World::replying([
        text("A title"),
        shell("one"),
        delegate,
        shell("two"),
        text("Seen."),
        text("Summary"),
        shell("three"),
        Reply::Done,
    ]);
    let trial = world.trial();
    let (start, brief, summary) = ([user("Do it.")], [user("Look around.")], [user("So far: Summary")]);
    send(&trial, false, &[&[user("Name this: Do it.")]]);
    send(&trial, true, &[&start]);
    send(&trial, true, &[&start, &ran(1, "Bash", "1")]);
    send(&trial, true, &[&brief]);
    send(&trial, true, &[&brief, &ran(3, "Bash", "2")]);
    send(&trial, false, &[&start, &ran(1, "Bash", "1"), &ran(2, "Agent", "Seen."), &[user("Sum up.")]]);
    send(&trial, true, &[&summary]);
    send(&trial, true, &[&summary, &ran(6, "Bash", "3")]);

    let closed = trial.close();
    let main = [
        "user Do it.",
        "agent Bash>1",
        "agent Agent>Seen.",
        "system The agent replaced its context.",
        "copied user So far: Summary",
        "agent Bash>3",
        "agent Done.",
    ];
    assert_eq!(outline(&closed.trajectory), main);
    let others = closed.trajectory["subagent_trajectories"].as_array().unwrap();
    let told: Vec<String> = others
        .iter()
        .map(|other| format!("{}: {}", other["extra"]["kind"].as_str().unwrap(), outline(other).join(", ")))
        .collect();
    assert_eq!(
        told,
        [
            "side-call: user Name this: Do it., agent A title",
            "subagent: user Look around., agent Bash>2, agent Seen.",
            "side-call: user Sum up., agent Summary"
        ]
    );
    let link = &closed.trajectory["steps"][2]["observation"]["results"][0]["subagent_trajectory_ref"][0];
    assert_eq!(link["trajectory_id"], others[1]["trajectory_id"]);
    assert_eq!(commands(&read_commands(&closed.file).unwrap()), ["one", "two", "three"]);
}

#[test]
fn a_conversation_that_the_provider_keeps_is_followed() {
    let world = World::replying([Reply::shell("a"), Reply::shell("b"), Reply::Done]);
    let trial = world.trial();
    let output = |number: usize| json!({"type": "function_call_output", "call_id": format!("call_{number}"), "output": number.to_string()});
    let by_reference = json!([user("Do it."), {"type": "item_reference", "id": "item_0"}, output(0)]);
    for more in
        [json!({}), json!({"input": by_reference}), json!({"previous_response_id": "resp_1", "input": [output(1)]})]
    {
        trial.post("/v1/responses", merged(request(Format::Responses, true), &more));
    }
    assert_eq!(
        outline(&trial.close().trajectory),
        ["user Do it.", "agent exec_command>0", "agent exec_command>1", "agent Done."]
    );
}

#[test]
fn a_stored_trajectory_is_still_read() {
    let transcript =
        read_commands(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/trajectory-v1.json").as_ref()).unwrap();
    assert_eq!(commands(&transcript), ["one", "two", "three"]);
}
