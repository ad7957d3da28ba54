//! The engine as a provider of sandboxes, and what it cannot enforce.

use sealrun_sandbox::provider::{Abilities, Group, GroupRequest, Provider};
use sealrun_sandbox::{Cancel, Error, Gap, Needs};

use crate::engine::Docker;
use crate::group::Containers;

pub(crate) const ABILITIES: Abilities = Abilities {
    privileged_guests: true,
    late_grader: true,
    services: true,
    switches_network: true,
    watched_memory: false,
    scarce_room: false,
};

impl Provider for Docker {
    fn name(&self) -> &'static str {
        "docker"
    }

    fn abilities(&self) -> Abilities {
        ABILITIES
    }

    fn gaps(&self, needs: &Needs) -> Vec<Gap> {
        let facts = &self.0.facts;
        let cgroups = "run the engine as root, or on cgroup v2 with this controller delegated";
        let all = [
            (
                needs.limits.memory_bytes.is_some() && !facts.memory_limit,
                "memory",
                "the memory limit is not enforced",
                cgroups,
            ),
            (needs.limits.cpus.is_some() && !facts.cpu_cfs_quota, "cpu", "the CPU limit is not enforced", cgroups),
            (!facts.pids_limit, "processes", "the number of processes is not limited", cgroups),
            (!facts.has("seccomp"), "system-calls", "system calls are not filtered", "use an engine with seccomp"),
            (
                // CVE-2024-29018
                version(&facts.server_version).lt(&[26, 0]),
                "network",
                "a closed sandbox that has services, or was open before, may still look up outside names",
                "use Docker 26 or later",
            ),
            (
                ["Docker Desktop", "OrbStack"].iter().any(|name| facts.operating_system.contains(name)),
                "host-loopback",
                "under `public`, a sandbox may reach this machine's loopback as host.docker.internal",
                "set `network_mode` to `no-network` or `allowlist`",
            ),
            (
                needs.shared_grader && version(&facts.kernel_version).lt(&[6, 12]),
                "grader-signals",
                "a process that the agent leaves behind can kill a shared grader, or reach the verdict through a program \
                 that the grader runs as another user",
                "grade in separate mode, or use an engine on Linux 6.12 or later with Landlock",
            ),
        ];
        let gap = |(_, protection, reason, fix): (bool, &str, &str, &str)| Gap {
            protection: protection.into(),
            reason: reason.into(),
            fix: fix.into(),
        };
        all.into_iter().filter(|(applies, ..)| *applies).map(gap).collect()
    }

    fn create(&self, request: &GroupRequest, cancel: &Cancel) -> Result<Box<dyn Group>, Error> {
        Ok(Box::new(Containers::start(self.0.clone(), None, request, cancel)?))
    }
}

fn version(text: &str) -> [u32; 2] {
    let mut numbers = text.split(|c: char| !c.is_ascii_digit()).map(|part| part.parse().unwrap_or(0));
    [numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)]
}
