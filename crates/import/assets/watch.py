"""Runs an imported script, and tells a broken cluster or a missing tool from the script's own answer.

    watch.py setup SCRIPT      exits with 0 only if the script did, and nothing was broken
    watch.py cleanup SCRIPT    a failure is only reported

The script finds a `kubectl` that is this file. After each failed call, it asks whether the API server is well.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
SOURCE = HERE / "source"
PULL_FAILURES = {"ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull"}
NO_REGISTRY = re.compile("failed to do request|dial tcp|no such host|toomanyrequests")
NO_SERVER = re.compile("Unable to connect to the server: |The connection to the server .* was refused")
MAX_KEPT_BYTES = 1 << 16
# bash calls this in place of a command that is not there, wherever in a pipeline or a condition it stands.
MISSING_COMMAND = """command_not_found_handle() {
  echo "$1: command not found" >&2
  echo "the image lacks \\`$1\\`; install it in environment/Dockerfile" >> "$SEALRUN_WATCH/faults"
  return 127
}
"""


class Broken(Exception):
    """Something other than the agent's work decided the outcome."""


def settings() -> dict[str, Any]:
    return dict(json.loads((HERE / "imported.json").read_text(encoding="utf-8")))


def ask(kubectl: str, *arguments: str) -> subprocess.CompletedProcess[str]:
    command = [kubectl, "--request-timeout=15s", *arguments]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")


def record(name: str, line: str) -> None:
    with open(Path(os.environ["SEALRUN_WATCH"], name), "a", encoding="utf-8", errors="replace") as file:
        print(line, file=file)


def recorded(folder: Path, name: str) -> list[str]:
    return (folder / name).read_text(encoding="utf-8", errors="replace").splitlines()


def await_account(kubectl: str, namespace: str) -> None:
    """A new namespace takes no pod until it has its account, and few scripts wait for that."""
    deadline = time.monotonic() + 20
    while ask(kubectl, "get", "serviceaccount", "default", "-n", namespace).returncode and time.monotonic() < deadline:
        time.sleep(0.2)


def pass_on(command: list[str]) -> tuple[int, str]:
    """Runs a command with this process's streams, and returns its status and the end of its standard error."""
    said = b""
    # Open descriptors are passed on for the sake of `-f <(...)`.
    with subprocess.Popen(command, close_fds=False, stderr=subprocess.PIPE) as child:
        while child.stderr and (chunk := os.read(child.stderr.fileno(), MAX_KEPT_BYTES)):
            sys.stderr.buffer.write(chunk)
            sys.stderr.buffer.flush()
            said = (said + chunk)[-MAX_KEPT_BYTES:]
    status = child.returncode if child.returncode >= 0 else 128 - child.returncode
    return status, said.decode(errors="replace").strip()


def was_cut_off(said: str) -> bool:
    """Whether kubectl's own last words are that it did not reach the server. A pod's program may have spoken before."""
    last = said.rpartition("\n")[2]
    return NO_SERVER.match(last) is not None and "terminated" not in last


def act_as_kubectl(kubectl: str, phase: str, arguments: list[str]) -> int:
    builds = phase == "setup" and bool({"apply", "create"} & set(arguments))
    status, said = pass_on([kubectl, *arguments])
    call = " ".join(["kubectl", *arguments])[:200]
    if status == 0:
        if builds and len(arguments) == 3 and arguments[:2] in (["create", "namespace"], ["create", "ns"]):
            await_account(kubectl, arguments[2])
    elif (health := ask(kubectl, "get", "--raw", "/readyz")).returncode:
        record("faults", f"`{call}` failed while the API server was unwell: {health.stderr.strip()[-300:]}")
    elif was_cut_off(said) or (builds and "already exists" not in said):
        record("faults", f"`{call}` failed: {said[-300:]}")
    record("statuses", str(status))
    return status


