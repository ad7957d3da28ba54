//! The accounts of a namespace, and what RBAC lets each do.

use serde::Serialize;
use serde_json::{Value, json};

use crate::names::Rung;
use crate::staff::Staff;

pub(crate) const RBAC: &str = "rbac.authorization.k8s.io";
/// The agent, when a task gives it more than a rung. The rungs themselves never grow.
const TASK_AGENT: &str = "agent-task";
const GRADER: &str = "sealrun-grader";
pub(crate) const SETUP: &str = "sealrun-setup";
/// Marks the objects that make up the ladder and the fence.
pub(crate) const PART: &str = "sealrun/part";

const READ: &str = "get list watch";
const WRITE: &str = "create patch update";

/// One RBAC rule.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Rule {
    pub api_groups: Vec<String>,
    pub resources: Vec<String>,
    pub verbs: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resource_names: Vec<String>,
}

/// What the agent may do in a namespace.
#[derive(Clone, Debug, Default)]
pub struct Rights {
    pub rung: Rung,
    /// Beyond the rung, in the namespace.
    pub rules: Vec<Rule>,
    /// The Secrets that the agent's pods may use, and which it can therefore read.
    pub secrets: Vec<String>,
    /// The accounts, besides `default`, that the agent's pods may run as.
    pub accounts: Vec<String>,
    /// Makes the trial cluster-scoped.
    pub cluster: Option<ClusterRights>,
}

#[derive(Clone, Debug, Default)]
pub struct ClusterRights {
    pub rules: Vec<Rule>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Identity {
    /// With the [`Rights`] that were granted.
    Agent,
    Rung(Rung),
    /// Reads all of the namespace, and starts, enters and deletes pods. In cluster scope, it may do anything.
    Grader,
    /// Administers the namespace. In cluster scope, it may do anything.
    Setup,
}

fn rule(group: &str, resources: &str, verbs: &str) -> Rule {
    let words = |text: &str| text.split_whitespace().map(str::to_owned).collect();
    Rule {
        api_groups: vec![group.to_owned()],
        resources: words(resources),
        verbs: words(verbs),
        resource_names: Vec::new(),
    }
}

/// What a rung adds to those below it.
fn added_by(rung: Rung) -> Vec<Rule> {
    match rung {
        Rung::Ro => vec![
            rule("", "pods pods/log events services endpoints configmaps persistentvolumeclaims", READ),
            rule("", "replicationcontrollers serviceaccounts resourcequotas limitranges", READ),
            // In a Role, this reaches only the Role's own namespace.
            rule("", "namespaces", "get"),
            rule("apps", "deployments deployments/scale replicasets statefulsets daemonsets controllerrevisions", READ),
            rule("batch", "jobs cronjobs", READ),
            rule("autoscaling", "horizontalpodautoscalers", READ),
            rule("policy", "poddisruptionbudgets", READ),
            rule("discovery.k8s.io", "endpointslices", READ),
            rule("networking.k8s.io", "networkpolicies ingresses", READ),
        ],
        Rung::Ns => vec![
            rule("", "services configmaps", WRITE),
            rule("apps", "deployments", WRITE),
            rule("apps", "deployments/scale", "patch update"),
        ],
        Rung::Harden => vec![rule("networking.k8s.io", "networkpolicies", WRITE)],
    }
}

/// An object of ours in a namespace, with these further fields.
pub(crate) fn part(api: &str, kind: &str, name: &str, mut fields: Value) -> Value {
    fields["apiVersion"] = api.into();
    fields["kind"] = kind.into();
    fields["metadata"] = json!({"name": name, "labels": {PART: "true"}});
    fields
}

fn role(kind: &str, name: &str, rules: &[Rule]) -> Value {
    part(&format!("{RBAC}/v1"), kind, name, json!({"rules": rules}))
}

fn binding(kind: &str, name: &str, (role_kind, role): (&str, &str), namespace: &str, accounts: &[&str]) -> Value {
    let subject = |name| json!({"kind": "ServiceAccount", "name": name, "namespace": namespace});
    let subjects: Vec<_> = accounts.iter().map(subject).collect();
    let fields = json!({"roleRef": {"apiGroup": RBAC, "kind": role_kind, "name": role}, "subjects": subjects});
    part(&format!("{RBAC}/v1"), kind, name, fields)
}

pub(crate) fn account(name: &str) -> Value {
    part("v1", "ServiceAccount", name, json!({"automountServiceAccountToken": false}))
}

/// Gives the setup account a `ClusterRole`, in the namespace that it serves alone.
pub(crate) fn setup_binding(staff: &Staff, role: &str) -> Value {
    binding("RoleBinding", SETUP, ("ClusterRole", role), &staff.namespace, &[&staff.setup])
}

impl Rights {
    pub(crate) fn account(&self) -> &'static str {
        if self.rules.is_empty() && self.cluster.is_none() { self.rung.name() } else { TASK_AGENT }
    }

    /// Every account, role and binding of the namespace but [`setup_binding`].
    pub(crate) fn objects(&self, namespace: &str, staff: &Staff) -> Vec<Value> {
        let mut objects: Vec<_> = Rung::ALL.map(Rung::name).into_iter().chain([TASK_AGENT]).map(account).collect();
        let mut grant = |name: &str, rules: &[Rule], home: &str, accounts: &[&str]| {
            objects.extend([role("Role", name, rules), binding("RoleBinding", name, ("Role", name), home, accounts)]);
        };
        for rung in Rung::ALL {
            let above = Rung::ALL.into_iter().filter(|other| *other >= rung).map(Rung::name);
            let accounts: Vec<_> = above.chain((self.rung >= rung).then_some(TASK_AGENT)).collect();
            grant(rung.name(), &added_by(rung), namespace, &accounts);
        }
        grant(TASK_AGENT, &self.rules, namespace, &[TASK_AGENT]);
        let grading = [
            rule("", "secrets", READ),
            rule(RBAC, "roles rolebindings", READ),
            rule("", "pods", "create delete"),
            rule("", "pods/exec pods/attach pods/portforward pods/proxy services/proxy", "get create"),
        ];
        let (office, grader) = (staff.namespace.as_str(), staff.grader.as_str());
        grant(GRADER, &grading, office, &[grader]);
        objects.push(binding("RoleBinding", "sealrun-grader-view", ("ClusterRole", "view"), office, &[grader]));
        if let Some(cluster) = &self.cluster {
            let bind = |name: &str, role, home, accounts: &[&str]| {
                binding("ClusterRoleBinding", name, ("ClusterRole", role), home, accounts)
            };
            objects.extend([
                role("ClusterRole", namespace, &cluster.rules),
                bind(namespace, namespace, namespace, &[TASK_AGENT]),
                bind(&format!("{namespace}-staff"), "cluster-admin", office, &[grader, &staff.setup]),
            ]);
        }
        objects
    }
}
