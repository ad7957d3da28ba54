//! Reading the user's kubeconfigs, which we never write, and writing our own.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::error::{Doing, Error, Result};
use crate::kubectl::{Kubectl, text};
use crate::programs;

const LARGEST_FILE: u64 = 8 << 20;

#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct File {
    kind: Option<String>,
    current_context: Option<String>,
    contexts: Option<Vec<Entry>>,
    clusters: Option<Vec<Entry>>,
    users: Option<Vec<Entry>>,
}

#[derive(Deserialize)]
struct Entry {
    name: String,
    context: Option<Context>,
    cluster: Option<Server>,
}

#[derive(Default, Deserialize)]
pub(crate) struct Context {
    pub(crate) cluster: Option<String>,
    user: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Server {
    pub(crate) server: Option<String>,
    pub(crate) tls_server_name: Option<String>,
}

/// Kubeconfigs merged as kubectl merges them: the first file to define a name wins.
#[derive(Default)]
pub(crate) struct Kubeconfigs {
    pub(crate) files: Vec<PathBuf>,
    pub(crate) current: Option<String>,
    pub(crate) contexts: BTreeMap<String, Context>,
    pub(crate) clusters: BTreeMap<String, Server>,
    /// The file that defines each user.
    users: BTreeMap<String, PathBuf>,
}

impl Kubeconfigs {
    /// The named file, which must exist; else those of `$KUBECONFIG`; else `~/.kube/config`.
    pub(crate) fn read(named: Option<&Path>) -> Result<Self> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        let usual = || match variable("KUBECONFIG") {
            Some(list) => std::env::split_paths(&list).collect(),
            None => Vec::from_iter(variable("HOME").map(|home| Path::new(&home).join(".kube/config"))),
        };
        let mut merged = Self::default();
        for path in
            named.map_or_else(|| usual().into_iter().filter(|path| path.exists()).collect(), |path| vec![path.into()])
        {
            let file = parse(&path)?;
            merged.current = merged.current.or(file.current_context.filter(|name| !name.is_empty()));
            for entry in file.contexts.unwrap_or_default() {
                merged.contexts.entry(entry.name).or_insert(entry.context.unwrap_or_default());
            }
            for entry in file.clusters.unwrap_or_default() {
                merged.clusters.entry(entry.name).or_insert(entry.cluster.unwrap_or_default());
            }
            for entry in file.users.unwrap_or_default() {
                merged.users.entry(entry.name).or_insert(path.clone());
            }
            merged.files.push(path);
        }
        Ok(merged)
    }

    /// One context as a kubeconfig that needs no other file. kubectl contacts nothing for this.
    pub(crate) fn extract(&self, kubectl: &Path, context: &str, namespace: &str) -> Result<Value> {
        let mut command = Command::new(kubectl);
        command.args(["config", "view", "--raw", "--minify", "--flatten", "--output=json"]);
        command.arg(format!("--context={context}")).env("KUBERC", "off");
        match &self.files[..] {
            [file] => command.arg("--kubeconfig").arg(file),
            files => command.env("KUBECONFIG", std::env::join_paths(files).doing("name the kubeconfigs")?),
        };
        let said = programs::run(&mut command, "", Kubectl::USUAL_LIMIT)?.or_fail("kubectl config view")?;
        let mut config: Value = serde_json::from_str(&said).doing("read the kubeconfig that kubectl printed")?;
        let Some(entry) = config.pointer_mut("/contexts/0/context").filter(|entry| entry.is_object()) else {
            return Err(Error::failed(format!("kubectl does not know the context {context}")));
        };
        entry["namespace"] = namespace.into();
        // These paths count from the file that holds them. A command without a slash is looked for on PATH.
        let origin = self.contexts.get(context).and_then(|context| self.users.get(context.user.as_ref()?));
        let folder = origin.and_then(|file| Some(std::path::absolute(file).ok()?.parent()?.to_owned()));
        for (field, needs_slash) in [("/users/0/user/tokenFile", false), ("/users/0/user/exec/command", true)] {
            if let (Some(path), Some(folder)) = (config.pointer_mut(field), &folder)
                && (!needs_slash || text(path).contains('/'))
            {
                *path = folder.join(text(path)).to_string_lossy().into();
            }
        }
        Ok(config)
    }
}

fn parse(path: &Path) -> Result<File> {
    let refuse = |why: &str| {
        Error::input(format!("{}: {why}", path.display()), "mend that kubeconfig, or name another with --kubeconfig")
    };
    let mut bytes = Vec::new();
    let read = |file| std::io::Read::read_to_end(&mut std::io::Read::take(file, LARGEST_FILE + 1), &mut bytes);
    if std::fs::File::open(path).and_then(read).map_err(|error| refuse(&error.to_string()))? as u64 > LARGEST_FILE {
        return Err(refuse(&format!("a kubeconfig may have at most {} MiB", LARGEST_FILE >> 20)));
    }
    let text = sealrun_task::decode(&bytes);
    // A snippet could show a token.
    let file =
        serde_saphyr::from_str::<Option<File>>(&text).map_err(|error| refuse(&error.without_snippet().to_string()));
    match file?.unwrap_or_default() {
        File { kind: Some(kind), .. } if kind != "Config" => {
            Err(refuse(&format!("it holds a {kind}, not a kubeconfig")))
        }
        file => Ok(file),
    }
}

/// A kubeconfig with one context, whose user has a token.
pub(crate) fn with_token(context: &str, cluster: &Value, namespace: &str, token: &str) -> String {
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": context,
        "contexts": [{"name": context, "context": {"cluster": context, "user": context, "namespace": namespace}}],
        "clusters": [{"name": context, "cluster": cluster}],
        "users": [{"name": context, "user": {"token": token}}],
    });
    format!("{config:#}\n")
}

/// Writes a file that only its owner can read, whole or not at all.
pub(crate) fn write_private(path: &Path, text: &str) -> Result<()> {
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        file.write_all(text.as_bytes())?;
        file.persist(path).map(drop).map_err(|error| error.error)
    };
    write().doing(format_args!("write {}", path.display()))
}
