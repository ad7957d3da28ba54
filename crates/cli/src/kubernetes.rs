//! The options of the `kubernetes` back end.

use std::path::PathBuf;

use sealrun_kube::Repository;
use sealrun_runner::KubernetesOptions;

const HEADING: &str = "Kubernetes";

#[derive(clap::Args, Clone, Default)]
pub(crate) struct KubernetesArgs {
    /// The namespace for trials' pods, which must exist [default: `SEALRUN_NAMESPACE`]
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    namespace: Option<String>,
    /// The repository that images are pushed to, as HOST/PATH [default: `SEALRUN_REGISTRY`]
    #[arg(long, value_name = "REPOSITORY", help_heading = HEADING)]
    registry: Option<Repository>,
    /// The context's name, to say that agents may run there; a terminal is asked for it [default: `SEALRUN_ACKNOWLEDGE`]
    #[arg(long, value_name = "CONTEXT", help_heading = HEADING)]
    acknowledge: Option<String>,
    /// The context to use [default: the current one]
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    context: Option<String>,
    /// It is never changed [default: `KUBECONFIG`, else ~/.kube/config]
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    kubeconfig: Option<PathBuf>,
    /// The pods' runtime class, such as gvisor [default: `SEALRUN_RUNTIME_CLASS`]
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    runtime_class: Option<String>,
    /// A Secret in the namespace, with which nodes log in to the registry [default: `SEALRUN_PULL_SECRET`]
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    pull_secret: Option<String>,
    /// A pod requests its limits on CPU and storage divided by this [default: 4]
    #[arg(long, value_name = "FACTOR", value_parser = factor, help_heading = HEADING)]
    overcommit: Option<f64>,
    /// How long a pod may take to start, apart from waiting behind the run's own pods [default: 600]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..), help_heading = HEADING)]
    max_wait: Option<u64>,
    /// Refuse if kube-system can be read, and holds more unusual workloads than this [default: 3]
    #[arg(long, value_name = "N", help_heading = HEADING)]
    max_system_workloads: Option<usize>,
    /// Write the number of API calls of each kind to this file, as JSON
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    api_calls: Option<PathBuf>,
}

fn factor(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().replace(',', ".").parse().ok();
    number.filter(|number| (1.0..=1000.0).contains(number)).ok_or("write a number from 1 to 1000")
}

impl From<KubernetesArgs> for KubernetesOptions {
    fn from(args: KubernetesArgs) -> Self {
        Self {
            namespace: args.namespace,
            registry: args.registry,
            acknowledge: args.acknowledge,
            context: args.context,
            kubeconfig: args.kubeconfig,
            runtime_class: args.runtime_class,
            pull_secret: args.pull_secret,
            overcommit: args.overcommit,
            max_wait: args.max_wait,
            max_system_workloads: args.max_system_workloads,
            api_calls: args.api_calls,
        }
    }
}
