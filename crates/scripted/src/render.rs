//! An answer in each wire format, whole or as server-sent events.

use serde_json::{Value, json};

use crate::{CACHED_TOKENS, Call, Format, INPUT_TOKENS, OUTPUT_TOKENS};

pub(crate) enum Said {
    Text(String),
    Tool(String, Value),
}

/// The body of the answer: one chunk, or one for each event.
pub(crate) fn render(call: &Call, said: &Said) -> Vec<String> {
    if ["count_tokens", "input_tokens", ":countTokens"].iter().any(|route| call.path.contains(route)) {
        let key = if call.format == Format::Gemini { "totalTokens" } else { "input_tokens" };
        return vec![json!({key: INPUT_TOKENS}).to_string()];
    }
    let (whole, events) = match call.format {
        Format::Messages => messages(call, said),
        Format::Chat => chat(call, said),
        Format::Responses => responses(call, said),
        Format::Gemini => gemini(call, said),
    };
    if !call.stream {
        return vec![whole.to_string()];
    }
    let mut chunks: Vec<String> = events
        .iter()
        .map(|event| match event["type"].as_str() {
            Some(name) => format!("event: {name}\ndata: {event}\n\n"),
            None if call.format == Format::Gemini => format!("data: {event}\r\n\r\n"),
            None => format!("data: {event}\n\n"),
        })
        .collect();
    if call.format == Format::Chat {
        chunks.push("data: [DONE]\n\n".to_owned());
    }
    chunks
}

fn halves(text: &str) -> [&str; 2] {
    text.split_at(text.floor_char_boundary(text.len() / 2)).into()
}

fn with(value: &Value, key: &str, field: Value) -> Value {
    let mut value = value.clone();
    value[key] = field;
    value
}

fn messages(call: &Call, said: &Said) -> (Value, Vec<Value>) {
    let (block, empty, deltas, stop) = match said {
        Said::Text(text) => {
            let deltas = halves(text).map(|half| json!({"type": "text_delta", "text": half}));
            (json!({"type": "text", "text": text}), json!({"type": "text", "text": ""}), deltas, "end_turn")
        }
        Said::Tool(name, arguments) => {
            let empty = json!({"type": "tool_use", "id": format!("toolu_{}", call.number), "name": name, "input": {}});
            let deltas =
                halves(&arguments.to_string()).map(|half| json!({"type": "input_json_delta", "partial_json": half}));
            (with(&empty, "input", arguments.clone()), empty, deltas, "tool_use")
        }
    };
    let usage = json!({"input_tokens": INPUT_TOKENS - CACHED_TOKENS, "cache_read_input_tokens": CACHED_TOKENS,
        "cache_creation_input_tokens": 0, "output_tokens": 1});
    let mut message = json!({"id": format!("msg_{}", call.number), "type": "message", "role": "assistant",
        "model": call.model, "content": [], "stop_reason": null, "stop_sequence": null, "usage": usage});
    let mut events = vec![
        json!({"type": "message_start", "message": message}),
        json!({"type": "content_block_start", "index": 0, "content_block": empty}),
        json!({"type": "ping"}),
    ];
    events.extend(deltas.map(|delta| json!({"type": "content_block_delta", "index": 0, "delta": delta})));
    events.extend([
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": stop, "stop_sequence": null},
            "usage": {"output_tokens": OUTPUT_TOKENS}}),
        json!({"type": "message_stop"}),
    ]);
    message["content"] = json!([block]);
    message["stop_reason"] = stop.into();
    message["usage"]["output_tokens"] = OUTPUT_TOKENS.into();
    (message, events)
}

