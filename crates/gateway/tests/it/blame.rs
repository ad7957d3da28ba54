//! Failures after the model has acted, when its commands can call the gateway as the program does.

use sealrun_gateway::{Ending, ProgramEnd, Terms};
use sealrun_scripted::{Call, Format, Reply};
use serde_json::{Value, json};

use crate::world::*;

/// The program's second request, with the result of the model's first command.
fn continuation(result: &str) -> Value {
    let mut request = request(Format::Chat, false);
    let call = json!({"id": "call_0", "type": "function", "function": {"name": "bash", "arguments": "{}"}});
    let messages = request["messages"].as_array_mut().unwrap();
    messages.push(json!({"role": "assistant", "tool_calls": [call]}));
    messages.push(json!({"role": "tool", "tool_call_id": "call_0", "content": result}));
    request
}

fn stray(text: &str) -> Value {
    json!({"model": "m", "messages": [{"role": "user", "content": text}]})
}

/// A provider that works, but for the requests that hold the word "poison".
fn poisoned_by(fault: Reply) -> World {
    World::new(move |call| if call.mentions("poison") { fault.clone() } else { Reply::shell("true") })
}

/// A trial whose model has called a tool, and whose last request is `last`.
fn ending_with(world: &World, last: &Value) -> Trial {
    let trial = world.trial();
    trial.chat();
    trial.post(path(Format::Chat, false), last);
    trial
}

fn faults() -> impl Iterator<Item = Reply> {
    [400, 403, 404, 422, 429, 500].map(Reply::status).into_iter().chain([Reply::Cut])
}

#[test]
fn a_failure_of_the_programs_next_request_is_an_outage() {
    for fault in faults() {
        let world = poisoned_by(fault);
        assert_eq!(ending_with(&world, &continuation("poison")).close().account.ending.kind(), "outage");
        assert_eq!(world.model.calls().len(), 2);
    }
}

#[test]
fn it_stays_one_when_the_program_tries_again_with_other_settings() {
    let world = poisoned_by(Reply::status(400));
    let trial = ending_with(&world, &continuation("poison"));
    trial.post(path(Format::Chat, false), merged(continuation("poison"), &json!({"temperature": 1})));
    assert_eq!(trial.close().account.ending.kind(), "outage");
}

#[test]
fn a_request_that_is_bound_to_fail_neither_errors_the_trial_nor_stops_the_run() {
    let with_other_settings = merged(continuation("fine"), &json!({"temperature": "poison"}));
    for fault in faults().chain([Reply::status(401), Reply::status(402)]) {
        for staged in [&stray("poison"), &with_other_settings] {
            let world = poisoned_by(fault.clone());
            let account = ending_with(&world, staged).close().account;
            assert_eq!((account.ending, world.gateway.stopped()), (Ending::Fine, None), "{fault:?}");
            assert_eq!((account.refusals.len(), account.usage.calls, account.lost.as_nanos()), (1, 2, 0));
        }
    }
}

#[test]
fn a_forged_next_request_does_not_help_a_command_that_then_kills_or_holds_up_the_program() {
    for (status, end, kind) in
        [(400, ProgramEnd::Killed, "fine"), (400, ProgramEnd::Running, "fine"), (503, ProgramEnd::Running, "outage")]
    {
        let world = poisoned_by(Reply::status(status));
        assert_eq!(ending_with(&world, &continuation("poison")).lease.close_after(end).ending.kind(), kind);
    }
}

#[test]
fn nor_does_one_that_is_sent_after_the_model_has_finished() {
    let world = World::new(|call| if call.mentions("poison") { Reply::status(400) } else { call.follow(&["true"]) });
    let trial = ending_with(&world, &continuation("fine"));
    trial.post(path(Format::Chat, false), continuation("poison"));
    assert_eq!(trial.close().account.ending, Ending::Fine);
}

#[test]
fn a_format_that_the_server_lacks_does_not_end_the_lease() {
    for status in [403, 404] {
        let script =
            move |call: &Call| if call.format == Format::Chat { Reply::shell("true") } else { Reply::status(status) };
        let world = World::new(script);
        let trial = world.trial();
        trial.chat();
        trial.ask(Format::Responses, false);
        assert_eq!((trial.close().account.ending, world.gateway.stopped()), (Ending::Fine, None));
    }
}

#[test]
fn the_gateways_refusal_counts_only_until_the_model_has_acted() {
    for (answer, acts_on_text, counts) in
        [(Reply::Done, false, true), (Reply::Done, true, false), (Reply::shell("true"), false, false)]
    {
        let world = World::replying([answer]);
        let trial = world.trial_on(Terms { acts_on_text, ..Terms::default() });
        trial.chat();
        assert_eq!(trial.post(path(Format::Chat, false), json!({"model": "other"})).status, 400);
        assert_eq!(trial.close().account.last_refusal.is_some(), counts);
    }
}

#[test]
fn a_true_fault_is_found_out_whoever_met_it() {
    let spent = Reply::body(422, json!({"error": {"type": "budget_exceeded"}}).to_string());
    for (later, kind) in [
        (vec![Reply::status(400)], "outage"),
        (vec![Reply::status(529), Reply::Done], "outage"),
        (vec![spent], "bad-key"),
    ] {
        let world = World::replying([vec![Reply::shell("true")], later].concat());
        assert_eq!(ending_with(&world, &stray("A subagent's brief")).close().account.ending.kind(), kind);
        assert_eq!(world.gateway.stopped().is_some(), kind == "bad-key");
    }
}

#[test]
fn time_is_lost_to_a_doubtful_failure_only_if_the_same_request_is_then_answered() {
    for (next, is_lost) in [("first", true), ("second", false)] {
        let world = World::replying([Reply::shell("true"), Reply::status(500), Reply::Done]);
        let trial = ending_with(&world, &stray("first"));
        trial.post(path(Format::Chat, false), stray(next));
        let account = trial.close().account;
        assert_eq!((account.ending, !account.lost.is_zero()), (Ending::Fine, is_lost));
    }
}
