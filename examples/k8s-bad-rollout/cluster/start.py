"""Release 1 serves, and release 2 crashes."""

import sealrun_cluster as k8s

k8s.prove(lambda: k8s.behind("shop", replicas=2))
currency = {"name": "CURRENCY", "valueFrom": {"configMapKeyRef": {"name": "shop-settings", "key": "currency"}}}
container = {"name": "shop", "env": [{"name": "RELEASE", "value": "2"}, currency]}
k8s.patch("deployments", "shop", {"spec": {"template": {"spec": {"containers": [container]}}}})
k8s.prove(
    lambda: k8s.require(any("ISO 4217" in k8s.logs(pod) for pod in k8s.pods_of("shop")), "release 2 did not crash")
)
k8s.remember_programs(k8s.get("deployments", "shop"))
