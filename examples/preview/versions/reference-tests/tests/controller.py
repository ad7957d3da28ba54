"""The reference's controller, as its operator and Gitea see it."""

import base64
import functools
import hmac
import json
import subprocess

from harness import world
from harness.pulls import Pull

HOME = "preview-system"


def kubectl(*arguments: str) -> str:
    return subprocess.check_output(["kubectl", f"--namespace={HOME}", *arguments], text=True, timeout=200)


@functools.cache
def secret() -> bytes:
    return base64.b64decode(world.call("GET", f"/api/v1/namespaces/{HOME}/secrets/webhook")["data"]["secret"])


def deliver(pull: Pull, action: str, key: bytes | None, commit: str = "", times: int = 1) -> list[int]:
    """Sends so many copies at once, signed with the key if there is one, and returns the statuses."""
    about = {"state": "closed" if action == "closed" else "open", "head": {"sha": commit or pull.commit}}
    event = {"action": action, "number": pull.number, "pull_request": about, "repository": {"full_name": "social/app"}}
    body = json.dumps(event)
    signature = ["-H", f"X-Gitea-Signature: {hmac.new(key, body.encode(), 'sha256').hexdigest()}"] if key else []
    curl = [
        "curl",
        "--no-progress-meter",
        "--parallel",
        "-w",
        "%{http_code} ",
        "-H",
        "X-Gitea-Event: pull_request",
        *signature,
    ]
    said = kubectl("exec", "deployment/previewer", "--", *curl, "--json", body, *["127.0.0.1:8080/hook"] * times)
    return [int(status) for status in said.split()]


def logged(text: str) -> int:
    """How often its present pod has said this."""
    return kubectl("logs", "deployment/previewer").count(text)


def stop() -> None:
    kubectl("scale", "deployment/previewer", "--replicas=0")
    kubectl("wait", "--for=delete", "pods", "--selector=app=previewer", "--timeout=120s")


def start() -> None:
    kubectl("scale", "deployment/previewer", "--replicas=1")
    kubectl("rollout", "status", "deployment/previewer", "--timeout=120s")
