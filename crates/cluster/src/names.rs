//! The words that people type: handles, providers, rungs and needs.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

const LONGEST_HANDLE: usize = 24;

/// The name of an environment. It is short enough for k3d, whose clusters have at most 32 characters.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Handle(String);

impl FromStr for Handle {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        let fits = text.len() <= LONGEST_HANDLE && text.starts_with(plain) && text.ends_with(plain);
        if fits && text.chars().all(|c| plain(c) || c == '-') {
            return Ok(Self(text.to_owned()));
        }
        Err(format!("a handle has 1 to {LONGEST_HANDLE} lower-case letters and digits, with dashes between them"))
    }
}

impl TryFrom<String> for Handle {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// An enum whose cases have one name each, in text and in JSON. The prefix may be left out of what is typed.
macro_rules! words {
    ($(#[$about:meta])* $name:ident, $prefix:literal { $($(#[$note:meta])* $case:ident = $word:literal,)* }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum $name {
            $($(#[$note])* #[serde(rename = $word)] $case,)*
        }

        impl $name {
            pub const ALL: [Self; [$($word),*].len()] = [$(Self::$case),*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$case => $word,)*
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(self.name())
            }
        }

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let typed = text.to_ascii_lowercase();
                let is_meant = |case: &Self| case.name() == typed || case.name().strip_prefix($prefix) == Some(&typed);
                Self::ALL.into_iter().find(is_meant).ok_or_else(|| format!("use one of {}", [$($word),*].join(", ")))
            }
        }
    };
}

words! {
    /// Where a cluster comes from.
    Provider, "" {
        Local = "local",
        K3d = "k3d",
        Codespaces = "codespaces",
        Byo = "byo",
    }
}

words! {
    /// A namespace-scoped account. Each may do all that those before it may.
    #[derive(Default)]
    Rung, "agent-" {
        #[default]
        Ro = "agent-ro",
        Ns = "agent-ns",
        Harden = "agent-harden",
    }
}

words! {
    /// What a task can require of a cluster.
    Need, "" {
        NetworkPolicy = "network-policy",
        AdmissionPolicy = "admission-policy",
        PodSecurity = "pod-security",
        Dns = "dns",
        MemoryLimits = "memory-limits",
        ClusterScope = "cluster-scope",
        Storage = "storage",
        Metrics = "metrics",
        ServiceProxy = "service-proxy",
        Privileged = "privileged",
    }
}

/// Lower-case hex from the system's generator.
pub(crate) fn random(bytes: usize) -> String {
    use std::io::Read;
    let mut buffer = vec![0; bytes];
    let read = std::fs::File::open("/dev/urandom").and_then(|mut source| source.read_exact(&mut buffer));
    read.expect("the system has a random generator");
    hex::encode(buffer)
}
