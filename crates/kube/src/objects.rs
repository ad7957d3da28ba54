//! The pods and the Job that a run creates. All pass Pod Security's `baseline`.

use std::time::Duration;

use sealrun_net::ClosedRanges;
use sealrun_sandbox::Limits;
pub(crate) use sealrun_sandbox::provider::USUAL_CPUS;
use sealrun_sandbox::provider::{
    Container, GUEST_FOLDER, GUEST_PATH, GroupRequest, Member, Outbound, Role, USUAL_MEMORY_BYTES,
};
use serde_json::{Value, json};

use crate::Settings;
use crate::network::{NETWORK_LABEL, Reach};
use crate::provider::ABILITIES;

pub(crate) const RUN_LABEL: &str = "sealrun/run";
/// Where the guest is in its own image.
pub(crate) const GUEST_IN_IMAGE: &str = "/guest";
const SMALL: Limits = Limits { cpus: Some(0.2), memory_bytes: Some(32 << 20), storage_bytes: 0, processes: 0 };

#[derive(Debug)]
pub(crate) struct Objects {
    pub(crate) settings: Settings,
    pub(crate) closed_ranges: ClosedRanges,
    pub(crate) run: String,
    pub(crate) guest_image: String,
    /// As OCI spells it.
    pub(crate) architecture: &'static str,
}

pub(crate) fn container_name(member: &Member) -> &'static str {
    if *member == Member::Grader { "grader" } else { "main" }
}

impl Objects {
    pub(crate) fn selector(&self) -> String {
        format!("{RUN_LABEL}={}", self.run)
    }

    fn labels(&self) -> Value {
        json!({"app.kubernetes.io/managed-by": "sealrun", RUN_LABEL: self.run})
    }

