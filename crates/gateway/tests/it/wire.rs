use std::io::Read;
use std::net::TcpStream;
use std::thread;

use sealrun_gateway::{Chat, Ending, Usage};
use sealrun_scripted::{Format, KEY, Reply};
use serde_json::json;

use crate::world::*;

const FIRST: &str = "data: {\"choices\":[{\"delta\":{\"content\":\"é\"}}]}\n\n";
const LAST: &str = "data: {\"choices\":[{\"finish_reason\":\"stop\"}],\"usage\":{\"prompt_tokens\":7,\"completion_tokens\":0}}\n\ndata: [DONE]\n\n";

#[test]
fn every_format_passes_unchanged_and_counts_the_same() {
    for (format, stream) in every_form() {
        let (world, twin) = (World::replying([Reply::shell("ls")]), World::replying([Reply::shell("ls")]));
        let trial = world.trial();
        let sent = format!("{:#}\n", request(format, stream));
        let got = trial.post(path(format, stream), &sent);
        let direct = Client { address: twin.model.url()["http://".len()..].parse().unwrap(), token: KEY.into() };
        assert_eq!((got.status, got.is_cut, got.body), (200, false, direct.ask(format, stream).body));
        let call = &world.model.calls()[0];
        assert_eq!((call.raw.as_slice(), call.path.as_str()), (sent.as_bytes(), path(format, stream)));
        assert!(!format!("{:?}", call.headers).contains(&trial.token));

        let closed = trial.close();
        let (input_tokens, cached_tokens, output_tokens) = (Some(100), Some(40), Some(10));
        let usage = Usage {
            calls: 1,
            tool_calls: 1,
            input_tokens,
            cached_tokens,
            output_tokens,
            cost_usd: Some(COST),
            known_cost_usd: COST,
            ..Usage::default()
        };
        assert_eq!((closed.account.usage, closed.account.ending), (usage, Ending::Fine), "{format:?} {stream}");
        assert_eq!(sealrun_transcript::Trajectory::read(&closed.file).unwrap().commands().commands[0].command, "ls");
    }
}

#[test]
fn counting_tokens_is_no_call() {
    let world = World::replying([Reply::Done]);
    let trial = world.trial();
    assert_has(&trial.post("/v1/messages/count_tokens", request(Format::Messages, false)).body, "100");
    assert_has(&trial.post("/v1beta/models/m:countTokens", request(Format::Gemini, false)).body, "100");
    assert_eq!(trial.close().account.usage, Usage::default());
}

#[test]
fn many_streams_each_get_a_chunk_before_the_next_is_sent() {
    let world = World::replying([held(&[FIRST, LAST])]);
    let trial = world.trial();
    let mut readers: Vec<_> = (0..50)
        .map(|_| {
            trial
                .open(path(Format::Chat, true), &request(Format::Chat, true).to_string())
                .unwrap()
                .into_body()
                .into_reader()
        })
        .collect();
    for reader in &mut readers {
        let mut first = [0; FIRST.len()];
        reader.read_exact(&mut first).unwrap();
        assert_eq!(first, FIRST.as_bytes());
    }
    world.model.release();
    for reader in readers {
        assert_eq!(std::io::read_to_string(reader).unwrap(), LAST);
    }
    assert_eq!(trial.close().account.usage.input_tokens, Some(350));
}

#[test]
fn hanging_up_does_not_escape_the_meter() {
    let world = World::replying([held(&[FIRST, LAST])]);
    let trial = world.trial();
    drop(trial.open(path(Format::Chat, true), &request(Format::Chat, true).to_string()).unwrap());
    world.model.release();
    eventually(|| world.gateway.usage().calls == 1);
    assert_eq!(trial.close().account.usage.input_tokens, Some(7));
}

#[test]
fn geminis_stream_is_read_as_an_array_too() {
    let last = json!({"candidates": [{"finishReason": "STOP", "content": {"parts": [{"text": "b"}]}}], "usageMetadata": {"promptTokenCount": 5}});
    let body = json!([{"candidates": [{"content": {"parts": [{"text": "a"}]}}]}, last]).to_string();
    let world = World::replying([Reply::body(200, &body)]);
    let trial = world.trial();
    assert_eq!(trial.post("/v1beta/models/m:streamGenerateContent", request(Format::Gemini, true)).body, body);
    let closed = trial.close();
    assert_eq!((closed.account.usage.input_tokens, &closed.trajectory["steps"][1]["message"]), (Some(5), &json!("ab")));
}

