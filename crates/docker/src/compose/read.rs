//! Having Compose merge, fill in and normalise the file, on top of the definition of `main` that Harbor supplies.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use sealrun_host::{Program, printable};
use serde_json::{Value, json};

use super::{MAIN, Project};
use crate::engine::Docker;
use crate::error::{Error, Result};
use crate::program::{self, Clock};

const MAX_BYTES: u64 = 1 << 20;
/// Older tasks mount Harbor's log folders by hand, through variables. These stand for the host's side.
pub(super) const LOGS_ON_HOST: &str = "/sealrun-logs";
/// What the `docker` program needs to find its plug-ins.
const KEPT: [&str; 3] = ["PATH", "HOME", "DOCKER_CONFIG"];

pub(super) struct Reading {
    pub(super) model: Value,
    /// The same, but free of the task's place and of the host's values.
    pub(super) shape: String,
    pub(super) host_variables: Vec<String>,
}

impl Docker {
    /// The version of Compose, if it is installed.
    pub fn compose_version(&self) -> Option<String> {
        program::output(self.0.api.endpoint.program(), &["compose", "version", "--short"])
    }

    pub(super) fn read(&self, project: &Project<'_>, clock: &Clock<'_>) -> Result<Reading> {
        let file = project.file.canonicalize().map_err(Error::io("read", project.file))?;
        let refuse = |problem: String| Error::Compose { file: project.file.into(), problems: vec![problem] };
        if file.metadata().is_ok_and(|found| found.len() > MAX_BYTES) {
            return Err(refuse("it is larger than 1 MiB".into()));
        }
        let bytes = fs::read(&file).map_err(Error::io("read", &file))?;
        let text = sealrun_task::decode(&bytes).replace("\r\n", "\n");
        let folder = project.file.parent().and_then(|folder| folder.canonicalize().ok()).unwrap_or_default();
        let problems = super::reach::problems(&text, &folder, project.task_folder);
        if !problems.is_empty() {
            return Err(Error::Compose { file: project.file.into(), problems });
        }
        let main = match project.image {
            Some(name) => json!({"image": name}),
            None if folder.join("Dockerfile").is_file() => json!({"build": {"context": "."}}),
            None => json!({}),
        };
        let [base, copy] = ["base.json", "task.yaml"].map(|name| project.scratch.join(name));
        for (path, text) in [(&base, &json!({"services": {MAIN: main}}).to_string()), (&copy, &text)] {
            fs::write(path, text).map_err(Error::io("write", path))?;
        }

        let own = harbors_variables(project, &folder);
        let words: BTreeSet<_> = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').collect();
        let from_host: Vec<_> = (words.into_iter().filter(|name| !name.is_empty() && !KEPT.contains(name)))
            .filter(|name| !project.variables.contains_key(*name) && own.iter().all(|(known, _)| known != name))
            .filter_map(|name| Some((name, std::env::var(name).ok()?)))
            .collect();
        let config = |value_of: &dyn Fn(&str) -> String| -> Result<Result<String, String>> {
            let mut command = Command::new("docker");
            command.env_clear();
            command.envs(from_host.iter().map(|(name, value)| (name, value_of(value))));
            command.envs(project.variables);
            command
                .envs(project.borrowed.iter().filter_map(|name| Some((name, value_of(project.variables.get(*name)?)))));
            command.envs(own.iter().map(|(name, value)| (name, value)));
            command.envs(KEPT.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
            command.args(["compose", "--project-name", "task", "--project-directory"]).arg(&folder);
            command.arg("--file").arg(&base).arg("--file").arg(&copy).args(["config", "--format", "json"]);
            let output = Program::new(&mut command).output(clock.deadline())?;
            let said: Vec<_> = output.stderr.lines().map(printable).collect();
            if !output.status.success() {
                return Ok(Err(said.join("\n")));
            }
            for warning in &said {
                (clock.options.progress)(warning);
            }
            Ok(Ok(output.stdout_text()))
        };
        let printed = config(&str::to_owned)?.map_err(|said| match self.compose_version() {
            Some(_) => refuse(said.replace(&*copy.to_string_lossy(), &project.file.to_string_lossy())),
            None => Error::unusable(
                format!("{} needs Compose, and `docker compose` does not run", project.file.display()),
                "install Compose 2 or later as a plug-in of the `docker` program",
            ),
        })?;
        let parse = |printed: &str| serde_json::from_str(printed).map(unescaped);
        let model = parse(&printed).map_err(|error| refuse(format!("Compose did not answer in JSON: {error}")))?;
        // A value from the host may be a secret, and changing it is no new version.
        let masked =
            if from_host.is_empty() && project.borrowed.is_empty() { Ok(printed) } else { config(&|_| "1".into())? };
        let mut shape = masked.ok().and_then(|masked| parse(&masked).ok()).unwrap_or_else(|| text.as_str().into());
        let task = project.task_folder.canonicalize().unwrap_or_else(|_| folder.clone());
        each_string(&mut shape, &|text| *text = text.replace(&*task.to_string_lossy(), ""));
        let host_variables = from_host.iter().map(|(name, _)| (*name).into()).collect();
        Ok(Reading { model, shape: shape.to_string(), host_variables })
    }
}

fn harbors_variables(project: &Project<'_>, folder: &Path) -> Vec<(String, String)> {
    let mut all = vec![
        ("CONTEXT_DIR".into(), folder.to_string_lossy().into()),
        ("MAIN_IMAGE_NAME".into(), MAIN.into()),
        ("PREBUILT_IMAGE_NAME".into(), project.image.unwrap_or(MAIN).into()),
        ("CPUS".into(), project.limits.cpus.unwrap_or(0.0).to_string()),
        ("MEMORY".into(), format!("{}M", project.limits.memory_bytes.unwrap_or(0) >> 20)),
    ];
    for (name, folder) in [("VERIFIER_LOGS", "verifier"), ("AGENT_LOGS", "agent"), ("ARTIFACTS", "artifacts")] {
        all.push((format!("HOST_{name}_PATH"), format!("{LOGS_ON_HOST}/{folder}")));
        all.push((format!("ENV_{name}_PATH"), format!("/logs/{folder}")));
    }
    all
}

/// Compose prints a file that it could read again, in which each `$` is doubled.
fn unescaped(mut model: Value) -> Value {
    each_string(&mut model, &|text| *text = text.replace("$$", "$"));
    model
}

fn each_string(value: &mut Value, change: &dyn Fn(&mut String)) {
    match value {
        Value::String(text) => change(text),
        Value::Array(all) => all.iter_mut().for_each(|item| each_string(item, change)),
        Value::Object(all) => all.values_mut().for_each(|item| each_string(item, change)),
        _ => {}
    }
}
