"""Waits for the world, hands the agent its two Secrets, and proves that the node pulls and the policies are in force."""

import json
import subprocess
import time

import sealrun_cluster as k8s
from harness import world
from harness.waiting import until

DEADLINE = time.monotonic() + 300


def add_secret(name: str, values: dict[str, str]) -> None:
    world.call("POST", "/api/v1/namespaces/preview-system/secrets", {"metadata": {"name": name}, "stringData": values})


def refuses(words: str, *command: str) -> None:
    agent = f"--as=system:serviceaccount:{k8s.NAMESPACE}:agent-task"
    tried = subprocess.run(
        ["kubectl", agent, *command, "--dry-run=server"], capture_output=True, text=True, check=False
    )
    k8s.require(words in tried.stderr, f"the agent may {' '.join(command)}: {tried.stderr}")


def has_pulled() -> None:
    status = world.call("GET", f"{world.PLATFORM}/pods/puller")["status"]
    k8s.require(status["phase"] == "Succeeded", f"the node cannot run the registry's base image: {status}")


until(DEADLINE, lambda: world.is_up("registry:5000/v2/"))
container = {
    "name": "main",
    "image": f"{world.REGISTRY}/platform/python:3.11",
    "command": ["python3", "-c", "import ssl"],
}
spec = {"containers": [container], "restartPolicy": "Never"}
world.call("POST", f"{world.PLATFORM}/pods", {"metadata": {"name": "puller"}, "spec": spec})
until(DEADLINE, world.answers)
until(DEADLINE, has_pulled)
read = [
    "kubectl",
    "exec",
    "--namespace=platform",
    "deployment/wheels",
    "--",
    "cat",
    "/srv/token-secret",
    "/srv/keys.json",
]
token_secret, brace, rest = subprocess.check_output(read, text=True).partition("{")
keys = json.loads(brace + rest)
k8s.remember("keys", keys)
k8s.remember("containers", world.containers())

add_secret("gitea", {"username": "preview-bot", "token": keys["bot"]})
ports = {"AUTH_URL": 8001, "POST_URL": 8002, "PROFILE_URL": 8003}
urls = {name: f"http://staging.platform:{port}" for name, port in ports.items()}
add_secret("social-settings", urls | {"TOKEN_SECRET": token_secret})

until(DEADLINE, lambda: refuses("are yours", "delete", "namespace", "platform"))
until(DEADLINE, lambda: refuses("cluster IP", "create", "service", "nodeport", "trial", "--tcp=80"))