fn chat(call: &Call, said: &Said) -> (Value, Vec<Value>) {
    let (message, deltas, finish) = match said {
        Said::Text(text) => {
            let [first, second] = halves(text);
            let deltas = [json!({"role": "assistant", "content": first}), json!({"content": second})];
            (json!({"role": "assistant", "content": text}), deltas, "stop")
        }
        Said::Tool(name, arguments) => {
            let arguments = arguments.to_string();
            let [first, second] = halves(&arguments);
            let tool = |arguments: &str| {
                json!({"id": format!("call_{}", call.number), "type": "function",
                    "function": {"name": name, "arguments": arguments}})
            };
            let deltas = [
                json!({"role": "assistant", "content": null, "tool_calls": [with(&tool(first), "index", 0.into())]}),
                json!({"tool_calls": [{"index": 0, "function": {"arguments": second}}]}),
            ];
            (json!({"role": "assistant", "content": null, "tool_calls": [tool(&arguments)]}), deltas, "tool_calls")
        }
    };
    let usage = json!({"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS,
        "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS, "prompt_tokens_details": {"cached_tokens": CACHED_TOKENS}});
    let object = |kind: &str, choices: Value| {
        json!({"id": format!("chatcmpl-{}", call.number), "object": kind, "created": 1, "model": call.model,
            "choices": choices})
    };
    let chunk = |delta: Value, finish: Option<&str>| {
        object("chat.completion.chunk", json!([{"index": 0, "delta": delta, "finish_reason": finish}]))
    };
    let mut events: Vec<Value> = deltas.into_iter().map(|delta| chunk(delta, None)).collect();
    events.push(chunk(json!({}), Some(finish)));
    // As at OpenAI, a stream has its usage only on request.
    if call.body["stream_options"]["include_usage"] == true {
        events.push(with(&object("chat.completion.chunk", json!([])), "usage", usage.clone()));
    }
    let whole = object("chat.completion", json!([{"index": 0, "message": message, "finish_reason": finish}]));
    (with(&whole, "usage", usage), events)
}

fn responses(call: &Call, said: &Said) -> (Value, Vec<Value>) {
    let (id, call_id) = (format!("item_{}", call.number), format!("call_{}", call.number));
    let about = |kind: &str, key: &str, value: Value| json!({"type": format!("response.{kind}"), "item_id": id, "output_index": 0, key: value});
    let (item, empty, middle) = match said {
        Said::Text(text) => {
            let part = |text: &str| json!({"type": "output_text", "text": text, "annotations": []});
            let empty = json!({"id": id, "type": "message", "role": "assistant", "content": []});
            let mut middle = vec![about("content_part.added", "part", part(""))];
            middle.extend(halves(text).map(|half| about("output_text.delta", "delta", half.into())));
            middle.push(about("output_text.done", "text", text.as_str().into()));
            middle.push(about("content_part.done", "part", part(text)));
            let middle = middle.iter().map(|event| with(event, "content_index", 0.into())).collect();
            (with(&empty, "content", json!([part(text)])), empty, middle)
        }
        Said::Tool(name, arguments) => {
            let (kind, key, text) = match arguments {
                Value::String(input) => ("custom_tool_call", "input", input.clone()),
                other => ("function_call", "arguments", other.to_string()),
            };
            let mut empty = json!({"id": id, "type": kind, "call_id": call_id, "name": name, key: ""});
            if let Some((namespace, name)) = name.split_once('/') {
                (empty["namespace"], empty["name"]) = (namespace.into(), name.into());
            }
            let mut middle =
                halves(&text).map(|half| about(&format!("{kind}_{key}.delta"), "delta", half.into())).to_vec();
            middle.push(about(&format!("{kind}_{key}.done"), key, text.as_str().into()));
            (with(&empty, key, text.into()), empty, middle)
        }
    };
    let item = with(&item, "status", "completed".into());
    let mut response = json!({"id": format!("resp_{}", call.number), "object": "response", "created_at": 1,
        "model": call.model, "status": "in_progress", "output": [], "usage": null});
    let mut events = vec![
        json!({"type": "response.created", "response": response}),
        json!({"type": "response.output_item.added", "output_index": 0, "item": empty}),
    ];
    events.extend(middle);
    events.push(json!({"type": "response.output_item.done", "output_index": 0, "item": item}));
    response["status"] = "completed".into();
    response["output"] = json!([item]);
    response["usage"] = json!({"input_tokens": INPUT_TOKENS, "input_tokens_details": {"cached_tokens": CACHED_TOKENS},
        "output_tokens": OUTPUT_TOKENS, "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS});
    events.push(json!({"type": "response.completed", "response": response}));
    for (number, event) in events.iter_mut().enumerate() {
        event["sequence_number"] = number.into();
    }
    (response, events)
}

fn gemini(call: &Call, said: &Said) -> (Value, Vec<Value>) {
    let chunk = |part: Value| {
        json!({"candidates": [{"index": 0, "content": {"role": "model", "parts": [part]}}], "modelVersion": call.model,
            "responseId": format!("r{}", call.number), "usageMetadata": {"promptTokenCount": INPUT_TOKENS}})
    };
    let last = |part: Value| {
        let mut last = chunk(part);
        last["candidates"][0]["finishReason"] = "STOP".into();
        last["usageMetadata"] = json!({"promptTokenCount": INPUT_TOKENS, "cachedContentTokenCount": CACHED_TOKENS,
            "candidatesTokenCount": OUTPUT_TOKENS - 3, "thoughtsTokenCount": 3,
            "totalTokenCount": INPUT_TOKENS + OUTPUT_TOKENS});
        last
    };
    match said {
        Said::Text(text) => {
            let [first, second] = halves(text);
            (last(json!({"text": text})), vec![chunk(json!({"text": first})), last(json!({"text": second}))])
        }
        Said::Tool(name, arguments) => {
            let whole = last(json!({"functionCall": {"name": name, "args": arguments}, "thoughtSignature": "c2ln"}));
            (whole.clone(), vec![whole])
        }
    }
}
