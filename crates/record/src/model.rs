//! `PROVIDER/NAME`.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A family of wire formats with its variables, not a company: a local server is one of these too.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Provider {
    Anthropic,
    OpenAi,
    Gemini,
}

impl Provider {
    pub fn name(self) -> &'static str {
        match self {
            Self::Anthropic => "anthropic",
            Self::OpenAi => "openai",
            Self::Gemini => "gemini",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Model {
    pub provider: Provider,
    pub name: String,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "{0:?} is not a model; write anthropic/NAME, openai/NAME or gemini/NAME \
     (for an OpenAI-compatible server, use openai/NAME and set OPENAI_BASE_URL)"
)]
pub struct ModelError(String);

impl FromStr for Model {
    type Err = ModelError;

    fn from_str(text: &str) -> Result<Self, ModelError> {
        let bad = || ModelError(text.to_owned());
        let (provider, name) = text.trim().split_once('/').ok_or_else(bad)?;
        let (provider, name) = match provider.to_ascii_lowercase().as_str() {
            "anthropic" => (Provider::Anthropic, name),
            "openai" => (Provider::OpenAi, name),
            "gemini" | "google" => (Provider::Gemini, name.strip_prefix("models/").unwrap_or(name)),
            _ => return Err(bad()),
        };
        // Gemini's names go into a URL.
        let fits = |c: char| c.is_ascii_graphic() && !(provider == Provider::Gemini && "?#%".contains(c));
        if name.is_empty() || !name.chars().all(fits) {
            return Err(bad());
        }
        Ok(Self { provider, name: name.to_owned() })
    }
}

impl fmt::Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.provider.name(), self.name)
    }
}

impl TryFrom<String> for Model {
    type Error = ModelError;

    fn try_from(text: String) -> Result<Self, ModelError> {
        text.parse()
    }
}

impl From<Model> for String {
    fn from(model: Model) -> Self {
        model.to_string()
    }
}
