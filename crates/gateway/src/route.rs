//! The only paths that lead anywhere.

use crate::wire::Wire;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Generate,
    /// OpenAI's own compaction, which many servers lack.
    Compact,
    /// Counting tokens, which is free.
    Count,
}

pub(crate) struct Route {
    pub(crate) wire: Wire,
    pub(crate) purpose: Purpose,
    /// Gemini names the model in the path.
    pub(crate) model: Option<String>,
    /// What follows the provider's base URL. It is made of known parts only, apart from the model's name.
    pub(crate) path: String,
}

impl Route {
    pub(crate) fn parse(target: &str) -> Option<Self> {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let (wire, purpose, model, mut path) = match path {
            "/v1/messages" => (Wire::Messages, Purpose::Generate, None, path.to_owned()),
            "/v1/messages/count_tokens" => (Wire::Messages, Purpose::Count, None, path.to_owned()),
            "/v1/chat/completions" => (Wire::Chat, Purpose::Generate, None, path[3..].to_owned()),
            "/v1/responses" => (Wire::Responses, Purpose::Generate, None, path[3..].to_owned()),
            "/v1/responses/compact" => (Wire::Responses, Purpose::Compact, None, path[3..].to_owned()),
            "/v1/responses/input_tokens" => (Wire::Responses, Purpose::Count, None, path[3..].to_owned()),
            _ => {
                let path = path.replace("%3A", ":");
                let (version, rest) = path.split_once("/models/")?;
                let (model, method) = rest.rsplit_once(':')?;
                let purpose = match (version, method) {
                    ("/v1" | "/v1beta" | "/v1alpha", "generateContent" | "streamGenerateContent") => Purpose::Generate,
                    ("/v1" | "/v1beta" | "/v1alpha", "countTokens") => Purpose::Count,
                    _ => return None,
                };
                (Wire::Gemini, purpose, Some(model.to_owned()), path)
            }
        };
        if let Some(known) = query.split('&').find(|pair| ["beta=true", "alt=sse"].contains(pair)) {
            path = format!("{path}?{known}");
        }
        Some(Self { wire, purpose, model, path })
    }
}
