"""Harbor at its best, on a Docker daemon that exists only for the benchmark."""

import json
import os
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import tools
from commands import Argv, BenchError, run, running, succeeds, tail
from leftovers import cgroups
from workload import IMAGE, require_full_marks

# By default each trial makes a network, and waits ten seconds for a first process that ignores SIGTERM.
COMPOSE = "services:\n  main:\n    init: true\n    stop_grace_period: 0s\n    network_mode: none\n"
# The daemon's links, mounts and processes all go with these namespaces, even if this program is killed.
CONTAINED = ["setpriv", "--pdeathsig", "KILL", "unshare", "--net", "--mount", "--pid", "--mount-proc", "--kill-child"]
# An empty /run keeps it apart from the machine's own Docker. A containerd that dockerd started would write in /opt.
START = """mount -t tmpfs run /run || exit
containerd --config "$HOME/containerd.toml" --root "$HOME/containerd" &
until [ -S /run/containerd/containerd.sock ]; do sleep 0.1; done
exec dockerd --config-file "$HOME/daemon.json" --containerd /run/containerd/containerd.sock
"""
CONTAINERD = 'version = 2\ndisabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.grpc.v1.cri"]\n'


@contextmanager
def docker_daemon(work: Path) -> Iterator[Mapping[str, str]]:
    """Yields the environment for its clients, once the image is loaded."""
    programs, home = tools.docker(), work / "docker"
    (home / ".docker/cli-plugins").mkdir(parents=True)
    (home / ".docker/cli-plugins/docker-compose").symlink_to(programs / "docker-compose")
    env = {"PATH": f"{programs}:{os.environ['PATH']}", "HOME": str(home), "DOCKER_HOST": f"unix://{home}/socket"}
    cgroup = f"bench-docker-{os.getpid()}"
    settings = {
        "hosts": [env["DOCKER_HOST"]],
        "data-root": str(home / "data"),
        "cgroup-parent": f"/{cgroup}",
        "exec-opts": ["native.cgroupdriver=cgroupfs"],
        # Named, so that it fails where it would fall back to a slow driver.
        "storage-driver": "overlay2",
        "bridge": "none",
        "iptables": False,
        "ip6tables": False,
    }
    (home / "daemon.json").write_text(json.dumps(settings))
    (home / "containerd.toml").write_text(CONTAINERD)
    argv = [*CONTAINED, "sh", "-c", START]
    try:
        with (home / "log").open("a+b") as log, running(argv, log, log, env) as daemon:
            deadline = time.monotonic() + 60
            while not succeeds([programs / "docker", "info"], env):
                if daemon.poll() is not None or time.monotonic() > deadline:
                    raise BenchError(f"dockerd did not start\n{tail(log)}")
                time.sleep(0.2)
            run([programs / "docker", "import", tools.root_file_system(), IMAGE], env=env)
            yield env
    finally:
        for parent in cgroups(cgroup):
            for folder, _, _ in os.walk(parent, topdown=False):
                os.rmdir(folder)


def time_harbor(task: Path, trials: int, docker: Mapping[str, str], work: Path) -> float:
    """The seconds that one command takes to run the trials in series."""
    jobs = Path(tempfile.mkdtemp(dir=work))
    (jobs / "compose.yaml").write_text(COMPOSE)
    options = ["--agent", "oracle", "--n-attempts", str(trials), "--n-concurrent", "1", "--quiet", "--yes"]
    paths: Argv = [
        "--path",
        task,
        "--extra-docker-compose",
        jobs / "compose.yaml",
        "--jobs-dir",
        jobs,
        "--job-name=job",
    ]
    # With no network, its time cannot include a wait for some server.
    env = {**docker, "HARBOR_TELEMETRY": "off", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    finished = run(["unshare", "--net", tools.harbor(), "run", *options, *paths], env=env, timeout=120 + 30 * trials)
    results = [json.loads(path.read_text()) for path in jobs.glob("job/*/result.json")]
    if faults := [result["exception_info"] for result in results if result["exception_info"]]:
        raise BenchError(f"a Harbor trial failed: {faults[0]['exception_message']}")
    require_full_marks("Harbor", [result["verifier_result"]["rewards"]["reward"] for result in results], trials)
    return finished.seconds
