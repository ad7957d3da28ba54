#!/usr/bin/env python3
"""A Docker engine in namespaces of its own, for the benchmark and the tests.

As a program, it runs a command as root with such an engine in DOCKER_HOST, and then removes the engine.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

import tools
from commands import BenchError, running, say, succeeds, tail
from leftovers import cgroups

DIES_WITH_US = ["setpriv", "--pdeathsig", "KILL"]
# The daemon's links, firewall rules, mounts and processes all go with these namespaces, even if this program is killed.
CONTAINED = [*DIES_WITH_US, "unshare", "--net", "--mount", "--pid", "--mount-proc", "--kill-child"]
# An empty /run keeps it apart from the machine's own Docker. A containerd that dockerd started would write in /opt.
START = """set -e
resolver=$(readlink -m /etc/resolv.conf)
mount -t tmpfs run /run
[ -e "$resolver" ] || install -D /dev/null "$resolver"
mount --bind "$HOME/resolv.conf" "$resolver"
containerd --config "$HOME/containerd.toml" --root "$HOME/containerd" &
until [ -S /run/containerd/containerd.sock ]; do sleep 0.1; done
dockerd --config-file "$HOME/daemon.json" --containerd /run/containerd/containerd.sock &
wait $!
"""
CONTAINERD = 'version = 2\ndisabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.grpc.v1.cri"]\n'


@contextmanager
def docker_daemon(work: Path, *, networks: bool = False) -> Iterator[Mapping[str, str]]:
    """Yields the environment for its clients. With `networks` it has bridges, and its builds reach the mirrors."""
    programs, home = tools.docker(), work / "docker"
    (home / ".docker/cli-plugins").mkdir(parents=True)
    for plugin in tools.DOCKER_PLUGINS:
        (home / ".docker/cli-plugins" / plugin).symlink_to(programs / plugin)
    env = {"PATH": f"{programs}:{os.environ['PATH']}", "HOME": str(home), "DOCKER_HOST": f"unix://{home}/socket"}
    cgroup = f"bench-docker-{os.getpid()}"
    settings = {
        "hosts": [env["DOCKER_HOST"]],
        "data-root": str(home / "data"),
        "cgroup-parent": f"/{cgroup}",
        "exec-opts": ["native.cgroupdriver=cgroupfs"],
        # Named, so that it fails where it would fall back to a slow driver.
        "storage-driver": "overlay2",
        "bridge": "" if networks else "none",
        "iptables": networks,
        "ip6tables": False,
    }
    (home / "daemon.json").write_text(json.dumps(settings))
    (home / "containerd.toml").write_text(CONTAINERD)
    (home / "resolv.conf").write_text("nameserver 10.0.2.3\n")
    if networks:
        tools.program("iptables")
    try:
        with (home / "log").open("a+b") as log, ExitStack() as stack:
            daemon = stack.enter_context(running([*CONTAINED, "sh", "-c", START], log, log, env, stop=signal.SIGKILL))
            deadline = time.monotonic() + 120
            while not succeeds([programs / "docker", "info"], env):
                if daemon.poll() is not None or time.monotonic() > deadline:
                    raise BenchError(f"dockerd did not start\n{tail(log)}")
                time.sleep(0.2)
            if networks:
                uplink = [tools.program("slirp4netns"), "--configure", "--disable-host-loopback", str(daemon.pid), "tap0"]
                stack.enter_context(running([*DIES_WITH_US, *uplink], log, log))
            yield {**env, "SEALRUN_TEST_ENGINE_NETWORK": f"/proc/{daemon.pid}/ns/net"}
    finally:
        remove_cgroups(cgroup)


def remove_cgroups(name: str) -> None:
    """Waits for the processes in them, which the kernel ends a moment after the daemon."""
    deadline = time.monotonic() + 30
    for parent in cgroups(name):
        for folder, _, _ in os.walk(parent, topdown=False):
            while Path(folder, "cgroup.procs").read_text() and time.monotonic() < deadline:
                time.sleep(0.05)
            os.rmdir(folder)


def main(command: list[str]) -> int:
    if not command or os.geteuid() != 0:
        say("usage, as root: engine.py COMMAND...")
        return 2
    for stop in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    with (
        tempfile.TemporaryDirectory(prefix="engine-", dir="/var/tmp") as work,
        docker_daemon(Path(work), networks=True) as env,
    ):
        # The command keeps its own home, where cargo and rustup live.
        ours = {name: value for name, value in env.items() if name != "HOME"}
        return subprocess.call(command, env=os.environ | ours | {"DOCKER_CONFIG": f"{env['HOME']}/.docker"})


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except BenchError as error:
        say(str(error))
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
