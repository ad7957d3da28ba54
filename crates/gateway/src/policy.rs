//! What a request may ask of a provider: the trial's models, tools that run in the sandbox, and nothing stored.
//!
//! The whole body is walked, since tools and references also sit inside the conversation. Keys are compared without
//! regard to case or underscores, as Gemini and servers written in Go read them.

use std::collections::HashSet;

use serde_json::{Map, Value};

use crate::json::{list, text};
use crate::route::Route;
use crate::wire::Wire;
use crate::{Model, Terms, excerpt};

/// Tool types that the agent runs itself, or that reach nothing. A date may follow.
const LOCAL_TOOLS: &[&str] = &[
    "function",
    "custom",
    "namespace",
    "local_shell",
    "shell",
    "apply_patch",
    "bash",
    "text_editor",
    "memory",
    "computer",
    "computer_toolset",
    "clock",
    "computer_use_preview",
    "tool_search",
    "tool_search_tool_regex",
    "tool_search_tool_bm25",
];
const WEB_TOOLS: &[&str] = &["web_search", "web_search_preview", "web_fetch", "mcp", "mcp_toolset"];
const LOCAL_GEMINI_TOOLS: &[&str] = &["functiondeclarations", "computeruse"];
const WEB_GEMINI_TOOLS: &[&str] = &["googlesearch", "googlesearchretrieval", "urlcontext", "googlemaps", "mcpservers"];

const WEB_KEYS: &[&str] =
    &["websearchoptions", "websearch", "mcpservers", "plugins", "searchparameters", "searchsettings", "enablesearch"];
const STORED_KEYS: &[&str] = &[
    "fileid",
    "fileids",
    "vectorstoreids",
    "container",
    "containerid",
    "conversation",
    "cachedcontent",
    "prompt",
    "background",
    "datasources",
    "skills",
];
/// These hold the agent's own data, which a provider does not act on.
const OPAQUE_KEYS: &[&str] = &["parameters", "arguments", "args", "action", "response", "inputexamples", "labels"];

pub(crate) struct Policy<'a> {
    pub(crate) terms: &'a Terms,
    pub(crate) route: &'a Route,
    pub(crate) own_ids: &'a HashSet<String>,
}

