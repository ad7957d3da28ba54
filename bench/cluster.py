"""Resetting a namespace on a local cluster."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from commands import BenchError, run, succeeds
from workload import Sealrun

HANDLE = "bench"
PODS = {
    "pods that obey TERM": "trap exit TERM; sleep 999 & wait",
    "pods that ignore TERM": "trap '' TERM; sleep 999",
}


@dataclass(frozen=True)
class Environment:
    sealrun: Sealrun
    kubectl: list[str]
    seconds: float

    def reset(self, script: str) -> float:
        """The seconds that `env reset` takes while two pods run the script. They must be gone afterwards."""
        create = ["create", "deployment", "load", "--image=busybox:1.37", "--replicas=2"]
        run([*self.kubectl, *create, "--", "sh", "-c", script])
        run([*self.kubectl, "rollout", "status", "deployment/load", "--timeout=120s"])
        seconds = run([self.sealrun.binary, "env", "reset", "--handle", HANDLE], env=self.sealrun.env).seconds
        if left := run([*self.kubectl, "get", "deployments,pods", "--selector=app=load", "--output=name"]).stdout:
            raise BenchError(f"the reset left {left}")
        return seconds


@contextmanager
def local(sealrun: Sealrun) -> Iterator[Environment]:
    """A cluster that is timed on its second start, when its programs and base image are at hand."""
    up = [str(sealrun.binary), "env", "up", "local", "--handle", HANDLE, "--json"]
    nuke = [str(sealrun.binary), "env", "nuke", "--handle", HANDLE]
    try:
        run(up, env=sealrun.env)
        run(nuke, env=sealrun.env)
        finished = run(up, env=sealrun.env)
        said = json.loads(finished.stdout)
        kubectl = [said["kubectl"], "--kubeconfig", said["kubeconfig"], "--cache-dir", str(sealrun.work / "kubectl")]
        yield Environment(sealrun, kubectl, finished.seconds)
    finally:
        succeeds(nuke, sealrun.env)
