//! An agent's definition: what to install, and how to start it. The built-in ones have the form that a user writes.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use sealrun_gateway::Provider;
use serde::{Deserialize, Serialize};

use super::extras::{LISTS, Mcp};
use crate::Error;

/// Each name, with the text of its definition.
pub const BUILT_IN: [(&str, &str); 5] = [
    ("claude-code", include_str!("../../agents/claude-code.toml")),
    ("codex", include_str!("../../agents/codex.toml")),
    ("gemini-cli", include_str!("../../agents/gemini-cli.toml")),
    ("opencode", include_str!("../../agents/opencode.toml")),
    ("mini-swe-agent", include_str!("../../agents/mini-swe-agent.toml")),
];
const HINT: &str = "`sealrun agent show codex` prints a definition to start from, and docs/agents.md has every key";
const PROVIDERS: [&str; 3] = ["anthropic", "openai", "gemini"];
/// The placeholders that are known when a program is installed, and those that only a trial has.
const AT_INSTALL: [&str; 4] = ["version", "arch", "machine", "musl"];
const AT_TRIAL: [&str; 8] = ["program", "runtime", "home", "url", "token", "provider", "model", "instruction"];

/// Its serialised form goes into the agent's digest, so a key that is added later must be left out while it is unset.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Definition {
    pub name: String,
    pub version: String,
    #[serde(default, skip_serializing)]
    pub description: String,
    /// Programs that the image must have in its `PATH`.
    #[serde(default)]
    pub needs: Vec<String>,
    pub(super) command: Vec<String>,
    #[serde(default)]
    pub(super) install: Install,
    #[serde(default)]
    env: BTreeMap<String, String>,
    #[serde(default)]
    files: BTreeMap<String, String>,
    providers: BTreeMap<String, Part>,
    #[serde(default)]
    web: Part,
    #[serde(default)]
    no_web: Part,
    /// What a tool answers when it could not start.
    #[serde(default)]
    pub(super) tool_failures: Vec<String>,
    #[serde(default)]
    pub(super) keeps_directory: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) acts_on_text: bool,
    /// It is not in the digest, since the model that answers is the run's own either way.
    #[serde(default, skip_serializing)]
    pub(super) renames_model: bool,
    /// These two are in the digest only for a task that has servers or skills.
    #[serde(default, skip_serializing)]
    pub(super) mcp: Mcp,
    /// The folder in the home where the program looks for skills.
    #[serde(default, skip_serializing)]
    pub(super) skills: Option<String>,
    /// As it was written.
    #[serde(skip)]
    pub text: String,
    /// `install.folder` as an absolute path.
    #[serde(skip)]
    pub(super) folder: Option<PathBuf>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Install {
    pub(super) npm: Vec<String>,
    pub(super) pypi: Vec<String>,
    folder: Option<String>,
    /// To copy from the host.
    pub(super) programs: Vec<String>,
    pub(super) runtime: Option<Runtime>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", try_from = "String")]
pub(super) enum Runtime {
    Node,
    Python,
}

impl TryFrom<String> for Runtime {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        match name.trim().to_lowercase().as_str() {
            "node" => Ok(Self::Node),
            "python" => Ok(Self::Python),
            _ => Err("`runtime` is \"node\" or \"python\""),
        }
    }
}

/// What a provider, or the task's setting for the web, adds to the command.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Part {
    pub(super) args: Vec<String>,
    pub(super) env: BTreeMap<String, String>,
    /// By their paths in the agent's home.
    pub(super) files: BTreeMap<String, String>,
}

impl Definition {
    pub(crate) fn built_in(name: &str, version: Option<&str>) -> Result<Self, Error> {
        let (_, text) = BUILT_IN.iter().find(|(known, _)| *known == name).ok_or_else(|| {
            Error::refused(format!("there is no agent `{name}`"), "`sealrun agent list` shows those that there are")
        })?;
        let mut definition = Self::parse(text).expect("a test reads each built-in definition");
        if let Some(version) = version {
            if !is_name(version) || !version.starts_with(|c: char| c.is_ascii_digit()) || version.split('.').count() < 3
            {
                let hint = format!("name an exact one, as in {name}@{}", definition.version);
                return Err(Error::refused(format!("`{version}` is no version of {name}"), hint));
            }
            definition.text = text.replacen(&definition.version, version, 1);
            definition.version = version.into();
        }
        Ok(definition)
    }

    pub(crate) fn read(file: &Path) -> Result<Self, Error> {
        let text = sealrun_task::read_text(file).map_err(|problem| {
            let hint = if problem.code == "bad-encoding" { "save it as UTF-8" } else { HINT };
            Error::refused(problem.message, hint)
        })?;
        let refuse = |why: String| Error::refused(format!("{}{why}", file.display()), HINT);
        let mut definition = Self::parse(&text).map_err(refuse)?;
        if let Some(folder) = &definition.install.folder {
            let folder = file.parent().unwrap_or(file).join(folder);
            let found = folder.canonicalize().ok().filter(|found| found.is_dir());
            definition.folder = Some(found.ok_or_else(|| refuse(format!(": {} is no folder", folder.display())))?);
        }
        Ok(definition)
    }