#[test]
fn the_key_is_never_shown() {
    let (start, end) = KEY.split_at(9);
    let world = World::replying([
        held(&[
            &format!("data: {{\"choices\":[{{\"delta\":{{\"content\":\"{start}"),
            &format!("{end}\"}}}}]}}\n\n{LAST}"),
        ]),
        Reply::text(KEY),
        Reply::body(400, format!("bad {KEY}")).header("x-request-id", KEY).header("x-echo", KEY),
        Reply::body(401, json!({"error": {"message": format!("Incorrect key {start}****f358, or {KEY}")}}).to_string()),
    ]);
    let trial = world.trial();
    let split = trial.open(path(Format::Chat, true), &request(Format::Chat, true).to_string()).unwrap();
    let mut reader = split.into_body().into_reader();
    reader.read_exact(&mut [0; 8]).unwrap();
    world.model.release();
    let streamed = std::io::read_to_string(reader).unwrap();
    assert_has(&streamed, "\"[key]\"");
    let got = [trial.chat(), trial.chat(), trial.chat()];
    let closed = trial.close();
    let seen = format!("{streamed} {got:?} {:?} {} {:?}", closed.account, closed.trajectory, world.gateway.stopped());
    assert!(!seen.contains(start) && !seen.contains("f358"), "{seen}");
}

#[test]
fn a_token_is_for_its_own_trial_and_dies_with_it() {
    let world = World::replying([Reply::Done]);
    let (first, second) = (world.trial(), world.trial());
    assert_eq!(Client { address: second.address, token: first.token.clone() }.chat().status, 401);
    let mut idle = TcpStream::connect(first.address).unwrap();
    assert_eq!(first.chat().status, 200);
    let (mut late, client) = (Chat::new(&first.lease, &MODELS[0].parse().unwrap(), "", ""), first.client.clone());
    first.close();
    assert_eq!(idle.read(&mut [0]).unwrap(), 0);
    assert_has(&late.ask(&|| false).unwrap_err().to_string(), "401: sealrun: the trial is over");
    assert_eq!(Client { address: second.address, ..client }.chat().status, 401);
    assert_eq!(world.model.calls().len(), 1);
    assert_eq!(second.close().account.ending, Ending::Fine);
}

#[test]
fn requests_come_in_every_framing_and_choose_no_account() {
    let world = World::replying([Reply::Done]);
    let trial = world.trial();
    let (token, body) = (&trial.token, request(Format::Gemini, false).to_string());
    let (path, (a, b)) = (path(Format::Gemini, false), body.split_at(5));
    let first = format!(
        "POST {path}?key={token} HTTP/1.1\r\nContent-Length: {}\r\nX-Goog-User-Project: p\r\n\r\n{body}",
        body.len()
    );
    let second = format!(
        "POST {path} HTTP/1.1\r\nAuthorization: Bearer {token}\r\nExpect: 100-continue\r\nConnection: close\r\n\
         Transfer-Encoding: chunked\r\n\r\n5\r\n{a}\r\n{:x}\r\n{b}\r\n0\r\n\r\n",
        b.len()
    );
    assert_eq!(raw(trial.address, &(first + &second)).matches("HTTP/1.1 200 OK").count(), 2);
    for call in world.model.calls() {
        assert_eq!(
            (call.path.as_str(), call.raw.as_slice(), call.header("x-goog-user-project")),
            (path, body.as_bytes(), None)
        );
    }
}

#[test]
fn requests_that_cannot_be_read_are_refused() {
    let world = World::replying([Reply::Done]);
    let trial = world.trial();
    let post = |rest: &str| format!("POST /v1/messages HTTP/1.1\r\nx-api-key: {}\r\n{rest}\r\n\r\n", trial.token);
    let cases = [
        ("hello\r\n\r\n".to_owned(), "400"),
        (post("content-encoding: gzip"), "415"),
        (post("content-length: 33554433"), "413"),
        (post("content-length: 1\r\ntransfer-encoding: chunked"), "400"),
        (post("transfer-encoding: chunked\r\n\r\nffffffffff"), "413"),
        (post(&format!("x: {}", "x".repeat(70_000))), "400"),
        (post("x: y").replace("POST", "GET"), "404"),
        (post("x: y").replace("messages", "files"), "404"),
        (post("x: y").replace("messages", "messages/batches"), "404"),
    ];
    thread::scope(|scope| {
        for (request, status) in &cases {
            scope.spawn(|| assert_eq!(&raw(trial.address, request)[9..12], *status));
        }
    });
    assert!(world.model.calls().is_empty());
}

#[test]
fn odd_answers_are_faults_and_no_crash() {
    let odd = [
        json!(1),
        json!([[]]),
        json!({"type": "message_start", "message": 3}),
        json!({"type": "content_block_delta", "index": u64::MAX, "delta": {"text": "x"}}),
        json!({"type": "message_delta", "usage": {"input_tokens": u64::MAX}}),
        json!({"choices": [{"delta": {"tool_calls": [{"index": -1, "function": 2}]}}], "candidates": [{"content": 1}]}),
    ];
    for format in FORMATS {
        let world = World::replying([events(&odd)]);
        let trial = world.trial();
        assert!(trial.ask(format, true).is_cut);
        assert_eq!(trial.close().account.ending.kind(), "outage");
    }
}
