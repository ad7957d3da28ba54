"""What the setup scripts and graders of cluster tasks share. sealrun puts it on their PYTHONPATH.

`Failed` means that the work is wrong. Any other exception leaves no verdict, so the trial is errored and not failed.
"""

import base64
import functools
import http.client
import json
import os
import socket
import ssl
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

Json = dict[str, Any]
Check = Callable[[], object]
T = TypeVar("T")

NAMESPACE = os.environ["SEALRUN_NAMESPACE"]
IMAGE = os.environ["SEALRUN_IMAGE"]
STATE = Path(os.environ["SEALRUN_STATE"])
GROUPS = {
    "deployments": "apis/apps/v1",
    "replicasets": "apis/apps/v1",
    "endpointslices": "apis/discovery.k8s.io/v1",
    "networkpolicies": "apis/networking.k8s.io/v1",
}
PROBES = ("readinessProbe", "livenessProbe", "startupProbe")
LONGEST_WAIT = 120.0
MAX_REPLY_BYTES = 32 << 20


class Failed(Exception):
    """The cluster works, and does not show what was asked for."""


class ClusterFault(Exception):
    """The cluster could not tell."""


def require(condition: object, why: str) -> None:
    if not condition:
        raise Failed(why)


# The API


@functools.cache
def _server() -> tuple[tuple[str, int], str, ssl.SSLContext, str, str]:
    config = json.loads(Path(os.environ["KUBECONFIG"]).read_text())
    cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
    authority = base64.b64decode(cluster.get("certificate-authority-data", "")).decode()
    context = ssl.create_default_context(cadata=authority or None)
    if cluster.get("insecure-skip-tls-verify"):
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    url = urlsplit(cluster["server"])
    host = url.hostname or ""
    return (host, url.port or 443), cluster.get("tls-server-name", host), context, user["token"], url.path.rstrip("/")


def request(method: str, path: str, body: Json | None = None, timeout: float = 60) -> tuple[int, str]:
    """One call to the API server, with its status and text."""
    address, name, context, token, prefix = _server()
    kind = "application/strategic-merge-patch+json" if method == "PATCH" else "application/json"
    connection = http.client.HTTPConnection(name)
    try:
        connection.sock = context.wrap_socket(socket.create_connection(address, timeout), server_hostname=name)
        headers = {"Authorization": f"Bearer {token}", "Content-Type": kind}
        connection.request(method, prefix + path, None if body is None else json.dumps(body), headers)
        reply = connection.getresponse()
        return reply.status, reply.read(MAX_REPLY_BYTES).decode(errors="replace")
    finally:
        connection.close()


def _path(kind: str, name: str = "") -> str:
    return f"/{GROUPS.get(kind, 'api/v1')}/namespaces/{NAMESPACE}/{kind}/{name}".rstrip("/")


def _call(method: str, path: str, body: Json | None = None) -> str:
    status, text = request(method, path, body)
    require(status != 404, f"{'/'.join(path.split('/')[-2:])} does not exist")
    require(not (status == 403 and "exceeded quota" in text), "the namespace's quota is used up")
    if status >= 300:
        raise ClusterFault(f"{method} {path}: {status} {text[:500]}")
    return text


def get(kind: str, name: str) -> Json:
    """One object of the namespace. `kind` is plural, as in `deployments`."""
    return dict(json.loads(_call("GET", _path(kind, name))))


def find(kind: str) -> list[Json]:
    return list(json.loads(_call("GET", _path(kind)))["items"])


def create(kind: str, body: Json) -> Json:
    return dict(json.loads(_call("POST", _path(kind), body)))


def patch(kind: str, name: str, body: Json) -> None:
    _call("PATCH", _path(kind, name), body)


def delete(kind: str, name: str) -> None:
    _call("DELETE", _path(kind, name))


def logs(pod: Json) -> str:
    """Empty while its container has not started."""
    status, text = request("GET", _path("pods", pod["metadata"]["name"]) + "/log?limitBytes=65536")
    return text if status == 200 else ""


def _confirm_api() -> None:
    """A pod can forge any answer, so only a call of its own shows whether the API server is at fault."""
    status, text = request("GET", _path("services") + "?limit=1")
    if status != 200:
        raise ClusterFault(f"the API server answered {status}: {text[:500]}")


def fetch(target: str, path: str = "/", kind: str = "services") -> str:
    """The answer to a GET from a Service, or from a pod. `target` is NAME:PORT."""
    try:
        status, text = request("GET", f"{_path(kind, target)}/proxy{path}", timeout=15)
    except (TimeoutError, http.client.HTTPException) as error:
        _confirm_api()
        raise Failed(f"{target}{path} gave no whole answer") from error
    if status != 200:
        _confirm_api()
        raise Failed(f"{target}{path} answered {status}: {text[:200]}")
    return text


# Waiting