    /// An error is text to follow the file's name.
    fn parse(text: &str) -> Result<Self, String> {
        let mut definition: Self = toml::from_str(text).map_err(|error| {
            let start = error.span().filter(|span| span.end > 0).and_then(|span| text.get(..span.start));
            let line = start.map(|before| format!(":{}", before.matches('\n').count() + 1));
            format!("{}: {}", line.unwrap_or_default(), error.message())
        })?;
        definition.providers =
            definition.providers.into_iter().map(|(name, part)| (name.to_lowercase(), part)).collect();
        match &definition.problems()[..] {
            [] => Ok(Self { text: text.into(), ..definition }),
            problems => Err(format!(": {}", problems.join("; "))),
        }
    }

    fn problems(&self) -> Vec<String> {
        let Install { npm, pypi, runtime, .. } = &self.install;
        let parts: Vec<Part> = [self.base(), self.web.clone(), self.no_web.clone(), self.mcp.part()]
            .into_iter()
            .chain(self.providers.values().cloned())
            .collect();
        let texts =
            || parts.iter().flat_map(|part| part.args.iter().chain(part.env.values()).chain(part.files.values()));
        let mut problems = self.mcp.problems();
        let mut require = |holds: bool, problem: &str| problems.extend((!holds).then(|| problem.to_owned()));
        require(is_name(&self.name), "`name` must be up to 64 letters, digits, dots, dashes and underscores");
        require(is_name(&self.version), "`version` must be up to 64 letters, digits, dots, dashes and underscores");
        require(self.command.first().is_some_and(|program| !program.is_empty()), "`command` names no program");
        require(!self.providers.is_empty(), "`providers` needs a table, such as [providers.openai]");
        require(pypi.is_empty() || *runtime == Some(Runtime::Python), "`pypi` needs `runtime = \"python\"`");
        require(!self.tool_failures.iter().any(|text| text.trim().is_empty()), "`tool_failures` has an empty entry");
        require(!texts().any(|text| text.contains('\0')), "a value holds a NUL character");
        for name in self.providers.keys() {
            let problem = format!("`{name}` is no provider: they are {}", PROVIDERS.join(", "));
            require(PROVIDERS.contains(&name.as_str()), &problem);
        }
        for name in &self.install.programs {
            require(is_name(name), &format!("`{name}` in `programs` must be a name to look up, not a path"));
        }
        for package in npm.iter().chain(pypi) {
            require(!package.is_empty() && !package.starts_with('-'), &format!("`{package}` is no package"));
        }
        for name in parts.iter().flat_map(|part| part.env.keys()) {
            require(!name.is_empty() && !name.contains(['=', '\0']), &format!("`{name}` cannot name a variable"));
        }
        for path in parts.iter().flat_map(|part| part.files.keys()).chain(&self.skills) {
            let is_inside = Path::new(path).components().all(|part| matches!(part, Component::Normal(_)));
            require(is_inside && !path.is_empty(), &format!("the file `{path}` must have a path inside the home"));
        }
        let in_trial = AT_TRIAL.into_iter().filter(|name| *name != "runtime" || runtime.is_some());
        let all: Vec<&str> = AT_INSTALL.into_iter().chain(in_trial).chain(LISTS).collect();
        let packages = npm.iter().chain(pypi).map(|text| (text, &AT_INSTALL[..]));
        for (text, known) in packages.chain(texts().map(|text| (text, &all[..]))) {
            if let Err(name) = fill(text, &known.iter().map(|name| (*name, "")).collect::<Vec<_>>()) {
                require(false, &format!("`{{{{{name}}}}}` is not one of the placeholders here ({})", known.join(", ")));
            }
        }
        problems
    }

    pub fn providers(&self) -> Vec<&str> {
        self.providers.keys().map(String::as_str).collect()
    }

    fn base(&self) -> Part {
        Part { args: self.command.clone(), env: self.env.clone(), files: self.files.clone() }
    }

    /// The whole command, with its placeholders still in it.
    pub(super) fn assemble(&self, provider: Provider, settings: &sealrun_task::AgentSettings) -> Part {
        let mut whole = self.base();
        let web = if settings.allow_web { &self.web } else { &self.no_web };
        let mcp = (!settings.mcp_servers.is_empty()).then(|| self.mcp.part());
        for part in self.providers.get(provider.name()).into_iter().chain([web]).cloned().chain(mcp) {
            whole.args.extend(part.args);
            whole.env.extend(part.env);
            whole.files.extend(part.files);
        }
        whole
    }

    /// The values of the placeholders that do not depend on a trial.
    pub(super) fn platform(&self, musl: bool) -> [(&str, &str); 4] {
        let machine = std::env::consts::ARCH;
        let arch = if machine == "aarch64" { "arm64" } else { "x64" };
        [("version", &self.version), ("arch", arch), ("machine", machine), ("musl", if musl { "-musl" } else { "" })]
    }
}

/// Fills in a definition's placeholders. The error is the unknown name.
pub(super) fn fill<'a>(text: &'a str, values: &[(&str, &str)]) -> Result<String, &'a str> {
    // A command may hold another program's template, such as `{{json .Id}}`.
    let is_word = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let value = |name: &str| values.iter().find(|(known, _)| *known == name).map(|(_, value)| *value);
    sealrun_task::template::fill(text, is_word, value)
}

fn is_name(text: &str) -> bool {
    text.len() <= 64
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_'))
}

#[cfg(test)]
mod tests {
    use super::{BUILT_IN, Definition};

    #[test]
    fn each_built_in_definition_is_sound() {
        for (name, text) in BUILT_IN {
            assert_eq!(Definition::parse(text).unwrap().name, name);
        }
    }
}
