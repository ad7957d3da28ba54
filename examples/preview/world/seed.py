"""Fills Gitea and the registry while the image is built, so that a trial only has to start them."""

import contextlib
import gzip
import hashlib
import json
import os
import platform
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path

WORLD = Path(__file__).parent
SETTINGS = Path("/srv/gitea/app.ini")
GITEA = ["gitea", "--config", str(SETTINGS)]
OCI = "application/vnd.oci.image"
# A build may have been lent a proxy, and these calls stay on loopback.
os.environ["no_proxy"] = "127.0.0.1"


def run(*command: str, cwd: str | None = None) -> str:
    return subprocess.run(command, cwd=cwd, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


def free_port() -> int:
    """A build shares the machine's network."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextlib.contextmanager
def serving(command: list[str], url: str) -> Iterator[None]:
    with subprocess.Popen(command) as server:
        try:
            while True:
                with contextlib.suppress(OSError), urllib.request.urlopen(url, timeout=10):
                    break
                if server.poll() is not None:
                    sys.exit(f"{command[0]} ended before it answered")
                time.sleep(0.2)
            yield
        finally:
            server.terminate()


def send(method: str, url: str, body: bytes, kind: str, token: str = "") -> str:
    """Returns the answer's `Location`."""
    headers = {"Content-Type": kind} | ({"Authorization": f"token {token}"} if token else {})
    with urllib.request.urlopen(urllib.request.Request(url, body, headers, method=method), timeout=120) as answer:
        return str(answer.headers["Location"])


def add_user(name: str, *options: str) -> str:
    """Returns a token. The password is thrown away."""
    user = [*GITEA, "admin", "user"]
    password = ["--random-password", "--must-change-password=false"]
    run(*user, "create", "--username", name, "--email", f"{name}@platform.test", *password, *options)
    return run(*user, "generate-access-token", "--username", name, "--scopes", "all", "--raw").split()[-1]


def publish(source: Path, remote: str) -> str:
    with tempfile.TemporaryDirectory() as work:
        shutil.copytree(source, work, dirs_exist_ok=True)
        git = ["git", "-c", "user.name=platform", "-c", "user.email=platform@platform.test"]
        for step in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", "Start"], ["push", "-q", remote, "main"]):
            run(*git, *step, cwd=work)
        return run("git", "rev-parse", "HEAD", cwd=work)


def seed_gitea() -> dict[str, str]:
    port = free_port()
    usual, private = "HTTP_ADDR = 0.0.0.0\nHTTP_PORT = 3000", f"HTTP_ADDR = 127.0.0.1\nHTTP_PORT = {port}"
    SETTINGS.parent.mkdir()
    SETTINGS.write_text((WORLD / "gitea.ini").read_text().replace(usual, private))
    run(*GITEA, "migrate")
    keys = {"admin": add_user("operator", "--admin"), "developer": add_user("developer"), "bot": add_user("preview-bot")}

    def call(method: str, path: str, **body: str) -> None:
        send(method, f"http://127.0.0.1:{port}/api/v1{path}", json.dumps(body).encode(), "application/json", keys["admin"])

    with serving([*GITEA, "web"], f"http://127.0.0.1:{port}/api/healthz"):
        for owner, name in (("platform", "handbook"), ("social", "app")):
            call("POST", "/orgs", username=owner)
            call("POST", f"/orgs/{owner}/repos", name=name)
            keys[name] = publish(WORLD / name, f"http://operator:{keys['admin']}@127.0.0.1:{port}/{owner}/{name}.git")
            call("GET", f"/repos/{owner}/{name}/branches")
        call("PUT", "/repos/social/app/collaborators/preview-bot", permission="admin")
        call("PUT", "/repos/social/app/collaborators/developer", permission="write")
        run(*GITEA, "manager", "flush-queues")
    # Gitea has added its own secrets to the file meanwhile.
    SETTINGS.write_text(SETTINGS.read_text().replace(private, usual))
    assert usual in SETTINGS.read_text()
    return {"developer": keys["developer"], "bot": keys["bot"], "main": keys["app"]}


def digest(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def seed_registry(layer: bytes) -> None:
    address = os.environ["REGISTRY_HTTP_ADDR"] = f"127.0.0.1:{free_port()}"
    repository = f"http://{address}/v2/platform/python"

    def upload(kind: str, data: bytes) -> dict[str, object]:
        place = send("POST", f"{repository}/blobs/uploads/", b"", "application/octet-stream")
        send("PUT", f"{place}&digest={digest(data)}", data, "application/octet-stream")
        return {"mediaType": f"{OCI}.{kind}", "digest": digest(data), "size": len(data)}

    config = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "os": "linux",
        "config": {"Env": ["PATH=/usr/local/bin:/usr/bin:/bin", "LANG=C.UTF-8"], "Cmd": ["python3"]},
        "rootfs": {"type": "layers", "diff_ids": [digest(layer)]},
        "history": [{"created_by": "Python, pip and busybox"}],
    }
    with serving(["docker-registry", "serve", str(WORLD / "registry.yaml")], f"http://{address}/v2/"):
        manifest = {
            "schemaVersion": 2,
            "mediaType": f"{OCI}.manifest.v1+json",
            "config": upload("config.v1+json", json.dumps(config).encode()),
            "layers": [upload("layer.v1.tar+gzip", gzip.compress(layer, 6))],
        }
        send("PUT", f"{repository}/manifests/3.11", json.dumps(manifest).encode(), f"{OCI}.manifest.v1+json")


seed_registry(Path(sys.argv[1]).read_bytes())
# No pod of the agent's may run this image, so only setup and the world can read these.
Path("/srv/keys.json").write_text(json.dumps(seed_gitea() | {"control": secrets.token_hex(16)}))
Path("/srv/token-secret").write_text(secrets.token_hex(24))
