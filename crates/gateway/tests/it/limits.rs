use std::thread;

use sealrun_gateway::{Limits, Settings, Terms, Usage};
use sealrun_scripted::{Format, Reply};
use serde_json::{Value, json};

use crate::world::*;

const NONE: Limits = Limits { tokens: None, cost_usd: None, calls: None };
const TWO_CALLS: [Limits; 3] = [
    Limits { calls: Some(2), ..NONE },
    Limits { tokens: Some(111), ..NONE },
    Limits { cost_usd: Some(2.0 * COST), ..NONE },
];

fn terms(limits: Limits) -> Terms {
    Terms { limits, ..Terms::default() }
}

#[test]
fn a_trial_that_spends_its_own_budget_is_graded() {
    let world = World::replying([Reply::Done]);
    for limits in TWO_CALLS {
        let trial = world.trial_on(terms(limits));
        assert_eq!((trial.chat().status, trial.ask(Format::Messages, true).status), (200, 200));
        assert_eq!(trial.lease.ending(), None);
        assert_eq!(trial.chat().status, 402);
        let ending = trial.lease.ending().unwrap();
        assert!(ending.kind() == "trial-budget" && ending.is_graded() && !ending.stops_run());
        assert_eq!(trial.close().account.ending, ending);
    }
    assert_eq!((world.model.calls().len(), world.gateway.stopped()), (6, None));
}

#[test]
fn the_runs_budget_errors_only_the_trials_that_it_cuts_short() {
    for run_limits in TWO_CALLS {
        let world = World::with(Settings { run_limits, ..settings() }, &[], |_| Reply::Done);
        let (done, cut) = (world.trial(), world.trial());
        assert_eq!((done.chat().status, cut.chat().status), (200, 200));
        assert!(world.gateway.stopped().unwrap().stops_run());
        assert_eq!(cut.chat().status, 402);
        assert_eq!((done.close().account.ending.kind(), cut.close().account.ending.kind()), ("fine", "run-budget"));

        let resumed =
            World::with(Settings { run_limits, spent: world.gateway.usage(), ..settings() }, &[], |_| Reply::Done);
        assert_eq!(resumed.gateway.stopped().unwrap().kind(), "run-budget");
    }
}

#[test]
fn calls_at_once_do_not_pass_the_limit() {
    let world = World::replying([Reply::Done]);
    let trial = world.trial_on(terms(TWO_CALLS[0]));
    thread::scope(|scope| (0..12).for_each(|_| _ = scope.spawn(|| trial.chat())));
    assert_eq!((world.model.calls().len(), trial.close().account.usage.calls), (2, 2));
}

#[test]
fn a_providers_faults_do_not_spend_the_trials_budget() {
    let world = World::replying([Reply::Cut]);
    let trial = world.trial_on(terms(Limits { calls: Some(1), tokens: Some(1), cost_usd: Some(0.001) }));
    for _ in 0..3 {
        trial.ask(Format::Messages, true);
    }
    assert_eq!(trial.close().account.ending.kind(), "outage");
}

#[test]
fn missing_usage_is_unknown_and_still_meets_the_limits() {
    let world = World::replying([Reply::Done]);
    for limits in [Limits { tokens: Some(30), ..NONE }, Limits { cost_usd: Some(0.03), ..NONE }] {
        let trial = world.trial_on(terms(limits));
        let without_usage = merged(request(Format::Chat, true), &json!({"stream_options": null}));
        assert_eq!(trial.post(path(Format::Chat, true), without_usage).status, 200);
        assert_has(&trial.chat().body, "by estimate");
        let usage = trial.close().account.usage;
        assert_eq!((usage.calls, usage.unmetered_calls, usage.input_tokens, usage.cost_usd), (1, 1, None, None));
    }
}

fn cost(model: &str, usage: &Value) -> Option<f64> {
    let table = "['anthropic/t']\ninput = 1\noutput = 2\ncached_input = 0.5\ncache_write = 3\ncache_write_1h = 4\n\
                 long = { above = 1_000_000, input = 10, output = 20 }";
    let models = vec![format!("anthropic/{model}").parse().unwrap()];
    let body = json!({"content": [], "usage": usage}).to_string();
    let world = World::with(Settings { models, prices: prices(table).unwrap(), ..settings() }, &[], move |_| {
        Reply::body(200, &body)
    });
    let trial = world.trial();
    assert_eq!(trial.post("/v1/messages", json!({"model": model})).status, 200);
    trial.close().account.usage.cost_usd
}

#[test]
fn each_kind_of_token_has_its_price_and_unknown_is_not_zero() {
    let plain = json!({"input_tokens": 1_000_000, "output_tokens": 1_000_000});
    let cached = json!({"input_tokens": 100_000, "cache_read_input_tokens": 100_000, "cache_creation_input_tokens": 300_000,
        "cache_creation": {"ephemeral_1h_input_tokens": 100_000}, "iterations": [{"type": "compaction", "output_tokens": 500_000}]});
    assert_eq!(cost("t", &plain), Some(3.0));
    assert_eq!(cost("t-20260101", &plain), Some(3.0));
    assert_eq!(cost("t", &cached), Some(2.15));
    assert_eq!(cost("t", &json!({"input_tokens": 2_000_000})), Some(20.0));
    assert_eq!(cost("t-mini", &plain), None);
    assert_eq!(cost("t", &merged(plain, &json!({"speed": "fast"}))), None);
}

#[test]
fn stored_usage_is_still_read() {
    let stored = r#"{"calls": 2, "failed_calls": 1, "tool_calls": 1, "input_tokens": 200, "cached_tokens": 80,
        "output_tokens": 20, "unmetered_calls": 1, "cost_usd": null, "known_cost_usd": 0.1, "estimated_tokens": 9,
        "estimated_cost_usd": 0.01}"#;
    let usage: Usage = serde_json::from_str(stored).unwrap();
    assert_eq!(serde_json::to_value(&usage).unwrap(), serde_json::from_str::<Value>(stored).unwrap());
}

#[test]
fn calls_at_once_overshoot_a_limit_on_tokens_by_a_bounded_number() {
    let last = "data: {\"choices\":[{\"finish_reason\":\"stop\"}],\"usage\":{\"prompt_tokens\":7,\"completion_tokens\":0}}\n\n";
    let world = World::replying([held(&[": wait\n\n", last])]);
    let trial = world.trial_on(terms(Limits { tokens: Some(1), ..NONE }));
    thread::scope(|scope| {
        (0..30).for_each(|_| _ = scope.spawn(|| trial.ask(Format::Chat, true)));
        assert!(world.model.wait_for_calls(16));
        world.model.release();
    });
    assert_eq!(world.model.calls().len(), 16);
}
