//! An environment as it is stored, in `$SEALRUN_HOME/env/HANDLE`.

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;
use std::net::TcpListener;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::{Doing, Error, Result};
use crate::kubeconfig::write_private;
use crate::kubectl::Kubectl;
use crate::local::Node;
use crate::names::{Handle, Need, Provider, random};
use crate::readiness::Readiness;
use crate::relay::Relay;
use crate::route::Route;
use crate::verify::Ability;
use crate::{fence, kubectl_program};

const FORMAT: u32 = 1;
const RECORD: &str = "env.json";

/// `env.json`. It is written before anything is made, so that `nuke` can undo a start that failed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Record {
    format: u32,
    pub(crate) handle: Handle,
    pub(crate) provider: Provider,
    pub(crate) context: String,
    /// Labels all that we make in the cluster.
    pub(crate) id: String,
    /// Whether `up` came to its end.
    pub(crate) ready: bool,
    /// As last verified.
    pub(crate) abilities: Vec<Ability>,
    /// What the cluster's owner put into our namespace when it was new. A reset leaves it.
    #[serde(default)]
    pub(crate) given: BTreeSet<String>,
}

impl Record {
    pub(crate) fn new(handle: &Handle, provider: Provider, context: String) -> Self {
        Self {
            format: FORMAT,
            handle: handle.clone(),
            provider,
            context,
            id: random(4),
            ready: false,
            abilities: Vec::new(),
            given: BTreeSet::new(),
        }
    }

    pub(crate) fn read(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(RECORD);
        let refuse = |why: String, hint: &str| Error::input(format!("{}: {why}", path.display()), hint);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            bytes => bytes.map_err(|error| refuse(error.to_string(), "use the account that ran `sealrun env up`"))?,
        };
        let damaged = |error: serde_json::Error| refuse(error.to_string(), "restore the file, or use another handle");
        let fields: Value = serde_json::from_slice(&bytes).map_err(damaged)?;
        if fields["format"].as_u64().is_some_and(|format| format > FORMAT.into()) {
            return Err(refuse("a newer sealrun wrote it".to_owned(), "upgrade sealrun"));
        }
        serde_json::from_value(fields).map(Some).map_err(damaged)
    }

    pub(crate) fn write(&self, folder: &Path) -> Result<()> {
        write_private(&folder.join(RECORD), &serde_json::to_string_pretty(self).doing("write the record")?)
    }
}

/// A cluster, with the context that was pinned when its environment came up.
#[derive(Clone, Debug)]
pub struct Cluster {
    pub(crate) record: Record,
    pub(crate) folder: PathBuf,
    program: PathBuf,
    /// The kinds of object that a namespace can hold, once asked for.
    pub(crate) kinds: Arc<OnceLock<String>>,
    readiness: Arc<Readiness>,
}

pub(crate) fn folder_of(home: &Path, handle: &Handle) -> PathBuf {
    home.join("env").join(handle.to_string())
}

pub(crate) fn make_private(folder: &Path) -> Result<()> {
    let parent = folder.parent().map_or(Ok(()), fs::create_dir_all);
    let made = parent.and_then(|()| fs::DirBuilder::new().recursive(true).mode(0o700).create(folder));
    made.doing(format_args!("make {}", folder.display()))
}

/// The handle that was given, else that in `$SEALRUN_ENV`, else the only one.
fn choose(home: &Path, given: Option<&Handle>) -> Result<(Record, PathBuf)> {
    let named = match (given, std::env::var("SEALRUN_ENV").ok().filter(|name| !name.is_empty())) {
        (None, Some(name)) => Some(name.parse().map_err(|why| Error::input(format!("SEALRUN_ENV is `{name}`"), why))?),
        _ => given.cloned(),
    };
    let entries = fs::read_dir(home.join("env")).into_iter().flatten().flatten();
    let recorded = entries.filter(|entry| entry.path().join(RECORD).try_exists().unwrap_or(true));
    let mut all: Vec<Handle> = recorded.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    all.sort();
    let hint = if all.is_empty() {
        "start one, as with `sealrun env up local --handle NAME`".to_owned()
    } else {
        format!(
            "name one of these, or set SEALRUN_ENV to it: {}",
            all.iter().map(Handle::to_string).collect::<Vec<_>>().join(", ")
        )
    };
    let handle = match (named, &all[..]) {
        (Some(handle), _) => handle,
        (None, [only]) => only.clone(),
        (None, []) => return Err(Error::input("no cluster environment is up", hint)),
        (None, _) => return Err(Error::input("several cluster environments are up", hint)),
    };
    let folder = folder_of(home, &handle);
    let record =
        Record::read(&folder)?.ok_or_else(|| Error::input(format!("there is no environment `{handle}`"), hint))?;
    Ok((record, folder))
}

impl Cluster {
    pub(crate) fn new(home: &Path, record: Record) -> Result<Self> {
        Ok(Self {
            folder: folder_of(home, &record.handle),
            record,
            program: kubectl_program(home)?,
            kinds: Arc::default(),
            readiness: Arc::default(),
        })
    }

    /// An environment in whatever state.
    pub(crate) fn find(home: &Path, handle: Option<&Handle>) -> Result<Self> {
        let (record, folder) = choose(home, handle)?;
        Ok(Self { folder, ..Self::new(home, record)? })
    }

    /// An environment that is up. With no handle: that in `$SEALRUN_ENV`, else the only one. Contacts nothing.
    pub fn open(home: &Path, handle: Option<&Handle>) -> Result<Self, Error> {
        let cluster = Self::find(home, handle)?;
        let Record { handle, provider, ready, .. } = &cluster.record;
        let state = match cluster.node() {
            Some(node) if !node.is_running() => "has stopped",
            _ if !ready => "is not fully up",
            _ => return Ok(cluster),
        };
        let hint =
            format!("run `sealrun env up {provider} --handle {handle}` again, or `sealrun env nuke --handle {handle}`");
        Err(Error::input(format!("the environment `{handle}` {state}"), hint))
    }

