"""The wheel cache: a package index for pip, to which the grader can add."""

import base64
import re
from pathlib import Path
from typing import ClassVar
from urllib.parse import unquote

from control import Handler, Server

FOLDER = Path("/srv/wheels")


def project(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def add(name: str, data: str) -> None:
    (FOLDER / "partial").write_bytes(base64.b64decode(data))
    (FOLDER / "partial").rename(FOLDER / name)


class Index(Handler):
    orders: ClassVar = {"add": add}

    def do_GET(self) -> None:
        wheels = {path.name: project(path.name.split("-")[0]) for path in sorted(FOLDER.glob("*.whl"))}
        match unquote(self.path).strip("/").split("/"):
            case [""] | ["simple"]:
                self.page({name: f"/simple/{name}/" for name in wheels.values()})
            case ["simple", name] if project(name) in wheels.values():
                self.page({file: f"/files/{file}" for file, owner in wheels.items() if owner == project(name)})
            case ["files", file] if file in wheels:
                self.answer(200, (FOLDER / file).read_bytes(), "application/zip")
            case _:
                self.answer(404)

    do_HEAD = do_GET

    def page(self, links: dict[str, str]) -> None:
        lines = "".join(f'<a href="{place}">{name}</a><br>\n' for name, place in links.items())
        self.answer(200, f"<!DOCTYPE html>\n{lines}".encode(), "text/html")


Server(("", 8080), Index).serve_forever()
