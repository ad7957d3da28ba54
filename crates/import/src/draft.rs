//! A converted task in memory, and how it gets to disk.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use sealrun_host::Claims;
use sealrun_task::{Severity, clean_script};
use serde_json::{Map, Value, json};

use crate::source::Source;

pub(crate) const ANSWER: &str = "/logs/artifacts/answer.txt";
const WATCH: &str = include_str!("../assets/watch.py");
const VERDICT: &str = include_str!("../assets/verdict.py");

enum Content {
    Text(String),
    Copy(PathBuf),
    /// A copy that must be able to run.
    Script(PathBuf),
}

#[derive(Default)]
pub(crate) struct Draft {
    files: BTreeMap<String, Content>,
    /// The tables of task.toml, in order.
    tables: Vec<(&'static str, Value)>,
    pub(crate) metadata: Map<String, Value>,
    /// Goes to `[metadata.imported]`.
    pub(crate) origin: Map<String, Value>,
    pub(crate) images: Vec<String>,
}

impl Draft {
    pub(crate) fn text(&mut self, path: &str, text: impl Into<String>) {
        self.files.insert(path.into(), Content::Text(text.into()));
    }

    pub(crate) fn copy(&mut self, path: String, from: PathBuf) {
        self.files.insert(path, Content::Copy(from));
    }

    pub(crate) fn copy_all<'a>(&mut self, folder: &str, source: &Source, files: impl IntoIterator<Item = &'a String>) {
        for file in files {
            self.files.entry(format!("{folder}/{file}")).or_insert_with(|| Content::Copy(source.dir.join(file)));
        }
    }

    pub(crate) fn script(&mut self, path: String, from: PathBuf) {
        self.files.insert(path, Content::Script(from));
    }

    pub(crate) fn has(&self, path: &str) -> bool {
        self.files.contains_key(path)
    }

    pub(crate) fn table(&mut self, header: &'static str, keys: Value) {
        self.tables.push((header, keys));
    }

    pub(crate) fn instruction(&mut self, prompt: &str, wants_answer: bool) {
        let request = if wants_answer { format!("\nWrite your final answer to {ANSWER}.\n") } else { String::new() };
        self.text("instruction.md", format!("{}\n{request}", prompt.trim_end()));
    }

    /// Makes `tests/test.sh` run a program of ours, which finds its settings beside it.
    pub(crate) fn grader(&mut self, name: &str, program: &str, settings: &Value) {
        self.text("tests/test.sh", format!("#!/bin/sh\nexec python3 -Bsu /tests/{name}\n"));
        self.text(&format!("tests/{name}"), program);
        self.text("tests/verdict.py", VERDICT);
        self.watcher("tests", settings);
    }

    fn watcher(&mut self, folder: &str, settings: &Value) {
        self.text(&format!("{folder}/watch.py"), WATCH);
        self.text(&format!("{folder}/imported.json"), format!("{settings:#}\n"));
    }

    /// Makes `cluster/PHASE.sh` run a script of the source's. Those lie further down, because sealrun creates
    /// whatever manifests it finds at the top.
    pub(crate) fn cluster_step(&mut self, phase: &str, source: &Source, script: &str, settings: &Value) {
        self.script(format!("cluster/imported/source/{script}"), source.dir.join(script));
        let quoted = shlex::try_quote(script).expect("the name of a file has no NUL");
        self.text(
            &format!("cluster/{phase}.sh"),
            format!("#!/bin/sh\nexec python3 -Bsu imported/watch.py {phase} {quoted}\n"),
        );
        self.watcher("cluster/imported", settings);
    }

    /// The source's scripts choose their own namespaces, so the agent needs the whole cluster.
    pub(crate) fn whole_cluster(&mut self, needs: &[&str], images: &[String]) {
        let keys = json!({"scope": "cluster", "default_namespace": "default", "needs": needs, "images": images});
        self.table("[sealrun.cluster]", keys);
        self.table(
            "[[sealrun.cluster.cluster_rules]]",
            json!({"api_groups": ["*"], "resources": ["*"], "verbs": ["*"]}),
        );
    }

    /// Whatever goes wrong is reported to `source`, and then nothing is left.
    pub(crate) fn write(&mut self, source: &Source, to: &Path) {
        self.origin.insert("warnings".into(), json!(source.remarks()));
        let described = [("[metadata]", json!(self.metadata)), ("[metadata.imported]", json!(self.origin))];
        let toml = toml(self.tables.iter().chain(&described));
        self.text("task.toml", toml);
        if let Err(error) = self.publish(source, to) {
            let message = format!("cannot write `{}`: {error}", to.display());
            source.error("unwritable", "", message, "mend that, or give --out another folder");
        }
    }

