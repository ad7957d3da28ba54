//! Bringing an environment up. Providers differ only in how they come by a kubeconfig.

use std::fs;
use std::path::Path;

use sealrun_host::{Lock, LockMode};
use sealrun_image::Store;

use crate::environment::{Cluster, Record, folder_of, make_private};
use crate::error::{Error, Result};
use crate::guard::Byo;
use crate::kubeconfig::write_private;
use crate::kubectl::text;
use crate::names::{Handle, Provider};
use crate::rights::Rights;
use crate::wait::Watch;
use crate::{fence, k3d, local, wipe};

/// A provider, with what it needs.
pub enum Origin<'a> {
    Local {
        /// Where the base image comes from.
        store: &'a Store,
        /// A program and its arguments, which must call [`crate::serve`] with one further argument.
        server: Vec<String>,
        /// Lets pods and volumes reach the machine, as they could on any cluster.
        allow_privileged: bool,
    },
    K3d,
    Codespaces,
    Byo(Byo<'a>),
}

/// Brings an environment up, or mends one that is. A refusal leaves nothing behind.
pub fn up(home: &Path, handle: &Handle, origin: &Origin<'_>, watch: Watch<'_>) -> Result<Cluster, Error> {
    let folder = folder_of(home, handle);
    make_private(&folder)?;
    let Some(_lock) = Lock::attempt(&folder.join("up.lock"), LockMode::Exclusive)? else {
        return Err(Error::input(format!("another sealrun is bringing `{handle}` up"), "wait for it"));
    };
    let result = obtain(home, handle, origin, watch).and_then(|cluster| set_up(cluster, watch));
    if result.is_err() && matches!(Record::read(&folder), Ok(None)) {
        let _ = fs::remove_dir_all(&folder);
    }
    result.map_err(|error| {
        error.or_hint(format!("try again, or remove what was made with `sealrun env nuke --handle {handle}`"))
    })
}

/// The environment, and whether it is new. A handle keeps its provider and context for life.
fn pin(home: &Path, handle: &Handle, provider: Provider, context: String) -> Result<(Cluster, bool)> {
    match Record::read(&folder_of(home, handle))? {
        None => Ok((Cluster::new(home, Record::new(handle, provider, context))?, true)),
        Some(record) if record.provider == provider && record.context == context => {
            Ok((Cluster::new(home, record)?, false))
        }
        Some(record) => Err(taken(&record)),
    }
}

fn taken(Record { handle, provider, context, .. }: &Record) -> Error {
    Error::refused(
        format!(
            "the environment `{handle}` is pinned to another cluster: the context `{context}` of the provider {provider}"
        ),
        format!("choose another handle, or first run `sealrun env nuke --handle {handle}`"),
    )
}

/// A cluster that answers, with its record and kubeconfig written.
fn obtain(home: &Path, handle: &Handle, origin: &Origin<'_>, watch: Watch<'_>) -> Result<Cluster> {
    match origin {
        Origin::Local { store, server, allow_privileged } => {
            let programs = local::Programs::gather(home, watch)?;
            let (cluster, _) = pin(home, handle, Provider::Local, format!("sealrun-{handle}"))?;
            cluster.record.write(&cluster.folder)?;
            local::start(&cluster, &programs, server, store, *allow_privileged, watch).map(|()| cluster)
        }
        Origin::K3d => in_docker(home, handle, Provider::K3d, watch),
        Origin::Codespaces
            if ["CODESPACES", "SEALRUN_DEVCONTAINER"].iter().any(|name| std::env::var_os(name).is_some()) =>
        {
            in_docker(home, handle, Provider::Codespaces, watch)
        }
        Origin::Codespaces => Err(Error::input(
            "this is neither a Codespace nor sealrun's devcontainer",
            "open the repository in a Codespace, or use the provider k3d, which does the same on this machine",
        )),
        Origin::Byo(byo) => borrow(home, handle, byo, watch),
    }
}

fn in_docker(home: &Path, handle: &Handle, provider: Provider, watch: Watch<'_>) -> Result<Cluster> {
    let name = k3d::name(handle);
    let (cluster, is_new) = pin(home, handle, provider, format!("k3d-{name}"))?;
    if is_new && k3d::exists(&cluster)? {
        let message = format!("the k3d cluster {name} exists, and this environment did not create it");
        return Err(Error::refused(message, "choose another handle, or use that cluster through the provider byo"));
    }
    cluster.record.write(&cluster.folder)?;
    k3d::start(&cluster, watch).map(|()| cluster)
}

fn borrow(home: &Path, handle: &Handle, byo: &Byo<'_>, watch: Watch<'_>) -> Result<Cluster> {
    let (configs, judged) = byo.admit(watch)?;
    let (cluster, is_new) = pin(home, handle, Provider::Byo, judged.name)?;
    let config = configs.extract(&cluster.kubectl().program, cluster.context(), &cluster.home_name())?;
    let server = text(&config["clusters"][0]["cluster"]["server"]);
    if judged.server.as_deref() != Some(server) {
        return Err(Error::refused(
            format!("kubectl would use the server {server}, which is not the one judged"),
            "try again",
        ));
    }
    if !is_new && cluster.server().is_ok_and(|pinned| pinned["server"] != server) {
        return Err(taken(&cluster.record));
    }
    write_private(&cluster.kubeconfig(), &format!("{config:#}\n"))?;
    watch.step(&format!("looking at the context {}", cluster.context()))?;
    byo.inspect(&cluster.kubectl()).map_err(|error| error.or_hint("check that kubectl works with that context"))?;
    cluster.home_namespace().exists()?;
    cluster.record.write(&cluster.folder).map(|()| cluster)
}

fn set_up(mut cluster: Cluster, watch: Watch<'_>) -> Result<Cluster> {
    let home = cluster.home_namespace();
    watch.step(&format!("setting up {} with the ladder and the shop", home.name()))?;
    let is_borrowed_anew = !cluster.is_throwaway() && !home.exists()?;
    home.grant(&Rights::default())?;
    fence::install_policy(&cluster)?;
    home.start_shop()?;
    cluster.survey(watch)?;
    home.await_shop(watch)?;
    if is_borrowed_anew {
        cluster.record.given = wipe::governance(&home.kubectl())?;
    }
    cluster.record.ready = true;
    cluster.record.write(&cluster.folder).map(|()| cluster)
}
