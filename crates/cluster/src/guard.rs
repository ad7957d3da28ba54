//! What stands between `byo` and a cluster that matters. Names are judged before anything is contacted.

use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::error::{Error, Result};
use crate::kubeconfig::Kubeconfigs;
use crate::kubectl::{Kubectl, name_of};
use crate::wait::Watch;

pub(crate) const PRODUCTION: [&str; 3] = ["production", "prod", "prd"];
const CLOUDS: [(&str, &[&str]); 10] = [
    ("Amazon EKS", &["eks", "eksctl", "amazonaws"]),
    ("Google GKE", &["gke", "googleapis", "connectgateway"]),
    ("Azure AKS", &["aks", "azmk8s", "azure", "aroapp"]),
    ("DigitalOcean", &["ondigitalocean", "doks"]),
    ("Linode LKE", &["linodelke", "lke"]),
    ("Oracle OKE", &["oraclecloud", "oke"]),
    ("Red Hat OpenShift", &["openshiftapps"]),
    ("IBM Cloud", &["ibm"]),
    ("Alibaba Cloud", &["aliyuncs"]),
    ("a hosted Kubernetes", &["ovh", "scw", "vultr", "civo", "exoscale"]),
];
/// What distributions and clouds put in kube-system themselves. A name counts if it is one of these, alone or before a dash.
const USUAL: &str = "coredns kube-dns kube-proxy metrics-server local-path-provisioner traefik svclb helm-install kindnet \
    calico cilium hubble flannel kube-flannel canal weave-net antrea kube-router konnectivity node-local-dns nodelocaldns \
    dns-autoscaler storage-provisioner hostpath-provisioner snapshot-controller csi cloud-controller-manager \
    cloud-node-manager aws-node ebs-csi eks-pod-identity-agent azure-ip-masq-agent azure-cns ip-masq-agent gke fluentbit-gke \
    event-exporter-gke pdcsi-node l7-default-backend netd anetd nvidia-gpu-device-plugin rke2";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Clearance {
    Allowed,
    Warn,
    Blocked,
}

#[derive(Debug, Serialize)]
pub struct Judged {
    pub name: String,
    pub verdict: Clearance,
    pub reason: String,
    pub server: Option<String>,
    pub current: bool,
}

/// A request to use a cluster that someone else made.
pub struct Byo<'a> {
    /// By default, kubectl's own files.
    pub kubeconfig: Option<PathBuf>,
    /// By default, the current one.
    pub context: Option<String>,
    /// Is given the context's name, and returns the name that the user gave, if any.
    pub acknowledge: &'a dyn Fn(&str) -> Option<String>,
    pub most_unusual_workloads: usize,
}

/// Judges every context from the files alone: nothing is contacted, and no plugin runs.
pub fn contexts(kubeconfig: Option<&Path>) -> Result<Vec<Judged>, Error> {
    let configs = Kubeconfigs::read(kubeconfig)?;
    Ok(configs.contexts.keys().map(|name| judge(&configs, name)).collect())
}

fn judge(configs: &Kubeconfigs, name: &str) -> Judged {
    let cluster = configs.contexts[name].cluster.as_deref().unwrap_or_default();
    let entry = configs.clusters.get(cluster);
    let server = entry.and_then(|entry| entry.server.clone()).filter(|server| !server.is_empty());
    let names = [
        ("context", name),
        ("cluster", cluster),
        ("server", server.as_deref().unwrap_or_default()),
        ("TLS server", entry.and_then(|entry| entry.tls_server_name.as_deref()).unwrap_or_default()),
    ]
    .map(|(what, name)| (what, name.to_lowercase()));
    let production = names.iter().find_map(|(what, name)| {
        PRODUCTION.iter().find(|word| name.contains(*word)).map(|word| format!("its {what} name contains `{word}`"))
    });
    let cloud = names.iter().find_map(|(what, name)| {
        let words = || name.split(|c: char| !c.is_ascii_alphanumeric());
        let (cloud, _) = CLOUDS.iter().find(|(_, marks)| words().any(|word| marks.contains(&word)))?;
        Some(format!("its {what} name looks like {cloud}, a managed cloud that may be shared and is billed"))
    });
    let (verdict, reason) = match (production, cloud) {
        (Some(reason), _) => (Clearance::Blocked, reason),
        _ if server.is_none() => (Clearance::Blocked, "the kubeconfig names no server for it".to_owned()),
        (_, Some(reason)) => (Clearance::Warn, reason),
        _ => (Clearance::Allowed, "no name suggests a live system or a managed cloud".to_owned()),
    };
    Judged { name: name.to_owned(), verdict, reason, server, current: configs.current.as_deref() == Some(name) }
}

