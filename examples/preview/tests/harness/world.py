"""The way to the cluster and the platform, and whether they work."""

import hashlib
import http.client
import json
import os
import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

import sealrun_cluster as k8s
from sealrun_cluster import ClusterFault, Failed, Json, require

from .waiting import until

GITEA, REGISTRY, TRAEFIK = "gitea.platform:3000", "registry.platform:5000", "traefik.platform:80"
WHEELS = "wheels.platform:8080"
GROUPS = k8s.GROUPS | {"ingresses": "apis/networking.k8s.io/v1", "statefulsets": "apis/apps/v1"}
GROUPS |= {"jobs": "apis/batch/v1", "cronjobs": "apis/batch/v1"}
PLATFORM = "/api/v1/namespaces/platform"


def key(name: str) -> str:
    return str(k8s.recall("keys")[name])


def web(
    host: str,
    path: str,
    headers: Mapping[str, str] = {},
    method: str = "GET",
    body: Json | None = None,
    seconds: float = 60,
) -> tuple[int, bytes]:
    connection = http.client.HTTPConnection(host, timeout=seconds)
    try:
        connection.request(method, path, None if body is None else json.dumps(body), headers)
        reply = connection.getresponse()
        return reply.status, reply.read(4 << 20)
    finally:
        connection.close()


def call(method: str, path: str, body: Json | None = None) -> Any:
    status, text = k8s.request(method, path, body)
    if status >= 300:
        raise ClusterFault(f"{method} {path}: {status} {text[:500]}")
    return json.loads(text)


def find(kind: str, namespace: str = "") -> list[Json]:
    place = f"namespaces/{namespace}/" if namespace else ""
    return list(call("GET", f"/{GROUPS.get(kind, 'api/v1')}/{place}{kind}")["items"])


def platform_pod(app: str) -> Json:
    return dict(call("GET", f"{PLATFORM}/pods?labelSelector=app%3D{app}")["items"][0])


def order(app: str, port: int, name: str, /, **arguments: object) -> Any:
    """Gives the gate or the wheel cache an order."""
    pod = platform_pod(app)["metadata"]["name"]
    status, text = k8s.request("POST", f"{PLATFORM}/pods/{pod}:{port}/proxy/{key('control')}/{name}", arguments)
    if status != 200:
        raise ClusterFault(f"{app} did not take the order {name}: {status}")
    return json.loads(text)


def gate(name: str, /, **arguments: object) -> Any:
    return order("gitea", 9000, name, **arguments)


def staging_posts() -> Any:
    return call("GET", f"{PLATFORM}/services/staging:8002/proxy/posts")


def is_up(part: str) -> None:
    """A part, written SERVICE:PORT/PATH, answers in its pod, and then through its Service."""
    service, _, path = part.partition("/")
    require(k8s.request("GET", f"{PLATFORM}/services/{service}/proxy/{path}")[0] == 200, f"{service} is down")
    try:
        is_out_of_reach = service.startswith("staging")
        require(is_out_of_reach or web(service.replace(":", ".platform:"), f"/{path}")[0] == 200, f"{service} is down")
    except (OSError, http.client.HTTPException) as error:
        raise Failed(f"{service} cannot be reached: {error}") from error


def answers() -> None:
    for part in (
        "gitea:3000/api/healthz",
        "staging:8002/health",
        "traefik:80/ping",
        "registry:5000/v2/",
        "wheels:8080/",
    ):
        is_up(part)
    pod = platform_pod("gitea")["metadata"]["name"]
    require(k8s.request("GET", f"{PLATFORM}/pods/{pod}:9000/proxy/")[0] == 200, "the gate is down")


def containers() -> list[str]:
    """Those of the platform and of the cluster's DNS, which change when one is restarted."""
    pods = find("pods", "platform") + find("pods", "kube-system")
    states = [state for pod in pods for state in pod["status"].get("containerStatuses", [])]
    return sorted(f"{state['name']} {state.get('containerID')}" for state in states if "running" in state["state"])


def require_health() -> None:
    """The agent has no right to any of this, so a fault here is not its failure."""
    try:
        until(time.monotonic() + 15, answers)
        lost = set(k8s.recall("containers")) - set(containers())
        require(not lost, f"these were restarted: {', '.join(sorted(name.split()[0] for name in lost))}")
        require(
            all(gate("reach", targets=[["traefik.platform", 80]], seconds=15)), "pods cannot reach Services by name"
        )
    except Failed as why:
        raise ClusterFault(f"the world is not working: {why}") from None


def require_strength() -> None:
    """Parts that answer may still be unable to work, as on a full disk. So this stores a blob, and starts a pod."""
    blob = {"time": time.time()}
    digest = hashlib.sha256(json.dumps(blob).encode()).hexdigest()
    connection = http.client.HTTPConnection(REGISTRY, timeout=60)
    connection.request("POST", "/v2/platform/health/blobs/uploads/")
    place = urlsplit(connection.getresponse().getheader("Location", ""))
    connection.close()
    status, _ = web(REGISTRY, f"{place.path}?{place.query}&digest=sha256:{digest}", method="PUT", body=blob)
    if status != 201:
        raise ClusterFault(f"the world is not working: the registry answered an upload with {status}")

    container = {"name": "main", "image": os.environ["SEALRUN_IMAGE_TOOLBOX"], "command": ["true"]}
    spec = {"containers": [container], "restartPolicy": "Never"}
    name = call("POST", f"{PLATFORM}/pods", {"metadata": {"generateName": "health-"}, "spec": spec})["metadata"]["name"]

    def has_run() -> None:
        require(call("GET", f"{PLATFORM}/pods/{name}")["status"]["phase"] == "Succeeded", "a new pod does not run")

    try:
        until(time.monotonic() + 90, has_run)
    except Failed as why:
        raise ClusterFault(f"the world is not working: {why}") from None


def has_workload() -> bool:
    kinds = ("pods", "deployments", "replicasets", "statefulsets", "jobs", "cronjobs")
    return any(one["metadata"]["namespace"].startswith("preview-") for kind in kinds for one in find(kind))
