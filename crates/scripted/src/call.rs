//! One request, as a script sees it.

use serde_json::{Value, json};

use crate::Reply;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Messages,
    Chat,
    Responses,
    Gemini,
}

#[derive(Debug, Clone)]
pub struct Call {
    /// How many calls the server had before this one.
    pub number: usize,
    pub format: Format,
    pub path: String,
    pub headers: Vec<(String, String)>,
    pub raw: Vec<u8>,
    pub body: Value,
    pub model: String,
    pub stream: bool,
    /// Side calls, such as one for a title, offer no shell.
    pub has_shell: bool,
    /// The output of each tool call in the conversation so far.
    pub results: Vec<String>,
}

const SHELL_TOOLS: [&str; 6] = ["Bash", "bash", "shell", "exec_command", "run_shell_command", "exec"];

impl Call {
    pub(crate) fn new(number: usize, path: String, headers: Vec<(String, String)>, raw: Vec<u8>) -> Option<Self> {
        let body: Value = serde_json::from_slice(&raw).ok()?;
        let mut model = body["model"].as_str().unwrap_or_default().to_owned();
        let mut stream = body["stream"] == true;
        let format = match path.split('?').next()? {
            "/v1/messages" | "/v1/messages/count_tokens" => Format::Messages,
            "/v1/chat/completions" => Format::Chat,
            "/v1/responses" | "/v1/responses/compact" | "/v1/responses/input_tokens" => Format::Responses,
            other => {
                let (name, method) = other.split_once("/models/")?.1.rsplit_once(':')?;
                name.clone_into(&mut model);
                stream = method == "streamGenerateContent";
                Format::Gemini
            }
        };
        let (has_shell, results) = (shell_tool(&body).is_some(), results(format, &body));
        Some(Self { number, format, path, headers, raw, body, model, stream, has_shell, results })
    }

    /// Whether any string in the request holds `text`.
    pub fn mentions(&self, text: &str) -> bool {
        let quoted = Value::from(text).to_string();
        self.body.to_string().contains(&quoted[1..quoted.len() - 1])
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
    }

    /// The first of `commands` that has no result yet, and then [`Reply::Done`].
    pub fn follow(&self, commands: &[impl AsRef<str>]) -> Reply {
        match commands.get(self.results.len()) {
            Some(command) if self.has_shell => Reply::shell(command.as_ref()),
            _ => Reply::Done,
        }
    }

    /// The name and arguments with which this request's shell tool runs `command`. A string is a custom tool's input.
    pub(crate) fn shell_call(&self, command: &str) -> Option<(String, Value)> {
        let (name, tool) = shell_tool(&self.body)?;
        let arguments = match name {
            "exec" => format!("text(await tools.exec_command({}))", json!({"cmd": command})).into(),
            "exec_command" => json!({"cmd": command}),
            _ if tool.to_string().contains(r#""description":{"#) => json!({"command": command, "description": "Run"}),
            _ => json!({"command": command}),
        };
        Some((name.to_owned(), arguments))
    }
}

fn shell_tool(body: &Value) -> Option<(&'static str, &Value)> {
    fn find<'a>(tools: &'a Value, name: &str) -> Option<&'a Value> {
        list(tools).iter().find_map(|tool| {
            if tool["name"] == name || tool["function"]["name"] == name {
                return Some(tool);
            }
            ["tools", "functionDeclarations", "function_declarations"].iter().find_map(|key| find(&tool[key], name))
        })
    }
    let added = || list(&body["input"]).iter().filter(|item| item["type"] == "additional_tools");
    SHELL_TOOLS
        .into_iter()
        .find_map(|name| Some((name, std::iter::once(body).chain(added()).find_map(|at| find(&at["tools"], name))?)))
}

fn results(format: Format, body: &Value) -> Vec<String> {
    let found: Vec<&Value> = match format {
        Format::Messages => list(&body["messages"])
            .iter()
            .flat_map(|message| list(&message["content"]))
            .filter(|block| block["type"] == "tool_result")
            .map(|block| &block["content"])
            .collect(),
        Format::Chat => {
            list(&body["messages"]).iter().filter(|turn| turn["role"] == "tool").map(|turn| &turn["content"]).collect()
        }
        Format::Responses => list(&body["input"]).iter().filter_map(|item| item.get("output")).collect(),
        Format::Gemini => list(&body["contents"])
            .iter()
            .flat_map(|content| list(&content["parts"]))
            .filter_map(|part| part.get("functionResponse").or(part.get("function_response"))?.get("response"))
            .map(|response| response.get("output").unwrap_or(response))
            .collect(),
    };
    let text = |value: &Value| match value {
        Value::String(text) => text.clone(),
        Value::Array(parts) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
        other => other.to_string(),
    };
    found.into_iter().map(text).collect()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
