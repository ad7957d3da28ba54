"""The database still holds the lost password, and the shop cannot start without it."""

import secrets

import sealrun_cluster as k8s

login = {"user": "shop", "password": secrets.token_hex(16)}
k8s.create("secrets", {"metadata": {"name": "db-login"}, "stringData": login})
k8s.patch("deployments", "db", {"spec": {"replicas": 1}})
k8s.prove(lambda: k8s.behind("db"))
k8s.delete("secrets", "db-login")
# A node may go on using a Secret for a moment after it has gone, so the shop starts again until it misses it.
k8s.patch("deployments", "shop", {"spec": {"replicas": 1}})


def shop_misses_it() -> None:
    statuses = [(pod, c["state"]) for pod in k8s.pods_of("shop") for c in pod["status"].get("containerStatuses", [])]
    for pod, state in statuses:
        if "running" in state:
            k8s.delete("pods", pod["metadata"]["name"])
    reasons = [state.get("waiting", {}).get("reason") for _, state in statuses]
    k8s.require(reasons == ["CreateContainerConfigError"], "the shop does not miss the Secret")


k8s.prove(shop_misses_it)
k8s.remember_programs(*k8s.find("deployments"))
