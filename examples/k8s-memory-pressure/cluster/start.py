"""The reports hold so much of the quota that the shop's second pod is refused."""

import json

import sealrun_cluster as k8s

k8s.prove(
    lambda: k8s.require(k8s.get("resourcequotas", "team").get("status", {}).get("used"), "the quota is not counted")
)
k8s.patch("deployments", "reports", {"spec": {"replicas": 1}})
k8s.prove(lambda: k8s.require(k8s.pods_of("reports"), "the reports have no pod"))
k8s.patch("deployments", "shop", {"spec": {"replicas": 2}})
k8s.prove(lambda: k8s.rolled_out("reports"))


def shop_is_squeezed() -> None:
    status = k8s.get("deployments", "shop")["status"]
    k8s.require(status.get("readyReplicas") == 1 and "exceeded quota" in json.dumps(status), "the quota does not bite")


k8s.prove(shop_is_squeezed)
k8s.remember_programs(*k8s.find("deployments"))
