//! The MCP servers that a task offers its agent.

use std::collections::BTreeMap;

use crate::env::UnsetVariable;
use crate::model::EnvValue;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct McpServer {
    pub name: String,
    pub transport: Transport,
    /// The command for stdio, and else the URL.
    pub target: String,
    pub args: Vec<String>,
    /// As written, with their references to the host's variables.
    pub headers: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Transport {
    Stdio,
    Sse,
    StreamableHttp,
}

impl Transport {
    pub fn name(self) -> &'static str {
        match self {
            Self::Stdio => "stdio",
            Self::Sse => "sse",
            Self::StreamableHttp => "streamable-http",
        }
    }
}

impl McpServer {
    /// The headers with the host's values in them. Unlike in `env`, a reference may be a part of a value.
    pub fn resolve_headers(
        &self,
        mut lookup: impl FnMut(&str) -> Option<String>,
    ) -> Result<BTreeMap<String, String>, UnsetVariable> {
        let mut resolved = BTreeMap::new();
        for (key, written) in &self.headers {
            let (mut value, mut rest) = (String::new(), written.as_str());
            while let Some((start, end)) = rest.find("${").and_then(|at| Some((at, at + rest[at..].find('}')? + 1))) {
                value += &rest[..start];
                value += &match EnvValue::parse(&rest[start..end]) {
                    EnvValue::Literal(text) => text,
                    EnvValue::Host { name, default } => {
                        lookup(&name).or(default).ok_or_else(|| UnsetVariable { key: key.clone(), name })?
                    }
                };
                rest = &rest[end..];
            }
            resolved.insert(key.clone(), value + rest);
        }
        Ok(resolved)
    }
}