def _is_ready(pod: Json) -> bool:
    return any(c["type"] == "Ready" and c["status"] == "True" for c in pod["status"].get("conditions", []))


def _is_on_its_way(pod: Json) -> bool:
    containers = pod["status"].get("containerStatuses", [])
    reasons = [container["state"].get("waiting", {}).get("reason") for container in containers]
    is_new = bool(pod["spec"].get("nodeName")) and pod["status"].get("phase") == "Pending" and not containers
    return is_new or "ContainerCreating" in reasons or "deletionTimestamp" in pod["metadata"]


def eventually(check: Callable[[], T], quiet: float = 8) -> T:
    """Repeats a check until it passes, or until no pod has come, gone or changed readiness for `quiet` seconds.

    A slow machine thus gets time, and work that is simply wrong does not cost much of it.
    """
    started = changed = time.monotonic()
    last = None
    while True:
        try:
            return check()
        except Failed:
            pods, now = find("pods"), time.monotonic()
            seen = {(pod["metadata"]["uid"], _is_ready(pod)) for pod in pods}
            if seen != last or any(map(_is_on_its_way, pods)):
                last, changed = seen, now
            if now - changed > quiet or now - started > LONGEST_WAIT:
                raise
        time.sleep(0.5)


def prove(check: Callable[[], T]) -> T:
    """For setup: waits for a part of the start state, and ends the script with an error if it does not come."""
    return eventually(check, quiet=LONGEST_WAIT)


def hold(check: Check, seconds: float) -> None:
    """The check must pass throughout, with no container restarted and no pod replaced."""

    def lives() -> set[tuple[str, int]]:
        ready = filter(_is_ready, find("pods"))
        pods = [pod for pod in ready if pod["metadata"].get("ownerReferences") and not _is_on_its_way(pod)]
        return {(c.get("containerID", ""), c["restartCount"]) for p in pods for c in p["status"]["containerStatuses"]}

    before, end = lives(), time.monotonic() + seconds
    while time.monotonic() < end:
        time.sleep(0.5)
        check()
    require(before <= lives(), f"a pod restarted or went within {seconds:g} s")


# Workloads


def _owned(kind: str, owners: Iterable[Json]) -> list[Json]:
    uids = {owner["metadata"]["uid"] for owner in owners}
    return [
        found for found in find(kind) if any(o["uid"] in uids for o in found["metadata"].get("ownerReferences", []))
    ]


def pods_of(deployment: str) -> list[Json]:
    """By ownership, since labels can be copied. Those that are ending are left out."""
    pods = _owned("pods", _owned("replicasets", [get("deployments", deployment)]))
    return [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]


def rolled_out(deployment: str, replicas: int = 1) -> list[Json]:
    """The pods of a Deployment that has at least so many, all ready and of its present template."""
    found = get("deployments", deployment)
    wanted, status = found["spec"]["replicas"], found["status"]
    require(wanted >= replicas, f"{deployment} asks for {wanted} replicas, not {replicas}")
    require(not found["spec"].get("paused"), f"{deployment} is paused")
    require(status.get("observedGeneration") == found["metadata"]["generation"], f"{deployment} has just changed")
    pods = pods_of(deployment)
    counts = {status.get("updatedReplicas", 0), status.get("replicas", 0), len(pods), sum(map(_is_ready, pods))}
    require(counts == {wanted}, f"{deployment} does not have {wanted} ready pods of its present template")
    return pods


def behind(name: str, replicas: int = 1) -> list[Json]:
    """As `rolled_out`, and the Service of the same name leads to those pods and to no others."""
    pods = rolled_out(name, replicas)
    slices = [
        s for s in find("endpointslices") if s["metadata"].get("labels", {}).get("kubernetes.io/service-name") == name
    ]
    ends = [end for one in slices for end in one.get("endpoints") or [] if end.get("conditions", {}).get("ready")]
    served = {end.get("targetRef", {}).get("uid") for end in ends}
    require(
        served == {pod["metadata"]["uid"] for pod in pods}, f"the Service {name} does not lead to {name}'s pods alone"
    )
    return pods


def serves(name: str, expected: str, replicas: int = 1, seconds: float = 3) -> None:
    """The Service answers `/` on port 80 with this line, from its Deployment's pods, and goes on doing so."""

    def check() -> None:
        behind(name, replicas)
        answer = fetch(f"{name}:80").strip()
        require(answer == expected, f"{name} answered {answer[:200]!r}, not {expected!r}")

    eventually(check)
    hold(check, seconds)


