//! Names, headers and prices as real programs and accounts have them.

use sealrun_gateway::{Gateway, Limits, Prices, Settings, Terms};
use sealrun_scripted::{Format, KEY, Reply};
use serde_json::json;

use crate::world::*;

fn with_models(names: &[&str]) -> Settings {
    Settings { models: names.iter().map(|name| name.parse().unwrap()).collect(), ..settings() }
}

#[test]
fn the_runs_model_answers_a_program_that_renames_it() {
    let ask =
        |trial: &Trial, name: &str, body| trial.post(&format!("/v1beta/models/{name}:generateContent"), body).status;
    // It makes no difference that the other name is allowed too.
    for models in [&["gemini/m"][..], &["gemini/m", "gemini/newer"]] {
        let world = World::with(with_models(models), &[], |_| Reply::Done);
        let trial = world.trial_on(Terms { renames_model: true, ..Terms::default() });
        assert_eq!(ask(&trial, "small", json!({"contents": []})), 400);
        assert_eq!(ask(&trial, "newer", request(Format::Gemini, false)), 200);
        assert_eq!(ask(&trial, "third", request(Format::Gemini, false)), 400);
        assert_eq!(world.model.calls().iter().map(|call| call.model.as_str()).collect::<Vec<_>>(), ["m"]);
        assert_eq!(trial.close().trajectory["agent"]["model_name"], "gemini/m");
    }
    let world = World::replying([Reply::Done]);
    assert_eq!(ask(&world.trial(), "newer", request(Format::Gemini, false)), 400);
}

#[test]
fn a_name_with_a_context_size_admits_the_plain_name_at_its_price() {
    let trial_limits = Limits { cost_usd: Some(1.0), ..Limits::default() };
    let world = World::with(Settings { trial_limits, ..with_models(&["anthropic/m[1m]"]) }, &[], |_| Reply::Done);
    let trial = world.trial();
    assert_eq!(trial.ask(Format::Messages, true).status, 200);
    let closed = trial.close();
    assert_eq!(closed.account.usage.cost_usd, Some(COST));
    assert_eq!(closed.trajectory["agent"]["model_name"], "anthropic/m");
}

#[test]
fn anthropic_gets_the_users_workspace_and_custom_headers() {
    let workspace = ("ANTHROPIC_WORKSPACE_ID", "wrkspc_1");
    let custom =
        ("ANTHROPIC_CUSTOM_HEADERS", "Anthropic-Workspace-Id: wrkspc_2\r\n\nX-Proxy-Token: Bearer a:b-c-d-e-f-g");
    for (env, expected) in [(&[workspace][..], "wrkspc_1"), (&[workspace, custom], "wrkspc_2")] {
        let world = World::with(settings(), env, |_| Reply::Done);
        world.trial().ask(Format::Messages, false);
        world.trial().chat();
        let calls = world.model.calls();
        let sent = calls[0].headers.iter().filter(|(name, _)| name == "anthropic-workspace-id");
        assert_eq!(sent.map(|(_, value)| value.as_str()).collect::<Vec<_>>(), [expected]);
        assert_eq!(calls[0].header("x-api-key"), Some(KEY));
        assert_eq!(calls[1].header("anthropic-workspace-id"), None);
    }
    let echo = World::with(settings(), &[custom], |call| Reply::body(500, call.header("x-proxy-token").unwrap()));
    assert_eq!(echo.trial().ask(Format::Messages, false).body, "Bearer [key]");

    let bad = [("ANTHROPIC_BASE_URL", "http://127.0.0.1:1"), ("ANTHROPIC_CUSTOM_HEADERS", "a secret")];
    let error = Gateway::new(with_models(&["anthropic/m"]), &lookup(&bad)).err().unwrap().to_string();
    assert!(error.starts_with("ANTHROPIC_CUSTOM_HEADERS") && !error.contains("secret"), "{error}");
}

#[test]
fn inference_in_the_united_states_alone_costs_a_tenth_more() {
    for (place, cost) in [("global", 1.0), ("us", 1.1)] {
        let body = json!({"content": [], "usage": {"input_tokens": 1000, "inference_geo": place}});
        let world = World::replying([Reply::body(200, body.to_string())]);
        world.trial().ask(Format::Messages, false);
        assert_eq!(world.gateway.usage().cost_usd, Some(cost));
    }
}

#[test]
fn current_models_have_a_price() {
    let settings = Settings {
        prices: Prices::built_in(),
        run_limits: Limits { cost_usd: Some(1.0), ..Limits::default() },
        ..with_models(&[
            "anthropic/claude-opus-4-6[1m]",
            "anthropic/claude-haiku-5-5",
            "openai/gpt-4.1",
            "openai/gpt-4o-2024-11-20",
            "openai/gpt-6.3-astra",
            "gemini/gemini-3.1-flash-lite",
        ])
    };
    let env = sealrun_scripted::ScriptedModel::running(&[]).env();
    assert_eq!(Gateway::new(settings, &lookup(&env)).err().map(|error| error.to_string()), None);
}
