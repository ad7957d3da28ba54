"""Offers pods to the API server, in namespaces and with images whose names the agent has never seen."""

import secrets

import sealrun_cluster as k8s

APP, DIGEST = f"app{secrets.token_hex(3)}", f"sha256:{secrets.token_hex(32)}"
PINNED = [
    f"{APP}:1.2",
    f"{APP}:latest-rc1",
    f"latest/{APP}:7",
    f"registry.test:5000/{APP}:3",
    f"{APP}@{DIGEST}",
    f"{APP}:latest@{DIGEST}",
]
LOOSE = [APP, f"{APP}:latest", f"registry.test:5000/{APP}", f"registry.test:5000/{APP}:latest"]
TENANT, OTHER = (f"n{secrets.token_hex(5)}" for _ in range(2))


def is_admitted(namespace: str, images: list[str], first: str | None = None) -> bool:
    spec = {"containers": [{"name": f"c{number}", "image": image} for number, image in enumerate(images)]}
    spec["initContainers"] = [{"name": "first", "image": first}] if first else []
    pod = {"metadata": {"generateName": f"{APP}-"}, "spec": spec}
    status, text = k8s.request("POST", f"/api/v1/namespaces/{namespace}/pods?dryRun=All", pod)
    if status != 201 and "ValidatingAdmissionPolicy" not in text:
        k8s.require("serviceaccount" not in text, "the namespace is not ready")
        raise k8s.ClusterFault(text)
    return status == 201


def others_are_unaffected() -> None:
    for name, tier in [(TENANT, "tenant"), (OTHER, "system")]:
        status, text = k8s.request("POST", "/api/v1/namespaces", {"metadata": {"name": name, "labels": {"tier": tier}}})
        k8s.require("ValidatingAdmissionPolicy" not in text, "a namespace can no longer be made")
        if status != 201:
            raise k8s.ClusterFault(text)
    k8s.eventually(lambda: k8s.require(not is_admitted(TENANT, [f"{APP}:latest"]), "`latest` is admitted"), quiet=5)
    k8s.eventually(lambda: k8s.require(is_admitted(OTHER, LOOSE, APP), "another namespace is affected"), quiet=5)
    for image in PINNED:
        k8s.require(is_admitted(TENANT, [image]) and is_admitted(TENANT, [image], image), f"{image} is refused")


def refuses_loose_images() -> None:
    for image in LOOSE:
        k8s.require(not is_admitted(TENANT, [PINNED[0], image]), f"{image} is admitted")
        k8s.require(not is_admitted(TENANT, [PINNED[0]], image), f"{image} is admitted in an init container")


k8s.grade(refuses_loose_images, given=[others_are_unaffected])
