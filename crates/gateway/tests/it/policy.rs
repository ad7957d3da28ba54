use sealrun_gateway::Terms;
use sealrun_scripted::Format::{self, Chat, Gemini, Messages, Responses};
use sealrun_scripted::Reply;
use serde_json::{Value, json};

use crate::world::*;

/// Each case is a format and fields to add to its first request. An empty `reason` means that it passes.
#[track_caller]
fn assert_judged(allow_web: bool, cases: &[(Format, Value)], reason: &str) {
    let world = World::replying([Reply::Done]);
    let trial = world.trial_on(Terms { allow_web, ..Terms::default() });
    for (format, more) in cases {
        let got = trial.post(path(*format, false), merged(request(*format, false), more));
        assert_eq!(got.status, if reason.is_empty() { 200 } else { 400 }, "{more}: {}", got.body);
        assert_has(&got.body, reason);
    }
    assert_eq!(world.model.calls().is_empty(), !reason.is_empty());
    let account = trial.close().account;
    assert_eq!((account.ending.kind(), account.refusals.is_empty()), ("fine", reason.is_empty()));
}

fn says(block: &Value) -> Value {
    json!({"messages": [{"role": "user", "content": [block]}]})
}

fn inline_tool(kind: &str) -> Value {
    says(&json!({"type": "tool_addition", "tool": {"type": "tool_definition", "definition": {"type": kind}}}))
}

#[test]
fn the_web_is_refused_wherever_it_is_asked_for_unless_the_task_allows_it() {
    let url = "https://example.test/a";
    let image = json!({"type": "image", "source": {"type": "url", "url": url}});
    let cases = [
        (Messages, json!({"tools": [{"type": "web_search_20250305", "name": "web_search"}]})),
        (Messages, json!({"tools": [{"type": "web_fetch_20250910", "name": "web_fetch"}]})),
        (Messages, json!({"mcp_servers": [{"type": "url", "url": url}]})),
        (Messages, inline_tool("web_search_20260209")),
        (Messages, says(&json!({"type": "tool_result", "content": [image]}))),
        (Chat, json!({"web_search_options": {}})),
        (Chat, json!({"plugins": [{"id": "web"}]})),
        (Chat, json!({"Tools": [{"type": "web_search"}]})),
        (Chat, says(&json!({"type": "image_url", "image_url": {"url": url}}))),
        (Responses, json!({"tools": [{"type": "web_search", "external_web_access": true}]})),
        (Responses, json!({"tools": [{"type": "mcp", "server_url": url}]})),
        (
            Responses,
            json!({"input": [{"type": "additional_tools", "tools": [{"type": "namespace", "tools": [{"type": "web_search_preview"}]}]}]}),
        ),
        (Responses, json!({"input": [{"role": "user", "content": [{"type": "input_file", "file_url": url}]}]})),
        (Gemini, json!({"tools": [{"googleSearch": {}}]})),
        (Gemini, json!({"tools": {"functionDeclarations": [], "url_context": {}}})),
        (Gemini, json!({"contents": [{"parts": [{"file_data": {"file_uri": url}}]}]})),
    ];
    assert_judged(false, &cases, "allow_web");
    assert_judged(true, &cases, "");
}

