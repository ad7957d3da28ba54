"""Making one pull request's preview match what Gitea says now.

A delivery only says which pull request to look at. One that is repeated, late or out of order thus does no harm.
"""

import logging
import textwrap
from collections.abc import Callable

from previewer import rollout
from previewer.builder import Builder
from previewer.errors import BadCommit
from previewer.gitea import Gitea, Pull
from previewer.kube import Kube, path_of
from previewer.manifests import NUMBER, OURS, Preview
from previewer.settings import Settings
from previewer.web import Json, missing_is_fine

SERVING = "preview/serving"
log = logging.getLogger(__name__)


class Previews:
    def __init__(self, settings: Settings, gitea: Gitea, builder: Builder) -> None:
        self.settings, self.gitea, self.builder, self.kube = settings, gitea, builder, Kube()

    def numbers(self) -> set[int]:
        """The pull requests that have a preview."""
        selector = ",".join([NUMBER, *(f"{key}={value}" for key, value in OURS.items())])
        found = self.kube.get(f"api/v1/namespaces?labelSelector={selector}")["items"]
        return {int(namespace["metadata"]["labels"][NUMBER]) for namespace in found}

    def sync(self, number: int, is_superseded: Callable[[], bool]) -> None:
        pull, preview = self.gitea.pull(number), Preview(number, self.settings.domain)
        if not pull or not pull.is_open:
            log.info("#%d is closed", number)
            self.kube.delete(path_of(preview.namespace()))
            with missing_is_fine():
                self.gitea.say(number, "The preview has been removed.", only_edit=True)
            return
        try:
            self._deploy(pull, preview, is_superseded)
            log.info("#%d serves %s", number, pull.head)
            text = f"The preview of {pull.head} is at http://{preview.host}"
        except BadCommit as why:
            log.info("#%d cannot serve %s", number, pull.head)
            text = f"The preview of {pull.head} failed:\n\n{textwrap.indent(str(why), '    ')}"
            if serving := _serving(self.kube.find(path_of(preview.namespace()))):
                text += f"\n\nThe last good commit, {serving}, is at http://{preview.host}"
        self.gitea.say(number, text)

    def workload(self, preview: Preview, commit: str, image: str) -> list[Json]:
        """The Deployment comes last."""
        return [preview.deployment(commit, image)]

    def _deploy(self, pull: Pull, preview: Preview, is_superseded: Callable[[], bool]) -> None:
        if pull.is_from_fork:
            raise BadCommit("it comes from a fork, and a preview holds the staging secrets")
        image = self.builder.build(pull.head)
        found = self.kube.find(path_of(preview.namespace()))
        if found and "deletionTimestamp" in found["metadata"]:
            raise RuntimeError("the last preview is still being removed")
        if not found:
            self.kube.apply(preview.namespace())
        app_settings = self.kube.get(f"api/v1/namespaces/{self.kube.namespace}/secrets/{self.settings.app_secret}")
        workload = self.workload(preview, pull.head, image)
        for part in [*preview.surroundings(self.kube.namespace, app_settings["data"]), *workload]:
            self.kube.apply(part)
        rollout.wait(self.kube, workload[-1], is_superseded)
        namespace = preview.namespace()
        namespace["metadata"]["annotations"] = {SERVING: pull.head}
        self.kube.apply(namespace)


def _serving(namespace: Json | None) -> str:
    return str(namespace["metadata"].get("annotations", {}).get(SERVING, "")) if namespace else ""
