//! Finding out what a cluster can run, by trying it in a namespace that is then thrown away.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::environment::Cluster;
use crate::error::{Error, Result};
use crate::fence;
use crate::kubectl::{Kubectl, each, text};
use crate::ladder::{self, Answer, deployment, object, pod_spec};
use crate::names::{Need, Rung};
use crate::namespace::{Namespace, SHORTEST_TOKEN};
use crate::rights::{Identity, Rights};
use crate::wait::Watch;

const LIMIT_BYTES: u64 = 64 << 20;
/// How long a policy or a Service may take to have its effect.
const SETTLING_SECONDS: u64 = 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ability {
    pub name: Need,
    pub available: bool,
    pub detail: String,
}

/// Something that every environment must have.
#[derive(Debug, Serialize)]
pub struct Check {
    pub name: &'static str,
    pub ok: bool,
    pub detail: String,
}

#[derive(Debug, Serialize)]
pub struct Verification {
    /// Whether every check holds. A missing ability only rules out the tasks that need it.
    pub ok: bool,
    pub checks: Vec<Check>,
    pub abilities: Vec<Ability>,
    pub open: Vec<String>,
}

fn ability(name: Need, available: bool, yes: &str, no: &str) -> Ability {
    Ability { name, available, detail: if available { yes } else { no }.to_owned() }
}

impl Cluster {
    /// Tries every [`Need`], and stores what it found.
    pub(crate) fn survey(&mut self, watch: Watch<'_>) -> Result<()> {
        watch.step("trying what the cluster can run")?;
        let namespace = self.claim(&Rights::default(), &watch.cancelled)?;
        let mut found = Vec::from(try_pods(&namespace, watch)?);
        found.extend(try_admission(&namespace, watch)?);
        let kubectl = namespace.kubectl();
        let is_default =
            |class: &Value| class["metadata"]["annotations"]["storageclass.kubernetes.io/is-default-class"] == "true";
        let storage = kubectl.items(&["get", "storageclasses"]).is_ok_and(|classes| classes.iter().any(is_default));
        let metrics = kubectl.attempt(&["get", "--raw", "/apis/metrics.k8s.io/v1beta1"], "")?.ok;
        found.extend([
            ability(
                Need::ClusterScope,
                self.is_throwaway(),
                "the cluster is throw-away",
                "the cluster is not throw-away",
            ),
            ability(
                Need::Privileged,
                self.allows_privileged(),
                "a cluster-scoped task's pods and volumes may reach the node",
                "only `sealrun env up local --allow-privileged` and k3d let pods and volumes reach the node",
            ),
            ability(Need::Storage, storage, "there is a default storage class", "no default storage class was found"),
            ability(Need::Metrics, metrics, "the metrics API answers", "the metrics API does not answer"),
        ]);
        namespace.release()?;
        found.sort_by_key(|ability| ability.name);
        self.record.abilities = found;
        self.record.write(&self.folder)
    }

    /// Checks the environment, and tries again what it can run.
    pub fn verify(&mut self, watch: Watch<'_>) -> Result<Verification, Error> {
        let version =
            self.kubectl().json(&["version"]).map_err(|error| error.or_hint("check that the cluster is running"))?;
        let check = |name, ok, detail: String| Check { name, ok, detail };
        let version = text(&version["serverVersion"]["gitVersion"]);
        let mut checks = vec![check("context", true, format!("{}, Kubernetes {version}", self.context()))];
        let exists = self.home_namespace().exists()?;
        checks.push(check("namespace", exists, self.home_name() + if exists { "" } else { " is gone" }));
        if exists {
            let fenced = self.has(Need::AdmissionPolicy);
            self.survey(watch)?;
            if fenced && !self.has(Need::AdmissionPolicy) {
                checks.push(check("fence", false, "the admission policy was in force, and no longer is".to_owned()));
            }
            watch.step("climbing the ladder")?;
            let home = self.home_namespace();
            let ladder = home.ladder()?;
            checks.push(match &ladder.broken[..] {
                [] => check("ladder", true, format!("{} calls were made as each rung", ladder.steps.len())),
                broken => check("ladder", false, format!("not as meant: {}", broken.join(", "))),
            });
            let shop = home.shop_answers()?;
            checks.push(check("shop", shop, if shop { "it runs" } else { "it does not answer" }.to_owned()));
        }
        let (ok, abilities) = (checks.iter().all(|check| check.ok), self.abilities().to_vec());
        Ok(Verification { ok, checks, abilities, open: self.open_routes() })
    }
}