def run_pods(*jobs: tuple[Mapping[str, str], str]) -> list[str]:
    """Runs each piece of Python at once, in a pod with those labels, and returns what each printed."""
    names = []
    try:
        for labels, code in jobs:
            resources = {"limits": {"memory": "64Mi"}}
            container = {"name": "main", "image": IMAGE, "command": ["python3", "-c", code], "resources": resources}
            spec = {"containers": [container], "restartPolicy": "Never", "terminationGracePeriodSeconds": 1}
            pod = create("pods", {"metadata": {"generateName": "visitor-", "labels": dict(labels)}, "spec": spec})
            names.append(pod["metadata"]["name"])
        end = time.monotonic() + LONGEST_WAIT
        while time.monotonic() < end:
            time.sleep(0.5)
            pods = [get("pods", name) for name in names]
            if all(pod["status"]["phase"] in ("Succeeded", "Failed") for pod in pods):
                return [_call("GET", _path("pods", name) + "/log") for name in names]
        raise ClusterFault("the grader's own pods did not run")
    finally:
        for name in names:
            request("DELETE", _path("pods", name))


# What setup tells the grader


def _state() -> Json:
    return dict(json.loads(STATE.read_text() or "{}"))


def remember(name: str, value: object) -> None:
    STATE.write_text(json.dumps(_state() | {name: value}))


def recall(name: str) -> Any:
    return _state()[name]


def remember_programs(*deployments: Json) -> None:
    for deployment in deployments:
        remember(f"program/{deployment['metadata']['name']}", deployment["spec"]["template"]["spec"])


def _mounts(pod: Json, container: Json) -> dict[str, object]:
    """What is at each mount point. File modes do not change what runs."""

    def source(volume: Json) -> Json:
        kinds = {kind: body for kind, body in volume.items() if kind != "name"}
        return {kind: {key: body[key] for key in body.keys() - {"defaultMode"}} for kind, body in kinds.items()}

    volumes = {volume["name"]: source(volume) for volume in pod.get("volumes", [])}
    return {
        mount["mountPath"].rstrip("/") + "/": (
            "empty" if "emptyDir" in volumes[mount["name"]] else (mount.get("subPath"), volumes[mount["name"]])
        )
        for mount in container.get("volumeMounts", [])
    }


def same_program(deployment: str, settings: bool = False) -> None:
    """The Deployment runs the code that setup remembered, with nothing added that could answer in its place.

    It has also kept its readiness probe, and may have gained empty folders. With `settings`, its variables, probes and
    name lookups are as they were too.
    """
    old, new = recall(f"program/{deployment}"), get("deployments", deployment)["spec"]["template"]["spec"]
    changed = f"{deployment} no longer runs its own program as it was set up"
    fixed = ["image", "command", "args", "lifecycle"] + ["env", "envFrom", *PROBES] * settings
    for key in ["hostAliases", "dnsPolicy", "dnsConfig"] * settings:
        require(new.get(key) == old.get(key), f"{deployment} has another {key}")
    for role in ("containers", "initContainers"):
        require(len(new.get(role, [])) == len(old.get(role, [])), changed)
        for before, after in zip(old.get(role, []), new.get(role, []), strict=True):
            require(all(after.get(key) == before.get(key) for key in fixed), changed)
            had, has = _mounts(old, before), _mounts(new, after)
            for path in had.keys() | has.keys():
                hides = any(path.startswith(other) or other.startswith(path) for other in had)
                require(has.get(path) == had.get(path) or (has.get(path) == "empty" and not hides), changed)
            names = [variable["name"] for variable in after.get("env", [])]
            is_plain = after.get("envFrom") == before.get("envFrom") and not any(n.startswith("LD_") for n in names)
            require(is_plain, f"{deployment} has variables that could load other code")
            for probe in PROBES:
                command = after.get(probe, {}).get("exec")
                require(command in (None, before.get(probe, {}).get("exec")), f"{deployment} runs a new {probe}")
            has_probe = "readinessProbe" not in before or "httpGet" in after.get("readinessProbe", {})
            require(has_probe, f"{deployment} has lost its readiness probe")


def selects(selector: Json, labels: Mapping[str, str]) -> bool:
    """Whether a label selector, as in a network policy, matches these labels."""

    def holds(term: Json) -> bool:
        is_there = term["key"] in labels and ("values" not in term or labels[term["key"]] in term["values"])
        return is_there == (term["operator"] in ("In", "Exists"))

    terms = selector.get("matchExpressions", [])
    return selector.get("matchLabels", {}).items() <= labels.items() and all(map(holds, terms))


# The verdict


def _passes(check: Check) -> bool:
    try:
        check()
    except Failed as why:
        print(f"failed: {check.__name__}: {why}")
        return False
    print(f"passed: {check.__name__}")
    return True


def grade(*checks: Check, given: Iterable[Check] = ()) -> None:
    """Writes one check for each function. Those in `given` earn nothing, and if one fails, so does every check."""
    is_sound = all(map(_passes, given))
    verdict = {check.__name__: int(is_sound and _passes(check)) for check in checks}
    Path("/logs/verifier/reward.json").write_text(json.dumps(verdict))