impl Byo<'_> {
    /// The context, if its names and the acknowledgement let us contact it.
    pub(crate) fn admit(&self, watch: Watch<'_>) -> Result<(Kubeconfigs, Judged)> {
        const HINT: &str = "`sealrun env contexts` lists the contexts; name one with --context";
        let configs = Kubeconfigs::read(self.kubeconfig.as_deref())?;
        let Some(name) = self.context.as_ref().or(configs.current.as_ref()) else {
            if configs.files.is_empty() {
                let message = "there is no kubeconfig at $KUBECONFIG, or at ~/.kube/config if that is unset";
                return Err(Error::input(message, "name one with --kubeconfig"));
            }
            return Err(Error::input("no kubeconfig has a current context", HINT));
        };
        if !configs.contexts.contains_key(name) {
            return Err(Error::input(format!("no kubeconfig has the context `{name}`"), HINT));
        }
        let judged = judge(&configs, name);
        match judged.verdict {
            Clearance::Blocked => {
                let message = format!("refusing the context `{name}`: {}", judged.reason);
                return Err(Error::refused(
                    message,
                    "no flag overrides this; use a cluster that is meant for experiments",
                ));
            }
            Clearance::Warn => (watch.warn)(&format!("MANAGED CLOUD: check the context `{name}`: {}", judged.reason)),
            Clearance::Allowed => {}
        }
        let message = match (self.acknowledge)(name) {
            Some(given) if given == *name => return Ok((configs, judged)),
            Some(given) => format!("you acknowledged `{given}`, but the context is `{name}`"),
            None => format!("agents would run workloads in the context `{name}`, which you have not acknowledged"),
        };
        Err(Error::refused(
            message,
            "if that cluster is meant for experiments, give its context's name to --acknowledge",
        ))
    }

    /// Refuses a cluster whose kube-system looks lived in, or cannot be read.
    pub(crate) fn inspect(&self, kubectl: &Kubectl) -> Result<()> {
        if self.try_inspect(kubectl)? {
            return Ok(());
        }
        let message = "this context may not list the workloads in kube-system, so the cluster cannot be judged";
        Err(Error::refused(message, "use a context that may read kube-system"))
    }

    /// Refuses a cluster whose kube-system looks lived in. False if the context has no right to look.
    pub(crate) fn try_inspect(&self, kubectl: &Kubectl) -> Result<bool> {
        let system = kubectl.in_namespace("kube-system");
        let arguments = ["get", "deployments,daemonsets,statefulsets,cronjobs,jobs,replicasets,pods"];
        if system.attempt(&[&arguments[..], &["--output=name"]].concat(), "")?.is_forbidden() {
            return Ok(false);
        }
        let workloads = system.items(&arguments)?;
        let unowned = workloads.iter().filter(|workload| workload["metadata"]["ownerReferences"].is_null());
        let unusual: Vec<_> = unowned.map(name_of).filter(|name| !is_usual(name)).collect();
        if unusual.len() <= self.most_unusual_workloads {
            return Ok(true);
        }
        Err(Error::refused(
            format!(
                "refusing the context `{}`: kube-system holds {} unusual workloads, more than {}: {}",
                kubectl.context,
                unusual.len(),
                self.most_unusual_workloads,
                unusual[..unusual.len().min(20)].join(", ")
            ),
            "someone seems to rely on this cluster; if you know better, raise --max-system-workloads",
        ))
    }
}

fn is_usual(name: &str) -> bool {
    let starts = |usual| name.strip_prefix(usual).is_some_and(|rest| rest.is_empty() || rest.starts_with('-'));
    USUAL.split_whitespace().any(starts)
}
