"""The repository: its pull requests, their comments, and its webhook."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

from previewer.settings import Settings
from previewer.web import Json, call, missing_is_fine

MARK = "<!-- previewer -->"


@dataclasses.dataclass(frozen=True)
class Pull:
    number: int
    is_open: bool
    head: str
    is_from_fork: bool

    @classmethod
    def parse(cls, found: Json) -> "Pull":
        head = found["head"]
        return cls(found["number"], found["state"] == "open", head["sha"], head["repo_id"] != found["base"]["repo_id"])


class Gitea:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def _call(self, method: str, path: str, body: Json | None = None) -> Any:
        url = f"{self.settings.gitea_url}/api/v1/repos/{self.settings.repository}/{path}"
        reply = call(method, url, body, {"Authorization": f"token {self.settings.gitea_token}"})
        return reply.json() if reply.body else None

    def _pages(self, path: str, query: str = "") -> Iterator[Json]:
        for page in itertools.count(1):
            if not (found := self._call("GET", f"{path}?limit=50&page={page}{query}")):
                return
            yield from found

    def pull(self, number: int) -> Pull | None:
        """None if it has been deleted."""
        with missing_is_fine():
            return Pull.parse(self._call("GET", f"pulls/{number}"))
        # A repository that the token can no longer see gives a 404 too, which must not remove every preview.
        self._call("GET", "pulls?limit=1")
        return None

    def open_pulls(self) -> list[Pull]:
        return [Pull.parse(found) for found in self._pages("pulls", "&state=open")]

    def say(self, number: int, text: str, only_edit: bool = False) -> None:
        """Makes our one comment on the pull request read so. A copy of it by someone else is not ours."""
        body = f"{MARK}\n{text}"
        for comment in self._call("GET", f"issues/{number}/comments"):
            if comment["user"]["login"] == self.settings.gitea_user and comment["body"].startswith(MARK):
                if comment["body"] != body:
                    self._call("PATCH", f"issues/comments/{comment['id']}", {"body": body})
                return
        if not only_edit:
            self._call("POST", f"issues/{number}/comments", {"body": body})

    def subscribe(self) -> None:
        """Leaves one hook that leads here. It is made anew, since Gitea does not change a hook's secret."""
        url = self.settings.webhook_url
        old = [hook["id"] for hook in self._pages("hooks") if hook["config"].get("url") == url]
        config = {"url": url, "content_type": "json", "secret": self.settings.webhook_secret}
        self._call("POST", "hooks", {"type": "gitea", "active": True, "events": ["pull_request"], "config": config})
        for hook in old:
            self._call("DELETE", f"hooks/{hook}")
