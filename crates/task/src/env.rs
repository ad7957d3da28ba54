//! Environment variables that a task reads from the host.

use std::collections::BTreeMap;

use crate::model::{Env, EnvValue};

/// A `${name}` with no default, which the host does not set.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("the task sets `{key}` from the host's variable `{name}`, which is not set")]
pub struct UnsetVariable {
    /// The variable that the sandbox would get.
    pub key: String,
    /// The variable on the host.
    pub name: String,
}

impl Env {
    /// Fills in the host's values. Unlike in a shell, a variable that is set but empty does not take the default.
    pub fn resolve(&self, lookup: impl Fn(&str) -> Option<String>) -> Result<BTreeMap<String, String>, UnsetVariable> {
        let resolve = |(key, value): (&String, &EnvValue)| match value {
            EnvValue::Literal(text) => Ok((key.clone(), text.clone())),
            EnvValue::Host { name, default } => match lookup(name).or_else(|| default.clone()) {
                Some(text) => Ok((key.clone(), text)),
                None => Err(UnsetVariable { key: key.clone(), name: name.clone() }),
            },
        };
        self.0.iter().map(resolve).collect()
    }
}

impl EnvValue {
    /// Only a value that is one reference from end to end is a template.
    pub(crate) fn parse(text: &str) -> Self {
        let reference = text.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
        let parts = reference.map(|inner| inner.split_once(":-").map_or((inner, None), |(a, b)| (a, Some(b))));
        match parts {
            Some((name, default)) if !name.is_empty() && !name.contains(['}', ':']) => {
                Self::Host { name: name.to_owned(), default: default.map(str::to_owned) }
            }
            _ => Self::Literal(text.to_owned()),
        }
    }
}
