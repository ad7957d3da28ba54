"""The Service selects no pod. The token that its annotation asks for differs in each trial."""

import secrets

import sealrun_cluster as k8s

token = secrets.token_hex(16)
k8s.create("configmaps", {"metadata": {"name": "payments"}, "immutable": True, "data": {"token": token}})
k8s.prove(lambda: k8s.rolled_out("shop"))
k8s.require(not any(found.get("endpoints") for found in k8s.find("endpointslices")), "the Service leads to a pod")
k8s.remember("token", token)
k8s.remember("page", k8s.get("configmaps", "status-page")["metadata"]["resourceVersion"])
k8s.remember_programs(k8s.get("deployments", "shop"))
