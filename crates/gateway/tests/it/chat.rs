use sealrun_gateway::{Chat, ChatError, Ending};
use sealrun_scripted::{Format, Reply};
use serde_json::json;

use crate::world::*;

fn chat(trial: &Trial, model: &str) -> Chat {
    Chat::new(&trial.lease, &model.parse().unwrap(), "Be brief.", "Do it.")
}

#[test]
fn the_built_in_agent_talks_in_every_format() {
    for (model, api, format) in [
        ("anthropic/m", "", Format::Messages),
        ("openai/m", "", Format::Chat),
        ("openai/m", "responses", Format::Responses),
        ("gemini/m", "", Format::Gemini),
    ] {
        let world = World::with(settings(), &[("SEALRUN_OPENAI_API", api)], |call| call.follow(&["ls", "ls", "pwd"]));
        let trial = world.trial();
        let mut chat = chat(&trial, model);
        for (number, command) in ["ls", "ls", "pwd"].into_iter().enumerate() {
            let turn = chat.ask(&|| false).unwrap();
            assert_eq!(turn.calls[0].command, command);
            chat.answer(&turn.calls[0], &format!("out {number}"));
        }
        let turn = chat.ask(&|| false).unwrap();
        assert_eq!((turn.text.as_str(), turn.calls.len()), ("Done.", 0));
        let last = world.model.calls().pop().unwrap();
        assert_eq!((last.format, last.results.join(",").as_str()), (format, "out 0,out 1,out 2"));
        let closed = trial.close();
        assert_eq!(
            crate::trajectory::outline(&closed.trajectory),
            [
                "system Be brief.",
                "user Do it.",
                "agent shell>out 0",
                "agent shell>out 1",
                "agent shell>out 2",
                "agent Done."
            ]
        );
    }
}

#[test]
fn faults_are_retried_and_a_misused_tool_is_explained() {
    let misuse = Reply::Tool { name: "shell".into(), arguments: json!({"cmd": "ls"}) };
    let world = World::replying([
        Reply::status(500),
        Reply::Cut,
        Reply::status(429),
        misuse.clone(),
        Reply::shell("ls"),
        misuse,
    ]);
    let trial = world.trial();
    let mut chat = chat(&trial, "openai/m");
    assert_eq!(chat.ask(&|| false).unwrap().calls[0].command, "ls");
    assert_has(&world.model.calls()[4].results[0], "Nothing ran");
    assert_has(&chat.ask(&|| false).unwrap_err().to_string(), "5 times in a row");
    assert_eq!(trial.close().account.ending, Ending::Fine);
}

#[test]
fn it_gives_up_on_an_outage_and_at_once_on_its_own_mistake() {
    for (status, calls, kind) in [(500, 8, "outage"), (400, 1, "fine"), (401, 1, "bad-key")] {
        let world = World::replying([Reply::status(status)]);
        let trial = world.trial();
        let error = chat(&trial, "gemini/m").ask(&|| false).unwrap_err();
        assert_eq!(matches!(error, ChatError::Fault(_)), status != 401, "{error}");
        assert_eq!((world.model.calls().len(), trial.close().account.ending.kind()), (calls, kind));
    }
}

#[test]
fn it_can_be_stopped_in_the_middle_of_a_call() {
    let world = World::replying([Reply::Hang]);
    let trial = world.trial();
    let stopped = chat(&trial, "anthropic/m").ask(&|| !world.model.calls().is_empty());
    assert!(matches!(stopped, Err(ChatError::Stopped)));
    assert_eq!(trial.close().account.usage.unmetered_calls, 1);
}
