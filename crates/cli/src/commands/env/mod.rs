//! `sealrun env`

mod inspect;
mod lifecycle;
mod scenario;

use std::path::PathBuf;

use sealrun_cluster::{Cluster, Handle, Watch};

pub(crate) use self::lifecycle::ask;
use super::Answer;
use crate::context::{self, Context};
use crate::failure::Failure;
use crate::terminal::{self, safe_line};

#[derive(clap::Subcommand)]
pub(crate) enum Args {
    /// Judge whether each context of your kubeconfig may be used; contacts nothing
    Contexts {
        /// By default $KUBECONFIG, or ~/.kube/config
        #[arg(long, value_name = "FILE")]
        kubeconfig: Option<PathBuf>,
    },
    /// Get a cluster, and set up a namespace with the ladder of accounts and a workload
    Up(lifecycle::Up),
    /// Check an environment, and try what its cluster can run
    Verify(Target),
    /// Show what each rung may do, from real calls that change nothing
    Ladder(Target),
    /// Print a kubeconfig with a rung's short-lived token
    Kubeconfig(inspect::Kubeconfig),
    /// Print the Role that the kubernetes back end needs in its namespace
    Role,
    /// Give stored images to a local cluster
    Load(lifecycle::Load),
    /// Set a scenario up in the environment's namespace, to work on by hand
    Chaos(scenario::ChaosArgs),
    /// Grade the namespace as it stands
    Health(Target),
    /// Have an agent work in the namespace, and grade it
    Agent(Box<scenario::AgentArgs>),
    /// Wipe the namespace, and put the shop back
    Reset(Target),
    /// Delete an environment, and only what was made for it
    Nuke(lifecycle::Nuke),
    /// What a local cluster's node runs
    #[command(hide = true)]
    Node { folder: PathBuf },
}

/// The environment that a command is about.
#[derive(clap::Args)]
pub(crate) struct Target {
    /// The environment; by default `$SEALRUN_ENV`, or the only one
    #[arg(long, visible_alias = "env")]
    pub(crate) handle: Option<Handle>,
}

impl Target {
    pub(crate) fn open(&self) -> Result<Cluster, Failure> {
        Ok(Cluster::open(&context::home()?, self.handle.as_ref())?)
    }
}

pub(crate) fn run(args: &Args, context: &Context) -> Answer {
    let cancelled = || context.cancel.is_cancelled();
    let watch = Watch {
        progress: &|line| terminal::note(&safe_line(line)),
        warn: &|line| terminal::warn(&safe_line(line)),
        cancelled: &cancelled,
    };
    match args {
        Args::Contexts { kubeconfig } => inspect::contexts(kubeconfig.as_deref(), context),
        Args::Up(args) => lifecycle::up(args, context, watch),
        Args::Verify(target) => inspect::verify(target, context, watch),
        Args::Ladder(target) => inspect::ladder(target, context),
        Args::Kubeconfig(args) => inspect::kubeconfig(args, context),
        Args::Role => Ok(inspect::role(context)),
        Args::Load(args) => lifecycle::load(args, context, watch),
        Args::Chaos(args) => scenario::chaos(args, context),
        Args::Health(target) => scenario::health(target, context),
        Args::Agent(args) => scenario::agent(args, context),
        Args::Reset(target) => scenario::reset(target, context),
        Args::Nuke(args) => lifecycle::nuke(args, context, watch),
        Args::Node { folder } => match sealrun_cluster::serve(folder)? {},
    }
}
