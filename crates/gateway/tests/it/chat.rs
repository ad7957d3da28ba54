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
fn it_gives_up_on_an_outage_and_at_once_on_a_refusal() {
    for (status, calls, kind) in [(500, 8, "outage"), (400, 1, "outage"), (401, 1, "bad-key")] {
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

/// A format's model and API, with answers that hold nothing to act on.
fn unusable_answers() -> Vec<(&'static str, &'static str, Reply)> {
    let ok = |body: serde_json::Value| Reply::body(200, body.to_string());
    let gemini = |reason: &str| ok(json!({"candidates": [{"finishReason": reason}]}));
    let choice =
        |text: &str, reason: &str| ok(json!({"choices": [{"message": {"content": text}, "finish_reason": reason}]}));
    vec![
        ("gemini/m", "", gemini("MALFORMED_FUNCTION_CALL")),
        ("gemini/m", "", gemini("UNEXPECTED_TOOL_CALL")),
        ("gemini/m", "", gemini("STOP")),
        ("anthropic/m", "", ok(json!({"content": [{"type": "text", "text": "I will"}], "stop_reason": "tool_use"}))),
        ("anthropic/m", "", ok(json!({"content": [], "stop_reason": "end_turn"}))),
        ("openai/m", "", choice("I will", "tool_calls")),
        ("openai/m", "", choice("I will", "malformed_function_call")),
        ("openai/m", "", Reply::body(400, json!({"error": {"code": "tool_use_failed"}}).to_string())),
        ("openai/m", "responses", ok(json!({"status": "completed", "output": [{"type": "reasoning"}]}))),
    ]
}

#[test]
fn an_unusable_answer_is_asked_for_again_and_is_the_models_own_if_it_lasts() {
    for (model, api, unusable) in unusable_answers() {
        let script =
            move |call: &sealrun_scripted::Call| if call.number == 1 { Reply::shell("ls") } else { unusable.clone() };
        let world = World::with(settings(), &[("SEALRUN_OPENAI_API", api)], script);
        let trial = world.trial();
        let mut chat = chat(&trial, model);
        assert_eq!(chat.ask(&|| false).unwrap().calls[0].command, "ls");
        assert_eq!(world.model.calls()[0].raw, world.model.calls()[1].raw);
        assert!(matches!(chat.ask(&|| false), Err(ChatError::Failed(_))));
        assert_eq!((world.model.calls().len(), trial.close().account.ending), (7, Ending::Fine));
    }
}

#[test]
fn an_answer_that_gemini_gave_up_is_an_outage_and_one_that_it_withheld_is_not() {
    for (reason, calls, kind) in [("OTHER", 8, "outage"), ("MALFORMED_RESPONSE", 8, "outage"), ("SAFETY", 1, "fine")] {
        let world = World::replying([Reply::body(200, json!({"candidates": [{"finishReason": reason}]}).to_string())]);
        let trial = world.trial();
        chat(&trial, "gemini/m").ask(&|| false).unwrap_err();
        assert_eq!((world.model.calls().len(), trial.close().account.ending.kind()), (calls, kind));
    }
}

#[test]
fn a_model_cannot_have_its_trial_errored_with_a_call_that_the_server_will_not_take_back() {
    let world = World::new(|call| {
        if call.results.is_empty() {
            Reply::Tool { name: "no such name".into(), arguments: json!({}) }
        } else {
            Reply::status(400)
        }
    });
    let trial = world.trial();
    assert!(matches!(chat(&trial, "openai/m").ask(&|| false), Err(ChatError::Failed(_))));
    assert_eq!(trial.close().account.ending, Ending::Fine);
}

#[test]
fn a_model_with_no_reasoning_is_asked_for_it_only_once_in_a_run() {
    let refusal =
        json!({"error": {"message": "Encrypted content is not supported with this model.", "param": "include"}});
    let world = World::with(settings(), &[("SEALRUN_OPENAI_API", "responses")], move |call| {
        if call.body["include"].is_null() { Reply::Done } else { Reply::body(400, refusal.to_string()) }
    });
    for failed_calls in [1, 0] {
        let trial = world.trial();
        assert_eq!(chat(&trial, "openai/m").ask(&|| false).unwrap().text, "Done.");
        let account = trial.close().account;
        assert_eq!((account.ending, account.usage.failed_calls), (Ending::Fine, failed_calls));
        assert!(account.refusals.is_empty());
    }
}
