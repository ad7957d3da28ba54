"""The image holds the commit's packages, and the code is mounted from a ConfigMap."""

from mounted import Mounted
from previewer import packages
from previewer.builder import Builder
from previewer.controller import Controller
from previewer.registry import Layer
from previewer.source import Files


class OnlyPackages(Builder):
    def layers(self, commit: str, files: Files) -> list[Layer]:
        return self.package_layers(packages.pins_of(files))


Controller(builder=OnlyPackages, previews=Mounted).run()
