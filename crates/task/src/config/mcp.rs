//! `[[environment.mcp_servers]]`: checked, though nothing runs them yet.

use super::tree::Table;
use super::value::Value;
use crate::model::Feature;
use crate::text::quote;

pub(super) fn read(environment: &Table<'_>) {
    for server in environment.tables("mcp_servers") {
        environment.problems().needs(Feature::McpServers, &server.place());
        server.require("name", Value::text);
        server.read("args", Value::strings);
        let transport = match server.get("transport") {
            Some(value) => value.choice(&["sse", "streamable-http", "http", "stdio"]),
            None => Some("sse"),
        };
        let is_stdio = transport == Some("stdio");
        for (key, needed) in [("command", is_stdio), ("url", transport.is_some() && !is_stdio)] {
            if needed {
                server.require(key, Value::text)
            } else {
                server.read(key, Value::text)
            };
        }
        for (name, value) in server.read("headers", Value::map).unwrap_or_default() {
            if is_stdio {
                value.report(value.place().error("conflicting-keys", "a stdio server takes no `headers`"));
            } else {
                header(name, &value);
            }
        }
    }
}

fn header(name: &str, value: &Value<'_>) {
    let Some(text) = value.string() else { return };
    let lower = name.to_ascii_lowercase();
    let is_credential = ["authorization", "cookie", "api-key", "apikey", "api_key", "token", "secret"]
        .iter()
        .any(|word| lower.ends_with(word));
    if is_credential && (!text.contains("${") || text.contains(":-")) {
        // The value is left out of the message, since it may be a real key.
        let message = format!("the header {} holds a credential, so it must come from the host", quote(name));
        value.report(
            value.place().error("bad-value", message).hint("use a reference with no default: \"Bearer ${TOKEN}\""),
        );
    }
}
