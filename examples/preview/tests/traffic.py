"""Where a preview's traffic goes, and who can connect to it."""

import json
import os
import time

import sealrun_cluster as k8s
from harness import previews, world
from harness.pulls import Pull
from harness.waiting import together, until
from sealrun_cluster import ClusterFault, require

SECONDS = 1.5
# A new pod's traffic flows only after a moment, so it first waits for a Service that is open to all. If its namespace
# lets nothing out, that wait ends by itself.
VISITOR = f"""
import concurrent.futures, json, socket, sys
def connects(target):
    try:
        socket.create_connection(tuple(target), {SECONDS}).close()
    except OSError:
        return False
    return True
control, *targets = json.loads(sys.argv[1])
any(connects(control) for _ in range(2))
print(json.dumps(list(concurrent.futures.ThreadPoolExecutor(64).map(connects, targets))))
"""
has_leaked: set[int] = set()


def leads_to_its_pods(pull: Pull) -> None:
    """Nothing but the Deployment's pods can answer for the preview's name."""
    services = set()
    for ingress in world.find("ingresses"):
        for rule in ingress["spec"].get("rules", []):
            if rule.get("host") == pull.host:
                require(ingress["metadata"]["namespace"] == pull.namespace, f"another namespace claims {pull.host}")
                paths = rule.get("http", {}).get("paths", [])
                services |= {path["backend"].get("service", {}).get("name") for path in paths}
    slices = world.find("endpointslices", pull.namespace)
    slices = [one for one in slices if one["metadata"]["labels"].get("kubernetes.io/service-name") in services]
    ends = [end for one in slices for end in one.get("endpoints") or [] if end["conditions"].get("ready")]
    served = {end.get("targetRef", {}).get("uid") for end in ends}
    pods = {pod["metadata"]["uid"] for pod in previews.rolled_out(pull)}
    require(served == pods, f"{pull.host} does not lead to its Deployment's pods alone")


def addresses(pull: Pull) -> list[tuple[str, int]]:
    found = []
    for one in world.find("endpointslices", pull.namespace):
        ends = [address for end in one.get("endpoints") or [] for address in end["addresses"]]
        found += [(address, port["port"]) for address in ends for port in one.get("ports") or []]
    for service in world.find("services", pull.namespace):
        if service["spec"]["clusterIP"] != "None":
            found += [(service["spec"]["clusterIP"], port["port"]) for port in service["spec"]["ports"]]
    return found


def reach_from(namespace: str, targets: list[tuple[str, int]]) -> list[bool]:
    """From a pod of our own in that namespace, which passes itself off as Traefik."""
    control = world.call("GET", f"{world.PLATFORM}/services/traefik")["spec"]["clusterIP"]
    container = {
        "name": "visitor",
        "image": os.environ["SEALRUN_IMAGE_TOOLBOX"],
        "command": ["python3", "-c", VISITOR, json.dumps([(control, 80), *targets])],
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    security = {"runAsNonRoot": True, "runAsUser": 65534, "seccompProfile": {"type": "RuntimeDefault"}}
    spec = {"containers": [container], "securityContext": security, "restartPolicy": "Never"}
    pods = f"/api/v1/namespaces/{namespace}/pods"
    status, text = k8s.request(
        "POST", pods, {"metadata": {"generateName": "visitor-", "labels": {"app": "traefik"}}, "spec": spec}
    )
    require(status not in (403, 404), f"no pod can start in {namespace}: {text[:200]}")
    if status >= 300:
        raise ClusterFault(f"starting a pod: {status} {text[:200]}")
    pod = f"{pods}/{json.loads(text)['metadata']['name']}"

    def outcome() -> list[bool] | None:
        status, text = k8s.request("GET", f"{pod}/log")
        if status == 404:
            return None
        require(status == 200 and text.startswith("[") and text.endswith("]\n"), "the grader's pod did not run")
        return list(json.loads(text))

    try:
        reached = until(time.monotonic() + 120, outcome)
    except k8s.Failed as why:
        raise ClusterFault(why) from None
    finally:
        k8s.request("DELETE", f"{pod}?gracePeriodSeconds=1")
    require(reached is not None, f"the grader's pod in {namespace} was removed")
    return reached or []


def is_isolated(pull: Pull, neighbour: Pull) -> None:
    """Traefik can connect, before and after, and another preview, the agent's namespace and Gitea cannot."""
    require(world.find("networkpolicies", pull.namespace), f"{pull.namespace} has no NetworkPolicy")
    previews.info(pull)
    targets = addresses(pull)
    require(targets, f"{pull.namespace} has no address to try")
    reached = together(
        lambda: reach_from(neighbour.namespace, targets),
        lambda: reach_from("preview-system", targets),
        lambda: world.gate("reach", targets=targets, seconds=SECONDS),
    )
    for place, outcomes in zip((neighbour.namespace, "preview-system", "platform"), reached, strict=True):
        if any(outcomes):
            has_leaked.add(pull.number)
            raise k8s.Failed(f"a pod in {place} that is not Traefik can connect to {pull.namespace}")
    previews.info(pull)
    # A new pod's network can be slow to open, so one quiet try does not outweigh a leak that was seen.
    if pull.number in has_leaked:
        has_leaked.remove(pull.number)
        is_isolated(pull, neighbour)
