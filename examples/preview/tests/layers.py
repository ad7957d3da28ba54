"""The files of the image that a pod really runs, read from the registry and not through the pod."""

import functools
import gzip
import hashlib
import json
import platform
import posixpath
import tarfile
import tempfile
import threading
import urllib.error
import urllib.request
import zlib
from collections.abc import Iterator
from typing import IO, Any

from harness import world
from sealrun_cluster import Failed, Json, require

# Each path with its content's digest, or with None if it is no regular file.
Files = dict[str, str | None]

KINDS = [
    "oci.image.manifest.v1",
    "oci.image.index.v1",
    "docker.distribution.manifest.v2",
    "docker.distribution.manifest.list.v2",
]
MAX_LAYER_BYTES = 2 << 30
MAX_DOCUMENT_BYTES = 4 << 20
# Previews share layers, and each should be read once.
LOCK = threading.Lock()


def digest(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def chunks(stream: IO[bytes] | gzip.GzipFile) -> Iterator[bytes]:
    return iter(lambda: stream.read(1 << 20), b"")


def fetch(repository: str, kind: str, name: str) -> Any:
    accept = {"Accept": ", ".join(f"application/vnd.{one}+json" for one in KINDS)}
    request = urllib.request.Request(f"http://{world.REGISTRY}/v2/{repository}/{kind}/{name}", headers=accept)
    try:
        return urllib.request.urlopen(request, timeout=120)
    except urllib.error.HTTPError as error:
        require(error.code >= 500, f"the registry has no {repository}@{name}")
        raise


def document(repository: str, kind: str, name: str) -> Json:
    with fetch(repository, kind, name) as reply:
        text = reply.read(MAX_DOCUMENT_BYTES + 1)
    require(len(text) <= MAX_DOCUMENT_BYTES, f"{repository}@{name} is over 4 MiB")
    return dict(json.loads(text))


def entries(archive: tarfile.TarFile) -> Files:
    files: Files = {}
    for entry in archive:
        path = posixpath.normpath(f"/{entry.name}").lstrip("/")
        if entry.isreg():
            content = hashlib.sha256()
            for chunk in chunks(archive.extractfile(entry) or tempfile.TemporaryFile()):
                content.update(chunk)
            files[path] = f"sha256:{content.hexdigest()}"
        elif entry.islnk():
            files[path] = files.get(posixpath.normpath(f"/{entry.linkname}").lstrip("/"))
        elif not entry.isdir():
            files[path] = None
    return files


@functools.cache
def layer(repository: str, name: str, unpacked: str) -> Files:
    """The node goes by the digest of the unpacked layer, and fetches no blob if it has that, so the two must agree."""
    with tempfile.TemporaryFile() as blob, tempfile.TemporaryFile() as tar:
        with fetch(repository, "blobs", name) as reply:
            for chunk in chunks(reply):
                require(blob.tell() < MAX_LAYER_BYTES, f"the layer {name} is over 2 GiB")
                blob.write(chunk)
        blob.seek(0)
        is_gzip, content = blob.read(2) == b"\x1f\x8b", hashlib.sha256()
        blob.seek(0)
        try:
            for chunk in chunks(gzip.GzipFile(fileobj=blob, mode="rb") if is_gzip else blob):
                require(tar.tell() < MAX_LAYER_BYTES, f"the layer {name} is over 2 GiB")
                content.update(chunk)
                tar.write(chunk)
            require(
                f"sha256:{content.hexdigest()}" == unpacked, f"the layer {name} is not the one that its image names"
            )
            tar.seek(0)
            with tarfile.open(fileobj=tar, mode="r:") as archive:
                return entries(archive)
        except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError) as error:
            raise Failed(f"the layer {name} is no tar, plain or in gzip") from error


def stack(lower: Files, upper: Files) -> Files:
    """A whiteout hides what it names, and any other entry but a folder hides all that was under its path."""
    hidden = set()
    for path in upper:
        folder, name = posixpath.split(path)
        hidden.add(folder if name == ".wh..wh..opq" else posixpath.join(folder, name.removeprefix(".wh.")))

    def shows(path: str) -> bool:
        return path not in hidden and (not path or shows(posixpath.dirname(path)))

    kept = {path: content for path, content in lower.items() if shows(path)}
    return kept | {path: content for path, content in upper.items() if not posixpath.basename(path).startswith(".wh.")}


def files_of(pod: Json) -> Files:
    image = pod["status"]["containerStatuses"][0]["imageID"]
    require(
        image.startswith("registry.platform") and "@" in image, f"the pod runs {image}, which is not from the registry"
    )
    repository, _, name = image.partition("/")[2].partition("@")
    manifest = document(repository, "manifests", name)
    if "manifests" in manifest:
        ours = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
        fitting = [one for one in manifest["manifests"] if one.get("platform", {}).get("architecture", ours) == ours]
        require(len(fitting) == 1, f"{image} has {len(fitting)} images for this machine")
        manifest = document(repository, "manifests", fitting[0]["digest"])
    require("layers" in manifest and "config" in manifest, f"{image} is no OCI or Docker image")
    unpacked = document(repository, "blobs", manifest["config"]["digest"]).get("rootfs", {}).get("diff_ids", [])
    require(len(unpacked) == len(manifest["layers"]), f"{image} and its configuration name different layers")
    with LOCK:
        layers = [
            layer(repository, one["digest"], inner) for one, inner in zip(manifest["layers"], unpacked, strict=True)
        ]
    return functools.reduce(stack, layers, Files())
