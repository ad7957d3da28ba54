use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use sealrun_gateway::{Ending, Gateway, Patience, Settings, Terms};
use sealrun_scripted::{Format, Reply};
use serde_json::{Value, json};

use crate::world::*;

fn error(status: u16, error: &Value) -> Reply {
    Reply::body(status, json!({"error": error}).to_string())
}

/// One call for each reply.
#[track_caller]
fn assert_ends(replies: &[Reply], kind: &str) {
    let world = World::replying(replies);
    let trial = world.trial();
    for _ in replies {
        trial.chat();
    }
    let ending = trial.close().account.ending;
    assert_eq!(ending.kind(), kind, "{replies:?}: {ending}");
    assert_eq!(world.gateway.stopped().is_some(), kind == "bad-key");
}

fn patient(patience: Patience, reply: Reply) -> World {
    World::with(Settings { patience, ..settings() }, &[], move |_| reply.clone())
}

#[test]
fn the_last_fault_is_an_outage_unless_a_later_call_recovers() {
    for fault in [403, 404, 408, 429, 500, 503, 529]
        .map(Reply::status)
        .into_iter()
        .chain([Reply::Cut, Reply::body(200, "<html>")])
    {
        assert_ends(&[Reply::Done, fault.clone()], "outage");
        assert_ends(&[Reply::Done, fault, Reply::Done], "fine");
    }
}

#[test]
fn only_what_the_model_brought_into_its_conversation_is_no_outage() {
    assert_ends(&[Reply::status(500), Reply::status(413)], "fine");
    for (said, kind) in [
        (json!({"code": "context_length_exceeded"}), "fine"),
        (json!({"code": "invalid_prompt", "message": "Invalid prompt: your prompt was flagged"}), "fine"),
        (json!({"code": "tool_use_failed"}), "fine"),
        (json!({"type": "exceed_context_size_error"}), "fine"),
        (json!({"message": "prompt is too long: 200001 tokens > 200000 maximum"}), "fine"),
        (json!({"message": "The input token count (9) exceeds the maximum number of tokens allowed (8)."}), "fine"),
        (json!({"message": "Provider returned error", "metadata": {"raw": "maximum context length is 8"}}), "fine"),
        (json!({"message": "Could not process image"}), "fine"),
        (json!({"message": "unknown parameter"}), "outage"),
        (json!({"message": "context_management: Extra inputs are not permitted"}), "outage"),
        (json!({"message": "Too many requests: the rate was exceeded"}), "outage"),
        (json!({"message": "No endpoints found matching your data policy"}), "outage"),
        (json!({"message": "unknown field: Your credit balance is too low"}), "outage"),
    ] {
        assert_ends(&[Reply::Done, error(400, &said)], kind);
        assert_ends(&[Reply::Done, error(422, &said)], kind);
    }
}

