//! The `kubectl` program, with its kubeconfig, context and namespace named on every call.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempPath;

use crate::error::{Doing, Error, Result};
use crate::programs;

#[derive(Clone, Debug)]
pub struct Kubectl {
    pub(crate) program: PathBuf,
    pub(crate) kubeconfig: PathBuf,
    pub(crate) context: String,
    pub(crate) namespace: String,
    pub(crate) cache: PathBuf,
    pub(crate) limit: Duration,
    /// Keeps a temporary kubeconfig for as long as it is in use.
    pub(crate) temporary: Option<Arc<TempPath>>,
}

/// What a program that ran to its end said.
#[derive(Debug)]
pub struct Reply {
    pub ok: bool,
    pub stdout: String,
    pub stderr: String,
}

impl Reply {
    pub(crate) fn or_fail(self, what: &str) -> Result<String> {
        if self.ok { Ok(self.stdout) } else { Err(Error::failed(format!("{what} failed: {}", self.complaint()))) }
    }

    /// The end of stderr, without the client's own log lines, which repeat it.
    pub(crate) fn complaint(&self) -> String {
        let is_log = |line: &str| line.starts_with(['E', 'W', 'I']) && line.contains(".go:");
        let lines: Vec<_> = self.stderr.trim().lines().filter(|line| !is_log(line)).collect();
        lines[lines.len().saturating_sub(8)..].join("\n").chars().take(2000).collect()
    }

    pub(crate) fn is_forbidden(&self) -> bool {
        !self.ok && self.stderr.to_ascii_lowercase().contains("forbidden")
    }
}

impl Kubectl {
    pub(crate) const USUAL_LIMIT: Duration = Duration::from_secs(60);

    /// The same, with another deadline for each call.
    #[must_use]
    pub fn within(&self, limit: Duration) -> Self {
        Self { limit, ..self.clone() }
    }

    #[must_use]
    pub fn in_namespace(&self, namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), ..self.clone() }
    }

    /// For a caller who runs it, and sees to its end.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command.arg("--kubeconfig").arg(&self.kubeconfig).arg("--cache-dir").arg(&self.cache);
        command.arg(format!("--context={}", self.context)).arg(format!("--namespace={}", self.namespace));
        // A kuberc file can change what a verb does.
        command.args(arguments).env("KUBERC", "off").env_remove("KUBECONFIG");
        command
    }

    /// Fails only if kubectl cannot be started or runs out of time.
    pub fn attempt(&self, arguments: &[&str], stdin: &str) -> Result<Reply, Error> {
        programs::run(&mut self.command(arguments), stdin, self.limit)
    }

    pub fn feed(&self, arguments: &[&str], stdin: &str) -> Result<String, Error> {
        self.attempt(arguments, stdin)?.or_fail(&format!("kubectl {}", arguments.first().unwrap_or(&"")))
    }

    pub fn run(&self, arguments: &[&str]) -> Result<String, Error> {
        self.feed(arguments, "")
    }

    /// Asks for JSON. No output, as `--ignore-not-found` gives, is null.
    pub fn json(&self, arguments: &[&str]) -> Result<Value, Error> {
        let text = self.run(&[arguments, &["--output=json"]].concat())?;
        if text.trim().is_empty() {
            Ok(Value::Null)
        } else {
            serde_json::from_str(&text).doing("read kubectl's answer")
        }
    }

    pub(crate) fn items(&self, arguments: &[&str]) -> Result<Vec<Value>> {
        match self.json(arguments)?.get_mut("items").map(Value::take) {
            Some(Value::Array(items)) => Ok(items),
            _ => Ok(Vec::new()),
        }
    }

    /// Makes these objects of ours, or puts them back as they should be.
    pub(crate) fn try_apply(&self, objects: &[Value]) -> Result<Reply> {
        let arguments = [
            "apply",
            "--server-side",
            "--force-conflicts",
            "--field-manager=sealrun",
            "--validate=false",
            "--filename=-",
        ];
        self.attempt(&arguments, &list(objects))
    }

    pub(crate) fn apply(&self, objects: &[Value]) -> Result<()> {
        self.try_apply(objects)?.or_fail("kubectl apply").map(drop)
    }

    pub(crate) fn try_create(&self, objects: &[Value]) -> Result<Reply> {
        self.attempt(&["create", "--validate=false", "--filename=-"], &list(objects))
    }

    /// Has the server judge an object, and store nothing.
    pub(crate) fn dry_run(&self, object: &Value) -> Result<Reply> {
        self.attempt(&["create", "--dry-run=server", "--validate=false", "--filename=-"], &object.to_string())
    }

    /// Asks for deletion, and does not wait for it.
    pub(crate) fn delete(&self, arguments: &[&str]) -> Result<()> {
        self.run(&[&["delete", "--wait=false", "--ignore-not-found"], arguments].concat()).map(drop)
    }
}

fn list(objects: &[Value]) -> String {
    json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string()
}

/// A string field, or nothing.
pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(crate) fn name_of(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

/// The members of an array field, or nothing.
pub(crate) fn each(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
