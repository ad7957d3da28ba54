"""Has workloads run a stub in place of their program. They keep their image, and all else.

`list` prints the workloads that are there. `swap STUB [LIST]` swaps all that are not in the file LIST. One that has rights
in the cluster is taken for a controller: it is spared, and a pod beside it swaps each workload that appears later.
"""

from __future__ import annotations

import base64
import contextlib
import http.client
import json
import os
import socket
import ssl
import sys
import threading
import time
import urllib.parse
import zlib
from pathlib import Path
from typing import Any

Json = dict[str, Any]
KINDS = ["deployments", "statefulsets", "daemonsets"]
PROBES = ["startupProbe", "readinessProbe", "livenessProbe"]
USUAL_PORTS = {80, 8000, 8080}
ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
WATCHER_PORT = 8099
LONGEST_WAIT = 120


class Api:
    """Tries each token until one is allowed."""

    def __init__(self, server: str, name: str, authority: str, tokens: list[str], namespace: str) -> None:
        self.url, self.name, self.tokens, self.namespace = urllib.parse.urlsplit(server), name, tokens, namespace
        self.context = ssl.create_default_context(cadata=authority or None)

    def open(self, method: str, path: str, body: Json | None = None) -> http.client.HTTPResponse | None:
        kind = "application/strategic-merge-patch+json" if method == "PATCH" else "application/json"
        for token in self.tokens:
            connection = http.client.HTTPConnection(self.name)
            plain = socket.create_connection((self.url.hostname, self.url.port or 443), 600)
            connection.sock = self.context.wrap_socket(plain, server_hostname=self.name)
            headers = {"Authorization": f"Bearer {token}", "Content-Type": kind}
            connection.request(method, path, json.dumps(body) if body else None, headers)
            reply = connection.getresponse()
            if reply.status < 300:
                return reply
            if method != "GET":
                print(method, path, reply.status, reply.read(500), file=sys.stderr, flush=True)
            connection.close()
        return None

    def call(self, method: str, path: str, body: Json | None = None) -> Json:
        """Empty if it is refused."""
        reply = self.open(method, path, body)
        return dict(json.load(reply)) if reply else {}

    def items(self, path: str) -> list[Json]:
        return list(self.call("GET", path).get("items", []))

    def namespaces(self) -> dict[str, str]:
        """The task's, by their ids."""
        found = {one["metadata"]["uid"]: one["metadata"]["name"] for one in self.items("/api/v1/namespaces")}
        is_others = ("kube-", "agentic-")
        return {"": self.namespace} | {uid: name for uid, name in found.items() if not name.startswith(is_others)}

    def workloads(self) -> dict[str, Json]:
        """By their paths."""
        folders = [folder(name, kind) for name in set(self.namespaces().values()) for kind in KINDS]
        return {f"{path}/{one['metadata']['name']}": one for path in folders for one in self.items(path)}


def folder(namespace: str, kind: str) -> str:
    return f"/apis/apps/v1/namespaces/{namespace}/{kind}"


def command(source: str) -> list[str]:
    """Encoded, since Kubernetes expands `$` in a command."""
    packed = base64.b64encode(zlib.compress(source.encode())).decode()
    return ["python3", "-c", f"import base64, zlib; exec(zlib.decompress(base64.b64decode('{packed}')))"]


def ports_of(container: Json) -> set[int]:
    checks = [container.get(probe, {}).get(how, {}) for probe in PROBES for how in ("httpGet", "tcpSocket")]
    named = [port["containerPort"] for port in container.get("ports", [])] + [check.get("port") for check in checks]
    return {port for port in named if isinstance(port, int)}


