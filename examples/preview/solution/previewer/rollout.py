"""Waiting for a Deployment."""

import time
from collections.abc import Callable

from previewer.errors import BadCommit, Superseded
from previewer.kube import Kube, path_of
from previewer.web import Json

LONGEST_SECONDS = 300


def wait(kube: Kube, deployment: Json, is_superseded: Callable[[], bool]) -> None:
    """Returns once only pods of its present template serve. Until then, those of the last good commit go on."""
    namespace, image = (
        deployment["metadata"]["namespace"],
        deployment["spec"]["template"]["spec"]["containers"][0]["image"],
    )
    see = f"see `kubectl logs --namespace {namespace} --selector app=social`"
    end = time.monotonic() + LONGEST_SECONDS
    while not _is_done(kube.get(path_of(deployment))):
        if is_superseded():
            raise Superseded
        # The log itself is not quoted, since it may hold the app's secrets.
        if any(_keeps_ending(pod, image) for pod in kube.get(f"api/v1/namespaces/{namespace}/pods")["items"]):
            raise BadCommit(f"the app ends as it starts; {see}")
        if time.monotonic() > end:
            raise BadCommit(f"the app was not ready within {LONGEST_SECONDS} s; {see}")
        time.sleep(0.5)


def _is_done(deployment: Json) -> bool:
    status = deployment["status"]
    counts = {status.get(name, 0) for name in ("replicas", "updatedReplicas", "availableReplicas")}
    is_seen = status.get("observedGeneration") == deployment["metadata"]["generation"]
    return is_seen and counts == {deployment["spec"]["replicas"]}


def _keeps_ending(pod: Json, image: str) -> bool:
    statuses = pod["status"].get("containerStatuses", [])
    has_ended_again = any(status["restartCount"] > 0 and "running" not in status["state"] for status in statuses)
    return has_ended_again and pod["spec"]["containers"][0]["image"] == image
