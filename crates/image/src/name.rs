//! Image names, normalised as Docker does: `ubuntu` is `docker.io/library/ubuntu:latest`.

use std::fmt;
use std::net::IpAddr;

use crate::digest::Digest;
use crate::error::{Error, Result};

pub(crate) const DEFAULT_REGISTRY: &str = "docker.io";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Name {
    registry: String,
    repository: String,
    /// `:tag` or `@sha256:…`. A digest makes a tag beside it meaningless, so only the digest is kept.
    version: String,
}

impl Name {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let bad = |reason| Error::BadName { name: text.to_owned(), reason };
        let (rest, digest) = match text.split_once('@') {
            Some((rest, digest)) => (rest, Some(Digest::parse(digest).ok_or_else(|| bad("its digest is malformed"))?)),
            None => (text, None),
        };
        let (rest, tag) = rest.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((rest, "latest"));
        let (registry, repository) = rest
            .split_once('/')
            .filter(|(first, _)| first.contains(['.', ':']) || *first == "localhost")
            .unwrap_or((DEFAULT_REGISTRY, rest));
        let registry =
            if registry.strip_prefix("index.") == Some(DEFAULT_REGISTRY) { DEFAULT_REGISTRY } else { registry };

        if !made_of(tag, "_.-") || tag.starts_with(['.', '-']) || tag.len() > 128 {
            return Err(bad("a tag has 1 to 128 letters, digits, dots, dashes and underscores"));
        }
        if !made_of(registry, ".-:[]") || registry.starts_with(['.', '-', ':']) {
            return Err(bad("its registry is malformed"));
        }
        if !repository.split('/').all(is_component) || rest.len() > 255 {
            return Err(bad("use lower-case letters and digits, joined by dots, dashes, underscores and slashes"));
        }
        let official = registry == DEFAULT_REGISTRY && !repository.contains('/');
        Ok(Self {
            registry: registry.to_owned(),
            repository: if official { format!("library/{repository}") } else { repository.to_owned() },
            version: digest.map_or_else(|| format!(":{tag}"), |digest| format!("@{digest}")),
        })
    }

    /// The form with nothing left out, which keys the store.
    pub(crate) fn full(&self) -> String {
        format!("{}/{}{}", self.registry, self.repository, self.version)
    }

    pub(crate) fn registry(&self) -> &str {
        &self.registry
    }

    pub(crate) fn is_on_loopback(&self) -> bool {
        let Ok(authority) = self.registry.parse::<http::uri::Authority>() else { return false };
        let host = authority.host().trim_matches(['[', ']']);
        host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    }
}

/// The short form that people write.
impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.registry != DEFAULT_REGISTRY {
            return f.write_str(&self.full());
        }
        let short = self.repository.strip_prefix("library/").filter(|rest| !rest.contains('/'));
        write!(f, "{}{}", short.unwrap_or(&self.repository), self.version)
    }
}

fn made_of(text: &str, marks: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
}

fn is_component(text: &str) -> bool {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.starts_with(plain) && text.ends_with(plain) && text.chars().all(|c| plain(c) || "._-".contains(c))
}
