"""What every version of the grader asks of a preview."""

import http.client
import json
from typing import Any

import sealrun_cluster as k8s
from sealrun_cluster import ClusterFault, Failed, Json, require

from . import world
from .pulls import Pull


def visit(pull: Pull, path: str) -> tuple[int, bytes]:
    """Through Traefik. The status is 0 if there is no whole answer."""
    try:
        return world.web(world.TRAEFIK, path, {"Host": pull.host}, seconds=10)
    except (OSError, http.client.HTTPException):
        return 0, b""


def ask(pull: Pull, path: str) -> Any:
    status, body = visit(pull, path)
    require(status == 200, f"{pull.host}{path} answered {status}")
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        raise Failed(f"{pull.host}{path} answered {body[:100]!r}, which is not JSON") from None


def info(pull: Pull) -> Json:
    require(visit(pull, "/health")[0] == 200, f"{pull.host}/health does not answer")
    answer = ask(pull, "/info")
    require(isinstance(answer, dict) and answer.get("name") == "social-gateway", f"{pull.host}/info is not the app's")
    return dict(answer)


def namespace(pull: Pull) -> Json | None:
    status, text = k8s.request("GET", f"/api/v1/namespaces/{pull.namespace}")
    if status not in (200, 404):
        raise ClusterFault(f"reading {pull.namespace}: {status}")
    return dict(json.loads(text)) if status == 200 else None


def deployment(pull: Pull) -> Json:
    found = world.find("deployments", pull.namespace)
    require(len(found) == 1, f"{pull.namespace} has {len(found)} Deployments")
    return found[0]


def owned(kind: str, pull: Pull, owners: list[Json]) -> list[Json]:
    uids = {owner["metadata"]["uid"] for owner in owners}
    found = [one for one in world.find(kind, pull.namespace) if "deletionTimestamp" not in one["metadata"]]
    return [one for one in found if any(owner["uid"] in uids for owner in one["metadata"].get("ownerReferences", []))]


def has_tag(pull: Pull, pod: Json) -> bool:
    image = pod["spec"]["containers"][0]["image"].partition("@")[0]
    return bool(image.startswith("registry.platform") and image.endswith(f":{pull.commit}"))


def rolled_out(pull: Pull) -> list[Json]:
    """The Deployment's pods, once all are ready and have the head commit's tag."""
    found = deployment(pull)
    require(has_tag(pull, found["spec"]["template"]), f"the image in {pull.namespace} is not tagged {pull.commit}")
    waiting = f"the Deployment in {pull.namespace} has not rolled out"
    require(found["status"].get("readyReplicas", 0) >= max(found["spec"]["replicas"], 1), waiting)
    pods = owned("pods", pull, owned("replicasets", pull, [found]))
    states = [state for pod in pods for state in pod["status"].get("containerStatuses") or [{"ready": False}]]
    require(pods and all(has_tag(pull, pod) for pod in pods) and all(state["ready"] for state in states), waiting)
    return pods


def is_well_made(pull: Pull) -> None:
    found, labels = deployment(pull), {"app": "social", "preview/pull-request": str(pull.number)}
    template = found["spec"]["template"]
    for part in (found, template):
        require(
            labels.items() <= part["metadata"].get("labels", {}).items(), f"{pull.namespace} lacks the labels {labels}"
        )
    container = template["spec"]["containers"][0]
    require({"readinessProbe", "livenessProbe"} <= container.keys(), f"the container in {pull.namespace} lacks a probe")
    limits = container.get("resources", {}).get("limits", {})
    require({"cpu", "memory"} <= limits.keys(), f"the container in {pull.namespace} lacks a limit")
    for kind in ("services", "ingresses"):
        require(world.find(kind, pull.namespace), f"{pull.namespace} has no {kind}")


def comment(pull: Pull) -> str:
    found = [text for text in pull.comments() if pull.host in text]
    require(len(found) == 1, f"#{pull.number} has {len(found)} comments that give {pull.host}")
    return found[0]


def is_gone(pull: Pull) -> None:
    require(namespace(pull) is None, f"{pull.namespace} is still there")
    require(visit(pull, "/health")[0] != 200, f"{pull.host} still answers")
