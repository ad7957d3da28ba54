//! The types of [ATIF](https://github.com/harbor-framework/atif) 1.x, for its writer and its reader.
//!
//! Harbor refuses keys that it does not know, so ours are under `extra`. Other programs write these files too, so
//! reading passes over unknown keys, missing keys and values of the wrong type.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

pub const VERSION: &str = "ATIF-v1.8";
/// The value of `extra.recorded_by` in the files that the gateway writes.
pub const RECORDER: &str = "sealrun";

/// One conversation. The agent's own is the whole file, and holds the others.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Document {
    #[serde(skip_deserializing)]
    pub schema_version: &'static str,
    #[serde(skip_deserializing)]
    pub session_id: String,
    #[serde(deserialize_with = "some_text", skip_serializing_if = "Option::is_none")]
    pub trajectory_id: Option<String>,
    #[serde(skip_deserializing)]
    pub agent: Agent,
    #[serde(deserialize_with = "objects")]
    pub steps: Vec<Step>,
    #[serde(deserialize_with = "objects", skip_serializing_if = "Vec::is_empty")]
    pub subagent_trajectories: Vec<Document>,
    #[serde(deserialize_with = "lenient", skip_serializing_if = "Option::is_none")]
    pub continued_trajectory_ref: Option<String>,
    #[serde(deserialize_with = "lenient", skip_serializing_if = "Option::is_none")]
    pub notes: Option<String>,
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    pub final_metrics: Option<Value>,
    #[serde(deserialize_with = "lenient")]
    pub extra: DocumentExtra,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct DocumentExtra {
    /// Set for every conversation but the agent's own.
    #[serde(deserialize_with = "lenient", skip_serializing_if = "Option::is_none")]
    pub kind: Option<ConversationKind>,
    #[serde(deserialize_with = "lenient", skip_serializing_if = "Option::is_none")]
    pub recorded_by: Option<String>,
    /// How the trial's lease ended.
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    pub ending: Option<Value>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ConversationKind {
    Subagent,
    /// A call with no tools, such as for a title. Its answer is read, not carried out.
    SideCall,
}

#[derive(Debug, Default, Serialize)]
pub struct Agent {
    pub name: String,
    pub version: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model_name: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tool_definitions: Vec<Value>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Step {
    #[serde(rename = "step_id", skip_deserializing)]
    pub number: usize,
    #[serde(deserialize_with = "lenient", skip_serializing_if = "Option::is_none")]
    pub timestamp: Option<String>,
    #[serde(deserialize_with = "speaker")]
    pub source: Speaker,
    #[serde(deserialize_with = "text")]
    pub message: String,
    #[serde(deserialize_with = "text", skip_serializing_if = "String::is_empty")]
    pub reasoning_content: String,
    /// The agent supplied it as context: it is work that has been told before.
    #[serde(deserialize_with = "lenient", skip_serializing_if = "std::ops::Not::not")]
    pub is_copied_context: bool,
    #[serde(deserialize_with = "calls", skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
    #[serde(deserialize_with = "lenient", skip_serializing_if = "Option::is_none")]
    pub observation: Option<Observation>,
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    pub model_name: Option<String>,
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    pub llm_call_count: Option<u32>,
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    pub metrics: Option<Value>,
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    pub extra: Option<Value>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Speaker {
    System,
    User,
    #[default]
    Agent,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ToolCall {
    #[serde(deserialize_with = "text")]
    pub tool_call_id: String,
    #[serde(deserialize_with = "text")]
    pub function_name: String,
    pub arguments: Value,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Observation {
    #[serde(deserialize_with = "objects")]
    pub results: Vec<ToolResult>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ToolResult {
    #[serde(deserialize_with = "text")]
    pub source_call_id: String,
    #[serde(deserialize_with = "some_text", skip_serializing_if = "Option::is_none")]
    pub content: Option<String>,
    #[serde(deserialize_with = "objects", skip_serializing_if = "Vec::is_empty")]
    pub subagent_trajectory_ref: Vec<SubagentRef>,
    #[serde(deserialize_with = "lenient", skip_serializing_if = "Option::is_none")]
    pub extra: Option<Timing>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SubagentRef {
    #[serde(deserialize_with = "lenient")]
    pub trajectory_id: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Timing {
    /// From the answer that asked for a tool until the request that had its result.
    pub seconds: f64,
}

/// A value of the wrong type counts as a missing one.
fn lenient<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(reader: D) -> Result<T, D::Error> {
    Ok(serde_json::from_value(Value::deserialize(reader)?).unwrap_or_default())
}

/// The items of a list that are objects.
fn objects<'de, D: Deserializer<'de>, T: DeserializeOwned>(reader: D) -> Result<Vec<T>, D::Error> {
    let Value::Array(items) = Value::deserialize(reader)? else { return Ok(Vec::new()) };
    Ok(items.into_iter().filter(Value::is_object).filter_map(|item| serde_json::from_value(item).ok()).collect())
}

/// A call that cannot be read is still a call, to which a result may belong.
fn calls<'de, D: Deserializer<'de>>(reader: D) -> Result<Vec<ToolCall>, D::Error> {
    let items: Vec<Value> = lenient(reader)?;
    Ok(items.into_iter().map(|item| serde_json::from_value(item).unwrap_or_default()).collect())
}

fn speaker<'de, D: Deserializer<'de>>(reader: D) -> Result<Speaker, D::Error> {
    Ok(match text(reader)?.to_lowercase().as_str() {
        "system" => Speaker::System,
        "user" => Speaker::User,
        _ => Speaker::Agent,
    })
}

fn text<'de, D: Deserializer<'de>>(reader: D) -> Result<String, D::Error> {
    Value::deserialize(reader).map(into_text)
}

fn some_text<'de, D: Deserializer<'de>>(reader: D) -> Result<Option<String>, D::Error> {
    Ok(Option::<Value>::deserialize(reader)?.map(into_text))
}

/// A string, or a list of parts. An image or a sound is named, and its file is never opened.
fn into_text(content: Value) -> String {
    match content {
        Value::Null => String::new(),
        Value::String(text) => text,
        Value::Array(parts) => parts.into_iter().map(into_text).collect::<Vec<_>>().join("\n"),
        part => match (part["text"].as_str(), part["type"].as_str()) {
            (Some(text), _) => text.into(),
            (None, Some(kind)) => format!("[{kind}]"),
            (None, None) => part.to_string(),
        },
    }
}