fn try_admission(namespace: &Namespace, watch: Watch<'_>) -> Result<[Ability; 2]> {
    let kubectl = namespace.kubectl();
    let privileged = pod_spec(json!({}), json!({"securityContext": {"capabilities": {"add": ["SYS_ADMIN"]}}}));
    let secure = ladder::read(&kubectl.dry_run(&object("v1", "Pod", "trial", privileged))?)? != Answer::Allowed;

    let agent = namespace.access(Identity::Rung(Rung::Ns), SHORTEST_TOKEN)?.kubectl()?;
    let climber = deployment(json!({"serviceAccountName": Rung::Harden}), json!({}));
    let installed = kubectl.attempt(&["get", fence::POLICY_KINDS[0], &fence::policy_name(&namespace.cluster)], "")?.ok;
    let refuses = || Ok(ladder::read(&agent.dry_run(&climber)?)? == Answer::AdmissionPolicy);
    let fenced = watch.within(if installed { SETTLING_SECONDS } else { 0 }, refuses)?;
    let why = if installed {
        "the policy is installed, and ignored"
    } else {
        "no policy is installed; that takes cluster-wide rights and Kubernetes 1.30"
    };
    Ok([
        ability(
            Need::PodSecurity,
            secure,
            "a pod beyond the baseline was refused",
            "a pod beyond the baseline was accepted",
        ),
        ability(Need::AdmissionPolicy, fenced, "a Deployment with a higher account was refused", why),
    ])
}

fn try_pods(namespace: &Namespace, watch: Watch<'_>) -> Result<[Ability; 4]> {
    let kubectl = namespace.kubectl();
    let pod = |name, script: &str| {
        let container =
            json!({"command": ["sh", "-c", script], "resources": {"limits": {"memory": LIMIT_BYTES.to_string()}}});
        object("v1", "Pod", name, pod_spec(json!({"terminationGracePeriodSeconds": 1}), container))
    };
    let objects = [
        pod("server", "echo ok > /tmp/index.html && exec httpd -f -p 8080 -h /tmp"),
        pod("client", "exec sleep 3600"),
        object("v1", "Service", "server", json!({"selector": {"app": "server"}, "ports": [{"port": 8080}]})),
    ];
    kubectl.try_create(&objects)?.or_fail("starting two pods")?;
    let mut address = String::new();
    namespace.await_pods(watch, "two pods ran", || {
        let pods = kubectl.items(&["get", "pod/server", "pod/client"])?;
        pods.first().map_or("", |server| text(&server["status"]["podIP"])).clone_into(&mut address);
        let runs = |pod: &Value| {
            each(&pod["status"]["containerStatuses"]).first().is_some_and(|status| status["ready"] == true)
        };
        Ok(pods.iter().all(runs))
    })?;

    let limits = "cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes 2> /dev/null; true";
    let limited = in_client(&kubectl, limits)?.trim() == LIMIT_BYTES.to_string();
    let resolves = watch.within(SETTLING_SECONDS, || reaches(&kubectl, "server"))?;
    let proxy = format!("/api/v1/namespaces/{}/services/server:8080/proxy/", namespace.name());
    let proxies = watch.within(SETTLING_SECONDS, || {
        Ok(kubectl.attempt(&["get", "--request-timeout=5s", "--raw", &proxy], "")?.stdout.trim() == "ok")
    })?;
    let (enforced, detail) = try_network_policy(&kubectl, &address, watch)?;
    Ok([
        ability(Need::MemoryLimits, limited, "a pod's cgroup had its limit", "a pod's cgroup did not have its limit"),
        ability(Need::Dns, resolves, "a pod reached a Service by name", "a pod could not reach a Service by name"),
        ability(
            Need::ServiceProxy,
            proxies,
            "the API server reached a Service",
            "the API server could not reach a Service",
        ),
        ability(Need::NetworkPolicy, enforced, detail, detail),
    ])
}

fn in_client(kubectl: &Kubectl, script: &str) -> Result<String> {
    kubectl.run(&["exec", "client", "--", "sh", "-c", script])
}

/// An `exec` that fails is an error, and so cannot pass for a blocked connection.
fn reaches(kubectl: &Kubectl, host: &str) -> Result<bool> {
    let host = if host.contains(':') { format!("[{host}]") } else { host.to_owned() };
    Ok(in_client(kubectl, &format!("timeout 2 wget -qO- 'http://{host}:8080/' 2> /dev/null; true"))?.trim() == "ok")
}

/// Traffic must flow, stop under a policy, and flow again without it, in each direction.
fn try_network_policy(kubectl: &Kubectl, address: &str, watch: Watch<'_>) -> Result<(bool, &'static str)> {
    let becomes = |open: bool| watch.within(SETTLING_SECONDS, || Ok(reaches(kubectl, address)? == open));
    if !becomes(true)? {
        return Ok((false, "one pod could not reach another even with no policy"));
    }
    let directions = [
        ("Ingress", "server", "a policy that denies all ingress was accepted, and ignored"),
        ("Egress", "client", "a policy that denies all egress was accepted, and ignored"),
    ];
    for (direction, app, ignored) in directions {
        let spec = json!({"podSelector": {"matchLabels": {"app": app}}, "policyTypes": [direction]});
        kubectl.apply(&[object("networking.k8s.io/v1", "NetworkPolicy", "deny", spec)])?;
        if !becomes(false)? {
            return Ok((false, ignored));
        }
        kubectl.delete(&["networkpolicy", "deny"])?;
        if !becomes(true)? {
            return Ok((false, "traffic did not come back when a policy was deleted"));
        }
    }
    Ok((true, "traffic stopped under an ingress and an egress policy, and came back"))
}
