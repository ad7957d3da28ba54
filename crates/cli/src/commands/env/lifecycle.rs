//! `sealrun env up | load | nuke`

use std::io::IsTerminal;
use std::path::PathBuf;

use sealrun_cluster::{Byo, Handle, Origin, Provider, Removal, Watch};
use sealrun_image::{Options, Source};
use sealrun_record::FORMAT;
use sealrun_runner::UNUSUAL_WORKLOADS;
use serde_json::json;

use super::Target;
use crate::commands::Answer;
use crate::context::{self, Context};
use crate::failure::{Failure, Status};
use crate::terminal::{self, safe_line};
use crate::views;

#[derive(clap::Args)]
pub(crate) struct Up {
    /// local, k3d, codespaces, or byo for a cluster that you have
    provider: Provider,
    /// A short name, such as your own; the namespace will be agentic-HANDLE
    #[arg(long)]
    handle: Handle,
    /// For byo: the context to use; by default the current one
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// For byo: by default $KUBECONFIG, or ~/.kube/config. It is never changed
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// For byo: the context's name, to say that agents may run workloads there; a terminal is asked for it
    #[arg(long, value_name = "CONTEXT")]
    acknowledge: Option<String>,
    /// For byo: refuse if kube-system holds more unusual workloads than this [default: 3]
    #[arg(long, value_name = "N")]
    max_system_workloads: Option<usize>,
    /// For local: allow privileged pods and host paths, with which a cluster-scoped agent can become root on this machine
    #[arg(long)]
    allow_privileged: bool,
}

#[derive(clap::Args)]
pub(crate) struct Load {
    /// Names from `sealrun image list`
    #[arg(required = true, value_name = "IMAGE")]
    names: Vec<String>,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
pub(crate) struct Nuke {
    #[command(flatten)]
    target: Target,
    /// Only say what would be deleted
    #[arg(long)]
    dry_run: bool,
}

pub(crate) fn ask(context: &str) -> Option<String> {
    if !std::io::stdin().is_terminal() {
        return None;
    }
    terminal::note(&format!(
        "Agents will run workloads in the context `{}`. To agree, type its name:",
        safe_line(context)
    ));
    Some(std::io::stdin().lines().next()?.ok()?.trim().to_owned())
}

pub(super) fn up(args: &Up, context: &Context, watch: Watch<'_>) -> Answer {
    let Up { provider, handle, kubeconfig, acknowledge, max_system_workloads, .. } = args;
    let borrows =
        args.context.is_some() || kubeconfig.is_some() || acknowledge.is_some() || max_system_workloads.is_some();
    if borrows && *provider != Provider::Byo {
        let hint = "--context, --kubeconfig, --acknowledge and --max-system-workloads are for `sealrun env up byo`";
        return Err(Failure::new(format!("the provider {provider} makes a cluster of its own"), hint.to_owned()));
    }
    if args.allow_privileged && *provider != Provider::Local {
        let hint = "--allow-privileged is for `sealrun env up local`";
        return Err(Failure::new(format!("the provider {provider} has admission rules of its own"), hint.to_owned()));
    }
    let acknowledge = |name: &str| acknowledge.clone().or_else(|| ask(name));
    let store;
    let origin = match provider {
        Provider::Local => {
            store = context.store()?;
            let program =
                std::env::current_exe().map_err(|error| Failure::new(format!("cannot find sealrun: {error}"), None))?;
            let server = vec![program.to_string_lossy().into(), "env".into(), "node".into()];
            Origin::Local { store: &store, server, allow_privileged: args.allow_privileged }
        }
        Provider::K3d => Origin::K3d,
        Provider::Codespaces => Origin::Codespaces,
        Provider::Byo => Origin::Byo(Byo {
            kubeconfig: kubeconfig.clone(),
            context: args.context.clone(),
            acknowledge: &acknowledge,
            most_unusual_workloads: max_system_workloads.unwrap_or(UNUSUAL_WORKLOADS),
        }),
    };
    let home = context::home()?;
    let cluster = sealrun_cluster::up(&home, handle, &origin, watch)?;
    let kubectl = sealrun_cluster::kubectl_program(&home)?;
    let document = json!({
        "format": FORMAT,
        "handle": handle,
        "provider": provider,
        "context": cluster.context(),
        "namespace": cluster.home_namespace().name(),
        "kubeconfig": cluster.kubeconfig().to_string_lossy(),
        "kubectl": kubectl.to_string_lossy(),
        "throwaway": cluster.is_throwaway(),
        "abilities": cluster.abilities(),
        "open": cluster.open_routes(),
    });
    context.answer(&document, || views::env::up(&cluster, &kubectl));
    Ok(Status::Done)
}

pub(super) fn load(args: &Load, context: &Context, watch: Watch<'_>) -> Answer {
    let (store, cluster) = (context.store()?, args.target.open()?);
    if cluster.provider() != Provider::Local {
        let message = format!("a cluster of the provider {} pulls its own images", cluster.provider());
        return Err(Failure::new(message, "push the image to a registry that the cluster reaches".to_owned()));
    }
    let options = Options { cancelled: watch.cancelled, progress: watch.progress, ..Options::default() };
    for name in &args.names {
        cluster.load_image(name, &store.resolve(&Source::Named(name.clone()), &options)?)?;
    }
    context.answer(&json!({"format": FORMAT, "loaded": args.names}), || {
        format!("Loaded {}", safe_line(&args.names.join(", ")))
    });
    Ok(Status::Done)
}

pub(super) fn nuke(args: &Nuke, context: &Context, watch: Watch<'_>) -> Answer {
    let removal = Removal::plan(&context::home()?, args.target.handle.as_ref())?;
    let (items, cluster) = (removal.items(), removal.cluster().clone());
    let plan = views::env::plan(cluster.context(), &items);
    if !args.dry_run {
        terminal::note(&plan);
        removal.carry_out(watch)?;
    }
    let document = json!({"format": FORMAT, "handle": cluster.handle(), "context": cluster.context(), "items": items, "deleted": !args.dry_run});
    context.answer(&document, || {
        if args.dry_run { plan } else { format!("The environment {} is gone.", cluster.handle()) }
    });
    Ok(Status::Done)
}