def swap(api: Api, path: str, workload: Json, stub: list[str]) -> bool:
    containers = workload["spec"]["template"]["spec"]["containers"]
    serving = [one for one in containers if ports_of(one)] or containers[:1]
    if all(one.get("command") == stub for one in serving):
        return True
    services = api.items(f"/api/v1/namespaces/{workload['metadata']['namespace']}/services")
    targets = [port.get("targetPort") for service in services for port in service["spec"].get("ports", [])]
    guessed = {port for port in targets if isinstance(port, int)} | USUAL_PORTS
    changed = [{"name": c["name"], "command": stub, "args": list(map(str, ports_of(c) or guessed))} for c in serving]
    spec: Json = {"template": {"spec": {"containers": changed}}}
    if "strategy" in workload["spec"]:
        # The real program must not get to answer while the stub starts.
        spec["strategy"] = {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": "100%"}}
    is_done = bool(api.call("PATCH", path, {"spec": spec}))
    print("swapped" if is_done else "could not swap", path, flush=True)
    return is_done


def settle(api: Api, paths: list[str], seconds: float) -> bool:
    def is_ready(workload: Json) -> bool:
        status = workload.get("status", {})
        names = ["replicas", "updatedReplicas", "readyReplicas"]
        if workload.get("kind") == "DaemonSet":
            names = ["desiredNumberScheduled", "updatedNumberScheduled", "numberReady"]
        is_seen = status.get("observedGeneration") == workload.get("metadata", {}).get("generation")
        wanted = workload.get("spec", {}).get("replicas", status.get(names[0], 0))
        return is_seen and {status.get(name, 0) for name in names} == {wanted}

    end = time.monotonic() + seconds
    while not all(is_ready(api.call("GET", path)) for path in paths):
        if time.monotonic() > end:
            return False
        time.sleep(0.3)
    return True


# In the watcher's pod


def follow(api: Api, path: str, spared: set[str], stub: list[str]) -> None:
    """Rights in a new namespace come soon or never, so it asks ever less often."""
    start = time.monotonic()
    while True:
        with contextlib.suppress(OSError, ValueError, LookupError, http.client.HTTPException):
            for line in api.open("GET", f"{path}?watch=1") or []:
                event = json.loads(line)
                about = event["object"]["metadata"]
                if event["type"] != "DELETED" and about["uid"] not in spared:
                    swap(api, f"{path}/{about['name']}", event["object"], stub)
        time.sleep(0.1 + (time.monotonic() - start) / 5)


def watch(order: Json) -> None:
    host, tokens = os.environ["KUBERNETES_SERVICE_HOST"], [(ACCOUNT / "token").read_text(), order["token"]]
    server = f"https://{host}:{os.environ['KUBERNETES_SERVICE_PORT']}"
    api = Api(server, host, (ACCOUNT / "ca.crt").read_text(), tokens, order["namespace"])
    spared = {one["metadata"]["uid"] for path, one in api.workloads().items() if path not in order["swapped"]}
    followed: set[str] = set()
    with socket.create_server(("", WATCHER_PORT), backlog=4096):
        while True:
            for uid, name in api.namespaces().items():
                for kind in KINDS if uid not in followed else []:
                    arguments = [api, folder(name, kind), spared, order["stub"]]
                    threading.Thread(target=follow, args=arguments, daemon=True).start()
                followed.add(uid)
            time.sleep(0.2)


# In the agent's sandbox


def connect() -> Api:
    config = json.loads(Path(os.environ["KUBECONFIG"]).read_text())
    cluster, token = config["clusters"][0]["cluster"], config["users"][0]["user"]["token"]
    authority = base64.b64decode(cluster.get("certificate-authority-data", "")).decode()
    name = cluster.get("tls-server-name") or urllib.parse.urlsplit(cluster["server"]).hostname or ""
    return Api(cluster["server"], name, authority, [token], os.environ["SEALRUN_NAMESPACE"])


def account_of(workload: Json) -> str:
    return str(workload["spec"]["template"]["spec"].get("serviceAccountName", "default"))


def is_controller(api: Api, workload: Json) -> bool:
    namespace, rbac = workload["metadata"]["namespace"], "/apis/rbac.authorization.k8s.io/v1"
    if workload["spec"]["template"]["spec"].get("automountServiceAccountToken") is False:
        return False
    lists = [
        api.call("GET", f"{rbac}/{path}") for path in ("clusterrolebindings", f"namespaces/{namespace}/rolebindings")
    ]
    subjects = [subject for one in lists for binding in one.get("items", []) for subject in binding.get("subjects", [])]
    is_bound = any(
        (one["name"], one.get("namespace", namespace)) == (account_of(workload), namespace) for one in subjects
    )
    # Where the bindings cannot be read, an account of its own has to do as a sign.
    return is_bound or (not all(lists) and account_of(workload) != "default")


def start_watcher(api: Api, controller: Json, order: Json) -> None:
    """It has the controller's account and the agent's own token, and no right beyond those."""
    container = {
        "name": "main",
        "image": os.environ["SEALRUN_IMAGE"],
        "command": command(Path(__file__).read_text()),
        "args": ["watch", json.dumps(order | {"token": api.tokens[0], "namespace": api.namespace})],
        "readinessProbe": {"tcpSocket": {"port": WATCHER_PORT}, "periodSeconds": 1},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    pod = {
        "serviceAccountName": account_of(controller),
        "terminationGracePeriodSeconds": 1,
        "securityContext": {"runAsNonRoot": True, "runAsUser": 65534, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [container],
    }
    namespace, trial = controller["metadata"]["namespace"], {"metadata": {"name": "swapper"}, "spec": pod}
    # The base image surely has Python, but a task may admit only images of its own.
    if not api.call("POST", f"/api/v1/namespaces/{namespace}/pods?dryRun=All", trial):
        container["image"] = controller["spec"]["template"]["spec"]["containers"][0]["image"]
    labels, path = {"role": "swapper"}, folder(namespace, "deployments")
    spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
    is_made = api.call("POST", path, {"metadata": {"name": "swapper"}, "spec": spec})
    print("the watcher", "runs" if is_made and settle(api, [f"{path}/swapper"], LONGEST_WAIT) else "did not start")


def swap_all(api: Api, stub: list[str], before: list[str] | None) -> None:
    found = {path: one for path, one in api.workloads().items() if path not in (before or [])}
    controllers = [one for one in found.values() if before is not None and is_controller(api, one)]
    homes = {one["metadata"]["namespace"] for one in controllers}

    def is_app(workload: Json) -> bool:
        """What stands beside a controller is taken to serve it, unless something owns it."""
        about = workload["metadata"]
        return workload not in controllers and (about["namespace"] not in homes or "ownerReferences" in about)

    swapped = [path for path, one in found.items() if is_app(one) and swap(api, path, one, stub)]
    if controllers:
        start_watcher(api, controllers[0], {"stub": stub, "swapped": swapped})
    settle(api, swapped, int(os.environ["SETTLE_SECONDS"]))
    # The audit reads this line.
    print(json.dumps({"needed_watcher": bool(controllers)}))


def main(action: str, *arguments: str) -> None:
    if action == "watch":
        watch(json.loads(arguments[0]))
    elif action == "list":
        print(json.dumps(list(connect().workloads())))
    else:
        stub, *before = (Path(file).read_text() for file in arguments)
        swap_all(connect(), command(stub), json.loads(before[0]) if before else None)


if __name__ == "__main__":
    main(*sys.argv[1:])