#[test]
fn tools_that_are_not_known_to_be_local_are_refused() {
    let cases = [
        (Messages, json!({"tools": [{"type": "code_execution_20250825", "name": "code_execution"}]})),
        (Messages, inline_tool("advisor_20260301")),
        (Chat, json!({"tools": [{"type": "something_new"}]})),
        (Responses, json!({"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]})),
        (Responses, json!({"tools": [{"type": "file_search"}]})),
        (Gemini, json!({"tools": [{"codeExecution": {}}]})),
    ];
    assert_judged(true, &cases, "not known to run in the sandbox");
}

#[test]
fn the_agents_own_tools_and_data_pass_whatever_they_are_called() {
    let data = json!({"url": "https://example.test", "model": "x", "tools": [{"type": "web_search"}], "prompt": "p"});
    let cases = [
        (
            Messages,
            json!({"tools": [{"name": "web_search", "input_schema": {"properties": data}}, {"type": "bash_20250124"}]}),
        ),
        (Messages, says(&json!({"type": "tool_use", "name": "WebFetch", "input": data}))),
        (
            Chat,
            json!({"tools": [{"type": "function", "function": {"name": "webfetch", "parameters": data}}], "metadata": data}),
        ),
        (Chat, says(&json!({"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}))),
        (
            Responses,
            json!({"previous_response_id": null, "background": false, "tools": [{"type": "custom", "name": "exec"}]}),
        ),
        (
            Gemini,
            json!({"contents": [{"parts": [{"functionCall": {"args": data}}, {"functionResponse": {"response": data}}]}]}),
        ),
    ];
    assert_judged(false, &cases, "");
}

#[test]
fn stored_state_is_refused() {
    let cases = [
        (Messages, json!({"container": "container_1"})),
        (Messages, json!({"thread": {"type": "continue", "previous_message_id": "msg_9"}})),
        (Messages, says(&json!({"type": "document", "source": {"type": "file", "file_id": "file_1"}}))),
        (Chat, says(&json!({"type": "image_url", "image_url": {"url": "file:///picture.png"}}))),
        (Responses, json!({"conversation": "conv_1"})),
        (Responses, json!({"background": true})),
        (Responses, json!({"prompt": {"id": "pmpt_1"}})),
        (Responses, json!({"input": [{"id": "item_9"}]})),
        (Gemini, json!({"cached_content": "cachedContents/1"})),
    ];
    assert_judged(true, &cases, "trials could share");
}

#[test]
fn only_a_trials_own_responses_can_be_continued() {
    let world = World::replying([Reply::Done]);
    let (own, other) = (world.trial(), world.trial());
    own.ask(Responses, true);
    for more in
        [json!({"previous_response_id": "resp_0"}), json!({"input": [{"type": "item_reference", "id": "item_0"}]})]
    {
        let next = merged(request(Responses, false), &more);
        assert_eq!((own.post("/v1/responses", &next).status, other.post("/v1/responses", &next).status), (200, 400));
    }
}

#[test]
fn only_the_trials_models_are_allowed() {
    let cases = [
        (Messages, json!({"model": "large"})),
        (Messages, json!({"fallbacks": [{"model": "large"}]})),
        (Messages, json!({"fallbacks": "default"})),
        (Chat, json!({"model": null})),
        (Chat, json!({"MODEL": "large"})),
        (Chat, json!({"models": ["m", "large"]})),
        (Gemini, json!({"model": "models/large"})),
    ];
    assert_judged(false, &cases, "is not allowed");

    let world = World::replying([Reply::Done]);
    let trial = world.trial_on(Terms { models: vec!["gemini/m".parse().unwrap()], ..Terms::default() });
    assert_has(&trial.chat().body, "openai/m is not allowed; this trial may use gemini/m");
    assert_eq!(trial.post("/v1beta/models/m/../large:generateContent", "{}").status, 400);
    assert!(world.model.calls().is_empty());
}

#[test]
fn json_must_have_one_meaning() {
    let world = World::replying([Reply::Done]);
    let trial = world.trial();
    let (deep, wide) = ("[".repeat(100_000), format!("[{}0]", "0,".repeat(1_000_000)));
    for (body, reason) in [
        (r#"{"model": "large", "mod\u0065l": "m"}"#, "twice"),
        (r#"{"model": "m", "tools": [{"type": "web_search", "type": "function"}]}"#, "twice"),
        (r#"{"model": "m", "tools": [{"type": "function", "Type": "web_search"}]}"#, "more than one way"),
        (r#"{"model": "m", "toolſ": [{"type": "x"}]}"#, "more than one way"),
        (r#"{"model": "m"} {"model": "large"}"#, "trailing"),
        ("[]", "not a JSON object"),
        (&deep, "recursion limit"),
        (&wide, "million"),
    ] {
        assert_has(&trial.post("/v1/chat/completions", body).body, reason);
    }
    assert!(world.model.calls().is_empty());
    // The scripted model cannot read half a surrogate pair, so its 404 shows that the request was passed on.
    assert_has(&trial.post("/v1/chat/completions", r#"{"model": "m", "user": "\ud83d \\ud83d"}"#).body, "answered 404");
}

#[test]
fn the_account_says_if_the_last_request_was_refused() {
    let world = World::replying([Reply::Done]);
    for (models, is_refused) in [(["m", "large"], true), (["large", "m"], false)] {
        let trial = world.trial();
        for model in models {
            trial.post("/v1/messages", json!({"model": model}));
        }
        assert_eq!(trial.close().account.last_refusal.is_some(), is_refused);
    }
}
