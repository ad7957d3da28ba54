//! One container: its settings, and the calls that concern it.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;

use sealrun_sandbox::Limits;
use sealrun_sandbox::provider::{Container, GUEST_FOLDER, Member, Role};
use serde_json::{Value, json};

use crate::engine::Engine;
use crate::error::Result;
use crate::provider::ABILITIES;
use crate::stream::Frames;

const HOSTNAME: &str = "sandbox";
const CPU_PERIOD_MICROS: f64 = 100_000.0;
/// The engine refuses less.
const LEAST_MEMORY: u64 = 6 << 20;

impl Engine {
    /// The settings of a container whose first process is the guest. A grader is `beside` the agent's container.
    pub(crate) fn settings(&self, container: &Container, guest: &str, beside: Option<&str>) -> Result<Value> {
        let mut security = Vec::new();
        if self.facts.has("seccomp") {
            security.push(format!("seccomp={}", self.seccomp_profile(container)?));
        }
        if container.role == Role::SharedGrader {
            // The default profile forbids the mounts with which its guest enters the agent's files.
            security.push("apparmor=unconfined".into());
        }
        let volumes = container
            .volumes
            .iter()
            .map(|path| json!({"Type": "volume", "Target": path, "VolumeOptions": {"Labels": self.owner.labels()}}));
        let member = if beside.is_some() { Member::Grader } else { Member::Main };
        let mut settings = json!({
            "Image": container.image,
            "Entrypoint": member.serve(true),
            "Cmd": [],
            "User": "0:0",
            "WorkingDir": "/",
            "OpenStdin": true,
            "Healthcheck": {"Test": ["NONE"]},
            "HostConfig": {
                "Init": false,
                "LogConfig": {"Type": "none"},
                "CapDrop": ["ALL"],
                "CapAdd": container.capabilities(ABILITIES),
                "SecurityOpt": security,
                "CgroupnsMode": "private",
                "Mounts": volumes.chain([guest_mount(guest)]).collect::<Vec<_>>(),
            },
        });
        let host = &mut settings["HostConfig"];
        self.limit(host, &container.limits);
        if let Some(main) = beside {
            let joined = json!(format!("container:{main}"));
            if container.role == Role::SharedGrader {
                (host["PidMode"], host["IpcMode"]) = (joined.clone(), joined.clone());
            }
            host["NetworkMode"] = joined;
        } else {
            host["IpcMode"] = "shareable".into();
            host["NetworkMode"] = "none".into();
            host["ExtraHosts"] = json!([format!("{HOSTNAME}:127.0.0.1")]);
            settings["Hostname"] = HOSTNAME.into();
        }
        Ok(settings)
    }

    /// Sets those that the engine can enforce.
    pub(crate) fn limit(&self, host: &mut Value, limits: &Limits) {
        if let Some(bytes) = limits.memory_bytes.filter(|_| self.facts.memory_limit) {
            host["Memory"] = bytes.max(LEAST_MEMORY).into();
            if self.facts.swap_limit {
                host["MemorySwap"] = host["Memory"].clone();
            }
        }
        // `NanoCpus` would refuse more CPUs than the engine has.
        if let Some(cpus) = limits.cpus.filter(|_| self.facts.cpu_cfs_quota) {
            #[expect(clippy::cast_possible_truncation, reason = "a few thousand CPUs' worth of microseconds fits")]
            let micros = |share: f64| json!((share * CPU_PERIOD_MICROS).max(1000.0) as i64);
            (host["CpuQuota"], host["CpuPeriod"]) = (micros(cpus), micros(1.0));
        }
        if self.facts.pids_limit {
            host["PidsLimit"] = limits.processes.max(16).into();
        }
    }

    pub(crate) fn create(&self, name: &str, mut settings: Value) -> Result<()> {
        settings["Labels"] = self.owner.labels();
        self.api.post("create a container", &format!("/containers/create?name={name}"), &settings).map(drop)
    }

    pub(crate) fn start(&self, name: &str) -> Result<()> {
        self.api.post("start a container", &format!("/containers/{name}/start"), &Value::Null).map(drop)
    }

    /// Starts it, and returns the input and output of its first process. Attaching comes first, so no byte is lost.
    pub(crate) fn start_attached(&self, name: &str) -> Result<UnixStream> {
        let path = format!("/containers/{name}/attach?stream=1&stdin=1&stdout=1");
        let stream = self.api.hijack("attach to a container", &path, &Value::Null)?;
        self.start(name)?;
        Ok(stream)
    }

    pub(crate) fn exec(&self, name: &str, argv: &[String]) -> Result<UnixStream> {
        let command = json!({"Cmd": argv, "User": "0:0", "WorkingDir": "/", "AttachStdin": true, "AttachStdout": true});
        let made = self.api.post("enter a container", &format!("/containers/{name}/exec"), &command)?;
        let path = format!("/exec/{}/start", made["Id"].as_str().unwrap_or_default());
        self.api.hijack("enter a container", &path, &json!({}))
    }

    /// Its `State`.
    pub(crate) fn state(&self, name: &str) -> Result<Value> {
        Ok(self.api.get("inspect a container", &format!("/containers/{name}/json"))?["State"].take())
    }

    /// The end of its log, or nothing.
    pub(crate) fn last_words(&self, name: &str) -> String {
        let mut bytes = Vec::new();
        if let Ok(log) = self.api.download("read a log", &format!("/containers/{name}/logs?stdout=1&stderr=1&tail=20"))
        {
            let _ = Frames::new(log).take(4096).read_to_end(&mut bytes);
        }
        String::from_utf8_lossy(&bytes).lines().map(sealrun_host::printable).collect::<Vec<_>>().join("\n")
    }

    /// Unpacks the tar that `fill` writes in a folder of the container.
    pub(crate) fn put(
        &self,
        name: &str,
        folder: &str,
        fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<()> {
        let path = format!("/containers/{name}/archive?path={folder}");
        self.api.upload("copy files into a container", ("PUT", &path), fill).map(drop)
    }

    /// What cannot be removed now goes with its owner.
    pub(crate) fn remove(&self, name: &str) {
        let _ = self.api.delete("remove a container", &format!("/containers/{name}?force=1&v=1"));
    }
}

pub(crate) fn guest_mount(volume: &str) -> Value {
    json!({"Type": "volume", "Source": volume, "Target": GUEST_FOLDER, "ReadOnly": true, "VolumeOptions": {"NoCopy": true}})
}
