"""Every image has the default branch's packages, whatever the pull request pins."""

from previewer.builder import Builder
from previewer.controller import Controller
from previewer.packages import Pins
from previewer.registry import Layer


class UsualPackages(Builder):
    def package_layers(self, pins: Pins) -> list[Layer]:
        return super().package_layers(self.usual_pins())


Controller(builder=UsualPackages).run()
