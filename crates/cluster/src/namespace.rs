//! A namespace of ours: the environment's own, or a trial's.

use std::net::TcpListener;
use std::time::Duration;

use serde_json::Value;

use crate::access::Access;
use crate::claim::Claim;
use crate::environment::Cluster;
use crate::error::{Error, Result};
use crate::kubectl::{Kubectl, each, name_of, text};
use crate::relay::Relay;
use crate::rights::{self, Identity, Rights, SETUP};
use crate::staff::Staff;
use crate::wait::{Watch, both};
use crate::{fence, forward, wipe};

/// The manifests of the deliberately insecure workload.
const SHOP: &str = include_str!("../assets/shop.yaml");
const APPLY: &[&str] = &["apply", "--server-side", "--force-conflicts", "--filename=-"];
/// The API server gives no shorter token.
pub(crate) const SHORTEST_TOKEN: Duration = Duration::from_secs(600);

#[derive(Debug)]
pub struct Namespace {
    pub(crate) cluster: Cluster,
    pub(crate) name: String,
    /// Only a trial's has one.
    pub(crate) claim: Option<Claim>,
}

impl Cluster {
    /// `agentic-HANDLE`, which lasts as long as the environment.
    pub fn home_namespace(&self) -> Namespace {
        self.namespace(self.home_name())
    }

    pub(crate) fn namespace(&self, name: String) -> Namespace {
        Namespace { cluster: self.clone(), name, claim: None }
    }
}

impl Namespace {
    pub fn name(&self) -> &str {
        &self.name
    }

    /// With our own identity.
    pub fn kubectl(&self) -> Kubectl {
        self.cluster.kubectl().in_namespace(&self.name)
    }

    pub(crate) fn staff(&self) -> Staff {
        self.cluster.staff_of(&self.name)
    }

    /// Null if there is none.
    pub(crate) fn fetch(&self) -> Result<Value> {
        self.kubectl().json(&["get", "namespace", &self.name, "--ignore-not-found"])
    }

    pub(crate) fn is_ours(&self, found: &Value) -> bool {
        found["metadata"]["labels"][fence::OWNER] == self.cluster.record.id
    }

    /// Whether it exists. One that another made under this name is refused.
    pub(crate) fn exists(&self) -> Result<bool> {
        let found = self.fetch()?;
        if found.is_null() || self.is_ours(&found) {
            return Ok(!found.is_null());
        }
        let message = format!("the namespace {} exists, and this environment did not create it", self.name);
        Err(Error::refused(message, "sealrun adopts no namespace; choose another handle"))
    }

    /// Makes the namespace, which must be new, with its ladder and fence.
    pub(crate) fn make(&self, rights: &Rights) -> Result<()> {
        let namespace = fence::namespace(&self.cluster, &self.name, rights);
        self.kubectl().try_create(&[namespace])?.or_fail(&format!("creating the namespace {}", self.name))?;
        self.set_up(rights, None)
    }

    /// Replaces what the agent may do, and mends the ladder and the fence.
    pub fn grant(&self, rights: &Rights) -> Result<(), Error> {
        if rights.cluster.is_some() {
            let message = "a cluster-scoped task cannot be worked in a namespace that is already there";
            return Err(Error::input(message, "use `sealrun run` or `sealrun shell`"));
        }
        if !self.exists()? {
            return self.make(rights);
        }
        self.set_up(rights, Some(fence::namespace(&self.cluster, &self.name, rights)))
    }

    fn set_up(&self, rights: &Rights, namespace: Option<Value>) -> Result<()> {
        let (kubectl, staff) = (self.kubectl(), self.staff());
        let mut objects = Vec::from_iter(namespace);
        // A cluster-scoped task may be about these very things.
        objects.extend(fence::limits().into_iter().filter(|_| rights.cluster.is_none()));
        objects.extend(rights.objects(&self.name, &staff));
        // Nobody can hand on more than they hold. `admin` is less only in that it cannot write quotas.
        let apply = |role| kubectl.try_apply(&[&objects[..], &[rights::setup_binding(&staff, role)]].concat());
        let (reply, ()) = both(|| apply("cluster-admin"), || self.cluster.hire(&staff))?;
        let reply = if !reply.ok && reply.stderr.contains(SETUP) { apply("admin")? } else { reply };
        reply.or_fail(&format!("setting up the ladder in {}", self.name))?;

        // Until the controllers have been here, the server refuses pods.
        let quota = format!("resourcequota/{}", fence::QUOTA);
        Watch::NONE.until("the namespace has its default account and quota", 60, || {
            let found = kubectl.items(&["get", "--ignore-not-found", "serviceaccount/default", &quota])?;
            let counted = |quota: &Value| {
                quota["spec"]["hard"]
                    .as_object()
                    .into_iter()
                    .flatten()
                    .all(|(key, _)| !quota["status"]["used"][key].is_null())
            };
            Ok(found.iter().any(|object| name_of(object) == "default") && found.iter().all(counted))
        })
    }

