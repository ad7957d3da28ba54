//! A model server on loopback whose answers come from a closure. Only tests and benchmarks use it.
//!
//! It shares no code with the gateway, so that one misreading of a wire format cannot hide another.

mod call;
mod render;
mod server;

use serde_json::Value;

pub use call::{Call, Format};
pub use server::ScriptedModel;

/// The key that [`ScriptedModel::env`] gives. A call with any other gets a 401.
pub const KEY: &str = "sk-scripted-7d41c09be6a2f358";

/// What every answer reports. The input includes the cached tokens.
pub const INPUT_TOKENS: u64 = 100;
pub const CACHED_TOKENS: u64 = 40;
pub const OUTPUT_TOKENS: u64 = 10;

#[derive(Debug, Clone)]
pub enum Reply {
    /// Calls whichever shell tool the request offers.
    Shell(String),
    Text(String),
    Tool {
        /// In the responses API, `NAMESPACE/NAME` is a tool in a namespace.
        name: String,
        arguments: Value,
    },
    /// Ends the work in the way that the agent expects: with text, or with mini-swe-agent's closing command.
    Done,
    Status {
        status: u16,
        headers: Vec<(String, String)>,
        body: String,
    },
    /// Half of an answer, after which the connection closes.
    Cut,
    /// No answer, until the client goes away.
    Hang,
    /// A 200 made of these chunks. Before each but the first, the server waits for [`ScriptedModel::release`].
    Held {
        content_type: String,
        chunks: Vec<String>,
    },
}

impl Reply {
    pub fn shell(command: impl Into<String>) -> Self {
        Self::Shell(command.into())
    }

    pub fn text(text: impl Into<String>) -> Self {
        Self::Text(text.into())
    }

    pub fn status(status: u16) -> Self {
        let error = serde_json::json!({"code": status, "type": "api_error", "message": format!("scripted {status}")});
        Self::body(status, serde_json::json!({"type": "error", "error": error}).to_string())
    }

    pub fn body(status: u16, body: impl Into<String>) -> Self {
        Self::Status { status, headers: Vec::new(), body: body.into() }
    }

    /// Adds a header to a [`Reply::Status`].
    #[must_use]
    pub fn header(mut self, name: &str, value: &str) -> Self {
        if let Self::Status { headers, .. } = &mut self {
            headers.push((name.to_owned(), value.to_owned()));
        }
        self
    }
}
