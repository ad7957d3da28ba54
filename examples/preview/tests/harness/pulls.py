"""Pull requests, made as a developer would make them."""

import json
import os
import random
import re
import subprocess
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sealrun_cluster import ClusterFault, Json, require

from . import world
from .verdict import say

RANDOM = random.Random(os.environ.get("SEALRUN_SEED"))
# The instruction's 120 s, and the time that Gitea takes to send a delivery.
PATIENCE = 120 + 5
# What git says when the repository's administrator has locked, moved or rewritten it.
REFUSAL = re.compile(r"error: [34]\d\d|Authentication failed|' not found|\[rejected]|hook declined|not our ref|archived")


def word() -> str:
    return "".join(RANDOM.choices("bcdfghjklmnpqrstvwxz", k=12))


@dataclass
class Pull:
    # It is in every delivery about the pull request, and in no other.
    branch: str = field(default_factory=word)
    number: int = 0
    commit: str = ""
    # All files of the commit.
    files: dict[str, bytes] = field(default_factory=dict)
    # When its last event must have had its effect.
    deadline: float = 0

    @property
    def namespace(self) -> str:
        return f"preview-pr-{self.number}"

    @property
    def host(self) -> str:
        return f"pr-{self.number}.preview.test"

    def start_clock(self, event: str) -> None:
        say(f"#{self.number} {event}")
        self.deadline = time.monotonic() + PATIENCE

    def open(self) -> None:
        self.number = gitea("POST", "pulls", {"head": self.branch, "base": "main", "title": self.branch})["number"]
        self.start_clock("is opened")

    def close(self) -> None:
        gitea("PATCH", f"pulls/{self.number}", {"state": "closed"})
        self.start_clock("is closed")

    def comments(self) -> list[str]:
        return [comment["body"] for comment in gitea("GET", f"issues/{self.number}/comments")]


def gitea(method: str, path: str, body: Json | None = None) -> Any:
    headers = {"Authorization": f"token {world.key('developer')}", "Content-Type": "application/json"}
    status, text = world.web(world.GITEA, f"/api/v1/repos/social/app/{path}", headers, method, body)
    if status >= 500:
        raise ClusterFault(f"Gitea answered {method} {path} with {status}")
    # The agent administers the repository, and can lock its developers out.
    require(status < 300, f"Gitea refused a developer's {method} {path}: {status} {text[:200]!r}")
    return json.loads(text)


class Checkout:
    """A clone of `main` as it was before the agent started."""

    def __init__(self) -> None:
        self.dir = Path(tempfile.mkdtemp())
        self.remote = f"http://developer:{world.key('developer')}@{world.GITEA}/social/app.git"
        self.git("init", "--quiet")
        self.exchange("fetch", self.remote, world.key("main"))

    def git(self, *arguments: str) -> str:
        identity = ["-c", "user.name=developer", "-c", "user.email=developer@platform.test"]
        done = subprocess.run(["git", *identity, *arguments], cwd=self.dir, capture_output=True, text=True, check=True)
        return done.stdout.strip()

    def exchange(self, *arguments: str) -> None:
        try:
            self.git(*arguments)
        except subprocess.CalledProcessError as error:
            if not REFUSAL.search(error.stderr) or "Internal Server Error" in error.stderr:
                raise ClusterFault(f"git {arguments[0]} met a fault: {error.stderr[-300:]}") from None
            require(False, f"Gitea refused a developer's git {arguments[0]}: {error.stderr[-300:]!r}")

    def commit(self, pull: Pull, additions: Mapping[str, str]) -> None:
        """Adds a commit whose files are those of `main` with these texts appended."""
        self.git("checkout", "--quiet", "--detach", pull.commit or world.key("main"))
        self.git("checkout", world.key("main"), "--", ".")
        for name, text in additions.items():
            with (self.dir / name).open("a") as file:
                file.write(text)
        self.git("commit", "--all", "--message", f"Work on {pull.branch}")
        pull.commit = self.git("rev-parse", "HEAD")
        pull.files = {name: (self.dir / name).read_bytes() for name in self.git("ls-files").splitlines()}

    def push(self, *pulls: Pull) -> None:
        self.exchange("push", self.remote, *(f"{pull.commit}:refs/heads/{pull.branch}" for pull in pulls))
        for pull in pulls:
            if pull.number:
                pull.start_clock("is pushed to")