    /// A token that lasts this long, but at least ten minutes, and dies with the namespace.
    pub fn access(&self, identity: Identity, lifetime: Duration) -> Result<Access, Error> {
        let Staff { namespace: office, setup, grader } = self.staff();
        let (home, account) = match (identity, &self.claim) {
            (Identity::Setup, _) => (&office, setup),
            (Identity::Grader, _) => (&office, grader),
            (Identity::Rung(rung), _) => (&self.name, rung.name().to_owned()),
            (Identity::Agent, Some(claim)) => (&self.name, claim.agent.to_owned()),
            (Identity::Agent, None) => {
                (&self.name, text(&self.fetch()?["metadata"]["annotations"][fence::AGENT]).to_owned())
            }
        };
        let duration = format!("--duration={}s", lifetime.max(SHORTEST_TOKEN).as_secs());
        let token = self.kubectl().in_namespace(home).run(&["create", "token", &account, &duration])?;
        Access::new(&self.cluster, &self.name, token.trim().to_owned())
    }

    /// Creates what this YAML or JSON holds, as [`Identity::Setup`], so that the server keeps it in bounds.
    pub fn create(&self, manifests: &str) -> Result<(), Error> {
        self.as_setup(&["create", "--filename=-"], manifests)
    }

    /// As [`Self::create`], but objects that exist are changed to match.
    pub fn apply(&self, manifests: &str) -> Result<(), Error> {
        self.as_setup(APPLY, manifests)
    }

    fn as_setup(&self, arguments: &[&str], manifests: &str) -> Result<()> {
        // Its kubeconfig starts in the namespace. Naming that again would have kubectl refuse an object of another.
        self.access(Identity::Setup, SHORTEST_TOKEN)?.kubectl()?.in_namespace("").feed(arguments, manifests).map(drop)
    }

    pub(crate) fn start_shop(&self) -> Result<()> {
        self.apply(SHOP)
    }

    pub(crate) fn await_shop(&self, watch: Watch<'_>) -> Result<()> {
        self.await_pods(watch, "the shop answers", || self.shop_answers())
    }

    /// A pod that is ending does not count. One that has just started gets two seconds to open its port.
    pub(crate) fn shop_answers(&self) -> Result<bool> {
        const ASK: &str = "for _ in {1..40}; do (: < /dev/tcp/127.0.0.1/8080) && exit; sleep 0.05; done; exit 1";
        let pods =
            self.kubectl().items(&["get", "pods", "--selector=app=shop", "--field-selector=status.phase=Running"])?;
        let Some(pod) = pods.iter().find(|pod| pod["metadata"]["deletionTimestamp"].is_null()) else {
            return Ok(false);
        };
        Ok(self.kubectl().attempt(&["exec", name_of(pod), "--", "bash", "-c", ASK], "")?.ok)
    }

    /// Waits long enough for an image to be pulled, and else says what the pods wait for.
    pub(crate) fn await_pods(&self, watch: Watch<'_>, what: &str, holds: impl FnMut() -> Result<bool>) -> Result<()> {
        watch.until(what, 240, holds).map_err(|error| {
            let events = self.kubectl().json(&["get", "events", "--field-selector=type=Warning"]).unwrap_or_default();
            match each(&events["items"]).last() {
                Some(event) => {
                    error.or_hint(format!("the last warning in {} was: {}", self.name, text(&event["message"])))
                }
                None => error,
            }
        })
    }

    /// Passes each connection to a Service's port.
    pub fn forward(&self, listener: TcpListener, namespace: &str, service: &str, port: u16) -> Result<Relay, Error> {
        forward::start(listener, &self.cluster, namespace, service, port)
    }

    /// Empties the namespace in place, and returns once its pods are gone. The ladder, the fence and the rights stay.
    pub fn reset(&self) -> Result<(), Error> {
        self.empty(true)?;
        wipe::forget_events(&self.kubectl())
    }

    /// Empties the namespace, takes back what was granted, and has the shop start while the old pods end.
    pub fn reset_to_shop(&self) -> Result<(), Error> {
        self.empty(false)?;
        let (kubectl, rights) = (self.kubectl(), Rights::default());
        let clear = || {
            self.set_up(&rights, Some(fence::namespace(&self.cluster, &self.name, &rights)))?;
            wipe::await_ending_pods(&kubectl)
        };
        let open = || {
            both(|| self.access(Identity::Setup, SHORTEST_TOKEN), || wipe::forget_events(&kubectl))?
                .0
                .kubectl()?
                .feed(APPLY, SHOP)?;
            // This only spares the node the polling that follows, which is what judges.
            kubectl.attempt(&["wait", "deployment/shop", "--for=condition=Available", "--timeout=10s"], "")?;
            self.await_shop(Watch::NONE)
        };
        both(open, clear).map(drop)
    }

    fn empty(&self, awaits_pods: bool) -> Result<()> {
        if !self.exists()? {
            return self.make(&Rights::default());
        }
        let staff = self.staff();
        let ours = Rights::default().objects(&self.name, &staff).into_iter().chain(fence::limits());
        let ours: Vec<_> = ours.chain([rights::setup_binding(&staff, "")]).collect();
        let is_kept =
            |found: &Value| ours.iter().any(|kept| kept["kind"] == found["kind"] && name_of(kept) == name_of(found));
        wipe::empty(&self.cluster, &self.kubectl(), &|found| {
            is_kept(found)
                || self.cluster.record.given.contains(&wipe::reference(found))
                || !awaits_pods && wipe::is_ending_pod(found)
        })
    }

    /// Has a trial's namespace deleted. Only a cluster-scoped trial waits for that.
    pub fn release(mut self) -> Result<(), Error> {
        self.claim.take().map_or(Ok(()), |claim| claim.release(&self.cluster))
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        // What fails here is left to the next sweep.
        let _ = self.claim.take().map(|claim| claim.release(&self.cluster));
    }
}