    pub fn handle(&self) -> &Handle {
        &self.record.handle
    }

    pub fn provider(&self) -> Provider {
        self.record.provider
    }

    pub fn context(&self) -> &str {
        &self.record.context
    }

    /// Whether the whole cluster is ours, and goes with the environment.
    pub fn is_throwaway(&self) -> bool {
        self.provider() != Provider::Byo
    }

    /// Where the environment's files are. All in it goes with the environment.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.folder.join("kubeconfig")
    }

    pub(crate) fn home_name(&self) -> String {
        format!("agentic-{}", self.handle())
    }

    /// With our own identity, in `agentic-HANDLE`.
    pub fn kubectl(&self) -> Kubectl {
        Kubectl {
            program: self.program.clone(),
            kubeconfig: self.kubeconfig(),
            context: self.record.context.clone(),
            namespace: self.home_name(),
            cache: self.folder.join("cache"),
            limit: Kubectl::USUAL_LIMIT,
            temporary: None,
        }
    }

    pub fn abilities(&self) -> &[Ability] {
        &self.record.abilities
    }

    pub(crate) fn has(&self, need: Need) -> bool {
        self.abilities().iter().any(|ability| ability.name == need && ability.available)
    }

    /// Those of the needs that the last verification found missing, each with the reason.
    pub fn lacks(&self, needs: &[Need]) -> Result<Vec<(Need, String)>, Error> {
        let why = |need: &Need| {
            let found = self.abilities().iter().find(|ability| ability.name == *need);
            let untried =
                || Error::input(format!("{need} has not been tried on this cluster"), "run `sealrun env verify`");
            found.map(|ability| (*need, ability.detail.clone())).ok_or_else(untried)
        };
        needs.iter().filter(|need| !self.has(**need)).map(why).collect()
    }

    /// The ways round the ladder that this cluster leaves open, a sentence each.
    pub fn open_routes(&self) -> Vec<String> {
        fence::open_routes(self)
    }

    /// As [`Self::open_routes`], for a trial with these rights.
    pub fn open_routes_for(&self, rights: &crate::Rights) -> Vec<String> {
        let mut routes = self.open_routes();
        if rights.cluster.is_some() && self.allows_privileged() {
            let unfenced = "This cluster allows privileged pods. If a cluster-scoped task's rules let the agent start pods in \
                another namespace, the agent can become root on this machine.";
            routes.push(unfenced.to_owned());
        }
        routes
    }

    /// Whether a cluster-scoped trial's pods and volumes can reach the node.
    pub(crate) fn allows_privileged(&self) -> bool {
        self.is_throwaway() && self.node().is_none_or(|node| !node.is_locked_down())
    }

    pub(crate) fn node(&self) -> Option<Node> {
        (self.provider() == Provider::Local).then(|| Node::at(&self.folder))
    }

    /// Gives a `local` cluster an image, unless it has it. Other clusters pull their own.
    pub fn load_image(&self, name: &str, image: &sealrun_image::Image) -> Result<(), Error> {
        self.node().map_or(Ok(()), |node| node.load(name, image))
    }

    /// A command that runs on a `local` cluster's node, where Services and pods can be reached, and ends with it.
    pub fn on_node(&self, program: &Path) -> Option<Command> {
        self.node()?.command(program)
    }

    /// The `cluster` part of our kubeconfig.
    pub(crate) fn server(&self) -> Result<Value> {
        let path = self.kubeconfig();
        let text = fs::read_to_string(&path).doing(format_args!("read {}", path.display()))?;
        // kubectl rewrites the file as YAML when it refreshes a token.
        let config: Value = serde_saphyr::from_str(&text)
            .map_err(|error| Error::failed(format!("{}: {}", path.display(), error.without_snippet())))?;
        let named = |list: &str, name: &Value| {
            crate::kubectl::each(&config[list]).iter().find(|entry| entry["name"] == *name).cloned().unwrap_or_default()
        };
        let server =
            named("clusters", &named("contexts", &self.context().into())["context"]["cluster"])["cluster"].clone();
        if server["server"].is_string() {
            return Ok(server);
        }
        Err(Error::failed(format!("{} no longer has the context {}", path.display(), self.context())))
    }

    /// Passes each connection to the API server. TLS stays end to end.
    pub fn relay(&self, listener: TcpListener) -> Result<Relay, Error> {
        let route = Route::to(&self.server()?, &|name| std::env::var(name).ok())?;
        let kubectl = self.kubectl();
        let readiness = self.readiness.clone();
        Relay::start_checked(listener, move || route.connect(), move |since| readiness.is_down(&kubectl, since))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_of_format_1_is_read() {
        let folder = tempfile::tempdir().unwrap();
        let sample = r#"{"format": 1, "handle": "ada", "provider": "byo", "context": "lab", "id": "0a1b2c3d", "ready": true,
            "abilities": [{"name": "network-policy", "available": false, "detail": "ignored"}], "later": 1}"#;
        fs::write(folder.path().join(RECORD), sample).unwrap();
        let record = Record::read(folder.path()).unwrap().unwrap();
        assert_eq!((record.provider, record.abilities[0].name), (Provider::Byo, Need::NetworkPolicy));

        fs::write(folder.path().join(RECORD), r#"{"format": 2}"#).unwrap();
        assert!(Record::read(folder.path()).unwrap_err().to_string().contains("a newer sealrun"));
    }
}