    fn publish(&self, source: &Source, to: &Path) -> io::Result<()> {
        let to = to.canonicalize().or_else(|_| std::path::absolute(to))?;
        let parent = to.parent().unwrap_or(&to);
        fs::create_dir_all(parent)?;
        let drafts = Claims::in_folder(parent).with_prefix(".sealrun-import-");
        drafts.remove_abandoned_folders();
        let staging = drafts.add_unique_folder()?;
        let published = self.write_and_move(source, &staging.path().join("task"), &to);
        let _ = fs::remove_dir_all(staging.path());
        published
    }

    fn write_and_move(&self, source: &Source, task: &Path, to: &Path) -> io::Result<()> {
        for (name, content) in &self.files {
            write_file(task, name, content).map_err(|error| io::Error::other(format!("{name}: {error}")))?;
        }
        for problem in sealrun_task::load(task).diagnostics.iter().filter(|it| it.severity == Severity::Error) {
            let message = format!("the converted task would not load: {}", problem.message);
            source.error(problem.code, "", message, problem.hint.as_deref().unwrap_or("see docs/task-format.md"));
        }
        // This replaces an empty folder, and fails on anything else that has appeared meanwhile.
        if source.has_errors() { Ok(()) } else { fs::rename(task, to) }
    }
}

pub(crate) fn require_free(source: &Source, to: &Path) {
    if to.symlink_metadata().is_ok() && !fs::read_dir(to).is_ok_and(|mut entries| entries.next().is_none()) {
        let message = format!("`{}` is already there", to.display());
        source.error("exists", "", message, "remove it, or give --out another folder; nothing is overwritten");
    }
}

fn write_file(task: &Path, name: &str, content: &Content) -> io::Result<()> {
    let path = task.join(name);
    if name.ends_with('/') {
        return fs::create_dir_all(path);
    }
    fs::create_dir_all(path.parent().unwrap_or(task))?;
    let runs = match content {
        Content::Text(text) => fs::write(&path, text).map(|()| text.starts_with("#!"))?,
        Content::Script(from) => fs::write(&path, clean_script(&fs::read(from)?)).map(|()| true)?,
        Content::Copy(from) => fs::copy(from, &path).and_then(|_| from.metadata())?.permissions().mode() & 0o111 != 0,
    };
    fs::set_permissions(path, Permissions::from_mode(if runs { 0o755 } else { 0o644 }))
}

fn toml<'a>(tables: impl Iterator<Item = &'a (&'static str, Value)>) -> String {
    let mut text = String::new();
    for (header, keys) in tables {
        let is_filled =
            |(_, value): &(&String, &Value)| !value.is_null() && value.as_array().is_none_or(|it| !it.is_empty());
        let lines: Vec<_> = keys.as_object().into_iter().flatten().filter(is_filled).map(pair).collect();
        if !lines.is_empty() {
            let _ = write!(text, "{header}\n{}\n\n", lines.join("\n"));
        }
    }
    format!("{}\n", text.trim_end())
}

fn pair((key, value): (&String, &Value)) -> String {
    let is_bare = !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    format!("{} = {}", if is_bare { key.clone() } else { literal(&json!(key)) }, literal(value))
}

fn literal(value: &Value) -> String {
    match value {
        Value::Null => "\"\"".into(),
        Value::Array(items) => format!("[{}]", items.iter().map(literal).collect::<Vec<_>>().join(", ")),
        Value::Object(keys) => format!("{{ {} }}", keys.iter().map(pair).collect::<Vec<_>>().join(", ")),
        Value::Number(number) if number.is_u64() && !number.is_i64() => format!("\"{number}\""),
        // JSON's other values are TOML's too, but for this one character.
        _ => value.to_string().replace('\u{7f}', "\\u007F"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn toml_leaves_out_what_is_empty_and_quotes_what_is_odd() {
        let tables = [
            ("[agent]", json!({"timeout_sec": null, "needs": []})),
            ("[metadata]", json!({"a b": "\u{7f}", "big": u64::MAX, "owner": {"tags": ["x", null]}})),
        ];
        let wanted =
            "[metadata]\n\"a b\" = \"\\u007F\"\nbig = \"18446744073709551615\"\nowner = { tags = [\"x\", \"\"] }\n";
        assert_eq!(toml(tables.iter()), wanted);
    }
}
