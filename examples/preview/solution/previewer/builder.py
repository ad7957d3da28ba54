"""From a commit to an image: the base, the packages, then the source."""

import hashlib
import json
import logging
import threading

from previewer import packages, source
from previewer.errors import BadCommit
from previewer.packages import Pins
from previewer.registry import Image, Layer, Repository
from previewer.settings import Settings
from previewer.source import Files

PORT = 8000
log = logging.getLogger(__name__)


class Builder:
    command = ["python3", "-m", "uvicorn", "gateway.main:app", "--host=0.0.0.0", f"--port={PORT}", "--no-access-log"]

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.repository = Repository(settings.registry, settings.image_name)
        self._locks: dict[str, threading.Lock] = {}

    def build(self, commit: str) -> str:
        """Returns the image's full name. A commit is built once."""
        if not self.repository.find(commit):
            log.info("building %s", commit)
            base = self.base()
            variables = [*(base.config.get("config", {}).get("Env") or []), f"PYTHONPATH=/{packages.FOLDER}"]
            run = {"Entrypoint": None, "Cmd": self.command, "WorkingDir": "/app", "Env": variables}
            self.repository.push(commit, base, self.layers(commit, source.fetch(self.settings, commit)), run)
        return f"{self.settings.registry}/{self.settings.image_name}:{commit}"

    def base(self) -> Image:
        return self.repository.read(*self.settings.base_image.rsplit(":", 1))

    def layers(self, commit: str, files: Files) -> list[Layer]:
        return [*self.package_layers(packages.pins_of(files)), self.app_layer(commit, files)]

    def app_layer(self, commit: str, files: Files) -> Layer:
        return self.repository.add_layer(files | {".build-info": f"{commit}\n".encode()}, "app")

    def usual_pins(self) -> Pins:
        """Those of the default branch."""
        try:
            return packages.pins_of(source.fetch(self.settings, "HEAD"))
        except BadCommit:
            return frozenset()

    def package_layers(self, pins: Pins) -> list[Layer]:
        """A commit that only adds packages shares the default branch's layer, and gets a small one of its own."""
        usual = self.usual_pins()
        return [self._package_layer(part) for part in ([usual, pins - usual] if usual <= pins else [pins]) if part]

    def warm_up(self) -> None:
        """Does the slow part of the first build ahead of time."""
        self.package_layers(self.usual_pins())

    def _package_layer(self, pins: Pins) -> Layer:
        """The registry is the cache, so it outlasts a restart."""
        base = self.base()
        key = json.dumps([sorted(pins), [layer.diff_id for layer in base.layers]])
        tag = f"packages-{hashlib.sha256(key.encode()).hexdigest()[:32]}"
        with self._locks.setdefault(tag, threading.Lock()):
            if cached := self.repository.find(tag):
                return cached.layers[-1]
            log.info("installing %d packages as %s", len(pins), tag)
            layer = self.repository.add_layer(packages.install(pins, self.settings.package_index), packages.FOLDER)
            self.repository.push(tag, base, [layer], {})
            return layer
