//! `[[environment.mcp_servers]]`.

use super::tree::Table;
use super::value::Value;
use crate::mcp::{McpServer, Transport};
use crate::text::quote;

pub(super) fn read(environment: &Table<'_>) -> Vec<McpServer> {
    let mut taken = std::collections::HashSet::new();
    let mut name = |value: &Value<'_>| {
        let name = value.text()?;
        if taken.insert(name.clone()) { Some(name) } else { value.refuse("unlike the other servers' names") }
    };
    let named = |table: &Table<'_>| server(table, table.require("name", &mut name));
    environment.tables("mcp_servers").iter().filter_map(named).collect()
}

fn server(server: &Table<'_>, name: Option<String>) -> Option<McpServer> {
    let args = server.read("args", Value::strings).unwrap_or_default();
    let transport = match server.get("transport") {
        Some(value) => value.choice(&["sse", "streamable-http", "http", "stdio"]).map(|word| match word {
            "sse" => Transport::Sse,
            "stdio" => Transport::Stdio,
            _ => Transport::StreamableHttp,
        }),
        None => Some(Transport::Sse),
    };
    let is_stdio = transport == Some(Transport::Stdio);
    let [command, url] = [("command", is_stdio), ("url", transport.is_some() && !is_stdio)]
        .map(|(key, needed)| if needed { server.require(key, Value::text) } else { server.read(key, Value::text) });
    let mut headers = std::collections::BTreeMap::new();
    for (name, value) in server.read("headers", Value::map).unwrap_or_default() {
        if is_stdio {
            value.report(value.place().error("conflicting-keys", "a stdio server takes no `headers`"));
        } else {
            headers.extend(header(name, &value).map(|text| (name.to_owned(), text)));
        }
    }
    let target = if is_stdio { command } else { url };
    Some(McpServer { name: name?, transport: transport?, target: target?, args, headers })
}

fn header(name: &str, value: &Value<'_>) -> Option<String> {
    let text = value.string()?;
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
    Some(text.to_owned())
}
