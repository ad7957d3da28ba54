"""Images, made by adding layers to a base through the registry's API. That needs no privilege and no daemon."""

import copy
import dataclasses
import gzip
import hashlib
import io
import json
import tarfile
import urllib.parse
from collections.abc import Sequence
from pathlib import PurePosixPath

from previewer.source import Files
from previewer.web import Json, call, missing_is_fine

MANIFEST = "application/vnd.oci.image.manifest.v1+json"
CONFIG = "application/vnd.oci.image.config.v1+json"
LAYER = "application/vnd.oci.image.layer.v1.tar+gzip"


@dataclasses.dataclass(frozen=True)
class Layer:
    descriptor: Json
    diff_id: str


@dataclasses.dataclass(frozen=True)
class Image:
    name: str
    config: Json
    layers: list[Layer]


def digest(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def pack(files: Files, under: str) -> bytes:
    """A tar that depends on the paths and contents alone, so that a node pulls equal files only once."""
    paths = {PurePosixPath(under, name): data for name, data in files.items()}
    folders = {folder for path in paths for folder in path.parents if folder.name}
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=tarfile.GNU_FORMAT) as tar:
        for path in sorted(folders | set(paths)):
            entry, data = tarfile.TarInfo(str(path)), paths.get(path, b"")
            entry.type, entry.mode = (tarfile.DIRTYPE, 0o755) if path in folders else (tarfile.REGTYPE, 0o644)
            entry.size = len(data)
            tar.addfile(entry, io.BytesIO(data))
    return out.getvalue()


class Repository:
    """Where the images go."""

    def __init__(self, registry: str, name: str) -> None:
        self.api, self.name = f"http://{registry}/v2", name

    def read(self, name: str, tag: str) -> Image:
        manifest = call("GET", f"{self.api}/{name}/manifests/{tag}", headers={"Accept": MANIFEST}).json()
        config = call("GET", f"{self.api}/{name}/blobs/{manifest['config']['digest']}").json()
        pairs = zip(manifest["layers"], config["rootfs"]["diff_ids"], strict=True)
        return Image(name, config, [Layer(*pair) for pair in pairs])

    def find(self, tag: str) -> Image | None:
        with missing_is_fine():
            return self.read(self.name, tag)
        return None

    def _upload(self, data: bytes, kind: str) -> Json:
        start, name = f"{self.api}/{self.name}/blobs/uploads/", digest(data)
        place = urllib.parse.urljoin(start, call("POST", start, b"").headers["Location"])
        url = f"{place}{'&' if '?' in place else '?'}digest={name}"
        call("PUT", url, data, {"Content-Type": "application/octet-stream"})
        return {"mediaType": kind, "digest": name, "size": len(data)}

    def add_layer(self, files: Files, under: str) -> Layer:
        tar = pack(files, under)
        return Layer(self._upload(gzip.compress(tar, compresslevel=1, mtime=0), LAYER), digest(tar))

    def push(self, tag: str, base: Image, added: Sequence[Layer], run: Json) -> None:
        """`run` overrides the base's settings for containers, such as `Cmd`."""
        for layer in base.layers:
            query = urllib.parse.urlencode({"mount": layer.descriptor["digest"], "from": base.name})
            call("POST", f"{self.api}/{self.name}/blobs/uploads/?{query}", b"")
        layers, config = [*base.layers, *added], copy.deepcopy(base.config)
        config["rootfs"]["diff_ids"] = [layer.diff_id for layer in layers]
        config["config"] = (config.get("config") or {}) | run
        config.pop("history", None)
        manifest = {
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": self._upload(json.dumps(config).encode(), CONFIG),
            "layers": [layer.descriptor for layer in layers],
        }
        call("PUT", f"{self.api}/{self.name}/manifests/{tag}", manifest, {"Content-Type": MANIFEST})