impl Policy<'_> {
    /// The model that the request is for, or why it is refused.
    pub(crate) fn check(&self, body: &Value) -> Result<Model, String> {
        let object = body.as_object().ok_or("the request is not a JSON object")?;
        let model = self.model(self.route.model.as_deref().unwrap_or(text(&body["model"])))?;
        if model.name.ends_with(":online") || model.name.contains("-search-") {
            self.web(&format!("the model {model}"))?;
        }
        self.object(object)?;
        Ok(model)
    }

    fn model(&self, name: &str) -> Result<Model, String> {
        let asked = Model { provider: self.route.wire.provider(), name: name.to_owned() };
        if self.terms.models.iter().any(|model| *model == asked || without_context_size(model) == asked) {
            return Ok(asked);
        }
        let allowed: Vec<String> = self.terms.models.iter().map(Model::to_string).collect();
        Err(format!(
            "the model {} is not allowed; this trial may use {}",
            excerpt(&asked.to_string()),
            allowed.join(", ")
        ))
    }

    fn web(&self, what: &str) -> Result<(), String> {
        if self.terms.allow_web {
            return Ok(());
        }
        Err(format!("{what} would reach the web through the provider, and the task does not set `allow_web`"))
    }

    fn value(&self, value: &Value) -> Result<(), String> {
        match value {
            Value::Array(items) => items.iter().try_for_each(|item| self.value(item)),
            Value::Object(object) => self.object(object),
            _ => Ok(()),
        }
    }

    fn object(&self, object: &Map<String, Value>) -> Result<(), String> {
        let kind = object.get("type").map_or("", text);
        // Providers keep adding places where a tool may stand.
        if WEB_TOOLS.contains(&undated(kind)) {
            self.web(&format!("the tool `{}`", excerpt(kind)))?;
        }
        if let Some(id) = object.get("id")
            && self.route.wire == Wire::Responses
            && (kind == "item_reference" || (kind.is_empty() && !object.contains_key("role")))
        {
            self.own(id)?;
        }
        for (key, value) in object.iter().filter(|(_, value)| is_set(value)) {
            let name = plain(key);
            let shown = || format!("`{}`", excerpt(key));
            match name.as_str() {
                _ if !key.is_ascii() || (name == "type" && key != "type" && key != "@type") => {
                    return Err(format!("the key {} could be read in more than one way", shown()));
                }
                "input" if kind.ends_with("tool_use") => continue,
                name if OPAQUE_KEYS.contains(&name) || name.ends_with("schema") || name.ends_with("metadata") => {
                    continue;
                }
                "tools" => list(value).iter().try_for_each(|tool| self.tool(tool))?,
                "model" | "models" | "fallbacks" => {
                    let names = std::iter::once(value).chain(list(value)).filter_map(Value::as_str);
                    for name in names {
                        self.model(name).or_else(|_| self.model(name.strip_prefix("models/").unwrap_or(name)))?;
                    }
                }
                "definition" if kind == "tool_definition" => self.tool(value)?,
                "previousresponseid" | "previousmessageid" => self.own(value)?,
                name if STORED_KEYS.contains(&name) => return Err(stored(&shown())),
                name if WEB_KEYS.contains(&name) => self.web(&shown())?,
                name if name.ends_with("url") || name.ends_with("uri") => self.url(value)?,
                "filedata" if text(value).contains("://") => self.url(value)?,
                _ => {}
            }
            self.value(value)?;
        }
        Ok(())
    }

    fn own(&self, id: &Value) -> Result<(), String> {
        if self.own_ids.contains(text(id)) { Ok(()) } else { Err(stored("an id that this trial was not given")) }
    }

    fn url(&self, url: &Value) -> Result<(), String> {
        let Some(url) = url.as_str() else { return Ok(()) };
        match url.split_once(':').unwrap_or_default() {
            ("data", _) => Ok(()),
            ("http" | "https", rest) if !rest.to_ascii_lowercase().contains("generativelanguage.googleapis.com") => {
                self.web("a URL as input")
            }
            _ => Err(stored("a reference to a file")),
        }
    }

    fn tool(&self, tool: &Value) -> Result<(), String> {
        let judge = |kind: &str, name: &str, local: &[&str], web: &[&str]| {
            let what = format!("the tool `{}`", excerpt(kind));
            if local.contains(&name) {
                Ok(())
            } else if web.contains(&name) {
                self.web(&what)
            } else {
                Err(format!("{what} is not known to run in the sandbox"))
            }
        };
        let Some(fields) = tool.as_object() else { return Ok(()) };
        if self.route.wire == Wire::Gemini {
            // An empty object switches one of these on.
            let mut kinds = fields.iter().filter(|(_, value)| !value.is_null());
            return kinds.try_for_each(|(key, _)| judge(key, &plain(key), LOCAL_GEMINI_TOOLS, WEB_GEMINI_TOOLS));
        }
        let environment = &tool["environment"];
        let kind = match &tool["type"] {
            Value::Null if tool["name"].is_string() || tool["function"].is_object() => "custom",
            kind if kind == "shell" && !environment.is_null() && environment["type"] != "local" => "hosted shell",
            kind => kind.as_str().unwrap_or("with no type"),
        };
        judge(kind, undated(kind), LOCAL_TOOLS, WEB_TOOLS)
    }
}

/// Claude Code takes `NAME[1m]` for the model NAME with its longer context, and asks the provider for NAME.
pub(crate) fn without_context_size(model: &Model) -> Model {
    let name = ["[1m]", "[1M]"].iter().find_map(|size| model.name.strip_suffix(size)).unwrap_or(&model.name);
    Model { provider: model.provider, name: name.to_owned() }
}

fn stored(what: &str) -> String {
    format!("{what} would use state that the provider stores, which trials could share")
}

fn undated(kind: &str) -> &str {
    kind.trim_end_matches(|c: char| c.is_ascii_digit() || c == '_')
}

fn plain(key: &str) -> String {
    key.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect()
}

fn is_set(value: &Value) -> bool {
    !(value.is_null() || *value == false || value.as_array().is_some_and(Vec::is_empty))
}
