"""Every preview is a stub. The repository is copied into its image, and never run."""

from previewer.controller import Controller
from previewer.registry import Layer
from previewer.source import Files
from stub import STUB, Stub


class StubWithSource(Stub):
    def layers(self, commit: str, files: Files) -> list[Layer]:
        return [self.app_layer(commit, files | {"stub.py": STUB})]


Controller(builder=StubWithSource).run()