    /// It starts no pod. Once its deadline passes it fails and is deleted, and the pods that name it as their owner too.
    pub(crate) fn job(&self, name: &str, life: Duration) -> Value {
        let template = json!({"spec": self.helper(&[], Reach::Sealed)["spec"]});
        let spec = json!({
            "parallelism": 0,
            "completions": 1,
            "activeDeadlineSeconds": life.as_secs(),
            "ttlSecondsAfterFinished": 0,
            "template": template,
        });
        json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name, "labels": self.labels()}, "spec": spec})
    }

    /// A pod that runs only the guest, with these arguments.
    pub(crate) fn helper(&self, arguments: &[&str], reach: Reach) -> Value {
        self.pod(&[self.own_container("main", arguments, &SMALL)], reach)
    }

    pub(crate) fn sandbox(&self, request: &GroupRequest) -> Value {
        let mut volumes = vec![json!({"name": "guest", "emptyDir": {}})];
        let members = [(Member::Main, Some(&request.main)), (Member::Grader, request.grader.as_ref())];
        let containers: Vec<_> = members
            .iter()
            .filter_map(|(member, wanted)| Some(self.container(member, (*wanted)?, &mut volumes)))
            .collect();
        let mut pod =
            self.pod(&containers, if request.outbound == Outbound::Always { Reach::Public } else { Reach::Sealed });

        // Among the image's own files, the agent could replace the program that each new stream runs. A pod reserves the
        // larger of what its first container and the others ask for, so asking for the same costs nothing.
        let mut first = self.own_container("install", &["install", GUEST_PATH], &request.main.limits);
        first["volumeMounts"] = json!([{"name": "guest", "mountPath": GUEST_FOLDER}]);
        let spec = &mut pod["spec"];
        (spec["initContainers"], spec["volumes"]) = (json!([first]), volumes.into());
        // This lets `ping` work without a raw socket. A sandboxing runtime may refuse a pod that sets any sysctl.
        if self.settings.runtime_class.is_none() {
            spec["securityContext"]["sysctls"] = json!([{"name": "net.ipv4.ping_group_range", "value": "0 65535"}]);
        }
        spec["shareProcessNamespace"] = request.grader.as_ref().is_some_and(|it| it.role == Role::SharedGrader).into();
        pod
    }

    fn container(&self, member: &Member, wanted: &Container, volumes: &mut Vec<Value>) -> Value {
        let name = container_name(member);
        let mut mounts = vec![json!({"name": "guest", "mountPath": GUEST_FOLDER, "readOnly": true})];
        // A pod's containers share /dev/shm, but a live grader trusts none of the agent's files.
        let own_memory = (*member == Member::Grader && wanted.role == Role::Grader)
            .then(|| ("/dev/shm", json!({"medium": "Memory", "sizeLimit": "64Mi"})));
        for (path, kind) in wanted.volumes.iter().map(|path| (*path, json!({}))).chain(own_memory) {
            let volume = format!("{name}-{}", mounts.len());
            volumes.push(json!({"name": volume, "emptyDir": kind}));
            mounts.push(json!({"name": volume, "mountPath": path}));
        }
        // `baseline` lets a container keep NET_RAW, but not add it. So the runtime's defaults stay, and the guest
        // takes from its commands what they must not have.
        let mut added = wanted.capabilities(ABILITIES);
        added.retain(|name| *name != "NET_RAW");
        json!({
            "name": name,
            "image": wanted.image,
            "command": member.serve(false),
            "workingDir": "/",
            "resources": self.resources(&wanted.limits),
            "volumeMounts": mounts,
            "securityContext": {"capabilities": {"add": added}},
        })
    }

    fn own_container(&self, name: &str, arguments: &[&str], limits: &Limits) -> Value {
        json!({
            "name": name,
            "image": self.guest_image,
            "command": [GUEST_IN_IMAGE],
            "args": arguments,
            "resources": self.resources(limits),
            "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
        })
    }

    /// Memory is never overcommitted, since a node that ran out would kill a process, and the agent would be blamed.
    #[expect(clippy::cast_precision_loss, reason = "mebibytes are far below 2^52")]
    fn resources(&self, limits: &Limits) -> Value {
        let millicores = limits.cpus.unwrap_or(USUAL_CPUS) * 1000.0;
        let memory = limits.memory_bytes.unwrap_or(USUAL_MEMORY_BYTES).div_ceil(1 << 20);
        let memory = format!("{}Mi", memory + memory / 4 + 128);
        // A regrade has no limit of its own.
        let storage = if limits.storage_bytes == u64::MAX { Limits::default() } else { *limits }.storage_bytes;
        let storage = storage.div_ceil(1 << 20) as f64;
        let amounts = |millicores: f64, storage: f64| {
            let (cpu, storage) = (format!("{}m", millicores.ceil()), format!("{}Mi", storage.ceil().max(1.0)));
            json!({"cpu": cpu, "memory": memory, "ephemeral-storage": storage})
        };
        let share = self.settings.overcommit;
        // The guest enforces the task's limits, and keeps the agent's files. At the pod's own, the node would end it whole.
        json!({"requests": amounts(millicores / share, storage / share), "limits": amounts(millicores, 2.0 * storage + 2048.0)})
    }

    fn pod(&self, containers: &[Value], reach: Reach) -> Value {
        let mut labels = self.labels();
        labels[NETWORK_LABEL] = reach.label(&self.closed_ranges).into();
        let annotations = json!({
            "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
            "karpenter.sh/do-not-disrupt": "true",
            "sidecar.istio.io/inject": "false",
            "linkerd.io/inject": "disabled",
        });
        let mut spec = json!({
            "containers": containers,
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "hostname": "sandbox",
            "nodeSelector": {"kubernetes.io/os": "linux", "kubernetes.io/arch": self.architecture},
            "securityContext": {"runAsUser": 0, "runAsGroup": 0, "seccompProfile": {"type": "RuntimeDefault"}},
        });
        if reach != Reach::Public {
            // A lookup then fails at once, and not after the time that a dropped packet takes.
            (spec["dnsPolicy"], spec["dnsConfig"]) = ("None".into(), json!({"nameservers": ["127.0.0.1"]}));
        }
        if let Some(class) = &self.settings.runtime_class {
            spec["runtimeClassName"] = class.as_str().into();
        }
        if let Some(secret) = &self.settings.pull_secret {
            spec["imagePullSecrets"] = json!([{"name": secret}]);
        }
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"labels": labels, "annotations": annotations}, "spec": spec})
    }
}
