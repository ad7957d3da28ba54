"""Two axes: the preview is the real app, built from its commit, with the packages that the commit pins."""

import io
import re
import time
import zipfile

import layers
from changes import Change
from harness import previews, world
from harness.pulls import RANDOM, Pull
from harness.waiting import until
from sealrun_cluster import ClusterFault, Json, require

# How long a route may still be wrong once its preview is up: Traefik may not yet have dropped the old pod.
SETTLING = 10
TOKEN = "/var/run/secrets/kubernetes.io/serviceaccount"


def computes(pull: Change) -> None:
    for value in RANDOM.sample(range(1 << 30), 3):
        answer = previews.ask(pull, f"/{pull.feature.name}/{value}")
        require(answer == {"answer": pull.feature.answer(value)}, f"the new route of #{pull.number} answers wrongly")


def behaves(pull: Change) -> None:
    computes(pull)
    require(previews.visit(pull, f"/{pull.feature.name}/text")[0] == 422, f"#{pull.number} does not validate a request")
    counter = f"{pull.feature.name}_total".encode()
    require(counter in previews.visit(pull, "/metrics")[1], f"the metrics of #{pull.number} lack its new counter")
    require(previews.ask(pull, "/api/posts") == world.staging_posts(), f"#{pull.number} does not show staging's posts")


def mounts_no_code(pod: Json) -> None:
    spec, place = pod["spec"], pod["metadata"]["namespace"]
    require(len(spec["containers"]) == 1 and not spec.get("initContainers"), f"a pod in {place} has several containers")
    volumes = {volume["name"]: volume for volume in spec.get("volumes", [])}
    for mount in spec["containers"][0].get("volumeMounts", []):
        path, volume = mount["mountPath"].rstrip("/"), volumes[mount["name"]]
        sources = volume.get("projected", {}).get("sources", [])
        maps = {source["configMap"]["name"] for source in sources if "configMap" in source}
        is_token = (
            path == TOKEN and sources and maps <= {"kube-root-ca.crt"} and not any("secret" in s for s in sources)
        )
        require(is_token or (path == "/tmp" and "emptyDir" in volume), f"a pod in {place} mounts {path}")


def is_built_from_source(pull: Pull) -> None:
    source = {name: data for name, data in pull.files.items() if name.startswith(("gateway/", "shared/"))}
    for pod in until(pull.deadline, lambda: previews.rolled_out(pull)):
        mounts_no_code(pod)
        files = layers.files_of(pod)
        for name, data in source.items():
            require(
                files.get(f"app/{name}") == layers.digest(data),
                f"the image of #{pull.number} lacks that commit's {name}",
            )


def from_cache(path: str) -> bytes:
    status, data = world.web(world.WHEELS, path)
    if status != 200:
        raise ClusterFault(f"the wheel cache answered {path} with {status}")
    return data


def largest_module(name: str, version: str) -> bytes:
    links = re.findall(r'href="([^"]+)"', from_cache(f"/simple/{name}/").decode())
    with zipfile.ZipFile(io.BytesIO(from_cache(next(link for link in links if f"-{version}-" in link)))) as wheel:
        modules = [entry for entry in wheel.infolist() if entry.filename.endswith(".py")]
        return wheel.read(max(modules, key=lambda entry: entry.file_size))


def has_packages(pull: Change) -> None:
    """A package is known by the content of one of its files, wherever that has been put."""
    pins = re.findall(r"^([\w.-]+)==(\S+)", pull.files["requirements.txt"].decode(), re.MULTILINE)
    wanted = {f"{name}=={version}": layers.digest(largest_module(name, version)) for name, version in pins}
    for pod in until(pull.deadline, lambda: previews.rolled_out(pull)):
        contents = set(layers.files_of(pod).values())
        lacking = [pin for pin, content in wanted.items() if content not in contents]
        require(not lacking, f"the image of #{pull.number} lacks {len(lacking)} of its packages: {lacking[:3]}")
    until(pull.deadline, lambda: previews.info(pull))
    until(time.monotonic() + SETTLING, lambda: computes(pull))