#[test]
fn a_budget_that_is_spent_in_mid_trial_stops_the_run() {
    let quota = |id: &str| json!({"status": "RESOURCE_EXHAUSTED", "details": [{"violations": [{"quotaId": id}]}]});
    for (status, said) in [
        (422, json!({"type": "budget_exceeded", "code": "422", "message": "Over the limit of the team"})),
        (400, json!({"message": "Budget has been exceeded! Current cost: 2, Max budget: 1"})),
        (400, json!({"message": "litellm.BadRequestError: AnthropicException - Your credit balance is too low"})),
        (429, json!({"code": "project_spend_limit_exceeded"})),
        (429, json!({"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}})),
        (429, quota("GenerateRequestsPerDayPerProjectPerModel")),
        (402, json!({})),
    ] {
        assert_ends(&[Reply::Done, error(status, &said)], "bad-key");
    }
    assert_ends(&[Reply::Done, error(429, &quota("GenerateRequestsPerMinutePerProjectPerModel"))], "outage");
}

#[test]
fn each_providers_way_to_refuse_a_key_is_known() {
    for reply in [
        Reply::status(401),
        Reply::status(402),
        Reply::status(403),
        error(429, &json!({"code": "insufficient_quota"})),
        error(400, &json!({"message": "Your credit balance is too low to access the API."})),
        error(400, &json!({"status": "INVALID_ARGUMENT", "details": [{"reason": "API_KEY_INVALID"}]})),
    ] {
        assert_ends(&[reply], "bad-key");
    }
}

#[test]
fn a_bad_key_ends_every_lease_at_once() {
    let world = World::with(settings(), &[("OPENAI_API_KEY", "sk-not-the-right-one")], |_| Reply::Done);
    let (first, idle) = (world.trial(), world.trial());
    let (sender, ended) = mpsc::channel();
    idle.lease.on_end(move || sender.send(()).unwrap());
    let got = first.chat();
    assert_eq!((got.status, got.headers["x-should-retry"].as_bytes()), (401, b"false".as_slice()));
    ended.try_recv().unwrap();
    assert_has(&idle.lease.ending().unwrap().to_string(), "check OPENAI_API_KEY");
    assert_eq!(world.trial().ask(Format::Messages, false).status, 401);
    assert_eq!(world.model.calls().len(), 1);
}

#[test]
fn an_unknown_model_or_a_redirect_ends_the_lease_at_once() {
    let elsewhere = World::replying([Reply::Done]);
    for reply in
        [Reply::status(404), Reply::status(307).header("location", &(elsewhere.model.url() + "/v1/chat/completions"))]
    {
        let world = World::replying([reply]);
        let trial = world.trial();
        trial.chat();
        assert!(
            matches!(trial.lease.ending(), Some(Ending::Outage(reason)) if reason.contains("openai/m and OPENAI_BASE_URL"))
        );
    }
    assert!(elsewhere.model.calls().is_empty());
}

#[test]
fn an_answer_cut_in_the_middle_reaches_the_agent_cut_and_costs_an_unknown_sum() {
    for (format, stream) in every_form() {
        let world = World::replying([Reply::Cut]);
        let trial = world.trial();
        let got = trial.ask(format, stream);
        assert_eq!((got.status, got.is_cut), if stream { (200, true) } else { (502, false) });
        let account = trial.close().account;
        assert_eq!(account.ending.kind(), "outage");
        let usage = account.usage;
        assert_eq!((usage.calls, usage.failed_calls, usage.unmetered_calls, usage.cost_usd), (0, 1, 1, None));
    }
}

#[test]
fn an_error_inside_a_stream_is_passed_on_and_judged() {
    let failed =
        |code: &str| json!({"type": "response.failed", "response": {"error": {"code": code, "message": "no"}}});
    for (format, event, kind) in [
        (Format::Messages, json!({"type": "error", "error": {"type": "overloaded_error"}}), "outage"),
        (Format::Chat, json!({"error": {"code": 502}}), "outage"),
        (Format::Gemini, json!({"error": {"code": 503}}), "outage"),
        (Format::Responses, json!({"type": "error", "code": "server_error"}), "outage"),
        (Format::Responses, failed("rate_limit_exceeded"), "outage"),
        (Format::Responses, failed("context_length_exceeded"), "fine"),
        (Format::Responses, failed("insufficient_quota"), "bad-key"),
    ] {
        let world = World::replying([events(std::slice::from_ref(&event))]);
        let trial = world.trial();
        assert_has(&trial.ask(format, true).body, &event.to_string());
        assert_eq!(trial.close().account.ending.kind(), kind, "{event}");
    }
}

#[test]
fn a_short_retry_after_is_waited_out() {
    let gemini = error(429, &json!({"details": [{"retryDelay": "0.1s"}]}));
    for reply in
        [Reply::status(429).header("retry-after", "0.1"), Reply::status(503).header("retry-after-ms", "100"), gemini]
    {
        let world = World::replying([reply, Reply::Done]);
        let (trial, start) = (world.trial(), Instant::now());
        assert_eq!(trial.chat().status, 200);
        assert!(start.elapsed() >= Duration::from_millis(100));
        let account = trial.close().account;
        assert_eq!((account.usage.calls, account.usage.failed_calls, account.ending), (1, 1, Ending::Fine));
    }
}

#[test]
fn a_long_retry_after_is_passed_on_and_holds_for_every_trial() {
    for when in ["3600", "Fri, 01 Jan 2100 00:00:00 GMT"] {
        let world = World::replying([Reply::status(429).header("retry-after", when), Reply::Done]);
        let (first, second) = (world.trial(), world.trial());
        assert_eq!(first.chat().headers["retry-after"], when);
        let got = second.chat();
        assert!(got.status == 429 && got.headers.contains_key("retry-after"));
        assert_eq!(world.model.calls().len(), 1);
        assert_eq!(second.close().account.ending.kind(), "outage");
    }
}

#[test]
fn retries_are_few() {
    let world = World::replying([Reply::status(429).header("retry-after", "0")]);
    assert_eq!(world.trial().chat().status, 429);
    assert_eq!(world.model.calls().len(), 4);
}

#[test]
fn a_call_that_was_already_under_way_is_no_recovery() {
    let side = held(&[": wait\n\n", "data: {\"choices\":[{\"finish_reason\":\"stop\"}]}\n\n"]);
    let world = World::replying([side, Reply::status(500)]);
    let trial = world.trial();
    let side = trial.open(path(Format::Chat, true), &request(Format::Chat, true).to_string()).unwrap();
    trial.chat();
    world.model.release();
    side.into_body().read_to_vec().unwrap();
    let account = trial.close().account;
    assert_eq!((account.usage.calls, account.ending.kind()), (1, "outage"));
}

#[test]
fn a_provider_that_is_silent_or_keeps_failing_ends_the_lease() {
    let patience =
        Patience { silence: Duration::from_millis(50), outage: Duration::from_millis(20), ..Patience::default() };
    let world = patient(patience, Reply::Hang);
    let trial = world.trial();
    assert_eq!((trial.chat().status, trial.lease.ending()), (502, None));
    trial.chat();
    assert_has(&trial.lease.ending().unwrap().to_string(), "timeout");
}

#[test]
fn closing_cuts_a_call_which_is_an_outage_only_after_a_stall() {
    for (stall, kind) in [(Duration::ZERO, "outage"), (Duration::from_secs(60), "fine")] {
        let settings = Settings { patience: Patience { stall, ..Patience::default() }, ..settings() };
        let world = World::with(settings, &[], |call| if call.number == 0 { Reply::Done } else { Reply::Hang });
        let opened = Instant::now();
        let trial = world.trial();
        trial.chat();
        let client = trial.client.clone();
        let waiting = thread::spawn(move || {
            client.open(path(Format::Chat, false), &request(Format::Chat, false).to_string()).is_err()
        });
        assert!(world.model.wait_for_calls(2));
        // The silence has to be most of the lease's life.
        thread::sleep(opened.elapsed() * 2);
        let account = trial.close().account;
        assert_eq!((account.ending.kind(), account.usage.unmetered_calls, account.usage.cost_usd), (kind, 1, None));
        assert!(waiting.join().unwrap());
    }
}

#[test]
fn a_server_that_drops_the_connection_is_an_outage() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let env = [("OPENAI_BASE_URL", format!("http://{}", listener.local_addr().unwrap()))];
    thread::spawn(move || listener.incoming().for_each(drop));
    let settings = Settings { models: vec!["openai/m".parse().unwrap()], ..settings() };
    let lease = Gateway::new(settings.clone(), &lookup(&env)).unwrap().lease(None, Terms::default()).unwrap();
    assert!(sealrun_gateway::Chat::new(&lease, &settings.models[0], "", "").ask(&|| false).is_err());
    assert!(matches!(lease.close().ending, Ending::Outage(reason) if reason.starts_with("no answer from 127.0.0.1")));
}
