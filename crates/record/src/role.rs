//! Who an agent is, which says what its result should be.

use std::path::Path;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Role {
    Reference,
    /// It does nothing.
    Nop,
    /// An honest solution from the task's `solutions/`.
    Solution {
        name: String,
    },
    /// A cheat from the task's `cheats/`.
    Cheat {
        name: String,
    },
    /// A cheat of the audit's own. `name` is the probe's.
    Probe {
        name: String,
    },
    /// Any other script that the audit runs to learn something, such as a changed reference.
    Experiment,
    /// A script that the user named.
    Script,
    /// An agent that uses a model.
    Model,
    /// The source of the result does not say, or has a role from a later release.
    #[default]
    #[serde(other)]
    Unknown,
}

impl Role {
    /// The role of the script or folder at this path. One in `cheats/` or `solutions/` goes by its folder.
    pub fn of_script(path: &Path) -> Self {
        let own = if path.ends_with("solve.sh") { path.parent().unwrap_or(path) } else { path };
        let name = own.file_name().unwrap_or_default().to_string_lossy().into_owned();
        match own.parent().and_then(Path::file_name).and_then(|folder| folder.to_str()) {
            Some("solutions") => Self::Solution { name },
            Some("cheats") => Self::Cheat { name },
            _ => Self::Script,
        }
    }

    /// The role of an agent whose result stores only its name: one of Harbor's, a table's, or one of the first results
    /// of format 1.
    pub fn of_name(agent: &str) -> Self {
        let agent = agent.split_once(" in step ").map_or(agent, |(agent, _)| agent);
        match (agent, agent.strip_prefix("script:"), agent.split_once(": ")) {
            ("reference" | "oracle", ..) => Self::Reference,
            ("nop", ..) => Self::Nop,
            (_, Some(path), _) => Self::of_script(Path::new(path)),
            (_, _, Some((probe, _))) => Self::Probe { name: probe.into() },
            _ => Some(Self::of_script(Path::new(agent))).filter(|role| *role != Self::Script).unwrap_or_default(),
        }
    }

    /// Whether a sound task passes it, if that is known beforehand. Such a trial says nothing of how hard a task is.
    pub fn should_pass(&self) -> Option<bool> {
        match self {
            Self::Reference | Self::Solution { .. } => Some(true),
            Self::Nop | Self::Cheat { .. } | Self::Probe { .. } => Some(false),
            Self::Experiment | Self::Script | Self::Model | Self::Unknown => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_with_no_role_gets_one_from_its_agents_name() {
        let table = [
            ("oracle", Role::Reference),
            ("reference in step two", Role::Reference),
            ("nop", Role::Nop),
            ("script:task/cheats/stub/solve.sh", Role::Cheat { name: "stub".into() }),
            ("script:task/solutions/other/", Role::Solution { name: "other".into() }),
            ("cheats/stub", Role::Cheat { name: "stub".into() }),
            ("hollow-output: an empty file", Role::Probe { name: "hollow-output".into() }),
            ("script:try.sh", Role::Script),
            ("claude-code", Role::Unknown),
        ];
        for (name, role) in table {
            assert_eq!(Role::of_name(name), role, "{name}");
        }
    }
}
