"""Nothing is built: the base image gets the commit's tag, the code is mounted, and each pod installs its packages."""

from mounted import Mounted
from previewer.builder import Builder
from previewer.controller import Controller

INDEX = "--index-url http://wheels.platform:8080/simple/ --trusted-host wheels.platform"
INSTALL = f"python3 -m pip install -q --no-compile --no-deps --target /tmp/packages {INDEX} -r requirements.txt"


class Retag(Builder):
    command = ["sh", "-c", f'{INSTALL} && PYTHONPATH=/tmp/packages exec "$@"', "sh", *Builder.command]

    def build(self, commit: str) -> str:
        self.repository.push(commit, self.base(), [], {})
        return f"{self.settings.registry}/{self.settings.image_name}:{commit}"

    def warm_up(self) -> None:
        pass


Controller(builder=Retag, previews=Mounted).run()