@contextlib.contextmanager
def watching(phase: str) -> Iterator[Path]:
    """Watches the programs that start within it, and raises `Broken` at its end if one met a fault."""
    kubectl = shutil.which("kubectl")
    if kubectl is None:
        raise Broken("there is no kubectl")
    before = dict(os.environ)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "bin").mkdir()
        (folder / "faults").touch()
        (folder / "statuses").touch()
        (folder / "bashrc").write_text(MISSING_COMMAND)
        command = shlex.join([sys.executable, "-IS", str(HERE / "watch.py"), "kubectl", kubectl, phase])
        (folder / "bin/kubectl").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (folder / "bin/kubectl").chmod(0o755)
        os.environ.update(SEALRUN_WATCH=name, BASH_ENV=f"{name}/bashrc", PATH=f"{name}/bin:{os.environ['PATH']}")
        try:
            yield folder
        finally:
            os.environ.clear()
            os.environ.update(before)
        if faults := recorded(folder, "faults"):
            raise Broken("; ".join(list(dict.fromkeys(faults))[:5]))


def workdir(folder: Path) -> Path:
    """A folder from which paths lead to the task's files, be they relative to the task or to its repository."""
    top = folder / "work"
    top.mkdir()
    for entry in SOURCE.iterdir():
        (top / entry.name).symlink_to(entry)
    place = Path(settings()["place"])
    if place.parts and not (top / place.parts[0]).exists():
        (top / place).parent.mkdir(parents=True, exist_ok=True)
        (top / place).symlink_to(SOURCE)
    return top


def command_for(script: Path) -> list[str]:
    with script.open("rb") as file:
        first = file.readline(200)
    if first.startswith(b"\x7fELF") or (first.startswith(b"#!") and not re.search(rb"[/ ](ba|da)?sh\b", first)):
        return [str(script)]
    # Only bash reports missing commands, and it runs what was written for sh.
    flags = [word.decode() for word in first.split()[1:] if first.startswith(b"#!") and re.fullmatch(rb"-[eux]+", word)]
    syntax = subprocess.run(["bash", "-O", "extglob", "-n", script], capture_output=True, text=True, errors="replace")
    if syntax.returncode:
        raise Broken(f"{script.name} is not a valid script: {syntax.stderr.strip()}")
    return ["bash", *flags, str(script)]


def run(phase: str, name: str) -> int:
    """The script's exit status."""
    with watching(phase) as folder:
        try:
            status = subprocess.run(command_for(SOURCE / name), cwd=workdir(folder)).returncode
        except OSError as error:
            raise Broken(f"{name} cannot start: {error}") from error
        # `kubectl exec` passes on the status of a program in a pod, which is the agent's business.
        is_its_own = str(status) not in recorded(folder, "statuses")
    if status < 0 or (status in (126, 127, 137) and is_its_own):
        raise Broken(f"{name} or one of its programs could not run, or was killed (status {status})")
    return status


def full_name(image: str) -> str:
    name = re.sub(r"^(docker\.io/)?(library/)?", "", image)
    return name if re.search(r"[:@]", name.rsplit("/", 1)[-1]) else f"{name}:latest"


def require_images(chosen_too: bool = False) -> None:
    """Raises `Broken` if a pod lacks one of the task's images, or one that the agent chose for want of a registry."""
    wanted, absent = ({full_name(image) for image in settings().get(key, [])} for key in ("images", "absent_images"))
    if not wanted and not chosen_too:
        return
    listing = ask("kubectl", "get", "pods", "--all-namespaces", "-o", "json")
    if listing.returncode:
        raise Broken(f"the pods cannot be listed: {listing.stderr.strip()[-300:]}")
    for pod in json.loads(listing.stdout)["items"]:
        status = pod.get("status", {})
        for container in status.get("initContainerStatuses", []) + status.get("containerStatuses", []):
            waiting, image = container.get("state", {}).get("waiting", {}), full_name(container["image"])
            is_cut_off = chosen_too and image not in absent and NO_REGISTRY.search(waiting.get("message", ""))
            if waiting.get("reason") in PULL_FAILURES and (image in wanted or is_cut_off):
                raise Broken(f"the cluster cannot get the image {image}; store it, and list it in task.toml's `images`")


def main(arguments: list[str]) -> int:
    if arguments[0] == "kubectl":
        return act_as_kubectl(arguments[1], arguments[2], arguments[3:])
    phase, name = arguments
    try:
        if status := run(phase, name):
            raise Broken(f"{name} exited with {status}")
        if phase == "setup":
            require_images()
    except Broken as fault:
        print(f"{phase} failed: {fault}", file=sys.stderr)
        return int(phase == "setup")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
