//! The accounts of setup and the grader, which live in a namespace of their own.
//!
//! Whoever may start a pod in a namespace can run as any account of it. No agent has a right here, and the quota allows
//! no pod.

use serde_json::{Value, json};

use crate::environment::Cluster;
use crate::error::{Error, Result};
use crate::fence;
use crate::kubectl::Kubectl;
use crate::ladder::deployment;
use crate::names::random;
use crate::rights::{account, part};
use crate::wait::Watch;

/// Who serves one namespace.
pub(crate) struct Staff {
    /// Where the accounts are.
    pub(crate) namespace: String,
    pub(crate) setup: String,
    pub(crate) grader: String,
}

impl Cluster {
    fn office(&self) -> Kubectl {
        self.kubectl().in_namespace(&self.staff_namespace())
    }

    /// The environment's id is in the name, so nobody else can have made it.
    pub fn staff_namespace(&self) -> String {
        format!("{}-{}", self.home_name(), self.record.id)
    }

    pub(crate) fn staff_of(&self, namespace: &str) -> Staff {
        Staff {
            namespace: self.staff_namespace(),
            setup: format!("{namespace}-setup"),
            grader: format!("{namespace}-grader"),
        }
    }

    pub(crate) fn hire(&self, Staff { namespace, setup, grader }: &Staff) -> Result<()> {
        let labels = json!({fence::OWNER: self.record.id, "pod-security.kubernetes.io/enforce": "restricted"});
        self.office().apply(&[
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace, "labels": labels}}),
            part("v1", "ResourceQuota", fence::QUOTA, json!({"spec": {"hard": {"pods": "0"}}})),
            account(setup),
            account(grader),
        ])
    }

    /// Their tokens end with them.
    pub(crate) fn dismiss(&self, Staff { setup, grader, .. }: &Staff) -> Result<()> {
        self.office().delete(&["serviceaccounts", setup, grader])
    }

    /// Whether the controller manager takes up, in this many seconds, a Deployment that no agent can have spoilt.
    pub fn controllers_work(&self, seconds: u64) -> Result<bool, Error> {
        let (office, name) = (self.office(), format!("canary-{}", random(3)));
        let mut canary = deployment(json!({}), json!({}));
        (canary["metadata"]["name"], canary["spec"]["replicas"]) = (name.as_str().into(), 0.into());
        office.try_create(&[canary])?.or_fail("creating a Deployment")?;
        let is_seen = |found: Value| !found["status"]["observedGeneration"].is_null();
        let seen = Watch::NONE.within(seconds, || office.json(&["get", "deployment", &name]).map(is_seen));
        office.delete(&["deployment", &name]).and(seen)
    }
}
